"""Read a result: take it out of the layers that its harness put around it, and tell how the call ended."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from clearhead.text import as_json, without_colour, word_set
from clearhead.toolcalls.action import Action, Effect

GAP = "[...]"
"""Stands on a line of its own where a harness has cut an output."""

# Well beyond what harnesses write. They bound the work on a result that only looks like their wrapping.
_MOST_LAYERS = 4
_MOST_REMINDERS = 9
_MOST_PARTS = 100
# In characters: how far from an end of the text a harness's own lines can reach.
_EDGE = 600

_EXIT_KEYS = ("returncode", "return_code", "exit_code", "exitCode")
_OUTPUT_KEYS = ("output", "stdout", "stderr", "output_head", "output_tail")
_EXIT_LINE = re.compile(
    r"\W?(?:return_?code|exit[ _]?code|(?:command|process) exited with code)\W{1,3}(-?\d{1,9})(?:\W?|</\w+>)", re.I
)
_TAG_LINE = re.compile(r"^</?(?:output|output_head|output_tail|stdout|stderr|warning)>(?:\n|\Z)", re.M)
_CODEX_HEADER = re.compile(
    r"(?:(?:Exit code|Wall time|Chunk ID|Process|Script|Original token|Total output)[^\n]{0,80}\n){1,6}Output:\n?"
)
_CODEX_SESSION = re.compile(r"running with (session|cell) ID (\S{1,40})")
_GEMINI_FENCE = re.compile(r"((?:Output too large[^\n]{0,600}\n)?)<untrusted_context(?: [^<>\n]{1,200})?>\n")
_GEMINI_HEADER = re.compile(r"(?:Command: .{0,20000}?\nDirectory: [^\n]{0,600}\n)?(?:Output|Stdout): ", re.S)
_GEMINI_FOOTER = re.compile(r"(Stderr|Error|Exit Code|Signal|Background PIDs|Process Group PGID): (.*)")
_OPENCODE_NOTES = re.compile(r"\n\n<(?:bash|shell)_metadata>\n([^<]*)</(?:bash|shell)_metadata>\s*\Z")
_OPENCODE_REPORT = re.compile(r'<task id="\w{1,80}" state="\w{1,20}">\n<task_(result|error)>\n')
_NO_OUTPUT = ("(empty)", "(no output)", "(Bash completed with no output)")
_REMINDERS = {
    "</system-reminder>": "<system-reminder>",
    "--- End Project Context ---": "--- Newly Discovered Project Context ---",
}

# What a harness says of a cut: before the output, in place of its start, in its middle, and in place of its end.
_CUT_NOTICE = re.compile(
    r"(?:Warning: truncated output [^\n]{0,60}\n)?Total output lines: \d{1,9}\n\n|Output too large\. Showing [^\n]*\n"
)
_START_CUT = re.compile(r"\.\.\.output truncated\.\.\.\n\nFull output saved to: [^\n]*\n\n")
_START_CUT_FOOTER = re.compile(r"\n\n\[Showing (?:lines|last) [^\n]{0,200}Full output: [^\n]*\]\s*\Z")
_MIDDLE_CUT = re.compile(
    r"\n<elided_chars>\n.{0,80}\n</elided_chars>\n|\u2026\d{1,9} (?:tokens|chars) truncated\u2026"
    r"|\n\n?(?:\.\.\. \[[\d,]{1,12} (?:characters|lines) (?:omitted|truncated)\] \.\.\."
    r"|\[\.\.\. (?:omitted \d{1,9} of \d{1,9} lines|output truncated to fit \d{1,9} bytes) \.\.\.\])\n\n?"
)
_END_CUT = re.compile(
    r"\n(?:\.\.\. \[Tool output truncated[^\n]*\]"
    r"|\n\.\.\.\d{1,9} (?:lines|bytes) truncated\.\.\.\n\nThe tool call .*)\Z",
    re.S,
)
_CLEARED = ("[Old tool result content cleared]", "<tool_output_masked>", "<persisted-output>")

Outcome = Literal["succeeded", "failed", "denied", "pending", "unknown"]

# How a call ended is told at the start of its result. Further on, such words are content.
_OPENING = 200
# In characters. A longer result is content, and not a message about the call.
_SHORT = 600
# Words that begin alike for this many letters are forms of one: reject and rejected, verify and verified.
_STEM = 5
_REFUSED_BY_A_PERSON = re.compile(
    r"\buser (?:has )?(?:doesn.t want to (?:proceed|take)|declined|denied|rejected|refused|cancell?ed|did not allow"
    r"|dismissed|specified a rule)"
    r"|\b(?:declined|denied|rejected|cancell?ed|aborted|interrupted) by (?:the )?user|\[operation cancelled\]"
    r"|\bpermission (?:to use|for this)[^\n]{0,150} denied|^plan rejected|^tool execution [^\n]{0,80}denied"
    r"|^\w{1,20} failed[^\n]{0,80}\bRejected\(|^(?:patch|exec command) rejected",
    re.I,
)
_REFUSED = re.compile(
    r"\b(?:denied|declined|rejected|(?<!connection )refused|forbidden|unauthori[sz]ed|not (?:allowed|permitted))\b",
    re.I,
)
_PROGRAMS_ERROR = re.compile(r"(?!error)[\w./-]{1,80}: ", re.I)
_ERROR_OPENING = re.compile(
    r"\W{0,3}(?:tool_use_error|\w{0,30}(?:error|exception)\b(?!_| ?=)|fatal:|traceback \()", re.I
)
# The harness did not get as far as running the tool.
_NOT_RUN = re.compile(
    r"unsupported (?:custom tool )?call|\w{1,40} (?:is unavailable|(?:verification )?failed:)"
    r"|\[?Tool execution (?:aborted|was interrupted)|The \w{1,40} tool was called with invalid|aborted$"
)
_FAILED = re.compile(
    r"(?<!\b0 )(?<!\bno )\bfail(?:ed|ure)\b|\b(?:not found|no such|does not exist|could ?n.t|can ?not|unable to|invalid"
    r"|timed out|unsuccessful|insufficient|has not been read|must (?:read|be|not)|no changes|no replacement"
    r"|found (?:\d+|multiple) (?:matches|occurrences)|refusing|modified since|connection refused|can.t (?:read|open)"
    r"|is a directory|(?:http|status(?:_code)?)\W{1,4}[45]\d\d)\b",
    re.I,
)
_UNFINISHED = re.compile(
    r"\b(?:pending|queued|awaiting|scheduled|draft|dry.run|would|will be|requires?.\w{1,20}|not (?:yet|been)"
    r"|(?:running in|moved to) (?:the )?background|process running)\b",
    re.I,
)
_NEGATED = re.compile(r"\b(?:not|no|never|nothing)\b|n't\b", re.I)
_SUCCEEDED = re.compile(
    r"\b(?:ok|true|done|success\w{0,6}|complete|sent|paid|made|set|written|active|open|20\d|[a-z]{2,20}ed)\b", re.I
)
_PATH = re.compile(r"(?<!\S)(?=\S{0,300}?(?:/|\w\.[a-z]))\S++")
_WORD = re.compile(r"[a-z]+", re.I)

_STATUS_KEYS = word_set(
    "status state result outcome decision estado resultado statut etat resultat stato esito ergebnis статус 状态"
)
_ERROR_KEYS = word_set("error errors iserror is_error error_code error_message erro erreur errore fehler ошибка 错误")
# Whatever the tool, these say whether the call worked. Another flag, such as `shipped`, may describe the thing.
_VERDICT_KEYS = word_set(
    """ok success successful succeeded valid done applied accepted approved allowed authorized authorised authenticated
    verified confirmed processed completed executed created updated changed saved sent"""
)


class Result(NamedTuple):
    """A tool's result, taken out of its harness's wrapping."""

    output: str
    """What the tool itself gave."""
    exit_code: int | None = None
    record: Any = None
    """The output as JSON, if it is that and no shell printed it."""
    reminders: tuple[str, ...] = ()
    """Blocks that the harness put after it."""
    is_error: bool = False
    session: str = ""
    """Where the command is still running, such as `session 12`."""
    status: str = ""
    """The line of a header that has the exit code or the session."""
    parts: tuple[Result, ...] = ()
    """Those of each command, where a script ran several."""

    @property
    def is_cleared(self) -> bool:
        """Whether the harness has put a note of its own in place of the output."""
        return self.output.startswith(_CLEARED)


def unwrapped(text: str, is_shell: bool) -> Result:
    """Return the tool's own output, with the exit code and reminders that a harness put around it."""
    result = Result(text)
    for _ in range(_MOST_LAYERS):
        result = _without_reminders(result)
        parsed = as_json(result.output)
        inner = _from_text(result.output) if parsed is None else _from_json(parsed)
        if inner is None:
            result = result if is_shell or parsed is None else result._replace(record=parsed)
            break
        is_error, session = result.is_error or inner.is_error, inner.session or result.session
        result = Result(*inner[:3], result.reminders, is_error, session, inner.status or result.status, inner.parts)
        if inner.exit_code is not None or inner.parts:  # what is left is the program's own, whatever it looks like
            break
    output = result.output if result.record is not None else _with_gaps(without_colour(result.output))
    if output is result.output and output not in _NO_OUTPUT:
        return result
    return result._replace(output="" if output in _NO_OUTPUT else output)


