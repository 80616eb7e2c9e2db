"""Decide, once, how each message that arrives is sent."""
