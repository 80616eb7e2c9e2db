"""Bring back what a packet left out."""
