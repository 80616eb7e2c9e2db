"""What the agent has done and said, for a checkpoint. An outcome is quoted from the result, never inferred."""

from __future__ import annotations

import re

from clearhead import phrases
from clearhead.admit.shapers.tests import COUNTS
from clearhead.compose.section import Section, line_cost
from clearhead.conversation import Conversation, Piece
from clearhead.text import as_json, clipped, compact_json, file_names, strings_in, without_colour
from clearhead.wire.message import Part

_COMMAND_KEYS = ("command", "cmd", "commands", "keystrokes", "input")
_CHANGE_OF_FOLDER = re.compile(r"cd \S+ && ")
_CHANGING_TOOL = re.compile(r"write|edit|patch|create|delete|remove|update|insert|replace|send|book|cancel|post", re.I)
_CHANGING_COMMAND = re.compile(r"\bsed -i|[^2&=-]> ?(?!/dev/|/tmp/)[\w./]|\b(?:rm|mv|cp|patch|install|commit|push) ")
_EXIT_CODE = re.compile(r"(?i:return_?code|exit[ _]?(?:code|status)|exited with code)\W{1,4}(-?\d+)")
_ERROR = re.compile(r"[\w.]*(?:Error|Exception)\b.{0,3}:|(?i:error|fatal)\b.{0,12}:")
_WRAPPER = re.compile(r"</?\w+>(?:.{0,20}</\w+>)?$")
_WIDTH = 110
_ENDING = 3_000
_REMARKS_READ = 30
_RECENT_SHARE = 0.6


def describe(call: Part) -> str:
    """Long arguments are named by their size and never clipped, since models copy what they see into real files."""
    shown = []
    for key, value in list(call.arguments.items())[:6]:
        text = value if isinstance(value, str) else compact_json(value)
        if key in _COMMAND_KEYS:
            first, *rest = _CHANGE_OF_FOLDER.sub("", text.strip(), count=1).splitlines() or [""]
            shown.append(clipped(first, _WIDTH) + (f" {phrases.long_value(text)}" if rest else ""))
        else:
            is_short = len(text) <= _WIDTH and len(text.splitlines()) <= 1
            shown.append(f"{key}={text if is_short else phrases.long_value(text)}")
    return " ".join(f"{call.name}({', '.join(shown)})".split())


