"""Take a result out of the envelope that its harness put around it, and tell how the call ended."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from clearhead.text import as_json, lines_of, without_colour
from clearhead.toolcalls.action import Action, Effect, View

Outcome = Literal["succeeded", "failed", "denied", "pending", "unknown"]

GAP = "[...]"
"""Stands on a line of its own where a harness has cut an output."""

_EXIT_KEYS = ("returncode", "return_code", "exit_code", "exitCode")
_OUTPUT_KEYS = ("output", "stdout", "stderr", "output_head", "output_tail")
_EXIT_LINE = re.compile(
    r"\W?(?:return_?code|exit[ _]?code|(?:command|process) exited with code)\W{1,3}(-?\d{1,9})(?:\W?|</\w+>)", re.I
)
_HEADER = re.compile(
    r"(?:(?:Exit code|Wall time|Chunk ID|Process|Original token|Total output)[^\n]{0,80}\n){1,6}Output:\n?"
)
_GEMINI_HEADER = re.compile(r"Command: .{0,20000}?\nDirectory: [^\n]*\n(?:Output|Stdout): ", re.S)
_GEMINI_FOOTER = re.compile(r"\n(?:Stderr|Error): (?:\(empty\)\nError: )?\(none\)\nExit Code: (-?\d{1,9}|\(none\))\n")
_TAG_LINE = re.compile(r"^</?(?:output|output_head|output_tail|stdout|stderr|warning)>(?:\n|\Z)", re.M)
_ELIDED = re.compile(r"<elided_chars>\n.{0,80}\n</elided_chars>|\u2026\d{1,9} (?:tokens|chars) truncated\u2026")
_REMINDER, _REMINDER_END = "<system-reminder>", "</system-reminder>"
_GUTTER = re.compile(r" {0,8}L?(\d{1,9})(?:\u2192|\t|[|:](?: |$)|$)")
_SEARCH_GUTTER = re.compile(r"(\d{1,9})[:-]")
_MOST_NOTICES = 8
_CUT_HEADER = re.compile(
    r"\s{0,3}IMPORTANT: [^\n]*\nStatus: Showing lines (\d{1,9})-.{0,600}?--- FILE CONTENT[^\n]*\n", re.S
)
_CUT_FOOTER = re.compile(r"[\[(.].{0,60}(?:more lines|showing lines|truncated|offset=)", re.I)
_UNCHANGED = re.compile(r"File (?:is )?unchanged|Wasted call", re.I)

# How a call ended is told at the start of its result. Further on, such words are content.
_OPENING = 200
_SHORT = 600
_REFUSED_BY_A_PERSON = re.compile(
    r"\buser (?:has )?(?:doesn.t want to (?:proceed|take)|declined|denied|rejected|refused|cancell?ed|did not allow)"
    r"|\b(?:declined|denied|rejected|cancell?ed|aborted|interrupted) by (?:the )?user|\[operation cancelled\]"
    r"|\bpermission (?:to use|for this)[^\n]{0,150} denied",
    re.I,
)
_REFUSED = re.compile(
    r"\b(?:denied|declined|rejected|refused|forbidden|unauthori[sz]ed|not (?:allowed|permitted))\b", re.I
)
_ERROR_OPENING = re.compile(
    r"\W{0,3}(?:tool_use_error|\w{0,30}(?:error|exception)\b(?!_| ?=)|fatal:|traceback \()", re.I
)
_FAILED = re.compile(
    r"(?<!\b0 )(?<!\bno )\bfail(?:ed|ure)\b|\b(?:not found|no such|does not exist|could ?n.t|can ?not|unable to|invalid"
    r"|timed out|unsuccessful|insufficient|has not been read|must (?:read|be unique)|no changes|no replacement"
    r"|found \d+ (?:matches|occurrences)|(?:http|status(?:_code)?)\W{1,4}[45]\d\d)\b",
    re.I,
)
_UNFINISHED = re.compile(
    r"\b(?:pending|queued|awaiting|scheduled|draft|dry.run|would|will be|requires?.\w{1,20}|not (?:yet|been)"
    r"|running in (?:the )?background|process running)\b",
    re.I,
)
_NEGATED = re.compile(r"\b(?:not|no|never|nothing)\b|n't\b", re.I)
_SUCCEEDED = re.compile(r"\b(?:ok|true|done|success\w{0,6}|complete|sent|paid|made|set|written|[a-z]{2,20}ed)\b", re.I)
_STATUS_KEYS = ("status", "state", "result", "outcome", "decision")
_ERROR_KEYS = ("error", "errors", "isError", "is_error", "error_code", "error_message")
_SUCCESS_KEY = re.compile(r"ok|success(?:ful)?|valid|done|sent|paid|(?:is_?|was_?)?[a-z]{2,20}ed", re.I)
# False under these is good news.
_TROUBLE_KEY = re.compile(
    r"fail|truncat|cancel|den[iy]|reject|declin|block|lock|expir|delet|archiv|disabl|cach|flag|requir"
)


class Result(NamedTuple):
    output: str
    """What the tool itself gave."""
    exit_code: int | None = None
    record: Any = None
    """The output as JSON, if it is that and no shell printed it."""
    reminders: tuple[str, ...] = ()
    """Blocks that the harness put after it."""


class Stretch(NamedTuple):
    """Consecutive lines of a file, as one result shows them."""

    first: int | None
    lines: list[str]
    is_whole: bool = False
    """Whether the tool gave all that it was asked for."""


def unwrapped(text: str, is_shell: bool) -> Result:
    reminders: list[str] = []
    while text[-100:].rstrip().endswith(_REMINDER_END) and (at := text.rfind(_REMINDER)) >= 0 and len(reminders) < 9:
        text, reminders = text[:at].rstrip("\n"), [text[at:].strip(), *reminders]
    parsed = as_json(text)
    if isinstance(parsed, dict) and (envelope := _from_json(parsed)):
        return envelope._replace(reminders=tuple(reminders))
    if parsed is not None:
        return Result(text, None, None if is_shell else parsed, tuple(reminders))
    output, code = _from_text(text)
    return Result(without_colour(output), code, None, tuple(reminders))


def outcome_of(action: Action, result: Result, is_flagged: bool) -> Outcome:
    """`is_flagged` is the harness's own mark on a result that is an error."""
    opening, is_short = result.output[:_OPENING].lstrip(), len(result.output) <= _SHORT
    has_failed = is_flagged or bool(result.exit_code)
    if result.exit_code != 0 and _REFUSED_BY_A_PERSON.search(opening.partition("\n")[0]):
        return "denied"
    if result.record is not None and not action.view:
        return _of_record(result.record, bool(action.effect), has_failed)
    if has_failed:
        return "denied" if is_short and action.effect and not action.command and _REFUSED.search(opening) else "failed"
    if result.exit_code == 0:
        return "succeeded"
    if not action.effect:
        is_news = is_short and action.view and "\n" not in opening.strip() and _FAILED.search(opening)
        return "failed" if is_news or (is_short and _ERROR_OPENING.match(opening)) else "succeeded"
    # An editing tool goes on to quote the file.
    news = opening.partition("\n")[0] if action.effect is Effect.FILES or not is_short else result.output
    if _REFUSED.search(news):
        return "denied"
    if _ERROR_OPENING.match(opening) or _FAILED.search(news):
        return "failed"
    if action.effect is not Effect.FILES and _UNFINISHED.search(news):
        return "pending"
    if action.command or action.kind != "run":
        return "succeeded"
    return "succeeded" if _SUCCEEDED.search(news) and not _NEGATED.search(news) else "unknown"


