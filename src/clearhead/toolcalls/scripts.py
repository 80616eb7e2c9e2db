"""Find the tool calls in a script. With its newer models, Codex has every tool called from JavaScript."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

_LONGEST = 300_000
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


class Script(NamedTuple):
    calls: list[tuple[str, Any]]
    """Each tool's name and argument, in the order in which they are written. A computed argument is None."""
    is_one_call: bool
    """Whether it does nothing but make one call and print what that gave."""


class _Computed(Exception):
    """The value is not written out."""


def read(code: str) -> Script:
    if "tools." not in code or len(code) > _LONGEST:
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
    def __init__(self, tokens: list[str]) -> None:
        self._tokens, self._at, self._copied = tokens, 0, 0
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
        self._at += len(tokens) * is_next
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
        """Only text, and only so much: a value that is named twice in the next would double each time."""
        if not isinstance(value := self.variables.get(name), str):
            raise _Computed
        return self._copy(value)

    def _copy(self, text: str, times: int = 1) -> str:
        self._copied += len(text) * times
        if self._copied > 2 * _LONGEST:
            raise _Computed
        return text


def _unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        return _ESCAPED.get(escape[3], escape[3]) if escape[3] else chr(int(escape[1] or escape[2], 16))

    # An escaped pair of surrogates is one character.
    return _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
