"""Tell what a call asks for from the shape of its arguments and the whole words of its tool's name.

With its newer models, Codex has every tool called from JavaScript, so the calls in such a script are found here too.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from clearhead import prompts
from clearhead.settings import ToolKind
from clearhead.text import strings_in, word_set
from clearhead.toolcalls import shell
from clearhead.toolcalls.action import (
    PATCH_OPENING,
    Action,
    Change,
    Effect,
    Remove,
    Replace,
    Touch,
    View,
    Write,
    changes_in_patch,
    changes_to_file,
)

SCRIPT = "exec"
"""The tool through which Codex takes JavaScript."""

_COMMAND_KEYS = ("command", "cmd", "commands", "keystrokes", "script", "input")

_Arguments = Mapping[str, Any]

# In characters and levels of nesting. They bound the work on a script, whose effect is then unknown.
_LONGEST_SCRIPT = 300_000
_DEEPEST = 20
_TOKEN = re.compile(
    r"""//[^\n]*+|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?|"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?|`(?:[^`\\]++|\\.)*+`?"""
    r"|[\w$]++|\S",
    re.S,
)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.S)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}
_INTERPOLATION = re.compile(r"(?<!\\)\$\{")
_CONSTANTS = {"true": True, "false": False, "null": None}
_ENDS_OF_A_VALUE = frozenset((",", ";", ")", "}", "]", "", "const", "let", "var", "text", "await"))
# All that a script may hold, besides names of its own, if it only prints what one call gave.
_PASSING_ON = frozenset(("=", ";", "(", ")", ".", "{", "}", "await", "const", "let", "output", "stringify"))


_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SHELL_WORDS = word_set("sh bash zsh shell terminal exec execute command cmd console powershell run")
_SEARCHING = word_set("search find grep glob list ls query lookup codesearch websearch lsp")
_READING = word_set("get read view fetch show cat describe check calculate count inspect retrieve browse recall")
# After another word, most of those are nouns: share_list, mark_read, save_search. These are seldom so.
_ALWAYS_VERBS = word_set("get fetch grep glob lookup search find")
# In Spanish, Portuguese, French and Italian the verb comes first, and in German last.
_FOREIGN_LOOKS = word_set(
    """consultar buscar obtener obter listar mostrar chercher rechercher obtenir lister consulter lire cerca leggi
    abrufen abfragen suchen anzeigen auflisten lesen"""
)
_FOREIGN_JOINS = word_set("y o e ou et und oder")
_CHANGING = word_set(
    """write edit replace create update set delete remove add insert patch put post send save store mark clear move copy
    rename cancel book order pay refund charge transfer apply submit approve reject close merge archive share run
    execute start stop kill reset assign upload modify change make issue"""
)
_THINKING = word_set("think thinking sequentialthinking scratchpad todo todos todowrite todoread")
_MODES = word_set("plan mode enter exit")
# These wait for a program or an agent that an earlier call has started.
_POLLING = word_set("write stdin wait sleep agent")
_BUILDING = word_set("run test tests pytest build lint linter compile typecheck all unit")
_DELEGATING = word_set("delegate subagent spawn investigator")
_PATH_KEYS = ("filepath", "path", "absolutepath", "targetfile", "notebookpath", "filename", "file")
_OLD_KEYS = ("oldstring", "oldstr", "oldtext", "old", "search", "find")
_NEW_KEYS = ("newstring", "newstr", "newtext", "new", "replace")
_TEXT_KEYS = ("content", "contents", "filetext")
_START_KEYS = ("offset", "startline", "start", "viewrange")
_END_KEYS = ("limit", "endline", "end", "head", "tail", "pages")
_EDITOR_COMMANDS = ("view", "create", "str_replace", "insert", "undo_edit")
_INSTRUCTION_FILE = re.compile(
    r"(?:^|[/\\])(?:(?:AGENTS?|CLAUDE|GEMINI|QWEN|SKILL|CONVENTIONS|copilot-instructions)(?:\.\w{1,12})?\.md"
    r"|\.(?:cursor|windsurf|cline)rules|\.(?:cursor|claude)/rules/[^/]{1,99})$"
)
# Following a change reads its whole file. Of a call with more, we note only which files it changed.
_MOST_CHANGES = 200
_NOT_TEXT = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf", ".ipynb")
_EFFECTS = {"edit": Effect.FILES, "write": Effect.FILES, "run": Effect.OUTSIDE, "delegation": Effect.UNKNOWN}


