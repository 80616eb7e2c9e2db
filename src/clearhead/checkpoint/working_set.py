"""Quote the passages with the most attention for each token, and then single lines for names that they leave out."""

from __future__ import annotations

import heapq
import itertools
import re
from collections import defaultdict
from collections.abc import Callable

from clearhead import prompts as common
from clearhead.checkpoint.attention import fading_by_place, passages_of
from clearhead.checkpoint.ledger import shown_path
from clearhead.checkpoint.passages import Excerpt, Passage
from clearhead.checkpoint.section import Section
from clearhead.conversation import Conversation
from clearhead.journal.rules import FILE_IN_HAND, RESULT_IN_HAND
from clearhead.prompts import checkpoint as prompts
from clearhead.prompts.retrieval import untrusted
from clearhead.text import strings_in
from clearhead.text.tokens import line_cost
from clearhead.toolcalls import PlacedCall, calls_in, subject
from clearhead.toolcalls.files import SHORTEST_DISTINCTIVE, Files
from clearhead.wire.message import Part

# A name costs a line where its passage costs thirty, but no edit can be made from it.
_GLOSSARY_SHARE = 0.1
_MOST_MISFITS = 10
_FENCE_TOKENS = 4
# A shorter gap between two passages is filled, since the title that it saves is about as long.
_TITLE_CHARACTERS = 120
# No real text has more characters to a token, which saves counting a passage that cannot fit.
_LONGEST_TOKENS = 8
# Runs that differ a little print much the same. A passage with less than this share of new lines is left out.
_LEAST_NEW = 0.2

# Paths, and words that are joined by an underscore or a capital: what a model cannot guess, and has to copy.
_NAME = re.compile(r"(?<![\w./-])[\w.-]*+(?:/[\w.-]++)++|\b(?:[A-Za-z]*+_\w{3,}|[A-Z]?[a-z]++[A-Z]\w+)")
_DEFINITION = re.compile(r"\b(?:def|class|function|func|fn|struct|enum|trait|interface) (\w{4,})")
# What a file in hand defines counts as used by the attention to this many characters of its passage.
_NAME_CHARACTERS = 1_500
# These bound the work of a compaction.
_READ_OF_A_PART = 4_000
_MOST_PASSAGES = 250
_MOST_NAMES = 400
_LONGEST_LINE = 160


def working_set(
    conversation: Conversation,
    cut: int,
    calls: list[PlacedCall],
    files: Files,
    told: set[PlacedCall],
    in_view: str,
    allowance: int,
) -> Section:
    """Return the section with the files and results in hand. `in_view` and the calls in `told` are shown elsewhere."""
    if (allowance := allowance - line_cost(prompts.WORKING_SET)) <= 0:
        return Section()

    def title(run: list[Passage], is_whole: bool = True) -> str:
        return _title(conversation, files, run, is_whole)

    later = calls_in(conversation, cut)
    found = passages_of(conversation, cut, calls, later, files, told)
    chosen, spent = _best(found, _shown_later(conversation, later), title, int(allowance * (1 - _GLOSSARY_SHARE)))
    section, blocks = Section(), []
    for run in _runs([each for each in found if each in chosen]):
        body = [run[0].text]
        for before, each in itertools.pairwise(run):
            if before.lines.stop < each.lines.start:
                body.append(prompts.GAP)
            body.append(each.text)
        blocks += [title(run), prompts.block("\n".join(body).rstrip("\n"), _is_untrusted(conversation, run[0]))]
        _credit(section, run[0])
    if blocks:
        blocks.insert(0, prompts.WORKING_SET)

    rest = [each for each in found if each not in chosen and not _is_untrusted(conversation, each)]
    in_view = "\n".join([in_view, *blocks])
    groups = glossary(conversation, rest, in_view, lambda each: title([each], False), allowance - spent)
    if groups:
        blocks.append(f"\n{prompts.GLOSSARY}" if blocks else prompts.GLOSSARY)
    for heading, lines in groups.items():
        blocks += [heading, *(common.quote(line) for _, line in lines)]
        for passage, _ in lines:
            _credit(section, passage)
    section.text = "\n".join(blocks)
    return section


def _best(
    found: list[Passage], seen: str, title: Callable[[list[Passage]], str], allowance: int
) -> tuple[set[Passage], int]:
    """Return the passages that fit and are not in `seen`, with their tokens."""
    chosen = set[Passage]()
    edges = set[tuple[object, int]]()
    spent, misfits = 0, 0
    for each in sorted(found, key=lambda each: -each.attention * each.weight):
        if not each.attention or misfits >= _MOST_MISFITS:
            break
        if each.text.strip() in seen or (not isinstance(each.of, Excerpt) and _is_mostly_in(each, seen)):
            continue
        its_edges, cost = {(each.of, each.lines.start), (each.of, each.lines.stop)}, len(each.text) // _LONGEST_TOKENS
        if spent + cost <= allowance:
            cost = line_cost(prompts.block(each.text)) - _FENCE_TOKENS
            cost += 0 if its_edges & edges else line_cost(title([each])) + _FENCE_TOKENS
        if spent + cost > allowance:
            misfits += 1
        else:
            chosen.add(each)
            edges |= its_edges
            spent += cost
            seen += f"\n{each.text}"
    for before, each, after in zip(found, found[1:], found[2:], strict=False):
        if before.of is after.of and {before, after} <= chosen and len(each.text) <= _TITLE_CHARACTERS:
            chosen.add(each)
    return chosen, spent


