"""Subagents: a fresh context for a closed task, and the short report that comes back."""
