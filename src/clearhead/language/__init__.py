"""What can be told from the wording of a text, without a model."""
