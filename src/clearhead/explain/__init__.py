"""Say whether the model saw a text at a step, and which rule decided. It all follows from the journal."""
