"""Search the caller's tools: choose which to declare when they do not all fit, and let the model reach the others."""
