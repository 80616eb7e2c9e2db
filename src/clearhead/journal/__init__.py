"""The append-only record of every message, decision and packet, and the stores that hold it."""
