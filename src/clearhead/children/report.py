"""What a parent gets of a child's work: its answer, cut short, and the lines that the answer draws on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from clearhead import prompts as common
from clearhead.beliefs.citations import SYSTEM, CitableText, citable_texts, excerpt
from clearhead.conversation import Conversation
from clearhead.journal.claims import Authority
from clearhead.journal.events import Passage
from clearhead.prompts import agent as prompts
from clearhead.prompts.beliefs import is_from_user
from clearhead.prompts.fence import disarmed
from clearhead.retrieval.recall import find_lines
from clearhead.retrieval.refs import Text, searchable
from clearhead.text import clipped, mend, names, tokens
from clearhead.toolcalls import ToolCall, describe

ANSWER_TOKENS = 400
_MOST_SOURCES = 3
_LONGEST_QUOTE = 400
_QUERY_CHARACTERS = 2_000

IsSuspect = Callable[[Mapping[str, object]], bool]
"""Whether untrusted text chose any of a call's arguments."""


def write(
    child: Conversation, ref: str, answer: str, is_tainted: bool, can_recall: bool, is_suspect: IsSuspect
) -> tuple[str, list[Passage]]:
    """Return the report, and the passages by which the parent can recall the whole answer and cite the quoted lines."""
    answer = mend(answer).strip() or prompts.NO_OUTPUT
    passages = {ref: Passage(ref, prompts.subagent(ref), "untrusted" if is_tainted else "metadata", answer)}
    short, sources = _short(answer), []
    for citable, line in _closest(child, answer):
        call = child.call_of(citable.piece) if citable.piece else None
        found = excerpt(citable.text, line)
        quote, at = found.whole if found else "", f"{ref}:{citable.ref}"
        is_whole = 0 < len(quote) <= _LONGEST_QUOTE
        sources.append(
            prompts.source(at, describe(ToolCall(call.part)) if call else citable.author, quote if is_whole else line)
        )
        if is_whole:
            authority = _authority(child, citable, quote, is_suspect)
            text = mend(f"{passages[at].text}\n\n{quote}" if at in passages else quote)
            if at not in passages or passages[at].authority == authority:
                cited = citable.citation(quote)
                passages[at] = Passage(at, "user" if is_from_user(cited) else cited.author, authority, text, cited.date)
    lines = [short]
    if short != answer:
        lines.append(prompts.report_cut(ref))
    if sources:
        lines += [prompts.SOURCES, *dict.fromkeys(sources)]
    report = disarmed("\n".join(lines))
    return mend(f"{prompts.report_header(ref, is_tainted, can_recall)}\n{report}"), list(passages.values())


def _short(answer: str) -> str:
    text = clipped(answer, ANSWER_TOKENS * 6)
    while not tokens.fits(text, ANSWER_TOKENS):
        text = clipped(answer, len(text) * 9 // 10)
    return text


def _closest(child: Conversation, answer: str) -> Iterator[tuple[CitableText, str]]:
    """Yield what the child read that its answer draws on. It sees few refs, so they are found by rare words."""
    read = {each.ref: each for each in citable_texts(child, len(child.messages)) if _was_read(child, each)}
    texts = [view for each in reversed(read.values()) for view in searchable(Text(each.ref, each.author, each.text))]
    start = answer[:_QUERY_CHARACTERS]
    for text, _, line in find_lines(texts, " ".join([*names(start), start])).best[:_MOST_SOURCES]:
        yield read[text.ref.partition("/")[0]], line.strip()


def _was_read(child: Conversation, citable: CitableText) -> bool:
    if (piece := citable.piece) is None:
        return citable.ref != SYSTEM and citable.authority != "metadata"
    is_output = piece.part.kind in ("result", "document") and child.tool_of(piece) not in common.OWN_TOOLS
    return is_output and citable.authority != "metadata"


def _authority(child: Conversation, citable: CitableText, quote: str, is_suspect: IsSuspect) -> Authority:
    """Return a quote's authority. One that may only repeat its call's arguments must not vouch for anything."""
    if citable.authority == "untrusted":
        return "untrusted"
    call = citable.call(child)
    is_echo = citable.repeats_a_call(child, quote) or (call is not None and is_suspect(call.part.arguments))
    return "metadata" if is_echo else "evidence"
