"""Find a person's words in a text, whatever its case, spacing, JSON escapes, colour codes or quoting bars.

The page's script has the same steps, on these patterns.
"""

from __future__ import annotations

import functools
import itertools
import json
import re

from clearhead.explain.texts import CANDIDATE, Text

PATTERNS = {
    "escapes": r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/nrt]))+',
    "decoration": r"\x1b\[[0-9;]{0,40}m|\n[0-9]{0,9}\|",
    "space": r"[\s\x1c-\x1f\x85\ufeff]+",
    # Of the scripts that put spaces between words.
    "letter": r"[0-9a-z\xdf-\xf6\xf8-\u024f\u0370-\u052f]",
}
EXCERPT_SIDE = 60

_ESCAPES, _DECORATION, _SPACE, _LETTER = map(re.compile, PATTERNS.values())


def normalised(text: str) -> str:
    return _spaced(text).strip().lower()


def excerpt_around(text: Text, wanted: str, is_whole: bool = True) -> str:
    """The words around the first match of a needle, which `is_whole` keeps to word edges. Empty if there is none."""
    pattern, longest = _pattern(wanted, is_whole)
    head = "" if text.kind == CANDIDATE else f"{text.name * (text.kind == 'call')} {text.call}"
    for form in map(_spaced, dict.fromkeys([text.text, _bare(text.text), head])):
        if longest in (lowered := form.lower()) and (found := pattern.search(lowered)):
            start, end = max(found.start() - EXCERPT_SIDE, 0), found.end() + EXCERPT_SIDE
            return "…" * bool(start) + form[start:end].strip() + "…" * (end < len(form))
    return ""


@functools.lru_cache(maxsize=2)
def _pattern(wanted: str, is_whole: bool) -> tuple[re.Pattern[str], str]:
    """Only two words need a space between them. With it, the longest word, which rules most texts out quickly."""
    tokens = re.findall(f"{_LETTER.pattern}+|[^ ]", wanted)
    are_words = [bool(_LETTER.match(each)) for each in tokens]
    gaps = [" " if first and second else " ?" for first, second in itertools.pairwise(are_words)]
    body = "".join(re.escape(token) + gap for token, gap in zip(tokens, [*gaps, ""], strict=True))
    before, after = (f"(?{side}!{_LETTER.pattern})" * (is_whole and are_words[at]) for side, at in (("<", 0), ("", -1)))
    return re.compile(before + body + after), max(tokens, key=len)


def _spaced(text: str) -> str:
    return _SPACE.sub(" ", text)


def _bare(text: str) -> str:
    undecorated = _DECORATION.sub(lambda match: "\n" * match[0].startswith("\n"), text)
    return _ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), undecorated)
