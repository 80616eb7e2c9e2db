"""Find the rows that stand out in columns of values: a number far from the rest, a rare value, a missing one."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from clearhead.shapers.kinds import MOST_COMPARED, ORDINARY, Group, kinds, rarities
from clearhead.text import Numeral

Path = tuple[str | int, ...]

FEWEST_ROWS = 8
"""Fewer have no usual value to stand out from."""
# A column with no more values than this sorts its rows into classes, and each class is worth a row.
_FEW_VALUES = 12
# Enough cells to tell what a column holds.
_SAMPLE = 24
# Bounds on the work for a wide table or a deep record.
_MOST_CELLS = 250_000
_MOST_COLUMNS = 200
_DEEPEST_FIELD = 8
# Comparing the wording of cells is slower than comparing their values.
_MOST_WORDED = 10_000
# Outliers are looked for in this share at either end. The values between give the usual spread.
_TAIL = 0.1
# A gap of this many spreads parts outliers from the rest. Less will do for zero, which is another state of affairs.
_FAR, _FAR_FOR_ZERO = 0.6, 0.1
# Wording varies by chance more than a value does, so it ranks as if it were this much commoner, or as many
# times as the column has rare wordings.
_WORDING_DISCOUNT = 3

_NO_VALUE = frozenset({"", "-", "null", "NULL", "None", "<none>", "nil", "NaN", "nan", "N/A", "n/a", "NA", "\\N"})
_DIGITS = re.compile(r"\d+")
# One number with its label and unit, such as `took=31ms` or `$1,200.50`. The second branch takes any other line.
_QUANTITY = re.compile(
    r"^(?:(?:[^\d\n]{0,30}[=:(\[ >\"'])?[^\w\n-]{0,3}+(-?)[$€£]?"
    r"(\d[\d.,]{0,40}+(?:[eE][-+]?\d{1,2})?) ?([A-Za-zµ]{0,9}+)[^\d\n]{0,32}$|.*)",
    re.M,
)
_SIZES = {
    prefix + ending: 1000.0**power
    for power, prefixes in enumerate(("kK", "M", "G", "T"), 1)
    for prefix in prefixes
    for ending in ("", "B", "i", "iB")
}
_UNITS = _SIZES | {"ns": 1e-9, "µs": 1e-6, "us": 1e-6, "ms": 1e-3, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PLAIN_NUMBERS = re.compile(r"(?:-?\d{1,40}+(?:\.\d++)?+(?:\n(?!\Z)|\Z))++")
_DATE = re.compile(r"^(?:(\d{4})-(\d\d)-(\d\d))?.*", re.M)
_DECIMAL_COMMA = re.compile(r",\d\d?$", re.M)
_VERSION = re.compile(r"(?<![\d.])\d{1,9}\.\d[\w.+~]{0,40}(?:-\d[\w.+~]{0,40})?")
_TWO_VERSIONS = re.compile(r"[v^~]?\d+\.\d+\.\S+ [v^~]?\d+\.\d+\.\S+")
_FRACTION = re.compile(r"(\d{1,9})/(\d{1,9})")


def in_rows(rows: Sequence[Sequence[str]], with_words: bool = True) -> list[Group]:
    """Groups of the rows of a table. Without `with_words`, only columns with figures are looked at."""
    widths = Counter(map(len, rows))
    width = widths.most_common(1)[0][0]
    regular = [number for number, row in enumerate(rows) if len(row) == width][: _MOST_CELLS // max(width, 1)]
    columns: list[Sequence[str]] = list(itertools.islice(zip(*(rows[n] for n in regular), strict=True), _MOST_COLUMNS))
    columns = [column for column in columns if with_words or _mostly(column, _DIGITS.search)]
    found = [group for column in columns for group in _in_column(column, with_words)]
    found += [group for _, group in _out_of_step(columns)]
    found = [group._replace(members=[regular[member] for member in group.members]) for group in found]
    return found + (_rare_values(list(map(len, rows))) if len(widths) > 1 else [])


def in_records(records: Sequence[Any]) -> tuple[list[Group], dict[int, list[Path]]]:
    """Groups of the members of a JSON array or object, and for each member the fields in which it stands out."""
    groups, fields = [], defaultdict[int, list[Path]](list)
    places: list[Path] = [(number,) for number in range(min(len(records), MOST_COMPARED))]
    cells = 0
    for owners, keys, column, found in _fields(records[: len(places)], places, ()):
        for group in found:
            paths = [owners[member] for member in group.members]
            groups.append(group._replace(members=list(dict.fromkeys(int(path[0]) for path in paths))))
            for path in paths if group.rarity < ORDINARY else ():
                fields[int(path[0])].append(path[1:] + keys)
        if (cells := cells + len(column)) > _MOST_CELLS:
            break
    return groups, fields


def in_versions(lines: Sequence[str]) -> list[Group]:
    """Among lines that name two versions, those that go the rarer way, as a downgrade does among upgrades."""
    if sum(map(bool, map(_change, lines[:: len(lines) // (4 * _SAMPLE) | 1]))) < 2:
        return []
    changes = {number: way for number, way in enumerate(map(_change, lines)) if way}
    numbers, ways = list(changes), list(changes.values())
    return [group._replace(members=[numbers[member] for member in group.members]) for group in _rare_values(ways)]


def _fields(
    values: Sequence[Any], owners: list[Path], keys: Path, depth: int = 0
) -> Iterator[tuple[list[Path], Path, Sequence[Any], list[Group]]]:
    """Each field as a column, with its groups. A cell's path is its owner's, followed by the keys."""
    if len(values) < FEWEST_ROWS or depth > _DEEPEST_FIELD:
        return
    types = set(map(type, values))
    if types.isdisjoint((dict, list)):
        yield owners, keys, values, list(_in_column(_cells(values)))
        if Numeral in types or float in types or int in types:  # a number in quotes is a fault of its own
            yield owners, keys, (), _rare_values([type(value) is str for value in values]) if str in types else []
        return
    yield owners, keys, values, _rare_values([(type(value), not value) for value in values])
    if dict in types:
        holders = [number for number, value in enumerate(values) if type(value) is dict]
        yield from _members([values[n] for n in holders], [owners[n] for n in holders], keys, depth)
    if list in types:
        lists = [(owner, value) for owner, value in zip(owners, values, strict=True) if type(value) is list]
        yield [owner for owner, _ in lists], keys, lists, _far([len(value) for _, value in lists])
        if _are_rows([value for _, value in lists]):
            rows = [dict(enumerate(value)) for _, value in lists]
            yield from _members(rows, [owner for owner, _ in lists], keys, depth)
            return
        items = ((item, (*owner, *keys, place)) for owner, value in lists for place, item in enumerate(value))
        pooled = list(itertools.islice(items, MOST_COMPARED))
        yield from _fields([item for item, _ in pooled], [path for _, path in pooled], (), depth + 1)


def _are_rows(lists: list[list[Any]]) -> bool:
    """Whether the lists are the rows of a table, in which each place has a meaning of its own."""
    width = len(lists[len(lists) // 2])
    return 1 < width <= _MOST_COLUMNS and _mostly(lists, lambda row: len(row) == width and dict not in map(type, row))


def _members(
    records: list[dict[Any, Any]], owners: list[Path], keys: Path, depth: int
) -> Iterator[tuple[list[Path], Path, Sequence[Any], list[Group]]]:
    counts = Counter(itertools.chain.from_iterable(records))
    complete: dict[str, list[Any]] = {}
    for key, count in counts.most_common(_MOST_COLUMNS):
        if count < FEWEST_ROWS and len(counts) > len(records):
            break  # a map of names, in which a rare key is no news
        column, holders = [record[key] for record in records if key in record], owners
        if count < len(records):
            has = [key in record for record in records]
            holders = list(itertools.compress(owners, has))
            yield owners, (*keys, key), has, _rare_values(has)
        elif not isinstance(column[0], dict | list):
            complete[key] = column
        yield from _fields(column, holders, (*keys, key), depth + 1)
    names = list(complete)
    figures = [
        _cells(column) if _mostly(_cells(_sample(column)), _DIGITS.search) else [] for column in complete.values()
    ]
    for pair, group in _out_of_step(figures):
        yield from ((owners, (*keys, names[place]), (), [group]) for place in pair)


def _cells(values: Sequence[Any]) -> list[str]:
    return list(map(str, values))


def _in_column(column: Sequence[str], with_words: bool = True) -> Iterator[Group]:
    counts = Counter(column)
    if len(counts) < 2 or len(column) < FEWEST_ROWS:
        return
    numbers = _numbers(column)
    if numbers:
        held = [place for place, number in enumerate(numbers) if number is not None]
        for group in _far([number for number in numbers if number is not None]):
            yield group._replace(members=[held[member] for member in group.members])
        yield from _rare_values([number is None for number in numbers]) if len(held) < len(numbers) else ()
    if len(counts) <= _FEW_VALUES or not numbers or 2 * max(counts.values()) > len(column):
        yield from _rare_values(column, classes=with_words and not numbers)
    if len(counts) > _FEW_VALUES and with_words and not numbers:
        empty = [] if _NO_VALUE.isdisjoint(counts) else [n for n, cell in enumerate(column) if cell in _NO_VALUE]
        if 0 < 2 * len(empty) < len(column):
            yield Group(empty, len(empty) / len(column))
        worded = kinds([cell[:300].replace("\n", " ") for cell in column[:_MOST_WORDED]])
        discount = max(_WORDING_DISCOUNT, sum(group.rarity < ORDINARY for group in worded))
        yield from (group._replace(rarity=min(group.rarity * discount, ORDINARY)) for group in worded)


def _rare_values(column: Sequence[Any], classes: bool = False) -> list[Group]:
    """A group for each rare value, and with `classes` for the other values too, if they are few."""
    counts = Counter(column)
    rare = rarities(counts.values())
    holders: dict[Any, list[int]] = {value: [] for value, count in counts.items() if count in rare}
    for number in itertools.compress(itertools.count(), map(holders.__contains__, column)) if holders else ():
        holders[column[number]].append(number)
    groups = [Group(members, rare[len(members)]) for members in holders.values()]
    if classes and len(counts) <= _FEW_VALUES:
        groups += [Group([column.index(value)]) for value in counts if value not in holders]
    return groups


def _numbers(column: Sequence[str]) -> list[float | None]:
    """Each cell's quantity or day, or nothing at all if the column holds something else."""
    sample = "\n".join(_sample(column))
    if _PLAIN_NUMBERS.fullmatch(sample) and _PLAIN_NUMBERS.fullmatch(text := "\n".join(column)):
        return list(map(float, column)) if text.count("\n") < len(column) else []
    is_date = _mostly(_DATE.findall(sample), operator.itemgetter(0))
    if not is_date and not _mostly(_QUANTITY.findall(sample), operator.itemgetter(1)):
        return []
    cells = list(dict.fromkeys(column))
    if (text := "\n".join(cells)).count("\n") >= len(cells):
        text = "\n".join(cell.replace("\n", " ") for cell in cells)
    values: Iterable[float | None]
    if is_date:
        values = (int(y) * 372 + int(m) * 31 + int(d) if y else None for y, m, d in _DATE.findall(text))
    else:
        text = text.replace(".", "").replace(",", ".") if _DECIMAL_COMMA.search(sample) else text.replace(",", "")
        found = _QUANTITY.findall(text)
        values = (float(sign + n) * _UNITS.get(unit, 1) if n and n.count(".") < 2 else None for sign, n, unit in found)
    numbers = list(map(dict(zip(cells, values, strict=False)).get, column))
    return numbers if 2 * numbers.count(None) < len(numbers) else []