def members(record: Any, prefix: str = "", depth: int = 2) -> Iterator[tuple[str, Any]]:
    """The members of a JSON object and of those within it, each under its dotted path."""
    for key, value in record.items() if isinstance(record, dict) else ():
        if isinstance(value, dict) and value and depth > 1:
            yield from members(value, f"{prefix}{key}.", depth - 1)
        else:
            yield prefix + key, value


def _from_json(envelope: dict[str, Any]) -> Result | None:
    status = envelope["metadata"] if "output" in envelope and isinstance(envelope.get("metadata"), dict) else envelope
    code = next((status[key] for key in _EXIT_KEYS if isinstance(status.get(key), int)), None)
    texts = [envelope[key] for key in _OUTPUT_KEYS if isinstance(envelope.get(key), str)]
    if code is None and not (len(envelope) == len(texts) == 1):
        return None
    output = (f"\n{GAP}\n" if "output_head" in envelope else "\n").join(filter(None, texts))
    return Result(without_colour(output), code) if code is not None else unwrapped(output, is_shell=True)


def _from_text(text: str) -> tuple[str, int | None]:
    """Only as a harness writes it: in a header, or alone on the first or the last line."""
    if header := _HEADER.match(text):
        codes = (_EXIT_LINE.fullmatch(line) for line in header[0].split("\n"))
        return _ELIDED.sub(f"\n{GAP}\n", text[header.end() :]), next((int(each[1]) for each in codes if each), None)
    if header := _GEMINI_HEADER.match(text):
        text = text[header.end() :]
        if footer := _GEMINI_FOOTER.search(text, max(len(text) - _SHORT, 0)):
            return text[: footer.start()].removeprefix("(empty)"), None if "none" in footer[1] else int(footer[1])
    first, _, rest = text.partition("\n")
    if len(first) < _OPENING and (code := _EXIT_LINE.fullmatch(first.strip())):
        if first.startswith("<"):
            rest = _ELIDED.sub(GAP, _TAG_LINE.sub("", rest.partition("</warning>\n")[2] or rest))
        return rest, int(code[1])
    rest, _, last = text.rstrip().rpartition("\n")
    if len(last) < _OPENING and (code := _EXIT_LINE.fullmatch(last.strip())):
        return rest, int(code[1])
    return text, None


