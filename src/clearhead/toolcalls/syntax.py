"""Split a shell command into the programs that it runs, with `tree-sitter-bash`."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from clearhead.text import mend

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# The parser's time is quadratic in a pipeline's length and in that of a here-document's line.
_MOST_PIPES = 500
_LONGEST = 100_000
_LONGEST_LINE = 5_000
_ESCAPE = re.compile(r"\\(.)", re.S)
_ESCAPE_IN_QUOTES = re.compile(r'\\(["$`\\])')
_HOLDS_NO_COMMAND = ("word", "raw_string", "number", "heredoc_start", "heredoc_end", "comment", "string_content")


@dataclass
class Program:
    """One simple command."""

    words: list[str]
    is_piped: bool = False
    """Whether it reads the output of the one before."""
    input: str = ""
    """Its here-document."""
    outputs: list[tuple[str, bool]] = field(default_factory=list)
    """Each file that its output goes to, and whether it is appended."""


def programs_in(command: str) -> list[Program] | None:
    """The programs in the order in which they are written. None for a command that cannot be parsed."""
    if len(command) > _LONGEST or command.count("|") > _MOST_PIPES:
        return None
    if len(command) > _LONGEST_LINE and "<<" in command and max(map(len, command.split("\n"))) > _LONGEST_LINE:
        return None
    from tree_sitter import Parser

    root = Parser(_bash()).parse(mend(command).encode()).root_node
    if root.has_error:
        return None
    programs: list[Program] = []
    last_whole = Program([])
    pending = [root]
    while pending:
        node = pending.pop()
        kind = node.type
        if kind == "command":
            words = [node.child_by_field_name("name"), *node.children_by_field_name("argument")]
            programs.append(Program([_word(each) for each in words if each], _is_piped(node)))
            last_whole = programs[-1]
        elif kind == "file_redirect":
            if not programs:
                programs.append(last_whole)
            _redirect(node, last_whole)
        elif kind == "heredoc_redirect":
            body = next((each for each in node.children if each.type == "heredoc_body"), None)
            last_whole.input = _lines_of(body, root) if body else ""
        pending += [each for each in reversed(node.named_children) if each.type not in _HOLDS_NO_COMMAND]
    return programs


@functools.cache
def _bash() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _word(node: Node) -> str:
    """The word without its quoting. Expansions stay as they are written."""
    if node.type in ("command_name", "concatenation"):
        return "".join(map(_word, node.children))
    text = _text(node)
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "string":
        return _ESCAPE_IN_QUOTES.sub(r"\1", text[1:-1])
    return _ESCAPE.sub(r"\1", text) if "\\" in text else text


def _is_piped(command: Node) -> bool:
    before = command.prev_sibling
    return before is not None and before.type in ("|", "|&")


def _redirect(node: Node, program: Program) -> None:
    operator = next((each.type for each in node.children if not each.is_named), "")
    target, *arguments = list(map(_word, node.children_by_field_name("destination"))) or [""]
    program.words += arguments
    if operator in (">", ">>", ">|", "&>", "&>>") and target and not target.startswith("/dev/"):
        program.outputs.append((target, operator.endswith(">>")))


def _lines_of(body: Node, root: Node) -> str:
    """A here-document's text. The parser leaves out the indentation of its first line."""
    source, start = root.text or b"", body.start_byte - root.start_byte
    return source[source.rfind(b"\n", 0, start) + 1 : body.end_byte - root.start_byte].decode(errors="replace")
