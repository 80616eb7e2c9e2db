"""Sort lines into kinds by the words that they share, with no knowledge of any program or language.

Lines are split by their commonest word, and each part again. A line with `Downgrading` stands out among hundreds with
`Upgrading` because it lacks their word. A name that each line has to itself splits nothing.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

MOST_COMPARED = 50_000
"""Lines or rows. Comparing more would take longer than all the rest of a step."""
ORDINARY, BARELY_RARE = 1.0, 0.5
"""The rarity of what is not rare, and of what is only few, with no common twin to stand out from."""

_SEPARATORS = b"=;<>|\"'()[]{}@\t\r"
_LEVELLED = bytes.maketrans(_SEPARATORS + b"123456789", b" " * len(_SEPARATORS) + b"0" * 9)
# A word with a digit is a value or a name. Cutting it off there makes many lines equal before they are split.
_FROM_DIGIT = re.compile(rb"0[^ \n]*")
_UNSPACED = "\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
_IS_UNSPACED = re.compile(f"([{_UNSPACED}])")
# A line says what kind it is well before this.
_COMPARED_CHARACTERS = 300
# Of more different lines than this, only the words are compared that a sample holds so many times.
_MANY_WORDINGS = 2000
_SAMPLED_WORDINGS = 500
_COMMON_IN_SAMPLE = 6
# A word in fewer lines is a name, not part of a wording.
_FEWEST_HOLDERS = 3
# A word in this share of the lines is their rule, and the lines without it are the exceptions.
_USUAL = 0.75
# Fewer lines than this have no rule to make exceptions from.
_SMALLEST_SPLIT = 8
# Each split reads its lines again, and kinds that differ only this far down are the same to a reader.
_DEEPEST_SPLIT = 8
# A part is rare if, with all that are no larger, it has at most this share, and its typical peer is this much larger.
_RARE_SHARE, _RARE_CONTRAST = 0.25, 2.5
# The kinds within a rare part are rare too, unless it has more lines than this.
_LARGEST_FAMILY = 40
# This many groups below this rarity get a line at once, however deep they lie.
_STRIKING, _STRIKING_RARITY = 6, 0.05
# A kind too large to show whole is still listed as far as there is room, if it is this rare.
_LISTED_RARITY = 0.15
# A kind's first line says that it exists. Each further one is worth this much less.
_REPEAT_DISCOUNT = 4
# The largest ordinary kinds show what the exceptions are exceptions to, and rank like a kind with this share.
_MAIN_KINDS, _MAIN_RANK = 4, 0.1

_Traits = frozenset[str | int]
_Wordings = dict[_Traits, list[int]]


class Group(NamedTuple):
    """Lines, rows or records that are alike in some way."""

    members: list[int]
    rarity: float = ORDINARY
    """The share of their peers that are at least as unusual. Lower is rarer."""
    depth: int = 0
    """How many headings they stand under."""


def kinds(lines: Sequence[str]) -> list[Group]:
    """The kinds of line. Each line with text is in exactly one."""
    text = "\n".join([line[:_COMPARED_CHARACTERS] for line in lines])
    if not text.isascii() and _IS_UNSPACED.search(text):  # each character is a word of its own
        text = " ".join(_IS_UNSPACED.split(text))
    by_text: defaultdict[bytes, list[int]] = defaultdict(list)
    for number, levelled in enumerate(text.encode(errors="replace").translate(_LEVELLED, b".,").split(b"\n")):
        if lines[number]:
            by_text[levelled].append(number)
    bare = _FROM_DIGIT.sub(b"0", b"\n".join(by_text)).decode().split("\n")
    by_line: defaultdict[str, list[int]] = defaultdict(list)
    for line, numbers in zip(bare, by_text.values(), strict=False):
        by_line[line] += numbers
    by_traits: defaultdict[_Traits, list[int]] = defaultdict(list)
    for line, numbers in (by_line if len(by_line) <= _MANY_WORDINGS else _without_names(by_line)).items():
        by_traits[_traits(line)] += numbers
    return list(_split(by_traits, ORDINARY, 0)) if by_traits else []


def rarities(sizes: Iterable[int]) -> dict[int, float]:
    """For the parts of a whole, the rarity of each size that is rare."""
    counts = Counter(sizes)
    total = sum(size * count for size, count in counts.items())
    typical = sum(size * size * count for size, count in counts.items()) / max(total, 1)
    found, tail = {}, 0
    for size in sorted(counts):
        tail += size * counts[size]
        if tail > _RARE_SHARE * total or size * _RARE_CONTRAST > typical:
            break
        found[size] = tail / total
    return found


def rare_first(groups: Sequence[Group], few: int) -> tuple[list[int], list[int]]:
    """Members in the order to show them: those that must be seen, then those that are good to see.

    The first list has one of each rare group and all of those with at most `few` members, outer ones before inner.
    """
    rare = sorted((group for group in groups if group.rarity < ORDINARY), key=lambda group: group.rarity)
    ordinary = sorted((group for group in groups if group.rarity >= ORDINARY), key=lambda group: -len(group.members))
    ranked = [(group, group.rarity, group.members[:1]) for group in rare]
    ranked += [(group, group.rarity * _REPEAT_DISCOUNT, group.members) for group in rare if len(group.members) <= few]
    ranked += [(group, _MAIN_RANK, group.members[:1]) for group in ordinary[:_MAIN_KINDS] if rare]
    ranked.sort(key=lambda entry: (entry[0].rarity >= BARELY_RARE, entry[0].depth, entry[1]))
    first = [group.members[0] for group in rare[:_STRIKING] if group.rarity < _STRIKING_RARITY]
    first += [member for _, _, members in ranked for member in members]
    first += [member for group in rare if group.rarity <= _LISTED_RARITY for member in group.members[:few]]
    then = [group.members[0] for group in sorted(ordinary, key=lambda group: (group.depth, len(group.members)))]
    then += [member for group in sorted(rare, key=lambda group: group.depth) for member in group.members[: 4 * few]]
    return list(dict.fromkeys(first)), list(dict.fromkeys(then))


def _without_names(by_line: dict[str, list[int]]) -> dict[str, list[int]]:
    """Merge the lines that differ only in words which a sample shows to be uncommon."""
    sample = list(by_line)[:: len(by_line) // _SAMPLED_WORDINGS]
    counts = Counter(" ".join(sample).split())
    common = {word: word for word, count in counts.items() if count >= _COMMON_IN_SAMPLE}
    merged: defaultdict[str, list[int]] = defaultdict(list)
    names = itertools.repeat("0")
    for line, numbers in by_line.items():
        merged[line[: len(line) - len(line.lstrip())] + " ".join(map(common.get, line.split(), names))] += numbers
    return merged


def _traits(line: str) -> _Traits:
    """A line's words, their number, its indentation, and its opening word once more, since it means more there."""
    words = line.split()
    opening = [f" {word}" for word in words[:1]]
    if line.startswith("  ") and words[:1] != ["0"]:
        opening.append("\t" * (len(line) - len(line.lstrip())))
    return frozenset([len(words), *[word for word in words + opening if word[-1] != "0"]])


