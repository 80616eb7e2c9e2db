"""A call and its outcome in a few words. An outcome is quoted from the result, never inferred."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from clearhead import phrases
from clearhead.admit.shapers.source import is_read
from clearhead.admit.shapers.tests import COUNTS
from clearhead.conversation import Conversation, Piece
from clearhead.masking import masked, masked_json
from clearhead.text import as_json, clipped, compact_json, file_names, strings_in, without_colour
from clearhead.wire.message import Part
from clearhead.wire.plain import sorted_json

_COMMAND_KEYS = ("command", "cmd", "commands", "keystrokes", "input")
_PATH_KEYS = ("path", "file_path", "filePath", "file")
# Beside one of the subjects, these arguments are a model's remarks, and have no bearing on what the call does.
_REMARKS = ("description", "explanation", "justification", "reason", "reasoning", "thought")
_SUBJECTS = frozenset(("command", "cmd", "code", "path", "file_path", "query", "pattern", "url"))
_COMMAND_READ = 300
_SHELL = re.compile(r"^(?:\S*/)?(?:ba|z)?sh -l?c ")
_CHANGE_OF_FOLDER = re.compile(r"^cd \S+ && ")
_LOOKING_TOOL = re.compile(r"get|list|search|read|find|fetch|view|grep|glob|ls$|look|query|think|calcul|recall", re.I)
_WORKSPACE_TOOL = re.compile(r"write|edit|patch|file", re.I)
_CHANGING_COMMAND = re.compile(r"\bsed -i|[^2&=-]> ?(?!/dev/|/tmp/)[\w./]|\b(?:rm|mv|cp|patch|install|commit) ")
_OUTWARD_COMMAND = re.compile(
    r"\b(?:git push|publish|deploy|kubectl (?:apply|delete)|terraform apply|-X ?(?:POST|DELETE))"
)
# Only as a harness writes it: alone on the first or last line or in a header, or as a member of the result's object.
_EXIT_CODE = re.compile(
    r"\W?(?:return_?code|exit[ _]?code|(?:command|process) exited with code)\W{1,3}(-?\d{1,9})(?:\W?|</\w+>)", re.I
)
_EXIT_KEYS = ("returncode", "return_code", "exit_code", "exitCode")
_ERROR = re.compile(r"[\w.]*(?:Error|Exception)\b.{0,3}:|(?i:error|fatal)\b.{0,12}:|!? ?\[(?:remote )?rejected\]")
_WRAPPER = re.compile(r"</?\w+>(?:.{0,20}</\w+>)?$")
_WIDTH = 110
_ENDING = 3_000


def made(conversation: Conversation, stop: int) -> dict[tuple[int, int], tuple[Piece, Piece | None]]:
    """Each call of the caller's tools in the first `stop` messages, with its last result that says anything."""
    results: dict[tuple[int, int], tuple[Piece, Piece | None]] = {}
    for piece in conversation.pieces(0, stop):
        if piece.part.kind == "call":
            results[piece[:2]] = piece, None
        elif (piece.part.kind == "result" or piece.part.call_id) and (call := conversation.call_of(piece)):
            earlier = results.get(call[:2], (call, None))[1]
            results[call[:2]] = call, piece if piece.part.text or not earlier else earlier
    return {key: pair for key, pair in results.items() if pair[0].part.name not in phrases.OWN_TOOLS}


def ending(conversation: Conversation, call: Piece, result: Piece) -> str:
    """Untrusted text is shown nowhere outside a fence."""
    if conversation.authority(result) == "untrusted":
        return phrases.untrusted_outcome(result.part.text, has_failed(result.part))
    return _outcome(call.part, result.part)


def describe(call: Part) -> str:
    """A call on one line, with its secrets masked before anything is clipped.

    Long arguments are named by their size and never clipped, since models copy what they see into real files.
    """
    shown = []
    for key, value in list(call.arguments.items())[:6]:
        text = value if isinstance(value, str) else compact_json(value)
        if key in _COMMAND_KEYS:
            first, *rest = text.strip().splitlines() or [""]
            shown.append(clipped(masked(first), _WIDTH) + (f" {phrases.long_value(text)}" if rest else ""))
        else:
            is_short = len(text) <= _WIDTH and len(text.splitlines()) <= 1
            shown.append(f"{key}={masked_json(text, key) if is_short else phrases.long_value(text)}")
    return " ".join(f"{call.name}({', '.join(shown)})".split())


