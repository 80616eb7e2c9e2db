"""Scenarios for `clearhead bench`, from their entries."""

from pathlib import Path

ASKED = '{ user = "Look it up." }'
READ = '{ call = "read", result = "The code is K-77." }'


def written(*entries, rest=""):
    Path("mine.toml").write_text(f"script = [{', '.join(entries)}]\n{rest}", "utf-8")
    return "mine.toml"
