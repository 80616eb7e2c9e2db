"""The brief: notes that a model writes before a compaction, and that the checkpoint then holds.

`briefing` decides that one is due, has it written beside the next steps, and hands it to a later step on the same
branch. `prompts` writes what the model is asked, and `notes` reads and checks its answer.
"""