def _of_record(record: Any, acts: bool, has_failed: bool) -> Outcome:
    """A looked-up order may well be pending or rejected, and the lookup has still worked."""
    fields = record if isinstance(record, dict) else {}
    has_error = (
        has_failed or any(fields.get(key) for key in _ERROR_KEYS) or False in (fields.get("success"), fields.get("ok"))
    )
    if not acts:
        return "failed" if has_error else "succeeded"
    named = [(path.rpartition(".")[2], value) for path, value in members(fields)]
    status = " ".join(str(value) for key, value in named if key in _STATUS_KEYS and isinstance(value, str | int))
    status = status[:_OPENING].replace("_", " ")
    if _REFUSED.search(f"{status} {str(fields.get('error', ''))[:_OPENING]}"):
        return "denied"
    is_false = (key for key, value in fields.items() if value is False and _SUCCESS_KEY.fullmatch(key))
    if has_error or _FAILED.search(f"status {status}") or "error" in status.lower():
        return "failed"
    if _UNFINISHED.search(status) or any(
        value is True and _UNFINISHED.match(key.replace("_", " ")) for key, value in named
    ):
        return "pending"
    if any(not _TROUBLE_KEY.search(key.lower()) for key in is_false):
        return "failed"
    return "unknown" if _NEGATED.search(status) else "succeeded"


def stretches_in(output: str, view: View | None) -> list[Stretch]:
    """The lines of a file that an output shows, without line numbers or a tool's notices.

    Without a `view` only numbered lines count, as in the excerpt that an editing tool gives back.
    """
    lines = lines_of(output)
    if view and view.is_found:
        groups = (list(group) for is_seam, group in itertools.groupby(lines, ("--", GAP).__contains__) if not is_seam)
        return _numbered(lines, _SEARCH_GUTTER) if view.may_be_numbered else [Stretch(None, each) for each in groups]
    if (view is None or view.may_be_numbered) and (numbered := _numbered(lines, _GUTTER)):
        return numbered
    if view is None or not output.strip() or _UNCHANGED.match(output):
        return []
    first, is_whole = view.first, True
    if view.may_be_numbered:
        if header := _CUT_HEADER.match(output):
            lines, first, is_whole = lines_of(output[header.end() :]), int(header[1]), False
        if len(lines) > 2 and not lines[-2] and _CUT_FOOTER.match(lines[-1]):
            lines, is_whole = lines[:-2], False
    if GAP not in lines:
        return [Stretch(first, lines, is_whole)]
    # A harness cuts in the middle of a line.
    start, end = lines.index(GAP), len(lines) - lines[::-1].index(GAP)
    return [
        each for each in (Stretch(first, lines[: max(start - 1, 0)]), Stretch(None, lines[end + 1 :])) if each.lines
    ]


def _numbered(lines: list[str], gutters: re.Pattern[str]) -> list[Stretch]:
    if not any(map(gutters.match, lines[:_MOST_NOTICES])):
        return []
    found: list[Stretch] = []
    following, others = 0, 0
    for line in lines:
        if gutter := gutters.match(line):
            if int(gutter[1]) != following:
                found.append(Stretch(int(gutter[1]), []))
            found[-1].lines.append(line[gutter.end() :])
            following = int(gutter[1]) + 1
        elif line.strip("- \t"):
            others += 1
        elif line.isspace() and found:  # `nl` gives a blank line no number
            found[-1].lines.append("")
    count = len(lines) - others
    if others > min(_MOST_NOTICES, count + 3) or len(found) > 1 + count // 3:
        return []
    is_whole = len(found) == 1 and found[0].first == 1 and not any(map(_CUT_FOOTER.match, lines[-3:]))
    return [each._replace(is_whole=is_whole) for each in found]
