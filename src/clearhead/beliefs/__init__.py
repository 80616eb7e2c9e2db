"""What the agent holds true, on whose word, and the one gate that every change to that must pass."""