def _split(wordings: _Wordings, rarity: float, depth: int) -> Iterator[Group]:
    total = sum(map(len, wordings.values()))
    is_divisible = len(wordings) > 1 and total >= _SMALLEST_SPLIT and depth < _DEEPEST_SPLIT
    parts = _parts(wordings, total) if is_divisible else {}
    if len(parts) < 2:
        # The few lines of a rare part may have nothing in common but that they are exceptions.
        is_mixed = rarity < BARELY_RARE and total <= _LARGEST_FAMILY
        alike = wordings.values() if is_mixed else [list(itertools.chain.from_iterable(wordings.values()))]
        yield from (Group(sorted(numbers), rarity) for numbers in alike)
        return
    sizes = {key: sum(map(len, part.values())) for key, part in parts.items()}
    rare = rarities(sizes.values())
    if 2 * sizes.get(None, 0) > total:  # most lines share no word, so those that do may share a name by chance
        rare = dict.fromkeys(rare, BARELY_RARE)
    if total > _LARGEST_FAMILY:
        rarity = ORDINARY
    for key, part in parts.items():
        yield from _split(part, rarity * rare.get(sizes[key], ORDINARY), depth + 1)


def _parts(wordings: _Wordings, total: int) -> dict[object, _Wordings]:
    """Divide lines by which of the usual traits they have, or if none is usual, by the commonest word that each has."""
    counts = Counter(itertools.chain.from_iterable(wordings))
    for traits, numbers in wordings.items():
        if more := len(numbers) - 1:
            for trait in traits:
                counts[trait] += more
    telling = {trait: count for trait, count in counts.items() if _FEWEST_HOLDERS <= count < total}
    usual = frozenset(trait for trait, count in telling.items() if count >= _USUAL * total)
    # A path says where, not what, and is no word to sort by.
    words = [] if usual else [trait for trait in telling if isinstance(trait, str) and "/" not in trait[3:]]
    words.sort(key=lambda word: (-telling[word], word))
    rank: dict[str | int, int] = {word: place for place, word in enumerate(words)}
    parts: defaultdict[object, _Wordings] = defaultdict(dict)
    known, ranked = frozenset(telling), frozenset(words)
    for traits, numbers in wordings.items():
        key = traits & usual if usual else min(traits & ranked, key=rank.__getitem__, default=None)
        parts[key].setdefault(traits & known, []).extend(numbers)
    return parts
