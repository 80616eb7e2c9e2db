"""Shorten a result that is over its cap, with one shaper for each kind of output.

To add a kind, write a file with a function from an `Output` to the text to send, which returns None for any other kind.
Then list it in `SHAPERS`, which are tried in order. `diffs.py` is a short example.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from clearhead.shapers import diffs, files, html, json, logs, plain, source, tables, tests
from clearhead.shapers.output import Output, Shaper
from clearhead.text import mend, tokens

_SMALLEST_STRUCTURED_CAP = 80
_TRIES = 3


class Shaped(NamedTuple):
    """A shortened text, and the name of the shaper that wrote it."""

    text: str
    rule: str


def shape(output: Output) -> Shaped:
    """Shorten an output to its cap, with the first shaper that knows its kind."""
    for rule, shaper in SHAPERS.items():
        if rule == "json" and (text := shaper(output)) is not None:  # holds itself to the cap, and always parses
            return Shaped(mend(text), rule)
        if rule != "json" and output.cap >= _SMALLEST_STRUCTURED_CAP and (text := _within_cap(shaper, output)):
            return Shaped(text, rule)
    return Shaped(mend(plain.head_and_tail(output)), "text")


def _within_cap(shaper: Shaper, output: Output) -> str | None:
    """Run a shaper, with a lower cap if its text is too long. Returns None if it declines or never fits.

    Shapers add up the tokens of pieces, which is close to the count of the whole but not always below it.
    """
    attempt = output
    for _ in range(_TRIES):
        if (text := shaper(attempt)) is None:
            return None
        size = tokens.count(text := mend(text))
        if size <= output.cap:
            return text
        attempt = replace(output, cap=max(1, int(attempt.cap * 0.95 * output.cap / size)))
    return None


SHAPERS: dict[str, Shaper] = {
    "source": source.source,
    "json": lambda output: json.document(output, lambda inner: shape(inner).text),
    "html": html.html,
    "diff": diffs.diff,
    "hits": files.hits,
    "tests": tests.tests,
    "listing": files.listing,
    "table": tables.table,
    "log": logs.log,
    "text": plain.plain,
}
