"""Files that the agent asked to read: whole passages, byte for byte, because edits quote them."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from clearhead import prompts
from clearhead.shapers import html, logs, plain, tables, tests
from clearhead.shapers.excerpt import Excerpt
from clearhead.shapers.output import Output, scored
from clearhead.shapers.rare_lines import rare_lines
from clearhead.text import clipped, exact_json, find_json, page, strings_in, tokens
from clearhead.toolcalls.views import GUTTER

_LOG_FILE = re.compile(r"\.(?:log|out|txt)\b")
_ABOUT_EDITING = re.compile(r"\b(?:edit|fix|change|update|modify|refactor|rename|rewrite|replace|implement)", re.I)
# A program wrote a page if this share of it is in lines longer than a person would write.
_GENERATED_SHARE, _LONGEST_WRITTEN_LINE = 0.2, 2000

# The sizes of a passage, in characters for each token of the cap. At about four characters a token, a usual passage
# may take an eighth of the cap, and the one that the request names above all, most of it.
_USUAL_PASSAGE, _LARGE_PASSAGE, _LARGEST_PASSAGE = 0.5, 1.2, 3.0
# Lines that score this share of the best are what the request is about. The others only share a word with it.
_CLOSE_TO_BEST = 0.5
_MOST_NAMED, _MOST_MENTIONS = 12, 40
# A file is code or prose if this share of its lines end as statements do, or run on in small letters.
_WRITTEN_SHARE = 0.15
_PROSE = re.compile(r" [^\W\dA-Z_]+ [^\W\dA-Z_]+\b")
# A harness's notices stand in the outermost lines, and are short.
_LONGEST_NOTICE = 200
_OUTLINE_SHARE = 0.12
_OUTLINE_WIDTH = 70
_MOST_OUTLINED = 5000
# A tool that wraps a file in JSON puts it in a string or two of at least this length.
_LONG_STRING, _MOST_LONG_STRINGS = 400, 3


def is_source(output: Output) -> bool:
    """Whether the result is the text of a file that the agent asked to read, and might go on to edit."""
    return output.is_file and not _is_only_consulted(output)


def source(output: Output) -> str | None:
    """Shape a file that the agent asked to read."""
    if output.fields or not is_source(output):
        return None
    if plain.has_long_lines(output):
        return None if _is_wrapped(output.text) else plain.in_pieces(output)
    file = _File(output)
    return file.as_log() or file.in_passages()


def _is_only_consulted(output: Output) -> bool:
    """Whether a file is a CI job's log or a page saved from the web. Nobody edits those, and most of them is noise."""
    text, question = output.text, output.question[:2000]
    if logs.is_failed_job(text):
        return True
    if _ABOUT_EDITING.search(question + output.intent[-2000:]):
        return False
    is_asked_about = "?" in question and html.fields_asked_in(question) and text.count("<script") > 1
    generated = sum(length for length in map(len, output.lines) if length > _LONGEST_WRITTEN_LINE)
    is_saved = is_asked_about or generated > _GENERATED_SHARE * len(text)
    return bool(is_saved) and page.is_page(text)


def _is_wrapped(text: str) -> bool:
    """Whether the file is a string inside the tool's JSON, where the `json` shaper will hand it back."""
    if (document := find_json(text)) is None:
        return False
    long = [len(string) for string in strings_in(document.value) if len(string) > _LONG_STRING]
    return 0 < len(long) <= _MOST_LONG_STRINGS and 2 * sum(long) > len(exact_json(document.value))