def action_of(
    name: str, arguments: _Arguments, declared: ToolKind | None = None, read_only: bool | None = None
) -> Action:
    """Return what a call asks for.

    `declared` is the user's word, and `read_only` that of an MCP annotation. They win over the shape.
    """
    action = _by_shape(name, arguments)
    if len(action.changes) > _MOST_CHANGES:
        touches = (Touch(each.path, shell.is_certain(each)) for each in action.changes)
        action = action._replace(changes=tuple(dict.fromkeys(touches)))
    if declared and declared != action.kind:
        effect = _EFFECTS.get(declared, Effect.NONE)
        changes = action.changes or tuple(map(Touch, action.paths))
        return action._replace(kind=declared, effect=effect, view=None, changes=changes if effect else ())
    if not declared and read_only is not None and read_only == bool(action.effect) and not action.command:
        return Action("read", Effect.NONE) if read_only else Action("run", Effect.OUTSIDE)
    return action


def words_of(name: str) -> list[str]:
    """Return the words of a tool's name in lower case, without the server's name that MCP clients put before it."""
    return [word.lower() for word in _WORD.findall(name[-200:].rpartition("__")[2])]


def says_it_changes(name: str) -> bool:
    """Whether a tool's name has a verb of change, such as `update` or `send`."""
    return not (_CHANGING - _SHELL_WORDS).isdisjoint(words_of(name))


def is_answered_later(name: str) -> bool:
    """Whether it asks the user and returns at once, so that its result is not their answer."""
    return name.endswith("_async") and "input" in name


def holds_instructions(path: str) -> bool:
    """Whether a path is that of a file of instructions for agents, such as AGENTS.md."""
    return bool(_INSTRUCTION_FILE.search(path[-200:]))


def _by_shape(name: str, given: _Arguments) -> Action:
    words, arguments = words_of(name), _plain_keys(given)
    if name in prompts.OWN_TOOLS:
        return Action("plan" if name == prompts.UPDATE else "search", Effect.NONE)
    if name == SCRIPT and (calls := read_script(code := _first(arguments, ("input",)) or "").calls):
        action = _of_script(code, calls)
    elif command := _command(words, arguments):
        action = shell.action_of(command, _first(arguments, ("workdir", "cwd", "directory", "dirpath")) or "")
    elif changes := tuple(_changes(words, arguments)):
        action = Action("write" if isinstance(changes[0], Write) else "edit", Effect.FILES, changes=changes)
    else:
        action = _without_files(words, arguments)
    is_of_instructions = action.kind == "read" and any(map(holds_instructions, action.paths))
    return action._replace(kind="instructions") if is_of_instructions else action


def _of_script(code: str, calls: list[tuple[str, Any]]) -> Action:
    """Return all that a script's calls do. Its command is made of theirs, or else is its own text."""
    known = [(name, each if isinstance(each, dict) else {"input": each}) for name, each in calls if each is not None]
    if len(known) < len(calls) or any(name == SCRIPT for name, _ in known):
        patched = (each for name, given in known if name != SCRIPT for each in _by_shape(name, given).changes)
        return Action("run", Effect.UNKNOWN, changes=tuple(patched), command=code.strip())
    steps = tuple(_by_shape(name, given) for name, given in known)
    main, paths = max(steps, key=lambda each: each.effect), tuple(path for each in steps for path in each.paths)
    lines = (
        step.command or " ".join([name, *dict.fromkeys([each.path for each in step.changes] or strings_in(given))])
        for step, (name, given) in zip(steps, known, strict=True)
    )
    is_edit = all(each.kind in ("edit", "write") for each in steps)
    return Action(
        "edit" if is_edit else "run" if main.effect else "read" if paths else "search",
        main.effect,
        () if main.effect else paths,
        changes=tuple(change for each in steps for change in each.changes),
        command=" ; ".join(lines),
        program=main.program or known[steps.index(main)][0],
        folder=main.folder,
        programs=frozenset().union(*(each.programs for each in steps)),
        steps=steps,
    )


