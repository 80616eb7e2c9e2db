"""Tables: the header, the rows that the question names or that stand out, and both ends."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter

from clearhead import phrases
from clearhead.admit.shapers.excerpt import Excerpt
from clearhead.admit.shapers.output import Output
from clearhead.admit.shapers.relevance import relevant

_DELIMITERS = "\t|;,"
_COLUMN_GAP = re.compile(r"(?<=\S) {2,}(?=\S)")
_RULE = re.compile(r"[\s|+:=-]+$")
_LOG_LEVEL = re.compile(r"\b(?:DEBUG|INFO|WARN|WARNING|ERROR)\b")
_FEW_VALUES = 8
MOST_ROWS_COMPARED = 50_000


def table(output: Output) -> str | None:
    if len(output.sample) < 8 or output.mostly(_LOG_LEVEL.search, 0.5):
        return None
    for delimiter in [*_DELIMITERS, ""]:
        columns, rows = Counter(len(_cells(line, delimiter)) for line in output.sample).most_common(1)[0]
        if columns >= (2 if delimiter in ("\t", "|", ",") else 3) and rows >= 0.85 * len(output.sample):
            prose = delimiter in (",", ";") and sum(line.count(f"{delimiter} ") for line in output.sample) > rows * (
                columns - 1.5
            )
            if not prose or columns > 3:
                return _shape(output, delimiter, columns)
    return None


def _shape(output: Output, delimiter: str, columns: int) -> str:
    lines = [line.rstrip("\r") for line in output.lines]
    is_row = (len(_cells(line, delimiter)) == columns and not _RULE.match(line) for line in lines[:10])
    header = next((number for number, found in enumerate(is_row) if found), 0)
    titles = [title.strip(" \ufeff").lower() for title in _cells(lines[header], delimiter)]
    wanted = [titles.index(field.lower()) for field in output.fields if field.lower() in titles]
    shown = [_only(line, delimiter, wanted, columns) for line in lines] if wanted else lines
    excerpt = Excerpt(output, shown, width=1000)
    if wanted:
        excerpt.note(output.source.omitted(phrases.OTHER_FIELDS), 1)
    excerpt.keep_while(range(min(header + 4, len(lines))), 0.5)
    excerpt.keep_edges()
    excerpt.keep_any(relevant(output, lines), 0.6)
    rows = [_cells(line, delimiter) for line in lines[:MOST_ROWS_COMPARED]]
    excerpt.keep_any(unusual(rows), 0.75)
    excerpt.keep_ends(head=0.7)
    return excerpt.render()


def unusual(rows: list[list[str]]) -> list[int]:
    """The rows with a rare value in a column that has few values or one usual one."""
    width = Counter(map(len, rows)).most_common(1)[0][0]
    regular = [number for number, row in enumerate(rows) if len(row) == width]
    rarity: dict[int, int] = {}
    for column in zip(*map(rows.__getitem__, regular), strict=True):
        values = Counter(column)
        if 1 < len(values) <= _FEW_VALUES or len(regular) > max(values.values()) >= 0.9 * len(regular):
            rare = {value for value, count in values.items() if count <= len(regular) / 20}
            for number, value in itertools.compress(zip(regular, column, strict=True), map(rare.__contains__, column)):
                rarity[number] = min(rarity.get(number, len(rows)), values[value])
    return sorted(rarity, key=rarity.__getitem__)


def _cells(line: str, delimiter: str) -> list[str]:
    if not delimiter:
        return _COLUMN_GAP.split(line.strip())
    if '"' not in line or len(line) > csv.field_size_limit():
        return line.split(delimiter)
    return next(csv.reader([line.replace("\r", " ")], delimiter=delimiter))


def _only(line: str, delimiter: str, wanted: list[int], columns: int) -> str:
    cells = _cells(line, delimiter)
    return " | ".join(cells[column].strip() for column in wanted) if len(cells) == columns else line