def _without_reminders(result: Result) -> Result:
    text, reminders = result.output, result.reminders
    while len(reminders) < _MOST_REMINDERS:
        opening = _REMINDERS.get(next(filter(text[-_EDGE:].rstrip().endswith, _REMINDERS), ""))
        if not opening or (at := text.rfind(opening)) < 0:
            break
        text, reminders = text[:at].rstrip("\n"), (text[at:].strip(), *reminders)
    return result if text is result.output else result._replace(output=text, reminders=reminders)


def _with_gaps(text: str) -> str:
    if not ("truncated" in text or "omitted" in text or "<elided" in text or "Full output: " in text[-_EDGE:]):
        return text
    if notice := _CUT_NOTICE.match(text):
        text = text[notice.end() :]
    if notice := _START_CUT.match(text):
        text = f"{GAP}\n{text[notice.end() :]}"
    if notice := _START_CUT_FOOTER.search(text, max(len(text) - _EDGE, 0)):
        text = f"{GAP}\n{text[: notice.start()]}"
    if notice := _END_CUT.search(text, max(len(text) - _EDGE, 0)):
        text = f"{text[: notice.start()]}\n{GAP}"
    return _MIDDLE_CUT.sub(f"\n{GAP}\n", text)


def _from_json(envelope: dict[str, Any] | list[Any]) -> Result | None:
    if isinstance(envelope, list):
        return _from_blocks(envelope) or _from_commands(envelope)
    if envelope.keys() <= {"content", "isError", "structuredContent", "_meta"}:
        blocks = _from_blocks(envelope.get("content"))
        return blocks and blocks._replace(is_error=envelope.get("isError") is True)
    if envelope.keys() == {"error"} and envelope["error"] and isinstance(envelope["error"], str):
        return Result(envelope["error"], is_error=True)
    status = envelope["metadata"] if "output" in envelope and isinstance(envelope.get("metadata"), dict) else envelope
    code = next((status[key] for key in _EXIT_KEYS if isinstance(status.get(key), int)), None)
    texts = [envelope[key] for key in _OUTPUT_KEYS if isinstance(envelope.get(key), str)]
    session = f"session {envelope['session_id']}" if envelope.keys() >= {"session_id", "wall_time_seconds"} else ""
    if not texts or (code is None and not session and len(envelope) > 1):
        return None
    return Result(
        (f"\n{GAP}\n" if "output_head" in envelope else "\n").join(filter(None, texts)), code, session=session
    )