def subject(call: Part) -> str:
    """The shortest name for a call that still tells where its output came from: often a program and a file."""
    command = _command(call)
    if " " not in command:
        return describe(call)
    words = _CHANGE_OF_FOLDER.sub("", _SHELL.sub("", command)).split()
    files = [word for word in words if file_names(word) and word.count('"') != 1]
    if len(files) == 1 and files[0] != words[0] and ">" not in words:
        return f"{words[0]} {files[0]}"
    return clipped(" ".join(words), _WIDTH // 3)


def reaches_outside(call: Part) -> bool:
    """Whether making the call again might do harm: a booking, a refund, a push."""
    if command := _command(call):
        return bool(_OUTWARD_COMMAND.search(command))
    return not _LOOKING_TOOL.search(call.name) and not _WORKSPACE_TOOL.search(call.name)


def only_looks(call: Part) -> bool:
    if command := _command(call):
        return not (_OUTWARD_COMMAND.search(command) or _CHANGING_COMMAND.search(command))
    return bool(_LOOKING_TOOL.search(call.name))


def reads_a_file(call: Part) -> bool:
    return is_read(call.name, _written(call))


def files_of(call: Part) -> list[str]:
    paths = [path for key in _PATH_KEYS if isinstance(path := call.arguments.get(key), str)]
    return paths[:1] or file_names(_written(call).partition("\n")[0])


def folder_of(call: Part) -> str:
    moved = _CHANGE_OF_FOLDER.match(_SHELL.sub("", _command(call)))
    return str(call.arguments.get("workdir") or call.arguments.get("cwd") or "") + (moved[0] if moved else "")


def identity(call: Part) -> str:
    """The same for a call that is made again."""
    return call.name + sorted_json(without_remarks(call.arguments))


def without_remarks(arguments: Mapping[str, Any]) -> dict[str, Any]:
    remarks = _REMARKS if arguments.keys() & _SUBJECTS else ()
    return {key: value for key, value in arguments.items() if key not in remarks}


def changes_files(call: Part) -> bool:
    by_name = _WORKSPACE_TOOL.search(call.name) and not reads_a_file(call)
    return bool(by_name or _CHANGING_COMMAND.search(_command(call)))


def has_failed(result: Part) -> bool:
    parsed = as_json(result.text)
    is_refusal = isinstance(parsed, dict) and bool(parsed.get("error") or parsed.get("success") is False)
    return result.failed or is_refusal or _exit_code(result.text, parsed) != 0


def is_record(result: Part) -> bool:
    """A small JSON object that is no shell's envelope."""
    parsed = as_json(result.text) if len(result.text) <= _ENDING else None
    return isinstance(parsed, dict) and not _status(parsed).keys() & _EXIT_KEYS


def _outcome(call: Part, result: Part) -> str:
    parsed = as_json(result.text)
    code = _exit_code(result.text, parsed)
    remarks = ["failed"] if result.failed else [f"exit {code}"] if code else []
    text = result.text
    if isinstance(parsed, dict) and _status(parsed).keys() & _EXIT_KEYS:
        text = "\n".join(strings_in(parsed))
    elif isinstance(parsed, dict) and (error := parsed.get("error") or parsed.get("errors")):
        return ", ".join([*remarks, clipped(" ".join(compact_json({"error": error}).split()), _WIDTH)])
    elif parsed is not None:
        return ", ".join([*remarks, clipped(" ".join(compact_json(parsed).split()), _WIDTH // 2)])
    closing = [line for raw in without_colour(text[-_ENDING:]).splitlines() if (line := raw.strip())]
    closing = [line for line in closing if not _WRAPPER.match(line) and not _EXIT_CODE.fullmatch(line[:100])]
    # An error in a file that was read is the file's content, and no news of the call.
    is_content = not remarks and reads_a_file(call)
    telling = (line for line in reversed(closing[-8:]) if not is_content and (COUNTS.match(line) or _ERROR.match(line)))
    if line := next(telling, ""):
        remarks.append(compact_json(clipped(line.strip("= "), _WIDTH)))
    elif len(text) <= _ENDING and (len(whole := " / ".join(closing)) <= _WIDTH // 2 or len(closing) == 1):
        remarks.append(compact_json(clipped(whole, _WIDTH // 2)) if whole else phrases.NO_TEXT)
    else:
        remarks.append(phrases.long_value(text))
    return ", ".join(remarks)


def command_of(call: Part) -> str:
    """The argument that a shell would take for its command, whatever the tool."""
    value = next((call.arguments[key] for key in _COMMAND_KEYS if key in call.arguments), "")
    return " ".join(strings_in(value)).strip()


def _command(call: Part) -> str:
    """The first line of a shell command."""
    return command_of(call)[:1000].partition("\n")[0]


def _written(call: Part) -> str:
    """The start of its arguments. A command that is given as a list of words is one line."""
    is_list = isinstance(call.arguments.get("command"), list)
    return (command_of(call) if is_list else call.written)[:_COMMAND_READ]


def _status(envelope: dict[str, Any]) -> dict[str, Any]:
    metadata = envelope.get("metadata")
    return metadata if "output" in envelope and isinstance(metadata, dict) and "exit_code" in metadata else envelope


def _exit_code(text: str, parsed: object) -> int:
    if isinstance(parsed, dict):
        return next((code for key in _EXIT_KEYS if isinstance(code := _status(parsed).get(key), int)), 0)
    header, has_header, _ = text[:200].partition("\nOutput:")
    edges = [*text[-200:].strip().splitlines()[-1:], *header.splitlines()[: None if has_header else 1]]
    return next((int(code[1]) for line in edges if (code := _EXIT_CODE.fullmatch(line))), 0)