class _File:
    """Chooses the lines of one file."""

    def __init__(self, output: Output) -> None:
        bare = unnumbered(output.lines)
        self._output, self._lines = output, bare or output.lines
        self._bare = replace(output, text="\n".join([*bare, ""])) if bare else output
        self._excerpt, self._passages = Excerpt(output, width=None), Passages(self._lines)

    def as_log(self) -> str | None:
        """Shape the file as a log or a test run, if it is one, but show the chosen lines as they are."""
        bare = self._bare
        is_named_log = _LOG_FILE.search(bare.command)
        is_log = logs.is_stamped(bare) and (is_named_log or not self._is_code()) and not tables.is_table(bare)
        if is_log or (is_named_log and logs.telling_errors(bare)):
            return tests.tests(bare, self._output) or logs.log(bare, self._output)
        return None

    def in_passages(self) -> str:
        excerpt, lines = self._excerpt, self._lines
        excerpt.note(prompts.note(prompts.NARROWER_READ), 0.05)
        outermost = (n for n in (0, len(lines) - 1) if len(lines[n]) <= _LONGEST_NOTICE and not lines[n][:1].isspace())
        excerpt.keep_any(outermost, 0.3)
        scores = scored(self._output, lines, self._passages.opens)
        best = max(scores.values(), default=0)
        named = [number for number, score in scores.items() if score >= _CLOSE_TO_BEST * best][:_MOST_NAMED]
        for number in named:
            self._keep_named(number, 0.9 if number == named[0] else 0.8)
        self._keep_from(0, excerpt.used + 0.08)
        is_table = tables.is_table(self._bare)
        if is_data := is_table or (not self._is_written() and plain.is_formulaic(self._bare.sample)):
            odd = tables.odd_rows(self._bare) if is_table else rare_lines(lines, excerpt.cap)
            self._keep_around(odd, _USUAL_PASSAGE, 0.85)
        self._keep_around(named[:2], _LARGE_PASSAGE, 0.7)
        self._keep_neighbours(named[:2], 0.7)
        mentions = (number for number in list(scores)[:_MOST_MENTIONS] if is_data or self._is_in_small_whole(number))
        self._keep_around(mentions, _USUAL_PASSAGE, min(excerpt.used + 0.2, 0.7))
        self._keep_from(len(lines) - 1, min(excerpt.used + 0.08, 1 - _OUTLINE_SHARE), step=-1)
        if not is_data:
            self._keep_from(0, 1 - _OUTLINE_SHARE)
            self._note_outline()
        self._keep_from(0, 1)
        return excerpt.render()

    def _keep_named(self, number: int, share: float) -> None:
        """Keep the passage around a line, with the rest of the block that the line opens or is in, if there is room."""
        passages, cap = self._passages, self._output.cap
        near = passages.around(number, int(_USUAL_PASSAGE * cap))
        block = passages.block(number, int((_LARGEST_PASSAGE if passages.opens(number) else _LARGE_PASSAGE) * cap))
        for passage in (max(near, block or near, key=len), near, block or [number]):
            if self._excerpt.keep([*passage, *passages.openers(passage[0])], share):
                return

    def _keep_neighbours(self, numbers: Iterable[int], share: float) -> None:
        """Keep the passages on either side, since new text often goes beside the old and has to fit in with it."""
        edges = (edge for near in map(self._passage_at, numbers) for edge in (near.stop, near.start - 1))
        self._excerpt.keep_each((self._passage_at(n) for n in edges if 0 <= n < len(self._lines)), share)

    def _keep_around(self, numbers: Iterable[int], size: float, share: float) -> None:
        passages = (self._passages.around(number, int(size * self._output.cap)) for number in numbers)
        self._excerpt.keep_each(([*passage, *self._passages.openers(passage[0])] for passage in passages), share)

    def _keep_from(self, number: int, share: float, step: int = 1) -> None:
        """Keep whole passages from one end, up to the first that does not fit.

        A line too long for any is passed over.
        """
        while 0 <= number < len(self._lines):
            passage = self._passage_at(number)
            is_too_long = len(self._lines[number]) > _LARGE_PASSAGE * self._output.cap
            if not self._excerpt.keep(passage, min(share, 1)) and not is_too_long:
                return
            number = passage.stop if step > 0 else passage.start - 1

    def _passage_at(self, number: int) -> range:
        """A passage of the usual size, or a larger one if that keeps a block whole."""
        near = self._passages.around(number, int(_USUAL_PASSAGE * self._output.cap))
        return max(near, self._passages.block(number, int(_LARGE_PASSAGE * self._output.cap)) or near, key=len)

    def _is_in_small_whole(self, number: int) -> bool:
        """Whether the passage around a line stands by itself, and is no part of a longer function or paragraph."""
        passage = self._passages.around(number, int(_USUAL_PASSAGE * self._output.cap))
        openers = self._passages.openers(passage.start)
        is_block = self._passages.opens(self._passages.title(passage.start))
        return len(openers) <= 1 if is_block else len(passage) > 1 and not self._lines[passage.start][:1].isspace()

    def _is_code(self) -> bool:
        return self._bare.mostly(lambda line: line.endswith((")", ";", ") {", "):")), _WRITTEN_SHARE)

    def _is_written(self) -> bool:
        """Whether the file is code or prose, which have no outliers."""
        return self._is_code() or self._bare.mostly(lambda line: len(_PROSE.findall(line)) > 3, _WRITTEN_SHARE)

    def _note_outline(self) -> None:
        """Name the blocks that were left out by their first lines, the outermost first, as far as there is room."""
        passages, excerpt, lines = self._passages, self._excerpt, self._lines
        titles = [number for number in passages.titles(_MOST_OUTLINED) if number not in excerpt]
        room, openings = int((1 - excerpt.used) * excerpt.cap) - tokens.count(prompts.outline([])) - 2, {}
        for title in titles:
            line = f"{title + 1}: {lines[title]}" if self._bare is self._output else self._output.lines[title]
            opening = clipped(" ".join(line[:500].split()), _OUTLINE_WIDTH)
            if (room := room - tokens.count(prompts.OUTLINE_GAP + opening)) < 0:
                break
            openings[title] = opening
        if openings:
            excerpt.note(prompts.outline([openings[title] for title in sorted(openings)]), 1)