def _from_blocks(blocks: object) -> Result | None:
    """Return the text of an MCP result's content that was written as JSON."""
    if not (isinstance(blocks, list) and blocks):
        return None
    is_text = all(isinstance(each, dict) and each.get("type") == "text" and "text" in each for each in blocks)
    return Result("\n".join(str(each["text"]) for each in blocks)) if is_text else None


def _from_commands(printed: list[Any]) -> Result | None:
    """Return a script's results, one for each command, as Codex gives them or `Promise.allSettled` wraps them."""
    parts = []
    for each in printed if len(printed) <= _MOST_PARTS else ():
        each = each.get("value", each) if isinstance(each, dict) else None
        if each == {}:  # from a patch
            continue
        if not (isinstance(each, dict) and "wall_time_seconds" in each and (part := _from_json(each))):
            return None
        parts.append(part._replace(output=_with_gaps(without_colour(part.output))))
    if not parts:
        return None
    session = next((each.session for each in parts if each.session), "")
    code = next((each.exit_code for each in parts if each.exit_code), None if session else 0)
    return Result("\n".join(each.output for each in parts), code, session=session, parts=tuple(parts))


def _from_text(text: str) -> Result | None:
    """Return the result within a harness's header or footer, or None if the text has neither."""
    if header := _CODEX_HEADER.match(text):
        return _from_codex(header[0], text[header.end() :])
    if (fence := _GEMINI_FENCE.match(text)) and text.endswith("\n</untrusted_context>"):
        return Result(text[fence.end() :].rpartition("\n")[0])
    if report := _OPENCODE_REPORT.match(text):
        return Result(text[report.end() :].rpartition("\n</task_")[0], is_error=report[1] == "error")
    if (header := _GEMINI_HEADER.match(text)) and (result := _from_gemini(text[header.end() :])):
        return result
    if notes := _OPENCODE_NOTES.search(text, max(len(text) - _EDGE, 0)):
        output = text[: notes.start()].removeprefix("(no output)")
        return Result(f"{output}\n{notes[1]}".strip("\n"), is_error=True)
    if code := _EXIT_LINE.fullmatch((first := text[:_EDGE].partition("\n")[0]).strip()):
        rest = text[len(first) + 1 :]
        if first.startswith("<"):
            rest = _TAG_LINE.sub("", rest.partition("</warning>\n")[2] or rest)
        return Result(rest, int(code[1]))
    if code := _EXIT_LINE.fullmatch(text[-_EDGE:].rstrip().rpartition("\n")[2].strip()):
        return Result(text.rstrip().rpartition("\n")[0], int(code[1]))
    return None


