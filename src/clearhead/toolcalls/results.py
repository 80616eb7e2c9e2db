"""Take a result out of the layers that its harness put around it."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from clearhead.text import as_json, without_colour

GAP = "[...]"
"""Stands on a line of its own where a harness has cut an output."""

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


class Result(NamedTuple):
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
    """An MCP result's content, written as JSON."""
    if not (isinstance(blocks, list) and blocks):
        return None
    is_text = all(isinstance(each, dict) and each.get("type") == "text" and "text" in each for each in blocks)
    return Result("\n".join(str(each["text"]) for each in blocks)) if is_text else None


def _from_commands(printed: list[Any]) -> Result | None:
    """A script's results, one for each command, as Codex gave them to it or as `Promise.allSettled` wraps them."""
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
    """Only as a harness writes it: in a header or a footer."""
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
    """Its footer names an exit code only if that is not 0. Older versions write `(none)` for what is missing."""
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
