"""Logs and builds: the errors with their surroundings, each repeat counted, the noise gone."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Sequence

from clearhead import prompts
from clearhead.lazy import lazy
from clearhead.shapers.excerpt import Excerpt, around, in_turns
from clearhead.shapers.output import Output, relevant
from clearhead.shapers.rare_lines import RareLines
from clearhead.text import lines_of, without_colour

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,:]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
_DATE = r"(?:\d{4}[-/]\d\d[-/]\d\d[T _]|[A-Z][a-z]{2} [ \d]\d )"
_STAMP = rf"\ufeff?(?:\[{_DATE}?{_CLOCK}\]|{_DATE}?{_CLOCK}|\[ {{0,6}}\d+\.\d{{3,6}}\])(?: |$)"
# A pattern that opens with a newline is searched for much faster than one that opens with `^`.
_TIMESTAMP, _NEXT_TIMESTAMP = re.compile(_STAMP), re.compile(rf"\n(?=[\d\[A-Z\ufeff][^\n]{{7}}){_STAMP}", re.M)
_ABOUT_TIME = re.compile(r"\b(?:what time|when (?:did|was|were)|timestamps?|how long|timeline|\d\d:\d\d)\b", re.I)
_TIME_ASKED = re.compile(r"(?<![\d:])\d\d:\d\d\b")
_COUNTER = re.compile(r"(?<![\w:(./-])\d[\d.]*")
_LEVEL = re.compile(r"\b(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL)\b|\"(?:level|severity)\"")
_VARYING = re.compile(r"[\da-f](?:(?<=\d)|[a-f]{0,39}+\d)[0-9a-f]*")
_SEVERE = re.compile(
    r"\b(?:ERROR|FATAL|CRITICAL|FAIL|FAILED|FAILURE)\b|ERR!|\[error\]|^E {3}|[✕✗✖×❌]|^not ok|: \*\*\* "  # noqa: RUF001
    r"|(?<![\w/.:-])(?i:error|fatal|panic)(?:\[\w+\]| [A-Z]+\d+)?:(?!:)|(?:Error|Exception|Failure)(?::(?!:)|$)"
    r"|panicked at|^Traceback |Segmentation fault|undefined reference|\"(?:level|severity)\": ?\"(?i:error|fatal)"
)
_TROUBLE = re.compile(
    r"(?<![\w/.:-])(?:errors?|fail(?:ed|ures?|s|ing)?|denied|not found|cannot|can't|could not|unable to|no such"
    r"|timed out|killed|refused|abort(?:ed|ing)|invalid|mismatch(?:ed)?|unexpected|out of memory)(?![\w/-]|\.\w)",
    re.I,
)
_HARMLESS = re.compile(
    r"\b(?:PASS|PASSED|SKIPPED|XFAIL|xfailed)\b.{0,300}$(?<!FAILED)|\.\.\. ok$|^\s*(?:ok |[✓✔]|echo |=== RUN)"
    r"|\b0 (?:errors?|failed|failures?)(?![:\w])|(?i:errors?|failures?|failed)[:=] ?0\b(?!.{0,40}[:=] ?[1-9])"
)
_FRAME = re.compile(r"\s*(?:at \S|\d+: +(?:0x|<|\S+::)|\.\.\. \d+ more)")
_STEP_FAILED = ("##[error]", "ERROR: Job failed", "Exited with code")
_FAILED_LINE = re.compile(rf"^(?:\S{{8,40}} |\x1b\S{{1,20}}m)?(?:{'|'.join(map(re.escape, _STEP_FAILED))})", re.M)
_STEP_START = re.compile(r"##\[group\]Run |##\[section\]Starting: |Executing \"step_script\"")
_JOB_NAME = re.compile(r"Complete job name: ")
_MOST_ERRORS = 80
_MOST_ELSEWHERE = 3
_LONGEST_CYCLE = 4
_MOST_TELLING = 8


class Log:
    """An output's lines without their noise, and the trouble in them."""

    def __init__(self, output: Output, width: int = 600, exact: Output | None = None) -> None:
        """Tidy the lines.

        With `exact`, the excerpt shows that output's lines as they are, in place of the tidied ones.
        """
        self.output = output
        text = without_colour(output.text)
        if not _ABOUT_TIME.search(output.question[:500]):
            text = _NEXT_TIMESTAMP.sub("\n", f"\n{text}")[1:]
        # A progress bar redraws its line: what stands after the last carriage return is what a terminal shows.
        self.lines = list(map(str.rstrip, lines_of(text)))
        if "\r" in text:
            self.lines = [line.rpartition("\r")[2] for line in self.lines]
        self.lines += [""] * (len(output.lines) - len(self.lines))
        self._alike: list[list[int]] = []
        self._signature = functools.cache(signature)
        self.excerpt = Excerpt(exact, width=None) if exact else Excerpt(output, self.lines, width)
        if not exact and (len(text) < len(output.text) or "\r" in text):
            self.excerpt.note(output.source.omitted(prompts.TIDIED))

    @lazy
    def failed_step(self) -> range:
        """The lines of a CI job from its first failing step's command to its last error, or else all the lines."""
        lines = self.lines if any(sign in self.output.text for sign in _STEP_FAILED) else []
        failures = [number for number, line in enumerate(lines) if line.startswith(_STEP_FAILED)]
        if not failures:
            return range(len(self.lines))
        starts = (number for number in range(failures[0], -1, -1) if _STEP_START.match(self.lines[number]))
        return range(next(starts, 0), failures[-1] + 1)

    @lazy
    def errors(self) -> list[tuple[int, bool]]:
        """One line for each kind of error, and whether it is severe. The most telling come first."""
        kinds: defaultdict[tuple[str, bool], list[int]] = defaultdict(list)
        for numbers in possible_errors(self.lines, self.failed_step):
            line = self.lines[numbers[0]][:JUDGED_CHARACTERS]
            if (severe := is_error(line)) or (_TROUBLE.search(line) and not _is_harmless(line)):
                kinds[self._signature(line), severe] += numbers
        self._alike = [sorted(numbers) for (_, severe), numbers in kinds.items() if severe and len(numbers) > 1]
        ranked = []
        for (_, severe), numbers in kinds.items():
            numbers.sort()
            first = next((number for number in numbers if number in self.failed_step), numbers[0])
            if len(numbers) > 2:
                self.excerpt.suffixes[first] = prompts.repeated(len(numbers))
            ranked.append((first not in self.failed_step, not severe, first))
        groups: defaultdict[tuple[bool, bool], list[int]] = defaultdict(list)
        for outside, mild, number in sorted(ranked):
            groups[outside, mild].append(number)
        return [
            (number, not mild)
            for (outside, mild), group in groups.items()
            if not (outside and mild)
            for number in self._varied(group)[: _MOST_ELSEWHERE if outside else _MOST_ERRORS]
        ]

    @lazy
    def rare(self) -> RareLines:
        return RareLines(self.excerpt, self.lines)

    @lazy
    def is_ci_job(self) -> bool:
        return len(self.failed_step) < len(self.lines)

    @lazy
    def _named(self) -> list[int]:
        return relevant(self.output, self.lines)

    def keep_ending(self, share: float) -> None:
        """Keep the last lines that say how the run ended."""
        step = self.failed_step
        if self.is_ci_job:
            self.excerpt.keep([step[0]], share)
            self.excerpt.keep([n for n, line in enumerate(self.lines[:200]) if _JOB_NAME.match(line)], share)
        else:
            self.excerpt.keep_edges(1)
        self.excerpt.keep_while((n for n in step[::-1][:40] if n == step[-1] or self._is_telling(n)), share)

    def keep_errors(self, share: float) -> None:
        """Keep one line of each kind of severe error, with its location."""
        self.excerpt.keep_each((self._with_location(n) for n, severe in self.errors if severe), share)

    def keep_complaints(self, share: float) -> None:
        """Keep the lines that speak of trouble without being errors."""
        self.excerpt.keep_each((self._placed(n) for n, _ in self.errors if n in self.failed_step), share)

    def keep_surroundings(self) -> None:
        """Keep ever more lines around each error, while there is room."""
        for before, after in ((1, 2), (2, 5), (4, 10)):
            inside = (number for number, severe in self.errors if number in self.failed_step and (severe or after > 2))
            near = (around(number, before, after) for number in inside)
            self.excerpt.keep_each(([n for n in lines if self._is_telling(n)] for lines in near), patience=8)

    def keep_other_places(self, share: float) -> None:
        """Keep errors of one kind that differ in a name or a place, and not only in a counter."""
        distinct = (
            sorted({_COUNTER.sub("0", self.lines[n][:JUDGED_CHARACTERS]): n for n in reversed(numbers[:500])}.values())
            for numbers in self._alike[:_MOST_ERRORS]
        )
        inside = ([number for number in numbers if number in self.failed_step] for numbers in distinct)
        self.excerpt.keep_each(in_turns(inside), share)

    def keep_asked(self, share: float) -> None:
        """Keep the lines that the question names, and those of the time that it names."""
        lines, times = self.lines, _TIME_ASKED.findall(self.output.question[:500])
        self.excerpt.keep_each(map(self._placed, self._named), share)
        clock = re.compile(rf"(?<![\d:])(?:{'|'.join(times)})|(?<=\d{{4}}:)(?:{'|'.join(times)})")
        if times and (timed := [number for number, line in enumerate(lines) if clock.search(line[:80])]):
            span = unrepeated(lines, range(timed[0], timed[-1] + 1))
            kinds = {signature(lines[number]): number for number in reversed(span)}
            self.excerpt.keep_any(sorted(kinds.values()), share)

    def _varied(self, numbers: list[int]) -> list[int]:
        """Order errors from both ends inwards, as the cause comes first and the summary last. Look-alikes wait."""
        inwards = sorted(range(len(numbers)), key=lambda place: min(place, len(numbers) - 1 - place))
        seen: defaultdict[str, int] = defaultdict(int)
        turns = {}
        for number in (numbers[place] for place in inwards):
            opening = self._signature(self.lines[number])[:16]
            turns[number] = seen[opening] = seen[opening] + 1
        return sorted(turns, key=lambda number: turns[number] // 3)

    def _with_location(self, number: int) -> list[int]:
        """Return an error with the lines that give its place: just before it in a traceback, else just after."""
        before = [n for n in range(max(number - 4, 0), number) if self.lines[n].lstrip().startswith('File "')]
        follower = self.lines[number + 1] if number + 1 < len(self.lines) else ""
        placed = follower.lstrip().startswith(("-->", "at ")) or self.lines[number].endswith(":")
        return [*range(before[-1] if before else number, number + 1 + placed), *self._placed(number)]

    def _placed(self, number: int) -> list[int]:
        """A line under its headings. In a CI job, the failing step is the heading."""
        return [number] if self.is_ci_job else self.rare.sections.placed(number)

    def _is_telling(self, number: int) -> bool:
        """Whether a line is no passing test, no repeat of a recent line, and no stack frame below the first few."""
        if not 0 < number < self.failed_step.stop:
            return number == 0
        if number in self.excerpt:
            return True
        deep = all(_FRAME.match(line) for line in self.lines[max(number - 3, 0) : number + 1])
        line = self.lines[number]
        earlier = self.lines[max(number - _LONGEST_CYCLE, 0) : number] if len(line.strip()) > 8 else []
        is_new = not deep and self._signature(line) not in map(self._signature, earlier)
        return is_new and not _HARMLESS.search(line[:JUDGED_CHARACTERS])

    def keep_runs(self) -> None:
        """Keep the first and last line of each run of similar lines, from both ends."""
        for numbers, share in ((range(len(self.lines)), 0.6), (range(len(self.lines))[::-1], 1)):
            seen: set[str] = set()
            for number in unrepeated(self.lines, numbers):
                if (kind := self._signature(self.lines[number])) not in seen:
                    seen.add(kind)
                    if not self.excerpt.keep([number], share):
                        break


def is_error(line: str) -> bool:
    return bool(_SEVERE.search(line)) and not _is_harmless(line)


def _is_harmless(line: str) -> bool:
    return bool(_HARMLESS.search(line) or _FRAME.match(line))


def signature(line: str) -> str:
    """What lines have in common that differ only in their numbers."""
    return _VARYING.sub("0", line[:160].strip())


def is_stamped(output: Output) -> bool:
    """Whether many lines carry a time or a level, as those of a log do."""
    return output.mostly(lambda line: _TIMESTAMP.match(line) or _LEVEL.search(line[:80]), 0.3)


def is_failed_job(text: str) -> bool:
    """Whether a text is the log of a failed CI job."""
    return any(sign in text for sign in _STEP_FAILED) and bool(_FAILED_LINE.search(text))


def telling_errors(output: Output) -> list[int]:
    """One line for each of the most telling kinds of error."""
    return [number for number, severe in Log(output).errors if severe][:_MOST_TELLING]


def log(output: Output, exact: Output | None = None) -> str | None:
    """Shape a log or a build's output. With `exact`, the lines are shown as that output has them."""
    if len(output.lines) < 8:
        return None
    repetitive = len({signature(line) for line in output.sample}) < len(output.sample) / 4
    read = Log(output, exact=exact)
    if not (is_stamped(output) or repetitive or any(severe for _, severe in read.errors)):
        return None
    if read.is_ci_job:
        read.keep_ending(0.25)
        read.keep_errors(0.7)
        read.keep_complaints(0.7)
        read.keep_surroundings()
        read.keep_other_places(0.9)
        read.excerpt.keep_while(reversed(read.failed_step))
        return read.excerpt.render()
    has_errors = any(severe for _, severe in read.errors)
    read.keep_ending(0.2 if has_errors else 0.1)
    read.keep_errors(0.6)
    read.keep_asked(read.excerpt.used + 0.2)
    read.keep_complaints(read.excerpt.used + 0.1)
    read.rare.keep_rare(min(read.excerpt.used + 0.25, 0.85) if has_errors else 0.95)
    read.keep_complaints(0.85)
    read.keep_asked(0.85)
    read.keep_other_places(0.75)
    read.keep_surroundings()
    read.keep_other_places(0.9)
    read.rare.keep_rare(0.95)
    read.rare.keep_others(0.95)
    read.keep_ending(min(read.excerpt.used + 0.1, 1))
    read.keep_runs()
    return read.excerpt.render()


# Quick passes with plain string operations, so that the patterns above run on few of a log's lines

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
        by_outline[outline + b"\n" if number in step else outline].append(number)
    groups = {group[0]: group for group in by_outline.values()}
    if len(groups) <= MANY_LINES:
        return list(groups.values())
    chosen: set[int] = set()
    for holders in hinted + [[number for number in groups if sign in lines[number]] for sign in _LOUD]:
        firsts = list(filter(groups.__contains__, holders))
        chosen.update(ends(firsts), ends(list(filter(step.__contains__, firsts))))
    return [groups[number] for number in sorted(chosen)]


def ends(numbers: list[int]) -> list[int]:
    """Return the first and last few hundred of some lines, which is more than any cap has room for."""
    return numbers[:_FROM_EACH_END] + numbers[max(_FROM_EACH_END, len(numbers) - _FROM_EACH_END) :]


def unrepeated(lines: Sequence[str], numbers: Sequence[int]) -> Sequence[int]:
    """Return these line numbers in order. Of very many, only the first of those that differ just in their figures."""
    if len(numbers) <= MANY_LINES:
        return numbers
    firsts = dict(zip(_outlines(lines, numbers)[::-1], numbers[::-1], strict=True))
    return sorted(firsts.values(), reverse=numbers[0] > numbers[-1])


def _outlines(lines: Sequence[str], numbers: Sequence[int]) -> list[bytes]:
    """Each line without its figures, hexadecimal ones too. A zero stays, since `0 errors` is no error."""
    text = "\n".join(map(lines.__getitem__, numbers)).encode(errors="replace")
    return text.replace(b" 0", b" O").replace(b"=0", b"=O").translate(None, b"0123456789abcdef").split(b"\n")


def _lines_with_hint(hint: str, text: str) -> list[int]:
    numbers = []
    number, end = 0, 0
    while end >= 0 and (at := text.find(hint, end)) >= 0:
        number += text.count("\n", end, at)
        numbers.append(number)
        end = text.find("\n", at)
    return numbers