def _from_codex(header: str, output: str) -> Result:
    codes = (int(code[1]) for line in header.split("\n") if (code := _EXIT_LINE.fullmatch(line)))
    session = " ".join(found.groups()) if (found := _CODEX_SESSION.search(header)) else ""
    if not header.startswith("Script"):
        status = next((line for line in header.split("\n") if line.startswith(("Process", "Exit code"))), "")
        return Result(output, next(codes, None), session=session, status=status)
    output = output.removeprefix("\n")  # the header is a block of its own
    result = _from_commands(list(map(as_json, output.rstrip().split("\n", _MOST_PARTS)))) or Result(output)
    return result._replace(is_error=header.startswith("Script failed"), session=result.session or session)


def _from_gemini(text: str) -> Result | None:
    """Return the result above Gemini CLI's footer.

    Its footer names an exit code only if that is not 0. Older versions write `(none)` for what is missing.
    """
    footer: dict[str, str] = {}
    while (line := _GEMINI_FOOTER.fullmatch(text[-_EDGE:].rpartition("\n")[2])) and line[1] not in footer:
        if line[1] in ("Stderr", "Error") and line[2] not in ("(none)", "(empty)"):
            break
        footer[line[1]], text = line[2], text[: -len(line[0]) - 1]
    if not footer:
        return None
    code = re.fullmatch(r"-?\d{1,9}", footer.get("Exit Code", "0"))
    is_killed = footer.get("Signal", "(none)") != "(none)"
    return Result(text, int(code[0]) if code and not is_killed else None, is_error=is_killed)


def outcome_of(action: Action, result: Result, is_flagged: bool = False, name: Sequence[str] = ()) -> Outcome:
    """Return how a call ended.

    `is_flagged` is the format's own mark on a result that is an error, and `name` the words of the tool's name.
    """
    opening, is_short = result.output[:_OPENING].lstrip(), len(result.output) <= _SHORT
    first, has_failed = opening.partition("\n")[0], is_flagged or result.is_error or bool(result.exit_code)
    is_content = result.record is not None or (action.view and not has_failed and not is_short)
    if result.exit_code != 0 and not is_content and _REFUSED_BY_A_PERSON.search(first):
        return "denied"
    if result.record is not None and not action.view:
        return _of_record(result.record, bool(action.effect), has_failed, name)
    if has_failed:
        is_refusable = is_short and action.effect and not action.command and result.exit_code is None
        return "denied" if is_refusable and _REFUSED.search(_without_paths(opening)) else "failed"
    if result.session:
        return "pending"
    if result.exit_code == 0:
        return "succeeded"
    if _NOT_RUN.match(first):
        return "failed"
    if action.kind == "question":
        return "failed" if re.match(r"\W?(?:tool_use_error|Error:)", first) else "succeeded"
    if not action.effect or action.kind == "delegation":
        is_news = is_short and action.view and ("\n" not in opening.strip() or first.startswith("File not found"))
        has_failed = bool((is_news and _FAILED.search(first)) or (is_short and _ERROR_OPENING.match(opening)))
        return "failed" if has_failed else "succeeded"
    # An editing tool goes on to quote the file.
    news = _without_paths(first if action.effect is Effect.FILES or not is_short else result.output)
    if action.kind == "run" and not action.command:
        news = _without_forms_of(name, news)
    if _REFUSED.search(news):
        is_programs = action.command and (_PROGRAMS_ERROR.match(first) or not _REFUSED.search(first))
        return "failed" if is_programs else "denied"
    if _ERROR_OPENING.match(opening) or _FAILED.search(news):
        return "failed"
    if action.effect is not Effect.FILES and _UNFINISHED.search(news):
        return "pending"
    if action.command or action.kind != "run":
        return "succeeded"
    return "succeeded" if _SUCCEEDED.search(news) and not _NEGATED.search(news) else "unknown"


