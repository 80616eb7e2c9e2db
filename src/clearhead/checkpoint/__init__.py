"""What replaces the older messages: one file for each section, and `draft` to put them together."""
