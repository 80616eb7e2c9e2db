"""Tables: the header, the rows that the question names or that stand out, and both ends."""

from __future__ import annotations

import csv
import re
from collections import Counter

from clearhead import prompts
from clearhead.shapers import outliers
from clearhead.shapers.excerpt import Excerpt, plain_lines
from clearhead.shapers.kinds import MOST_COMPARED, rare_first
from clearhead.shapers.output import Output, relevant
from clearhead.shapers.rare_lines import LINE_TOKENS

_DELIMITERS = "\t|;,"
_COLUMN_GAP = re.compile(r"(?<=\S) {2,}(?=\S)")
_RULE = re.compile(r"[\s|+:=-]+$")
# The share of lines that have all the columns. Lines that only happen to be aligned often stand under headings.
_REGULAR, _ALIGNED = 0.85, 0.95
# A title, a header and a count of the rows take no more lines than this.
_EDGE = 6
_LOG_LEVEL = re.compile(r"\b(?:DEBUG|INFO|WARN|WARNING|ERROR)\b")


def table(output: Output) -> str | None:
    """Shape a table with delimited or aligned columns."""
    layout = _layout(output)
    return _shape(output, *layout) if layout else None


def is_table(output: Output) -> bool:
    return _layout(output) is not None


def odd_rows(output: Output) -> list[int]:
    """The lines that stand out, in the order to show them, if the output is a table."""
    layout = _layout(output)
    return _ordered(output.lines, layout[0], output.cap)[0] if layout else []


def _layout(output: Output) -> tuple[str, int] | None:
    """A table's delimiter, which is empty for aligned columns, and the number of its columns."""
    if len(output.sample) < 8 or output.mostly(_LOG_LEVEL.search, 0.5):
        return None
    for delimiter in [*_DELIMITERS, ""]:
        columns, rows = Counter(len(_cells(line, delimiter)) for line in output.sample).most_common(1)[0]
        if columns >= (2 if delimiter in ("\t", "|", ",") else 3) and rows >= (
            _REGULAR if delimiter else _ALIGNED
        ) * len(output.sample):
            prose = delimiter in (",", ";") and sum(line.count(f"{delimiter} ") for line in output.sample) > rows * (
                columns - 1.5
            )
            if (not prose or columns > 3) and (delimiter or not _has_sections(output)):
                return delimiter, columns
    return None


def _has_sections(output: Output) -> bool:
    """Whether a heading stands between aligned rows, which then are several tables."""
    return any(
        line and "  " not in line and not _RULE.match(line) for line in output.lines[_EDGE:MOST_COMPARED][:-_EDGE]
    )


def _shape(output: Output, delimiter: str, columns: int) -> str:
    lines = plain_lines(output)
    is_row = (len(_cells(line, delimiter)) == columns and not _RULE.match(line) for line in lines[:10])
    header = next((number for number, found in enumerate(is_row) if found), 0)
    titles = [title.strip(" \ufeff").lower() for title in _cells(lines[header], delimiter)]
    wanted = [titles.index(field.lower()) for field in output.fields if field.lower() in titles]
    shown = [_only(line, delimiter, wanted, columns) for line in lines] if wanted else lines
    excerpt = Excerpt(output, shown, width=1000)
    if wanted:
        excerpt.note(output.source.omitted(prompts.OTHER_FIELDS), 1)
    excerpt.keep_while(range(min(header + 4, len(lines))), 0.5)
    excerpt.keep_edges()
    named, (odd, others) = relevant(output, lines), _ordered(lines, delimiter, output.cap)
    excerpt.keep_any(named, 0.4)
    excerpt.keep_any(odd, 0.95)
    excerpt.keep_any(named, 0.7)
    excerpt.keep_any(others, 0.85)
    excerpt.keep_ends(head=0.7)
    return excerpt.render()


def _ordered(lines: list[str], delimiter: str, cap: int) -> tuple[list[int], list[int]]:
    numbers = [number for number, line in enumerate(lines[:MOST_COMPARED]) if not _RULE.match(line) and line]
    rows = [list(map(str.strip, _cells(lines[number], delimiter))) for number in numbers]
    odd, others = rare_first(outliers.in_rows(rows) if rows else [], cap // LINE_TOKENS)
    return [numbers[row] for row in odd], [numbers[row] for row in others]


def _cells(line: str, delimiter: str) -> list[str]:
    if not delimiter:
        return _COLUMN_GAP.split(line.strip())
    if '"' not in line or len(line) > csv.field_size_limit():
        return line.split(delimiter)
    return next(csv.reader([line.replace("\r", " ")], delimiter=delimiter))


def _only(line: str, delimiter: str, wanted: list[int], columns: int) -> str:
    cells = _cells(line, delimiter)
    return " | ".join(cells[column].strip() for column in wanted) if len(cells) == columns else line
