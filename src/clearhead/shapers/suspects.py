"""Quick passes over a log with plain string operations, so that patterns run on few of its lines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

JUDGED_CHARACTERS = 400
MANY_LINES = 10_000
"""Up to this many, each different line is judged by itself."""
_FROM_EACH_END = 500
_HINTS = (
    *("err", "fail", "fatal", "panic", "exception", "traceback", "denied", "not found", "cannot", "can't", "could not"),
    *("unable", "no such", "timed out", "killed", "segmentation", "undefined", "refused", "abort", "critical"),
    *("***", "✕", "✗", "✖", "×", "❌", "not ok", "e   ", "invalid", "mismatch", "unexpected", "out of memory"),  # noqa: RUF001
)
_LOUD = ("ERR", "FAIL", "Error", "error:", "[error]", '"error"')


def possible_errors(lines: Sequence[str], step: range) -> list[list[int]]:
    """The lines that may tell of trouble, in groups whose first line stands for all.

    Of very many kinds, those at both ends are enough, in the log and in its failed step. That goes for each hint
    apart, so that one crash is not lost among a flood of other complaints.
    """
    text = "\n".join([line[:JUDGED_CHARACTERS] for line in lines]).lower()
    hinted = [_lines_with_hint(hint, text) for hint in _HINTS]
    numbers = sorted(set().union(*hinted))
    if len(numbers) <= MANY_LINES:
        equal: defaultdict[str, list[int]] = defaultdict(list)
        for number in numbers:
            equal[lines[number]].append(number)
        return list(equal.values())
    by_outline: defaultdict[bytes, list[int]] = defaultdict(list)
    for number, outline in zip(numbers, _outlines(lines, numbers), strict=True):
        by_outline[outline + b"\n" * (number in step)].append(number)
    groups = {group[0]: group for group in by_outline.values()}
    if len(groups) <= MANY_LINES:
        return list(groups.values())
    chosen: set[int] = set()
    for holders in hinted + [[number for number in groups if sign in lines[number]] for sign in _LOUD]:
        firsts = list(filter(groups.__contains__, holders))
        chosen.update(ends(firsts), ends(list(filter(step.__contains__, firsts))))
    return [groups[number] for number in sorted(chosen)]


def ends(numbers: list[int]) -> list[int]:
    """Of far more lines than any cap has room for, the first and the last."""
    return numbers[:_FROM_EACH_END] + numbers[max(_FROM_EACH_END, len(numbers) - _FROM_EACH_END) :]


def unrepeated(lines: Sequence[str], numbers: Sequence[int]) -> Sequence[int]:
    """In their order. Of many, only the first of those that differ in nothing but their figures."""
    if len(numbers) <= MANY_LINES:
        return numbers
    firsts = dict(zip(_outlines(lines, numbers)[::-1], numbers[::-1], strict=True))
    return sorted(firsts.values(), reverse=numbers[0] > numbers[-1])


def _outlines(lines: Sequence[str], numbers: Sequence[int]) -> list[bytes]:
    """Each line without its figures, hexadecimal ones too. A zero stays, since `0 errors` is no error."""
    text = "\n".join(map(lines.__getitem__, numbers)).encode(errors="replace")
    return text.replace(b" 0", b" O").replace(b"=0", b"=O").translate(None, b"0123456789abcdef").split(b"\n")


def _lines_with_hint(hint: str, text: str) -> list[int]:
    numbers, number, end = [], 0, 0
    while end >= 0 and (at := text.find(hint, end)) >= 0:
        number += text.count("\n", end, at)
        numbers.append(number)
        end = text.find("\n", at)
    return numbers
