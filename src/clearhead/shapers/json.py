"""JSON: still JSON afterwards, with its numbers as written and a marker in place of each part that is left out."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from clearhead import prompts
from clearhead.prompts import RecallAddress
from clearhead.shapers import logs, outliers
from clearhead.shapers.kinds import rare_first
from clearhead.shapers.outliers import FEWEST_ROWS, Path
from clearhead.shapers.output import Output, relevant
from clearhead.shapers.plain import head_and_tail
from clearhead.text import Document, exact_json, exact_members, find_json, lines_of, tokens

ITEMS_VIEW, TEXT_VIEW = "items", "text"
_GAP_KEY = "..."
# In tokens. With less, a shortened member would be little but its marker.
_SMALLEST_SHARE = 60
# In characters. A member this short is not worth shortening.
_SHORT_MEMBER = 160
# JSON of more characters than this for each token of a cap is taken not to fit, without counting.
_SURELY_OVER = 7
# A marker's ref grows with each level, and so does the time spent on reading the same text again.
_DEEPEST = 16
# Members that may be tried in vain before the rest are given up.
_PATIENCE = 5
_MOST_NAMED = 10
_NAMING_KEY = re.compile(r"(?i:(?:^|_)(?:id|name|title|key))$|[a-z](?:Id|ID|Name)$")
_TRIES = 3


def document(output: Output, shape_text: Callable[[Output], str]) -> str | None:
    """Shorten the JSON that an output holds. `shape_text` shortens a long string in it."""
    if (found := find_json(output.text)) is None:
        return None
    before, after = _envelope(output, found)
    shrinker = _Shrinker(output, found, shape_text)
    cap = room = output.cap - tokens.count(before + after) - 1
    for _ in range(_TRIES):
        value = shrinker.shrunk(room)
        if prompts.OMITTED not in exact_json(value):
            value = _with_marker(value, output.source.omitted(prompts.SPACING))
        body = "\n".join(exact_members(value)) if found.is_series else exact_json(value)
        if (size := tokens.count(body)) <= cap:
            return before + body + after
        room = int(room * 0.95 * cap / size)
    marker = output.source.characters(len(output.text))
    return exact_json({_GAP_KEY: marker} if isinstance(found.value, dict) or found.is_series else [marker])


def entries(value: Any) -> list[str]:
    """The lines by which markers and recall count the members of an array or object."""
    if isinstance(value, dict):
        return [line[1:-1] for line in exact_members([{key: item} for key, item in value.items()])]
    return exact_members(value)


def fair_share(sizes: list[int], total: int) -> int:
    """The largest cap under which the sizes add up to the total at most: small ones stay whole."""
    for place, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - place) > total:
            return total // (len(sizes) - place)
        total -= size
    return max(sizes, default=0)


def _envelope(output: Output, found: Document) -> tuple[str, str]:
    """The text before and after the JSON, each held to a quarter of the cap."""
    before, after = (text if text.strip("\ufeff \t\r\n") else "" for text in (found.before, found.after))
    if tokens.count(before) > output.cap // 4:
        before = head_and_tail(replace(output, text=before, cap=output.cap // 4)).rstrip("\n") + "\n"
    if tokens.count(after) > output.cap // 4:
        last = lines_of(after)[-1][-(output.cap // 4) :]
        left_out = after[: after.rindex(last)]
        after = f"\n{output.source.characters(len(left_out), offset=len(output.text) - len(after))}\n{last}"
    return before, after


class _Place(NamedTuple):
    """Where a value stands in the document."""

    source: RecallAddress
    wanted: Sequence[Path] = ()
    """The fields within it that must be seen."""
    is_covered: bool = False
    """Whether the marker of a record around it also stands for the keys that it loses."""
    depth: int = 0

    def within(self, key: str | int, wanted: Sequence[Path], is_covered: bool = False) -> _Place:
        return _Place(self.source.within(key), wanted, is_covered, self.depth + 1)


class _Shrinker:
    """Shortens one JSON document, level by level."""

    def __init__(self, output: Output, found: Document, shape_text: Callable[[Output], str]) -> None:
        self._output = output
        self._found = found
        self._shape_text = shape_text
        self._fields = {field.lower() for field in output.fields}

    def shrunk(self, cap: int) -> Any:
        source, value = self._output.source, self._found.value
        if isinstance(value, str):
            return self._string(value, source.within(TEXT_VIEW), cap)
        if not self._fields or (picked := self._picked(value)) is None:
            return self._container(value, _Place(source), cap)
        marker = source.omitted(prompts.OTHER_FIELDS)
        shrunk = self._container(picked, _Place(source), cap - _size(marker) - 4)
        return _with_marker(shrunk, marker)

    def _picked(self, value: Any) -> Any:
        """Only the named fields and the way down to them. Arrays keep their length, so that refs stay true."""
        if isinstance(value, list):
            items = [self._picked(item) for item in value]
            return [item or {} for item in items] if any(items) else None
        if isinstance(value, dict):
            named = {key: item for key, item in value.items() if key.lower() in self._fields}
            deeper = {key: self._picked(item) for key, item in value.items() if key not in named}
            return named | {key: item for key, item in deeper.items() if item} or None
        return None

    def _member(self, key: str | int, value: Any, text: str, place: _Place, cap: int) -> tuple[Any, int]:
        """A member, shortened to the cap if it can be, and its tokens with its key. `text` is its entry."""
        size = tokens.count(text) + 1 if len(text) <= max(cap * _SURELY_OVER, _SHORT_MEMBER) else len(text)
        if size <= cap or len(text) <= _SHORT_MEMBER or not isinstance(value, str | list | dict) or not value:
            return value, size
        label = _size(key) if isinstance(key, str) else 0
        if place.depth > _DEEPEST:
            value = place.source.characters(len(text))
        elif isinstance(value, str):
            value = self._string(value, place.source, cap - label)
        else:
            value = self._container(value, place, cap - label)
        return value, label + _size(value)

    def _string(self, text: str, source: RecallAddress, cap: int) -> str:
        """Shorten a long string. JSON's escapes cost tokens that its shaper cannot see, so it may take a second try."""
        inner = replace(self._output, text=text, source=source, cap=int(cap * 0.88), fields=())
        shaped = self._shape_text(inner)
        if (size := _size(shaped)) > cap:
            shaped = self._shape_text(replace(inner, cap=int(inner.cap * 0.92 * cap / size)))
        return shaped

    def _container(self, value: Any, place: _Place, cap: int) -> Any:
        texts = entries(value)
        if sum(map(len, texts)) <= cap * _SURELY_OVER and _size(value) <= cap:
            return value
        keys: Sequence[Any] = list(value) if isinstance(value, dict) else range(len(value))
        wanted = defaultdict[Any, list[Path]](list)
        for path in place.wanted:
            wanted[path[0]] += [path[1:]] if path[1:] else []
        choose = self._some_items if _is_collection(value, texts) else self._some_fields
        kept = choose(value, keys, texts, wanted, place, cap)
        if isinstance(value, list):
            return _items_with_markers(kept, len(value), place)
        members = {keys[number]: kept[number] for number in sorted(kept)}
        if place.is_covered:
            return members
        missing = len(keys) - len(kept)
        what = prompts.OTHER_FIELDS if _covers(value, place, cap) else missing and prompts.counted(missing, "key")
        return _with_marker(members, place.source.omitted(what), value) if what else members

    def _some_items(
        self, value: Any, keys: Sequence[Any], texts: list[str], wanted: dict[Any, list[Path]], place: _Place, cap: int
    ) -> dict[int, Any]:
        """Choose among many like members: those asked for, those that stand out, both ends, and then the first."""
        is_list = isinstance(value, list)
        marker = _size(place.source.within(ITEMS_VIEW).lines(len(keys), 2 * len(keys), "item"))
        groups, fields = outliers.in_records(value if is_list else list(value.values()))
        typical = min(len(texts[0]) // 3, cap // 8)
        odd, others = rare_first(groups, cap // (typical + marker))
        named = relevant(self._output, texts)[:_MOST_NAMED]
        given = [number for number, key in enumerate(keys) if key in wanted] if wanted else []
        is_log = self._found.is_series and not place.depth
        errors = logs.telling_errors(replace(self._output, text="\n".join(texts))) if is_log else []
        first = list(dict.fromkeys([*given, *named[:2], *odd[:3], *errors, 0, *_in_turns(named, odd), len(keys) - 1]))
        each = max(cap // min(len(first), 6) - marker, _SMALLEST_SHARE * 2)
        kept: dict[int, Any] = {}
        used, patience = marker + 2, _PATIENCE
        for number in itertools.chain(first, others, range(len(keys))):
            if number in kept:
                continue
            key = keys[number]
            paths = [*wanted.get(key, ()), *filter(None, fields.get(number, ())), *_naming(value[key])]
            gaps = 1 - (number == 0 or number - 1 in kept) - (number == len(keys) - 1 or number + 1 in kept)
            room = cap - used - (marker * gaps if is_list else 0)
            share = max(min(room, max(each, cap // 3) if number in named[:1] else each), _SMALLEST_SHARE * 2)
            item, size = self._member(key, value[key], texts[number], place.within(key, paths), share)
            if size <= room:
                kept[number], used = item, cap - room + size
            elif not (patience := patience - 1):
                break
        return kept

    def _some_fields(
        self, value: Any, keys: Sequence[Any], texts: list[str], wanted: dict[Any, list[Path]], place: _Place, cap: int
    ) -> dict[int, Any]:
        """Choose among a few unlike members: the short ones whole, and the long ones shortened to share the rest."""
        covers = _covers(value, place, cap)
        whole = sum(map(len, texts))
        chosen = {number for number, key in enumerate(keys) if key in wanted or 2 * len(texts[number]) > whole}
        chosen.update(relevant(self._output, texts)[:3] if len(texts) > 3 else ())
        short = [number for number, text in enumerate(texts) if len(text) <= _SHORT_MEMBER]
        long = sorted(set(range(len(texts))).difference(short), key=lambda number: (len(texts[number]), number))
        short.sort(key=lambda number: (keys[number] not in wanted, number not in chosen))
        room = cap - 2
        is_tight = room < len(long) * _SMALLEST_SHARE * 2 + sum(len(texts[number]) for number in short)
        if (is_tight or covers) and not place.is_covered:
            room -= _size(place.source.lines(len(keys), len(keys), "item")) + 3
        if room < len(long) * _SMALLEST_SHARE * 2:
            long.sort(key=lambda number: (keys[number] not in wanted, number not in chosen, number))
            del long[max(room // (_SMALLEST_SHARE * 2), len(chosen.intersection(long)), 1) :]
            long.sort(key=lambda number: len(texts[number]))
        reserve = room * 2 // 3 if chosen.intersection(long) else min(room // 3, len(long) * _SMALLEST_SHARE)
        reserve = min(reserve, max(room - 2 * _SMALLEST_SHARE, 0))
        kept: dict[int, Any] = {}
        patience, waiting = _PATIENCE, len(long)
        for number in short + long:
            key, is_long = keys[number], len(texts[number]) > _SHORT_MEMBER
            if is_long:
                share = room // waiting
                waiting -= 1
            else:
                share = room if key in wanted else room - reserve
            if not is_long and not patience:
                continue
            inner = place.within(key, wanted.get(key, ()), covers and isinstance(value[key], dict))
            item, size = self._member(key, value[key], texts[number], inner, share)
            if size <= (room if is_long else share) and (item or not value[key]):
                kept[number], room = item, room - size
            else:
                patience -= 1
        return kept


def _is_collection(value: Any, texts: list[str]) -> bool:
    """Whether the members are many and alike, as rows are, and not the fields of one record."""
    if len(value) < FEWEST_ROWS or isinstance(value, list):
        return len(value) >= FEWEST_ROWS
    types = list(map(type, value.values()))
    is_even = 4 * max(map(len, texts)) < sum(map(len, texts))
    return is_even and (
        len(value) > 10 * FEWEST_ROWS or types.count(dict) == len(types) or types.count(list) == len(types)
    )


def _covers(value: Any, place: _Place, cap: int) -> bool:
    """Whether a record has so little room that one marker must do for the objects inside it too."""
    return isinstance(value, dict) and bool(place.wanted) and cap < 5 * _SMALLEST_SHARE


def _naming(record: Any) -> list[Path]:
    """The fields that say which record this is: its own, or else those of an object in it."""
    if not isinstance(record, dict):
        return []
    own: list[Path] = [(key,) for key in itertools.islice(record, 50) if _NAMING_KEY.search(key)]
    inner = ((key, item) for key, item in itertools.islice(record.items(), 50) if isinstance(item, dict))
    nested = ((key, name) for key, item in inner for name in ("name", "id") if name in item)
    return own[:3] or list(itertools.islice(nested, 1))


def _in_turns(*orders: Sequence[int]) -> Iterable[int]:
    return (number for turn in itertools.zip_longest(*orders) for number in turn if number is not None)


def _with_marker(value: Any, marker: str, taken: Container[str] = ()) -> Any:
    """A value with a marker at its end. An object gets it under a key of dots that is not taken."""
    if not isinstance(value, dict):
        return [*value, marker] if isinstance(value, list) else f"{value}\n{marker}"
    keys = (_GAP_KEY * dots for dots in itertools.count(1))
    return value | {next(key for key in keys if key not in value and key not in taken): marker}


def _items_with_markers(kept: dict[int, Any], length: int, place: _Place) -> list[Any]:
    # The lines of a document's own ref are those of its text, so its items need a ref of their own.
    source = place.source if place.depth else place.source.within(ITEMS_VIEW)
    items, last = [], -1
    for number in [*sorted(kept), length]:
        if number > last + 1:
            items.append(source.lines(last + 2, number, "item"))
        if number in kept:
            items.append(kept[number])
        last = number
    return items


def _size(value: Any) -> int:
    """Return a value's tokens, with the separator that follows it."""
    return tokens.count(exact_json(value)) + 1