def _plain_keys(arguments: _Arguments) -> dict[str, Any]:
    plain = {key.replace("_", "").lower(): value for key, value in arguments.items() if value is not None}
    plain.pop("waitforprevious", None)  # Gemini CLI offers it on every tool
    return plain


def _first(arguments: _Arguments, keys: tuple[str, ...]) -> str | None:
    return next((value for key in keys if isinstance(value := arguments.get(key), str)), None)


def _command(words: list[str], arguments: _Arguments) -> str:
    """Return the command line, if the tool is a shell."""
    value = next((arguments[key] for key in _COMMAND_KEYS if key in arguments), None)
    is_shell = not _SHELL_WORDS.isdisjoint(words) or (isinstance(value, list) and "command" in arguments)
    if not is_shell or value in _EDITOR_COMMANDS:
        return ""
    is_argv = isinstance(value, list) and "commands" not in arguments
    return (shlex.join if is_argv else "\n".join)(list(strings_in(value))).strip()


def _changes(words: list[str], arguments: _Arguments) -> Iterator[Change]:
    path, diff = _first(arguments, _PATH_KEYS), _first(arguments, ("diff", "patch", "patchtext", "input")) or ""
    if not path:
        yield from changes_in_patch(diff) if "patch" in words or diff.startswith(PATCH_OPENING) else ()
        return
    edits = arguments["edits"] if isinstance(arguments.get("edits"), list) else [arguments]
    pairs = [_plain_keys(each) for each in edits if isinstance(each, dict)]
    text, verb = _first(arguments, _TEXT_KEYS), str(arguments.get("type")).removesuffix("_file")
    if pairs := [each for each in pairs if None not in (_first(each, _OLD_KEYS), _first(each, _NEW_KEYS))]:
        for each in pairs:
            old, new = _first(each, _OLD_KEYS) or "", _first(each, _NEW_KEYS) or ""
            everywhere = each.get("replaceall") or each.get("allowmultiple") or each.get("expectedreplacements", 1) != 1
            yield Replace(path, old, new, bool(everywhere)) if old else Write(path, new)
    elif diff or ("patch" in words and verb == "delete"):
        yield from list(changes_in_patch(diff)) or list(changes_to_file(verb, path, diff)) or [Touch(path)]
    elif arguments.keys() & {"repo", "bucket", "url", "method"} or arguments.get("command") == "view":
        return  # a path on a server, or none that is changed
    elif text is not None and not word_set("append insert edit").intersection(words) and "mode" not in arguments:
        yield Write(path, text)
    elif words[:1] in (["delete"], ["remove"]):
        yield Remove(path)
    elif word_set("append insert edit editor write replace").intersection(words):
        yield Touch(path)


