"""The parts of a report, and its three forms: text, JSON and a page."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any, NamedTuple

_WIDTH = 116


class Table(NamedTuple):
    """Rows of text under a row of headings. The first column is the rows' names."""

    rows: Sequence[Sequence[str]]
    detail: str = ""
    """If set, the terminal leaves the table out, and the page folds it under this title."""


class Section(NamedTuple):
    """One subject of a report."""

    key: str
    """Its key in the JSON."""
    title: str
    data: Any
    """Its value in the JSON."""
    blocks: Sequence[str | Table]
    """Paragraphs and tables, for the terminal and the page."""
    notes: Sequence[str] = ()
    """Caveats, which follow them."""


def as_json(sections: Sequence[Section]) -> dict[str, Any]:
    return {each.key: each.data for each in sections}


def as_text(sections: Sequence[Section]) -> str:
    return "\n\n".join(block for each in sections for block in _paragraphs(each))


def as_html(sections: Sequence[Section], subtitle: str) -> str:
    """Return one page that loads nothing and runs no script."""
    import jinja2

    source = resources.files("clearhead.report").joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(source).render(sections=sections, subtitle=subtitle)


def _paragraphs(section: Section) -> Iterator[str]:
    yield f"{section.title}\n{'=' * len(section.title)}"
    for block in section.blocks:
        if isinstance(block, str):
            yield "\n".join(textwrap.fill(line, _WIDTH, break_long_words=False) for line in block.split("\n"))
        elif not block.detail:
            first, *others = (max(map(len, column)) for column in zip(*block.rows, strict=True))
            yield "\n".join(
                f"  {name:<{first}}" + "".join(f"  {cell:>{width}}" for cell, width in zip(cells, others, strict=True))
                for name, *cells in block.rows
            )
    if section.notes:
        yield "\n".join(
            textwrap.fill(each, _WIDTH, initial_indent="- ", subsequent_indent="  ") for each in section.notes
        )