# Passages that nest: functions, sections, paragraphs, records and blocks, in any language. Each line has a rank, which
# says how strong a break lies before it. A passage runs from one break to the next that is at least as strong.

_CONTINUES = re.compile(
    r"[])}]|\{\s*$|</|(?:end|fi|done|esac|else|elif|except|finally|catch)\b(?! *[:=] *\S)|[=~-]{4,}\s*$"
)
_LEADS_IN = ("@", "#", "//", "/*", "*", "--", ";", "<!--")
_HEADING = re.compile(r"(#{1,6}) |\[\[?[\w\"' .:/@*-]{1,200}\]\]?\s*$|---\s*$")
_FENCES = ("```", '"""', "'''")
# The ranks within one indentation. Those below the first are for headings, by their level.
_AFTER_BLANK, _NEXT_LINE, _RANKS = 7, 8, 10
_QUOTED, _NO_BREAK = 100_000, 1_000_000
# In lines. Most files are one stretch.
_STRETCH = 5000


def unnumbered(lines: Sequence[str]) -> list[str] | None:
    """The lines without a tool's line numbers, or None if they have none."""
    middle = [GUTTER.match(line) for line in lines[len(lines) // 2 :][:6]]
    numbers = [int(gutter[1]) for gutter in middle if gutter]
    if sum(b == a + 1 for a, b in itertools.pairwise(numbers)) < 3:
        return None
    return [line[gutter.end() :] if (gutter := GUTTER.match(line)) else line for line in lines]


class Passages:
    """The nested passages of a file."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines, self._ranks = lines, _Ranks(lines)
        self._known_breaks: dict[tuple[int, int], list[int]] = {}

    def around(self, number: int, size: int) -> range:
        """The largest passage that holds a line and has at most `size` characters, or else the line alone."""
        return [range(number, number + 1), *self._nested(number, size)][-1]

    def block(self, number: int, size: int) -> range | None:
        """The smallest whole function, section or record that holds a line, if it has at most `size` characters."""
        for passage in self._nested(number, size):
            title = self.title(passage.start)
            if self.opens(title) and (passage.stop == len(self._lines) or not self._is_under(passage.stop, title)):
                return passage
        return None

    def openers(self, number: int) -> list[int]:
        """The lines that open the blocks that a line is in, or the heading of its section."""
        found, depth = [], _indent(self._lines[number])
        while self._ranks[number] >= _AFTER_BLANK:
            breaks = self._breaks(number - number % _STRETCH, max(depth * _RANKS, _AFTER_BLANK))
            if not (place := bisect.bisect_left(breaks, number)):
                break
            found.append(self.title(number := breaks[place - 1]))
            if not (depth := self._ranks[number] // _RANKS):
                break
        return found

    def title(self, start: int) -> int:
        """A passage's first line after its comments and decorators."""
        number = start
        while self._ranks[start] >= _AFTER_BLANK and self._lines[number].lstrip().startswith(_LEADS_IN):
            if number + 1 == len(self._lines) or self._ranks[number + 1] < _NO_BREAK:
                break
            number += 1
        return number

    def titles(self, lines: int) -> list[int]:
        """Among the first so many lines, the headings and the openers of the two outer levels, outermost first."""
        starts = [n for n in range(min(lines, len(self._lines))) if self._ranks[n] < _QUOTED]
        levels = sorted({self._ranks[n] // _RANKS for n in starts})[:2]
        outer = (n for n in starts if self._ranks[n] // _RANKS in levels)
        # Inside a block, only a line that follows a blank one is likely to open a method, and not a loop.
        likely = [n for n in outer if self._ranks[n] < _RANKS or self._ranks[n] % _RANKS == _AFTER_BLANK]
        headings = [n for n in starts if self._ranks[n] < _AFTER_BLANK]
        likely = headings if len(headings) > 3 else likely
        return list(filter(self.opens, map(self.title, sorted(likely, key=self._ranks.__getitem__))))

    def opens(self, number: int) -> bool:
        """Whether a line is a heading, or has lines indented under it."""
        following = next((line for line in self._lines[number + 1 : number + 3] if line.strip(" \t\r")), "")
        is_deeper = _indent(following) > _indent(self._lines[number]) or following.strip() == "{"
        return self._ranks[number] < _AFTER_BLANK or (is_deeper and bool(self._lines[number].strip()))

    def _breaks(self, start: int, rank: int) -> list[int]:
        """The lines of a stretch, and of the one before, with a stronger break before them than a rank."""
        if (start, rank) not in self._known_breaks:
            lines = range(max(start - _STRETCH, 0), min(start + _STRETCH, len(self._lines)))
            self._known_breaks[start, rank] = [number for number in lines if self._ranks[number] < rank]
        return self._known_breaks[start, rank]

    def _is_under(self, number: int, title: int) -> bool:
        if self._ranks[title] < _AFTER_BLANK:
            return self._ranks[number] > self._ranks[title]
        return _indent(self._lines[number]) > _indent(self._lines[title])

    def _nested(self, number: int, size: int) -> Iterator[range]:
        """The passages that hold a line, from the inside out, up to a size."""
        lines, ranks = self._lines, self._ranks
        start = number
        stop = number + 1
        rank = _NO_BREAK - 1
        size -= len(lines[number])
        while True:
            while start > 0 and ranks[start] > rank and size >= 0:
                start -= 1
                size -= len(lines[start]) + 1
            while stop < len(lines) and ranks[stop] > rank and size >= 0:
                size -= len(lines[stop]) + 1
                stop += 1
            if size < 0:
                return
            yield range(start, stop)
            if not (bounds := [ranks[edge] for edge in (start, stop) if 0 < edge < len(lines)]):
                return
            rank = max(bounds) - 1


class _Ranks(dict[int, int]):
    """Each line's rank, worked out a stretch at a time, since little of a huge file is ever looked at."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines

    def __missing__(self, number: int) -> int:
        start = number - number % _STRETCH
        self.update(enumerate(_ranks(self._lines[start : start + _STRETCH]), start))
        return self[number]


def _ranks(lines: Sequence[str]) -> Iterator[int]:
    previous, fence = "", ""
    # In most languages `#` opens a comment. In Markdown it has levels, or stands apart from its text.
    hashed = [number for number, line in enumerate(lines[:-1]) if line.startswith(("# ", "## ", "### "))]
    titled = sum(lines[number][1] == "#" or not lines[number + 1].strip() for number in hashed)
    heading_starts = "#[-" if 2 * titled > len(hashed) else "[-"
    for line in lines:
        text = line.strip()
        if not text or _CONTINUES.match(text):
            # A brace on a line of its own opens a record after a comma or a bracket, and else a function's body.
            is_record = text == "{" and (not previous or previous.endswith((",", "[")))
            rank = _indent(line) * _RANKS + _NEXT_LINE if is_record else _NO_BREAK
        elif not fence and line[0] in heading_starts and (heading := _HEADING.match(line)):
            rank = len(heading[1] or "")
        elif previous.startswith(_LEADS_IN) and not previous.startswith(("* ", "---")) and not fence:
            rank = _NO_BREAK
        else:
            rank = _indent(line) * _RANKS + (_NEXT_LINE if previous else _AFTER_BLANK)
        yield rank + _QUOTED if fence and rank < _NO_BREAK else rank
        if "`" in text or '""' in text or "''" in text:
            # A docstring under a signature opens a block, even if a read began inside one and took its end for a start.
            fence = _fence_after(text, "" if previous.endswith("):") and text.startswith(_FENCES) else fence)
        previous = text


def _fence_after(text: str, fence: str) -> str:
    """The mark of the quoted block that is open after a line, if any. A mark in quotes of its own opens none."""
    for mark in _FENCES:
        if fence in ("", mark) and (text.count(mark) - text.count(f"'{mark}'") - text.count(f'"{mark}"')) % 2:
            fence = "" if fence else mark
    return fence


def _indent(line: str) -> int:
    """Return a line's indentation. A YAML list item counts one more, since it may stand at the margin of its key."""
    text = line.lstrip()
    return min(len(line) - len(text) + text.startswith("- "), 1000) if text else 0
