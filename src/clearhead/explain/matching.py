"""Find a person's words in a text, whatever its case, spacing, JSON escapes, colour codes or quoting bars.

The page's script has the same three steps, on these patterns.
"""

from __future__ import annotations

import json
import re

from clearhead.explain.texts import CANDIDATE, Text

PATTERNS = {
    "escapes": r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/nrt]))+',
    "decoration": r"\x1b\[[0-9;]{0,40}m|\n[0-9]{0,9}\|",
    "space": r"[\s\x1c-\x1f\x85\ufeff]+",
}
EXCERPT_SIDE = 60

_ESCAPES, _DECORATION, _SPACE = map(re.compile, PATTERNS.values())


def needle(text: str) -> str:
    return _spaced(text).strip().lower()


def excerpt(text: Text, wanted: str) -> str:
    """The words around the first match of a needle. Empty if there is none."""
    head = "" if text.kind == CANDIDATE else f"{text.name * (text.kind == 'call')} {text.call}"
    for form in map(_spaced, dict.fromkeys([text.text, _bare(text.text), head])):
        if (at := form.lower().find(wanted)) >= 0:
            start, end = max(at - EXCERPT_SIDE, 0), at + len(wanted) + EXCERPT_SIDE
            return "…" * bool(start) + form[start:end].strip() + "…" * (end < len(form))
    return ""


def _spaced(text: str) -> str:
    return _SPACE.sub(" ", text)


def _bare(text: str) -> str:
    undecorated = _DECORATION.sub(lambda match: "\n" * match[0].startswith("\n"), text)
    return _ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), undecorated)