def _shown_later(conversation: Conversation, later: list[PlacedCall]) -> str:
    """Return the files' text and the outputs that the turns after the checkpoint show."""
    texts: list[str] = []
    for made in later:
        texts += strings_in(made.call.part.arguments)
        if not any(conversation.edits(each.place).get(each.number) for each in made.results):
            texts += ["\n".join(each.lines) for each in made.call.stretches] or [made.call.result.output]
    return "\n".join(texts)


def _is_mostly_in(passage: Passage, seen: str) -> bool:
    lines = [line for line in passage.text.split("\n") if len(line) >= SHORTEST_DISTINCTIVE]
    return bool(lines) and sum(len(line) for line in lines if line not in seen) < _LEAST_NEW * len(passage.text)


def _runs(chosen: list[Passage]) -> list[list[Passage]]:
    """Group the passages by title: consecutive passages of a file, or all of one output."""
    runs: list[list[Passage]] = []
    for each in chosen:
        last = runs[-1][-1] if runs else None
        if last and last.of is each.of and (last.lines.stop == each.lines.start or not isinstance(each.of, Excerpt)):
            runs[-1].append(each)
        else:
            runs.append([each])
    return runs


def _is_untrusted(conversation: Conversation, passage: Passage) -> bool:
    of = passage.of
    return of.file.is_untrusted if isinstance(of, Excerpt) else conversation.authority(of.piece) == "untrusted"


def _credit(section: Section, passage: Passage) -> None:
    of = passage.of
    sources = of.file.calls if isinstance(of, Excerpt) else [of.made] if of.made else []
    section.places |= set() if isinstance(of, Excerpt) else {of.piece.place}
    section.places.update(*(each.places for each in sources))
    section.reasons |= {each.ref: FILE_IN_HAND if isinstance(of, Excerpt) else RESULT_IN_HAND for each in sources}


def _title(conversation: Conversation, files: Files, run: list[Passage], with_extent: bool) -> str:
    of, length = run[0].of, sum(len(each.lines) for each in run)
    if isinstance(of, Excerpt):
        doubt, first = of.known.doubt, of.known.first
        title = shown_path(of.file)
        is_whole = of.file.is_whole and length == len(of.known.lines)
        if with_extent:
            title += prompts.extent(first and first + run[0].lines.start, length, is_whole)
        cause = f"{doubt.ref} {subject(doubt.call)}" if doubt else ""
    else:
        ref = conversation.label(of.piece) + " ".join(of.pointer.split())
        made, cause = of.made, of.changed_by
        title = prompts.output_of(ref, subject(made.call) if made else common.ORIGINS["document"])
        if with_extent and length < len(of.lines):
            title += prompts.IN_PART
        if made and not made.call.action.effect and files.changed_since(made, "\n".join(each.text for each in run)):
            cause = prompts.FILE_CHANGED
    title += f"{prompts.may_be_outdated(cause) if cause else ''}:"
    return untrusted(title) if _is_untrusted(conversation, run[0]) else title


def glossary(
    conversation: Conversation, passages: list[Passage], in_view: str, title: Callable[[Passage], str], allowance: int
) -> dict[str, list[tuple[Passage, str]]]:
    """Return one line for each name in use that the packet would not show, by title, with the line's passage."""
    fading, use = fading_by_place(conversation), defaultdict[str, float](float)
    holders: defaultdict[str, list[Passage]] = defaultdict(list)
    for each in heapq.nlargest(_MOST_PASSAGES, passages, key=lambda each: each.attention * each.weight):
        for name in dict.fromkeys(_NAME.findall(each.text)):
            holders[name].append(each)
        for name in _DEFINITION.findall(each.text) if isinstance(each.of, Excerpt) else ():
            holders[name].append(each)
            use[name] += _NAME_CHARACTERS * each.attention * each.weight
    for place, message in enumerate(conversation.messages):
        for part in message.parts if message.role == "assistant" else ():
            for name in filter(holders.__contains__, _names_in(part)):
                use[name] += fading[place]
    groups: dict[str, list[tuple[Passage, str]]] = {}
    allowance -= line_cost(prompts.GLOSSARY)
    for name in heapq.nlargest(_MOST_NAMES, use, key=use.__getitem__):
        if name not in in_view and (found := _best_line(name, holders[name])):
            heading = title(found[0])
            if (
                allowance := allowance - line_cost(found[1]) - 1 - (0 if heading in groups else line_cost(heading))
            ) < 0:
                break
            groups.setdefault(heading, []).append(found)
            in_view += f"\n{found[1]}"
    return groups


def _names_in(part: Part) -> tuple[str, ...]:
    if _NAME not in part.worked_out:
        part.worked_out[_NAME] = tuple(dict.fromkeys(_NAME.findall(part.written[:_READ_OF_A_PART])))
    names: tuple[str, ...] = part.worked_out[_NAME]
    return names


def _best_line(name: str, holders: list[Passage]) -> tuple[Passage, str] | None:
    """Return the line that defines a name, or else a file's line that holds it, or else any."""
    lines = [
        (name not in _DEFINITION.findall(line), not isinstance(each.of, Excerpt), each, line)
        for each in holders[:10]
        for line in map(str.strip, each.text.splitlines())
        if name in line and len(line) <= _LONGEST_LINE
    ]
    return min(lines, key=lambda each: each[:2])[2:] if lines else None