def _far(values: Sequence[float]) -> list[Group]:
    """Group the values beyond a wide gap at either end, the farthest first. Without one, the extreme is ordinary."""
    if len(values) < FEWEST_ROWS:
        return []
    ordered, tail = sorted(values), max(1, int(len(values) * _TAIL))
    groups = []
    for outward in (ordered[: tail + 1][::-1], ordered[-tail - 1 :]):
        count, distance = _beyond_gap(outward, ordered[tail], ordered[-tail - 1])
        is_low = outward[-1] < outward[0]
        if count:
            beyond = map(operator.le if is_low else operator.ge, values, itertools.repeat(outward[-count]))
            members = sorted(itertools.compress(itertools.count(), beyond), key=values.__getitem__, reverse=not is_low)
            groups.append(Group(members, count / len(values) / max(distance, 1)))
        elif outward[-1] != outward[0]:
            groups.append(Group([values.index(outward[-1])]))
    if 0 < (negative := bisect.bisect_left(ordered, 0)) <= tail:
        groups.append(Group([number for number, value in enumerate(values) if value < 0], negative / len(values)))
    return groups


def _beyond_gap(outward: Sequence[float], low: float, high: float) -> tuple[int, float]:
    """How many values lie past the first wide gap, and the last one's distance in spreads.

    A gap is measured both as a difference and as a ratio: 0.02 is near to amounts of 20 to 90 by the first alone.
    """
    spread = high - low or abs(high) / 2 or 1
    ratios = math.log(high / low) if high > low > 0 else math.inf

    def distance(near: float, far: float) -> float:
        if far <= 0 < near:
            return (near - far) / spread * _FAR / _FAR_FOR_ZERO
        return max(abs(far - near) / spread, math.log(near / far) / ratios if near > far > 0 else 0)

    for place, (near, far) in enumerate(itertools.pairwise(outward), 1):
        if near != far and distance(near, far) >= _FAR:
            return len(outward) - place, distance(near, outward[-1])
    return 0, 0