def _without_files(words: list[str], arguments: _Arguments) -> Action:
    named, plan = set(words), arguments.get("plan")
    if _asks_the_user(words, arguments):
        return Action("question", Effect.NONE)
    is_own_plan = "plan" in named and named <= _MODES | {"update", "write", "set", "submit", "propose"}
    has_plan = isinstance(plan, list) or (isinstance(plan, str) and "\n" in plan) or named <= _MODES
    is_thinking = named & _THINKING and named <= _THINKING | {"read", "write", "sequential"}
    is_tracking = words in (["task", "create"], ["task", "update"]) or words[:1] == ["tracker"]
    is_heading = words == ["update", "topic"] and arguments.keys() <= {"title", "summary", "strategicintent"}
    if (
        (is_own_plan and has_plan)
        or is_thinking
        or is_tracking
        or is_heading
        or isinstance(arguments.get("todos"), list)
    ):
        return Action("plan", Effect.NONE)
    if named & {"stdin", "wait", "sleep"} and named <= _POLLING:
        is_typing = arguments.get("chars") or arguments.get("terminate")
        return Action("delegation" if "agent" in named else "run", Effect.UNKNOWN if is_typing else Effect.ROUTINE)
    if words[-1:] == ["skill"] and _CHANGING.isdisjoint(words):
        return Action("instructions", Effect.NONE)
    if named & _DELEGATING or "subagenttype" in arguments or (named & {"task", "agent"} and "prompt" in arguments):
        return Action("delegation", Effect.UNKNOWN)
    if not (arguments.get("command") == "view" or _only_looks(words, arguments)):
        code = _first(arguments, ("code", "input"))
        if code and named & (_SHELL_WORDS | {"python", "ipython", "js", "repl", "interpreter"}):
            return Action("run", Effect.UNKNOWN, changes=tuple(shell.files_written_by(code)))
        if named - {"run"} and named <= _BUILDING:
            return Action("run", Effect.ROUTINE)
        return Action("run", Effect.UNKNOWN if named & {"stdin", "wait", "shell", "bash"} else Effect.OUTSIDE)
    path = _first(arguments, _PATH_KEYS)
    if named & _SEARCHING or named & {"dir", "directory"}:
        return Action("search", Effect.NONE)
    if path and "://" not in path and "method" not in arguments and not named & {"info", "metadata", "stat"}:
        return Action(
            "read", Effect.NONE, (path,), None if path.lower().endswith(_NOT_TEXT) else _view(path, arguments)
        )
    return Action("read", Effect.NONE)


def _asks_the_user(words: list[str], arguments: _Arguments) -> bool:
    """Whether the tool asks a person. `ask_docs` asks no one, and its answer must not pass for the user's."""
    named = set(words)
    is_to_a_person = named & {"user", "human", "followup"} and named & {"ask", "question", "input"}
    return bool(is_to_a_person) or (words == ["question"] and "questions" in arguments)


def _only_looks(words: list[str], arguments: _Arguments) -> bool:
    if str(arguments.get("method", "GET")).upper() != "GET" and arguments.keys() & {"url", "path", "endpoint"}:
        return False
    if any(shell.CHANGING_SQL.search(str(arguments.get(key, ""))) for key in ("query", "sql", "statement")):
        return False
    first, *rest = words or [""]
    if first in _FOREIGN_LOOKS or not _FOREIGN_LOOKS.isdisjoint(rest[-1:]):
        return _FOREIGN_JOINS.isdisjoint(words)
    if first in _SEARCHING | _READING:
        joined = any(word in ("and", "or") and not _CHANGING.isdisjoint(rest[at:]) for at, word in enumerate(rest))
        return not joined and not (first == "check" and rest[:1] in (["in"], ["out"]))
    # A service's name may come first, as in slack_list_channels.
    is_led = len(rest) > 1 and rest[0] in _SEARCHING | _READING
    is_of_output = rest[-1:] in (["status"], ["output"], ["details"], ["info"])
    says_so = is_led or is_of_output or not _ALWAYS_VERBS.isdisjoint(rest) or words == ["webfetch"]
    return says_so and first not in _CHANGING - {"order", "issue"} and _CHANGING.isdisjoint(rest[:1])


def _view(path: str, arguments: _Arguments) -> View:
    start = next((arguments[key] for key in _START_KEYS if key in arguments), None)
    start = start[0] if isinstance(start, list) and start else start
    is_whole = not start and not arguments.keys() & _END_KEYS
    first = max(start, 1) if isinstance(start, int) else None if start or "tail" in arguments else 1
    limit = arguments.get("limit")
    return View(path, first, is_whole, may_be_numbered=True, limit=limit if isinstance(limit, int) else 0)


