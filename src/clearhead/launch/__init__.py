"""Run a coding agent behind a private proxy. Each agent has a file that points it there; `run.py` lists them."""

TENANT = "me"
"""One for every key, so that a conversation goes on when a login's token rotates."""
