"""Fit a conversation into its budget, and build the packet."""
