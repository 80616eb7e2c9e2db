"""The caller's tools as something to search: which to declare, and how the model reaches the others."""