def subject(call: Part) -> str:
    """The shortest name for a call that still tells where its output came from: often a program and a file."""
    command = next((value for key in _COMMAND_KEYS if isinstance(value := call.arguments.get(key), str)), None)
    if command is None:
        return describe(call)
    first_line = _CHANGE_OF_FOLDER.sub("", command.strip()[:1000], count=1).partition("\n")[0]
    files = file_names(first_line)
    return f"{first_line.split()[0]} {files[-1]}" if files else " ".join(clipped(first_line, _WIDTH // 3).split())


def actions(conversation: Conversation, cut: int, allowance: int) -> Section:
    """The latest calls, and before them those that changed something."""
    outcomes: dict[tuple[int, int], tuple[Piece, Piece | None]] = {}
    for piece in conversation.pieces(0, cut):
        if piece.part.kind == "call":
            outcomes[piece[:2]] = piece, None
        elif (piece.part.kind == "result" or piece.part.call_id) and (call := conversation.call_of(piece)):
            earlier = outcomes.get(call[:2], (call, None))[1]
            outcomes[call[:2]] = call, piece if piece.part.text or not earlier else earlier
    left = allowance - line_cost(phrases.ACTIONS) - line_cost(phrases.actions_omitted(len(outcomes)))
    lines: dict[tuple[int, int], str] = {}
    places: set[int] = set()
    described: set[str] = set()
    for only_changes, floor in ((False, left * (1 - _RECENT_SHARE)), (True, 0), (False, 0)):
        for key, (call, result) in reversed(outcomes.items()):
            if key in lines or (only_changes and not _changes_something(call.part)):
                continue
            description = describe(call.part)
            if only_changes and description in described:
                continue
            ending = (conversation.label(result), _outcome(result.part)) if result else (None, "")
            line = phrases.action(f"e{conversation.ref(call.place)}", description, *ending)
            if left - line_cost(line) < floor:
                break
            lines[key], left = line, left - line_cost(line)
            described.add(description)
            places |= {call.place, (result or call).place}
    if not lines:
        return Section()
    omitted = [phrases.actions_omitted(len(outcomes) - len(lines))] if len(lines) < len(outcomes) else []
    return Section("\n".join([phrases.ACTIONS, *omitted, *(lines[key] for key in sorted(lines))]), places)


def notes(conversation: Conversation, cut: int, allowance: int, for_question: int) -> Section:
    """The assistant's last remarks, where its findings and plans tend to be.

    What the user's current request replies to comes first and has an allowance of its own, since "yes, the second
    one" means nothing without it.
    """
    request = conversation.request_before(len(conversation.messages))
    remarks: dict[int, str] = {}
    if request and 0 < (asked := request[0].place) <= cut:
        remarks[asked - 1] = _closing_words(conversation, asked - 1, for_question - line_cost(phrases.NOTES))
    left = allowance - line_cost(phrases.NOTES)
    for place in reversed(range(max(cut - _REMARKS_READ, 0), cut)):
        remark = _closing_words(conversation, place, min(left, allowance // 2))
        if place not in remarks and len(remark) > _WIDTH:
            remarks[place], left = remark, left - line_cost(remark)
    lines = [remarks[place] for place in sorted(remarks) if remarks[place]]
    return Section("\n".join([phrases.NOTES, *lines]), set(remarks)) if lines else Section()


def _closing_words(conversation: Conversation, place: int, allowance: int) -> str:
    """Whole paragraphs, from the end: a sentence alone could lose the doubt that its neighbour expressed."""
    message, ref = conversation.messages[place], f"e{conversation.ref(place)}"
    said = "\n".join(part.text for part in message.parts if part.kind == "text" and message.role == "assistant")
    paragraphs = [" ".join(each.split()) for prose in said.split("```")[::2] for each in prose.split("\n\n")]
    paragraphs, line = list(filter(None, paragraphs)), ""
    for first in reversed(range(len(paragraphs))):
        longer = phrases.said(ref, " ".join(paragraphs[first:]), whole=not first and "```" not in said)
        if line_cost(longer) > allowance:
            break
        line = longer
    return line


def _changes_something(call: Part) -> bool:
    first_line = call.written[:300].partition("\n")[0]
    return bool(_CHANGING_TOOL.search(call.name) or _CHANGING_COMMAND.search(first_line))


def _outcome(result: Part) -> str:
    code = _EXIT_CODE.search(result.text[:200]) or _EXIT_CODE.search(result.text[-200:])
    remarks = ["failed"] if result.failed else [f"exit {code[1]}"] if code and code[1] != "0" else []
    parsed = as_json(result.text) if code else None
    text = result.text if parsed is None else "\n".join(strings_in(parsed))
    ending = [line for raw in without_colour(text[-_ENDING:]).splitlines() if (line := raw.strip())]
    ending = [line for line in ending if not _WRAPPER.match(line)]
    telling = (line for line in reversed(ending[-8:]) if COUNTS.match(line) or _ERROR.match(line))
    if len(text) <= _ENDING and (
        len(whole := " / ".join(ending)) <= _WIDTH // 2 or (len(ending) == 1 and not _ERROR.match(whole))
    ):
        remarks.append(compact_json(clipped(whole, _WIDTH // 2)) if whole else phrases.NO_TEXT)
    elif line := next(telling, ""):
        remarks.append(compact_json(clipped(line.strip("= "), _WIDTH)))
    else:
        remarks.append(phrases.long_value(text))
    return ", ".join(remarks)
