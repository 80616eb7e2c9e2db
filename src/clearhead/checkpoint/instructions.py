"""The instructions that are not the user's own words: project rules, skills, the plan and the to-do list."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from clearhead.checkpoint.requests import shortened
from clearhead.checkpoint.section import Section
from clearhead.conversation import Conversation, Piece
from clearhead.prompts import checkpoint as prompts
from clearhead.prompts.retrieval import untrusted
from clearhead.settings import Settings
from clearhead.shapers.json import fair_share
from clearhead.text import compact_json, tokens
from clearhead.text.masking import masked
from clearhead.text.tokens import line_cost
from clearhead.toolcalls import PlacedCall, describe, ending
from clearhead.toolcalls.files import File, Files
from clearhead.toolcalls.shapes import holds_instructions, words_of
from clearhead.turns import latest_requests
from clearhead.wire.harness import ASKS_FOR_A_SUMMARY, REMINDER, own_words

# Harnesses remind the model of passing things all the time. Reminders that are not plainly rules get this much.
_REMINDERS_SHARE = 0.1
# Reminders that begin alike are editions of one.
_REMINDER_START = 120
_NAMES_RULES = re.compile(
    r"(?:CLAUDE|AGENTS|GEMINI)(?:\.\w{1,9})?\.md|\bproject(?:'s)? (?:instructions|rules)|new message", re.I
)
# Each change of mode ends the last, or a read-only rule would outlive the planning.
_TELLS_OF_A_MODE = re.compile(rf"<{REMINDER}>.{{0,40}}(?:plan|operational) mode", re.I | re.S)
_NEW_TASK = re.compile(r"#(\d+)|Created task (\w+)")
_PROPOSED_PLAN = re.compile(r"<proposed_plan>.*</proposed_plan>", re.S)
_TEXT_KEYS = ("content", "step", "description", "subject", "title", "text", "task")
_DONE = ("- [completed]", "- [cancelled]", "- [closed]")
_LEAST_EXCERPT = 80


class _Instruction(NamedTuple):
    piece: Piece
    """Where all of it can be recalled."""
    origin: str
    text: str
    places: frozenset[int]
    is_certain: bool = True
    """False for a reminder that may be of passing interest only."""


def instructions(
    conversation: Conversation,
    cut: int,
    calls: list[PlacedCall],
    files: Files,
    settings: Settings,
    skip: set[tuple[int, int]],
    most: int,
) -> Section:
    """Return the standing instructions, each whole, within `most` tokens. If they do not fit, the longest are cut.

    The parts in `skip` are sent anyway.
    """
    found = [*_inserted(conversation, cut), *_returned(conversation, calls, files, settings)]
    latest = dict(sorted(found, key=lambda pair: pair[1].piece[:2])).values()
    kept = (each for each in latest if each.text and each.piece[:2] not in skip)
    everything = sorted(kept, key=lambda each: each.piece[:2])
    left = most - line_cost(prompts.INSTRUCTIONS)
    shown = dict[_Instruction, str]()
    warnings = list[str]()
    certain = [each for each in everything if each.is_certain]
    cap = fair_share([line_cost(_shown(conversation, each, each.text)) for each in certain], left)
    for each in reversed(certain):
        text = _shown(conversation, each, each.text)
        if line_cost(text) > cap:
            warnings.append(f"the instructions in {conversation.label(each.piece)} did not fit whole: raise the budget")
            room = min(max(cap, _LEAST_EXCERPT), left) - line_cost(_shown(conversation, each, ""))
            text = _shown(conversation, each, shortened(each.text, room * 4 // 5, conversation.source(each.piece)))
        if line_cost(text) <= left:
            shown[each], left = text, left - line_cost(text)
    left = min(left, int(most * _REMINDERS_SHARE))
    for each in sorted((each for each in everything if not each.is_certain), key=lambda each: len(each.text)):
        if not tokens.fits(text := _shown(conversation, each, each.text), left - 1):
            break
        shown[each], left = text, left - line_cost(text)
    lines = [shown[each] for each in everything if each in shown]
    places = {place for each in shown for place in each.places}
    return Section("\n".join([prompts.INSTRUCTIONS, *lines]) if lines else "", places, warnings)


def todo_list(calls: list[PlacedCall], most: int) -> Section:
    """Return the list as the last call that wrote it left it. If it is too long, what is done goes first."""
    items: dict[str, tuple[str, str]] = {}
    places: set[int] = set()
    for made in calls:
        if made.call.action.kind != "plan" or made.call.went_wrong:
            continue
        arguments = made.call.part.arguments
        if isinstance(listed := arguments.get("todos", arguments.get("plan")), list):
            items, places = {str(number): _item(each) for number, each in enumerate(listed)}, made.places
        elif (id := str(arguments.get("taskId", arguments.get("id")))) in items:
            items[id], places = (str(arguments.get("status") or items[id][0]), items[id][1]), places | made.places
        elif (title := arguments.get("subject", arguments.get("title"))) and (
            created := _NEW_TASK.search(made.call.result.output[:200])
        ):
            items[created[1] or created[2]], places = ("pending", str(title)), places | made.places
    lines = [prompts.todo(status, masked(text)) for status, text in items.values() if status != "deleted"]
    kept, left = set[int](), most - line_cost(prompts.TODO)
    for number_, line in sorted(enumerate(lines), key=lambda pair: pair[1].startswith(_DONE)):
        if (left := left - line_cost(line)) >= 0:
            kept.add(number_)
    shown = [line for number_, line in enumerate(lines) if number_ in kept]
    if len(kept) < len(lines):
        shown.append(prompts.GAP)
    return Section("\n".join([prompts.TODO, *shown]), places) if kept else Section()


def _item(item: object) -> tuple[str, str]:
    if not isinstance(item, dict):
        return "pending", str(item)
    text = next((item[key] for key in _TEXT_KEYS if isinstance(item.get(key), str)), None) or compact_json(item)
    return " ".join(str(item.get("status") or ("completed" if item.get("done") else "pending")).split())[:20], text


def _shown(conversation: Conversation, instruction: _Instruction, text: str) -> str:
    is_untrusted = conversation.authority(instruction.piece) == "untrusted"
    origin = untrusted(instruction.origin) if is_untrusted else instruction.origin
    quoted = prompts.block(masked(text).strip("\n"), is_untrusted)
    return prompts.instruction(conversation.label(instruction.piece), origin, quoted, text is instruction.text)


def _inserted(conversation: Conversation, cut: int) -> Iterator[tuple[str, _Instruction]]:
    """Yield what a harness put into the user's turns, each under a key that a later edition of it has too."""
    has_begun = is_summary = False
    in_request = {place for place in latest_requests(conversation, 1) if conversation.messages[place].role == "user"}
    for piece in conversation.pieces(0, cut):
        role, places = conversation.messages[piece.place].role, frozenset([piece.place])
        has_begun |= role == "assistant"
        if piece.part.kind != "text":
            continue
        if role == "assistant" and is_summary:
            yield "summary", _Instruction(piece, prompts.SUMMARY, piece.part.text, places)
        is_summary = not has_begun and piece.part.text == ASKS_FOR_A_SUMMARY
        if role == "assistant" and (
            plan := _PROPOSED_PLAN.match(piece.part.text, max(piece.part.text.find("<proposed_plan>"), 0))
        ):
            yield "plan", _Instruction(piece, prompts.PROPOSED_PLAN, plan[0], places)
        for each in own_words(piece.part.text).inserted if role in ("user", "tool") else ():
            if each.is_standing or each.tag == REMINDER:
                key, is_certain = _edition(each.text, each.is_standing or not has_begun or piece.place in in_request)
                key = each.tag if each.tag == "environment_context" and "<cwd>" in each.text else key
                yield key, _Instruction(piece, prompts.PROGRAM, each.text, places, is_certain)


