"""Files that the agent asked to read: whole passages, byte for byte, because edits quote them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from clearhead import prompts
from clearhead.shapers import fields, logs, page, plain, tables, tests
from clearhead.shapers.excerpt import Excerpt
from clearhead.shapers.output import Output
from clearhead.shapers.passages import Passages, unnumbered
from clearhead.shapers.relevance import scored
from clearhead.shapers.variety import rare_lines
from clearhead.text import clipped, exact_json, find_json, strings_in, tokens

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
_OUTLINE_SHARE, _OUTLINE_WIDTH, _MOST_OUTLINED = 0.12, 70, 5000
# A tool that wraps a file in JSON puts it in a string or two of at least this length.
_LONG_STRING, _MOST_LONG_STRINGS = 400, 3


def is_source(output: Output) -> bool:
    """Whether the result is the text of a file that the agent asked to read, and might go on to edit."""
    return output.is_file and not _is_only_consulted(output)


def source(output: Output) -> str | None:
    if output.fields or not is_source(output):
        return None
    if plain.has_long_lines(output):
        return None if _is_wrapped(output.text) else plain.in_pieces(output)
    file = _File(output)
    return file.as_log() or file.in_passages()


def _is_only_consulted(output: Output) -> bool:
    """Nobody edits a CI job's log or a page saved from the web, and their exact lines are mostly noise."""
    text, question = output.text, output.question[:2000]
    if logs.is_failed_job(text):
        return True
    if _ABOUT_EDITING.search(question + output.intent[-2000:]):
        return False
    is_asked_about = "?" in question and fields.fields_asked_in(question) and text.count("<script") > 1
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
    def __init__(self, output: Output) -> None:
        bare = unnumbered(output.lines)
        self._output, self._lines = output, bare or output.lines
        self._bare = replace(output, text="\n".join([*bare, ""])) if bare else output
        self._excerpt, self._passages = Excerpt(output, width=None), Passages(self._lines)

    def as_log(self) -> str | None:
        """A log or a saved test run has its lines chosen as any other, but shown as they are."""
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
        """The passage around a line, with the rest of the block that the line opens or is in, if there is room."""
        passages, cap = self._passages, self._output.cap
        near = passages.around(number, int(_USUAL_PASSAGE * cap))
        block = passages.block(number, int((_LARGEST_PASSAGE if passages.opens(number) else _LARGE_PASSAGE) * cap))
        for passage in (max(near, block or near, key=len), near, block or [number]):
            if self._excerpt.keep([*passage, *passages.openers(passage[0])], share):
                return

    def _keep_neighbours(self, numbers: Iterable[int], share: float) -> None:
        """New text often goes beside the old, and has to fit in with it."""
        edges = (edge for near in map(self._passage_at, numbers) for edge in (near.stop, near.start - 1))
        self._excerpt.keep_each((self._passage_at(n) for n in edges if 0 <= n < len(self._lines)), share)

    def _keep_around(self, numbers: Iterable[int], size: float, share: float) -> None:
        passages = (self._passages.around(number, int(size * self._output.cap)) for number in numbers)
        self._excerpt.keep_each(([*passage, *self._passages.openers(passage[0])] for passage in passages), share)

    def _keep_from(self, number: int, share: float, step: int = 1) -> None:
        """Whole passages from one end, up to the first that does not fit. A line too long for any is passed over."""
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
