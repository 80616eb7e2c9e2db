"""A part of a checkpoint's text."""

from __future__ import annotations

from dataclasses import dataclass, field

from clearhead.lazy import lazy
from clearhead.text import tokens


@dataclass
class Section:
    """A part of a checkpoint's text, with what the journal needs to explain it."""

    text: str = ""
    places: set[int] = field(default_factory=set)
    """Of the messages that it draws on."""
    warnings: list[str] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    """Why it quotes each ref."""

    @lazy
    def tokens(self) -> int:
        return tokens.count(self.text) + 2 if self.text else 0
