"""JSON: still valid JSON afterwards, with a marker in place of each run of items, or inside a long string."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from clearhead import phrases, tokens
from clearhead.admit.shapers.output import Output
from clearhead.admit.shapers.plain import LONGEST_TOKEN
from clearhead.admit.shapers.relevance import relevant
from clearhead.admit.shapers.tables import MOST_ROWS_COMPARED, unusual
from clearhead.phrases import Source
from clearhead.text import as_json, compact_json
from clearhead.wire.plain import MAX_DEPTH

ITEMS_VIEW = "items"
_GAP_KEY = "..."
_SMALLEST_SHARE = 60
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_ONE_A_LINE = json.JSONEncoder(ensure_ascii=False, separators=("\n", ":"))


def document(output: Output, shape_text: Callable[[Output], str]) -> str | None:
    value = as_json(output.text)
    if value is None or _depth(value) > MAX_DEPTH:
        return None
    shrinker = _Shrinker(output, shape_text)
    shaped = compact_json(shrinker.shrink(value, output.source, output.cap))
    return shaped if shrinker.marked else f"{shaped}\n{output.source.omitted(phrases.TIDIED)}"


def entries(value: Any) -> list[str]:
    """The lines by which markers and recall count the members of an array or object."""
    if value and {dict, list}.isdisjoint(map(type, value.values() if isinstance(value, dict) else value)):
        return _ONE_A_LINE.encode(value)[1:-1].split("\n")
    if isinstance(value, dict):
        return [compact_json({key: item})[1:-1] for key, item in value.items()]
    return list(map(compact_json, value))


def fair_share(sizes: list[int], total: int) -> int:
    """The largest cap under which the sizes add up to the total at most: small ones stay whole."""
    for place, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - place) > total:
            return total // (len(sizes) - place)
        total -= size
    return max(sizes, default=0)


class _Shrinker:
    def __init__(self, output: Output, shape_text: Callable[[Output], str]) -> None:
        self._output, self._shape_text = output, shape_text
        self._fields = {field.lower() for field in output.fields}
        self.marked = False

    def shrink(self, value: Any, source: Source, cap: int) -> Any:
        if self._fields and source == self._output.source and (picked := self._picked(value)) is not None:
            return self._only_fields(value, picked, source, cap)
        return self._shrink(value, value, source, cap)

    def _only_fields(self, value: Any, picked: Any, source: Source, cap: int) -> Any:
        marker = source.omitted(phrases.OTHER_FIELDS)
        shrunk = self._shrink(picked, value, source, cap - _size(marker, cap) - 4)
        self.marked = True
        return [*shrunk, marker] if isinstance(shrunk, list) else {"": marker} | shrunk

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

    def _shrink(self, value: Any, original: Any, source: Source, cap: int) -> Any:
        if not value or not isinstance(value, str | list | dict) or _size(value, cap) <= cap:
            return value
        self.marked = True
        if isinstance(value, str):
            return self._text(value, source, cap)
        keys: Sequence[Any] = list(value) if isinstance(value, dict) else range(len(value))
        marker = _size(source.lines(len(keys), 2 * len(keys), "item"), cap) + 6
        if share := _share(value, keys, cap):
            kept = {place: self._member(value, original, key, source, share) for place, key in enumerate(keys)}
        else:
            kept, used = {}, marker + 2
            for place in self._by_importance(value):
                item = self._member(value, original, keys[place], source, max(cap // 3, _SMALLEST_SHARE))
                gaps = 1 - (place == 0 or place - 1 in kept) - (place == len(keys) - 1 or place + 1 in kept)
                used += _size(item, cap) + (_size(keys[place], cap) if isinstance(value, dict) else 1) + marker * gaps
                if used > cap:
                    break
                kept[place] = item
        return _with_markers(value, original, keys, kept, source)

    def _member(self, value: Any, original: Any, key: Any, source: Source, cap: int) -> Any:
        return self._shrink(value[key], original[key], source.within(key), cap - _size(key, cap))

    def _text(self, text: str, source: Source, cap: int) -> str:
        """JSON's escapes cost tokens that the inner shaper cannot see, so it may need a second, tighter try."""
        inner = replace(self._output, text=text, source=source, cap=int(cap * 0.9), fields=())
        shaped = self._shape_text(inner)
        if (size := _size(shaped, cap)) > cap:
            shaped = self._shape_text(replace(inner, cap=int(inner.cap * 0.95 * cap / size)))
        return shaped

    def _by_importance(self, value: Any) -> Iterator[int]:
        odd: list[int] = []
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            odd = unusual([[str(field)[:80] for field in item.values()] for item in value[:MOST_ROWS_COMPARED]])
        first = dict.fromkeys([0, *relevant(self._output, entries(value))[:10], *odd[:10], len(value) - 1])
        return itertools.chain(first, (place for place in range(len(value)) if place not in first))


def _share(value: Any, keys: Sequence[Any], cap: int) -> int:
    """The cap under which every member can stay, or 0 if that would leave each too little."""
    if not 0 < len(keys) <= cap // 4:
        return 0
    enough = max(_SMALLEST_SHARE, cap // 4 if isinstance(value, list) else 0)
    sizes, least = [], 0
    for key in keys:
        sizes.append(_size(value[key], cap) + _size(key, cap))
        if (least := least + min(sizes[-1], enough)) > cap:
            return 0
    return share if (share := fair_share(sizes, cap - 2)) >= enough else 0


def _with_markers(value: Any, original: Any, keys: Sequence[Any], kept: dict[int, Any], source: Source) -> Any:
    if isinstance(value, dict):
        members = {keys[place]: kept[place] for place in sorted(kept)}
        if len(kept) == len(keys):
            return members
        gap_key = next(key for dots in itertools.count(1) if (key := _GAP_KEY * dots) not in original)
        return members | {gap_key: source.omitted(phrases.counted(len(keys) - len(kept), "key"))}
    # The lines of a bare ref are those of its text, so the items of a whole document need a ref of their own.
    source = source if "/" in source.ref else source.within(ITEMS_VIEW)
    items, last = [], -1
    for place in [*sorted(kept), len(keys)]:
        if place > last + 1:
            items.append(source.lines(last + 2, place, "item"))
        items += [kept[place]] if place in kept else []
        last = place
    return items


def _size(value: Any, cap: int) -> int:
    """Tokens with the separator that follows. Far past the cap, a lower bound will do."""
    most, pieces, length = max(cap, _SMALLEST_SHARE) * LONGEST_TOKEN * 2, [], 0
    for piece in _ENCODER.iterencode(value):
        pieces.append(piece)
        if (length := length + len(piece)) > most:
            break
    return tokens.count("".join(pieces)[:most]) + 1


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level and depth <= MAX_DEPTH:
        children = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for each in children for child in each if type(child) in (dict, list)]
        depth += 1
    return depth