def _out_of_step(columns: Sequence[Sequence[str]]) -> Iterator[tuple[tuple[int, ...], Group]]:
    """Rows that break a rule between two figures: `2/3` among `3/3`, fewer ready than wanted, a version that falls."""
    for place, column in enumerate(columns):
        if _mostly(column, _FRACTION.fullmatch):
            is_full = [cell.partition("/")[0] == cell.partition("/")[2] for cell in column]
            yield from (((place,), group) for group in _rare_values(is_full))
    figured = [place for place, column in enumerate(columns) if _mostly(column, _DIGITS.search)]
    for pair in itertools.pairwise(figured):
        left, right = (columns[place] for place in pair)
        ways: Sequence[int] = []
        if _mostly(list(map(operator.eq, _sample(left), _sample(right))), bool):
            ways = list(map(operator.eq, left, right))
        elif _mostly(list(map(" ".join, zip(_sample(left), _sample(right), strict=True))), _TWO_VERSIONS.fullmatch):
            ways = list(map(_change, map(" ".join, zip(left, right, strict=True))))
        yield from ((pair, group) for group in _rare_values(ways))


def _change(line: str) -> int:
    """1 if a line's second version is above its first, -1 if below, and 0 if it has no two that are alike."""
    found = _VERSION.findall(line, 0, 300) if line.count(".") > 1 else []
    if len(found) < 2:
        return 0
    old, new = (list(map(int, _DIGITS.findall(version))) for version in found[:2])
    return (new > old) - (new < old) if len(old) == len(new) or old[0] == new[0] else 0


def _sample(column: Sequence[Any]) -> Sequence[Any]:
    return column[:: len(column) // _SAMPLE | 1]


def _mostly(column: Sequence[Any], test: Any) -> bool:
    sample = _sample(column)
    return 4 * sum(map(bool, map(test, sample))) >= 3 * len(sample) > 0