def _edition(text: str, is_standing: bool) -> tuple[str, bool]:
    if _TELLS_OF_A_MODE.match(text):
        return "mode", True
    is_certain = is_standing or bool(_NAMES_RULES.search(text[: 3 * _REMINDER_START]))
    return text if is_certain else text[:_REMINDER_START], is_certain


def _returned(
    conversation: Conversation, calls: list[PlacedCall], files: Files, settings: Settings
) -> Iterator[tuple[str, _Instruction]]:
    for made in calls:
        call, piece = made.call, made.result
        places = frozenset(made.places)
        if piece is None or call.result.is_cleared:
            continue
        for reminder in call.result.reminders if not made.is_untrusted else ():
            if (edition := _edition(reminder, False))[1]:
                yield edition[0], _Instruction(piece, prompts.sent_with(describe(call)), reminder, places)
        if call.went_wrong:
            continue
        if settings.tools and settings.for_tool(call.name).keep_latest:
            yield call.name, _Instruction(piece, prompts.returned_by(describe(call)), call.result.output, places)
        elif call.action.kind == "instructions" and not _is_in_files(made):
            yield call.identity, _Instruction(piece, prompts.returned_by(describe(call)), call.result.output, places)
        elif call.action.kind == "plan":
            yield from _plan(made, piece, files)
    for file in files:
        reads = [each.result for each in file.calls if each.result and each.call.seen and not each.call.changes]
        if reads and file.known and holds_instructions(file.path):
            yield file.path, _of_file(file, reads[-1], prompts.read_from(file.path))


def _is_in_files(made: PlacedCall) -> bool:
    """Whether the instructions that a call read are known as the text of their files."""
    seen = {each.path for each in made.call.seen if each.stretches}
    paths = list(filter(holds_instructions, made.call.action.paths))
    return bool(paths) and seen.issuperset(paths)


def _of_file(file: File, piece: Piece, origin: str) -> _Instruction:
    text = f"\n{prompts.GAP}\n".join("\n".join(each.lines) for each in file.in_order())
    doubt = next((each.doubt for each in file.known if each.doubt), None)
    places = frozenset([piece.place, *(place for each in file.calls for place in each.places)])
    return _Instruction(piece, origin + (prompts.may_be_outdated(doubt.ref) if doubt else ""), text, places)


def _plan(made: PlacedCall, result: Piece, files: Files) -> Iterator[tuple[str, _Instruction]]:
    """Yield a plan in prose: from the call, from the file that the agent wrote while it planned, or from the answer."""
    call, places = made.call, frozenset(made.places)
    plan, is_exit = call.part.arguments.get("plan"), "exit" in words_of(call.name)
    if is_exit:
        yield "mode", _Instruction(result, "", "", places)
    written = (each for each in files if each.known and each.changed_by and "/plans/" in f"/{each.path}")
    written = (each for each in written if each.changed_by[0].piece.place < made.piece.place)
    origin = prompts.plan(ending(made))
    if isinstance(plan, str):
        yield "plan", _Instruction(made.piece, origin, plan, places)
    elif is_exit and (file := _plan_named(made, files) or next(written, None)) and not file.is_untrusted:
        yield "plan", _of_file(file, result, prompts.plan(ending(made), file.path))
    elif is_exit and call.result.output.count("\n") > 3:
        yield "plan", _Instruction(result, origin, call.result.output, places)


def _plan_named(made: PlacedCall, files: Files) -> File | None:
    names = (each for each in made.call.arguments.values() if isinstance(each, str) and each.endswith(".md"))
    return next((file for name in names for file in files.named(name) if file.known), None)
