"""A page that shows what the model saw at each step: served from a store, or saved as one file."""
