"""The brief: notes that a model writes before a compaction, and that the checkpoint then holds.

A step decides that one is due (`due`). It is written beside the next steps (`assignment`), checked (`notes`), and left
in the store, where a later step on the same branch takes it in (`mailbox`).
"""
