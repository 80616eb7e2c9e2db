"""One shaper for each kind of output. To add a kind, write its function and list it here."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from clearhead.shapers import diffs, files, html, json, logs, plain, source, tables, tests
from clearhead.shapers.output import Output, Shaper
from clearhead.text import mend, tokens

_SMALLEST_STRUCTURED_CAP = 80
_TRIES = 3


class Shaped(NamedTuple):
    text: str
    rule: str


def shape(output: Output) -> Shaped:
    """The first shaper that knows the output's kind, held to the cap."""
    for rule, shaper in SHAPERS.items():
        if rule == "json" and (text := shaper(output)) is not None:  # holds itself to the cap, and always parses
            return Shaped(mend(text), rule)
        if rule != "json" and output.cap >= _SMALLEST_STRUCTURED_CAP and (text := _within_cap(shaper, output)):
            return Shaped(text, rule)
    return Shaped(mend(plain.head_and_tail(output)), "text")


def _within_cap(shaper: Shaper, output: Output) -> str | None:
    """Shapers add up the tokens of pieces, which is close to the count of the whole but not always below it."""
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