class Script(NamedTuple):
    """The tool calls in a piece of JavaScript."""

    calls: list[tuple[str, Any]]
    """Each tool's name and argument, in the order in which they are written. A computed argument is None."""
    is_one_call: bool
    """Whether it does nothing but make one call and print what that gave."""


class _Computed(Exception):
    """The value is not written out."""


def read_script(code: str) -> Script:
    """Return the tool calls in a piece of JavaScript, without running it."""
    if "tools." not in code or len(code) > _LONGEST_SCRIPT:
        return Script([], False)
    source = _Source([each for each in _TOKEN.findall(code) if not each.startswith(("//", "/*"))])
    calls, others = list[tuple[str, Any]](), list[str]()
    while token := source.take():
        if token in ("const", "let", "var") and source.peek(1) == "=":
            name, _ = source.take(), source.take()
            source.variables[name] = source.value_or_none()
        elif token == "tools" and (source.peek(), source.peek(2)) == (".", "("):
            _, name, _ = source.take(), source.take(), source.take()
            calls.append((name, {} if source.peek() == ")" else source.value_or_none()))
        else:
            others.append(token)
    names = _PASSING_ON | source.variables.keys() | {"text", "JSON"}
    is_one_call = len(calls) == 1 and calls[0][1] is not None and names.issuperset(others) and others.count("text") < 2
    return Script(calls, is_one_call)


class _Source:
    """A script's tokens, with a reader for the literal values among them."""

    def __init__(self, tokens: list[str]) -> None:
        self._tokens = tokens
        self._at = 0
        self._copied = 0
        self.variables: dict[str, Any] = {}

    def peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead] if self._at + ahead < len(self._tokens) else ""

    def take(self) -> str:
        self._at += 1
        return self.peek(-1)

    def value_or_none(self) -> Any:
        """Read the literal that stands next. If there is none, nothing is taken."""
        start = self._at
        try:
            return self._value(0)
        except _Computed:
            self._at = start
            return None

    def _skip(self, *tokens: str) -> bool:
        is_next = all(self.peek(ahead) == token for ahead, token in enumerate(tokens))
        if is_next:
            self._at += len(tokens)
        return is_next

    def _value(self, depth: int) -> Any:
        value = self._operand(depth)
        if isinstance(value, list) and self._skip(".", "join", "("):
            gap = self._value(depth + 1)
            if not (self._skip(")") and all(isinstance(each, str) for each in (gap, *value))):
                raise _Computed
            value = self._copy(gap, len(value)).join(value)
        if self.peek() not in _ENDS_OF_A_VALUE:
            raise _Computed
        return value

    def _operand(self, depth: int) -> Any:
        is_raw, token = self._skip("String", ".", "raw"), self.take()
        if depth > _DEEPEST or not token or (token[0] == "`" and _INTERPOLATION.search(token)):
            raise _Computed
        if token[0] in "\"'`":
            return token[1:-1] if is_raw else _unescaped(token[1:-1])
        if token == "[":
            items = []
            while not self._skip("]"):
                items.append(self._value(depth + 1))
                self._skip(",")
            return items
        if token == "{":
            found = {}
            while not self._skip("}"):
                key = self.take().strip("\"'")
                found[key] = self._value(depth + 1) if self._skip(":") else self._variable(key)
                self._skip(",")
            return found
        if token.isascii() and token.isdigit() and len(token) < 19:
            return int(token)
        return _CONSTANTS[token] if token in _CONSTANTS else self._variable(token)

    def _variable(self, name: str) -> str:
        """Return a variable's text.

        Copying is bounded: a value that is named twice in the next would double each time.
        """
        if not isinstance(value := self.variables.get(name), str):
            raise _Computed
        return self._copy(value)

    def _copy(self, text: str, times: int = 1) -> str:
        self._copied += len(text) * times
        if self._copied > 2 * _LONGEST_SCRIPT:
            raise _Computed
        return text


def _unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        return _ESCAPED.get(escape[3], escape[3]) if escape[3] else chr(int(escape[1] or escape[2], 16))

    # An escaped pair of surrogates is one character.
    return _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
