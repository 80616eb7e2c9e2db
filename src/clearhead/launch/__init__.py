"""Run a coding agent behind a private proxy. Each agent has a file that points it there; `run.py` lists them."""