def members(record: Any, prefix: str = "", depth: int = 2) -> Iterator[tuple[str, Any]]:
    """Yield the members of a JSON object and of those within it, each under its dotted path."""
    for key, value in record.items() if isinstance(record, dict) else ():
        if isinstance(value, dict) and value and depth > 1:
            yield from members(value, f"{prefix}{key}.", depth - 1)
        else:
            yield prefix + key, value


def is_verdict(path: str, value: object) -> bool:
    """Whether a member of a record may tell how the call ended, or why."""
    key = path.rpartition(".")[2].lower()
    if "address" in path:  # it has a state too
        return False
    return isinstance(value, bool) or key in _STATUS_KEYS or key in _ERROR_KEYS or key.endswith(("status", "state"))


def _without_paths(text: str) -> str:
    """Return the text without paths, since a file may well be named `invalid.py`."""
    return _PATH.sub("", text)


def _is_form_of(name: Sequence[str], word: str) -> bool:
    return any(len(each) >= _STEM - 1 and word.lower().startswith(each[:_STEM]) for each in name)


def _without_forms_of(name: Sequence[str], text: str) -> str:
    """Return the text with "done" for words that echo the tool's name: from `reject_claim`, "rejected" is success."""

    def plain(word: re.Match[str]) -> str:
        is_asked_for = _is_form_of(name, word[0]) and (_REFUSED.match(word[0]) or _UNFINISHED.match(word[0]))
        return "done" if is_asked_for else word[0]

    return _WORD.sub(plain, text)


def _of_record(record: Any, acts: bool, has_failed: bool, name: Sequence[str]) -> Outcome:
    """Return how a call with a JSON result ended.

    A looked-up order may well be pending or rejected, and the lookup has still worked.
    """
    fields = {key.lower(): value for key, value in record.items()} if isinstance(record, dict) else {}
    error = next((fields[key] for key in fields.keys() & _ERROR_KEYS if fields[key]), "")
    has_error = has_failed or bool(error) or False in (fields.get("success"), fields.get("ok"))
    if not acts:
        return "failed" if has_error else "succeeded"
    named = [(path.rpartition(".")[2].lower(), value) for path, value in members(fields) if "address" not in path]
    status = " ".join(str(value) for key, value in named if key in _STATUS_KEYS and isinstance(value, str | int))
    status = _without_forms_of(name, status[:_OPENING].replace("_", " "))
    if _REFUSED.search(f"{status} {str(fields.get('error', ''))[:_OPENING]}"):
        return "denied"
    if has_error or _FAILED.search(f"status {status}") or "error" in status.lower():
        return "failed"
    flags = {key: value for key, value in named if isinstance(value, bool)}
    if _UNFINISHED.search(status) or any(flags[key] and _UNFINISHED.match(key.replace("_", " ")) for key in flags):
        return "pending"
    bare = {re.sub("^(?:is|was)_?(?!sue)", "", key): flags[key] for key in flags if key in fields}
    verdicts = [
        value
        for key, value in bare.items()
        if key in _VERDICT_KEYS or (key.isalpha() and key.endswith(("ed", "paid")) and _is_form_of(name, key))
    ]
    if verdicts:
        return "succeeded" if all(verdicts) else "failed"
    if status:
        return "succeeded" if _SUCCEEDED.search(status) and not _NEGATED.search(status) else "unknown"
    return "succeeded" if all(bare.values()) else "unknown"
