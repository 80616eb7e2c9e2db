"""Split a shell command into the programs that it runs, with `tree-sitter-bash`."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from clearhead.text import mend

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# The parser's time is quadratic in a pipeline's length, and in what follows an error. So it gets no more characters
# than this. A longer command is nearly always long for the text that it quotes, and that is lifted out first.
_LONGEST = 4_000
# A shorter quoted text is hardly longer than the mark that would replace it.
_SHORTEST_LIFTED = 40
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-? ?['\"\\]{0,2}(\w{1,80}+)[^\n]{0,500}+\n")
_QUOTED = re.compile(r"""\\.|(?<!\S)#[^\n]*+|'[^']*+'?|"(?:[^"\\]++|\\.)*+"?""", re.S)
_LIFTED = re.compile("\ue000\\d{1,9}\ue000")
_ESCAPE = re.compile(r"\\(.)", re.S)
_ESCAPE_IN_QUOTES = re.compile(r'\\(["$`\\])')
_SEQUENCES = ("program", "list", "pipeline", "redirected_statement", "heredoc_redirect")
_HOLDS_NO_COMMAND = (
    "word",
    "raw_string",
    "number",
    "heredoc_start",
    "heredoc_end",
    "comment",
    "string_content",
    "file_descriptor",
)


@dataclass
class Program:
    """One simple command."""

    words: list[str]
    is_piped: bool = False
    """Whether it reads the output of the one before."""
    is_in_sequence: bool = False
    """Whether it runs once, in its turn, when all goes well: not in a loop, a branch or another command."""
    input: str = ""
    """Its here-document."""
    is_expanded: bool = False
    """Whether the shell changes that before the program reads it."""
    outputs: list[tuple[str, bool]] = field(default_factory=list)
    """Each file that its output goes to, and whether it is appended."""


def programs_in(command: str) -> list[Program] | None:
    """Return the programs in the order in which they are written. None for a command that cannot be parsed."""
    lifted: dict[str, str] = {}
    if len(command) > _LONGEST and len(command := _lift(command, lifted)) > _LONGEST:
        return None
    from tree_sitter import Parser

    root = Parser(_bash()).parse(source := mend(command).encode()).root_node
    if root.has_error:
        return None
    programs: list[Program] = []
    last_whole = Program([])
    pending = [(root, True, False)]
    while pending:
        node, is_in_sequence, is_piped = pending.pop()
        kind, children = node.type, node.children
        if kind == "command":
            words = [node.child_by_field_name("name"), *node.children_by_field_name("argument")]
            programs.append(Program([_word(each, lifted) for each in words if each], is_piped, is_in_sequence))
            last_whole = programs[-1]
        elif kind == "file_redirect":
            if not programs:
                programs.append(last_whole)
            _redirect(node, last_whole, lifted)
        elif kind == "heredoc_redirect":
            _here_document(children, source, last_whole, lifted)
        kinds = ["|" if is_piped and kind != "command" else "", *(each.type for each in children)]
        is_in_sequence = is_in_sequence and kind in _SEQUENCES and "&" not in kinds
        for at in reversed(range(len(children))):
            if kinds[at + 1] not in _HOLDS_NO_COMMAND and (each := children[at]).is_named:
                is_sure = kinds[at] != "||" or each.text == b"true"
                pending.append((each, is_in_sequence and is_sure, kinds[at] in ("|", "|&")))
    return programs


def _lift(command: str, lifted: dict[str, str]) -> str:
    """Return the command with a mark for each here-document and long quoted text. `lifted` gets what they stand for."""

    def mark(text: str) -> str:
        text = _restored(text, lifted)
        lifted[key := f"\ue000{len(lifted)}\ue000"] = text
        return key

    def shortened(quoted: re.Match[str]) -> str:
        text = quoted[0]
        is_text = text[0] == "'" or (text[0] == '"' and "$(" not in text and "`" not in text)
        return text[0] + mark(text[1:-1]) + text[-1] if is_text and len(text) > _SHORTEST_LIFTED else text

    if "\ue000" in command:
        return command
    kept, at = list[str](), 0
    while (opening := _HERE_DOCUMENT.search(command, at)) and len(kept) < _LONGEST:
        if not (end := re.compile(rf"\n\t*+{opening[1]}(?=['\"]?$)", re.M).search(command, opening.end())):
            break
        kept += [command[at : opening.end()], mark(command[opening.end() : end.start()])]
        at = end.start()
    return _QUOTED.sub(shortened, "".join([*kept, command[at:]]))


def _restored(text: str, lifted: dict[str, str]) -> str:
    return _LIFTED.sub(lambda mark: lifted.get(mark[0], mark[0]), text) if lifted else text


@functools.cache
def _bash() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _word(node: Node, lifted: dict[str, str]) -> str:
    """Return the word without its quoting. Expansions stay as they are written."""
    if node.type in ("command_name", "concatenation"):
        return "".join(_word(each, lifted) for each in node.children)
    text = _restored(_text(node), lifted)
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "string":
        return _ESCAPE_IN_QUOTES.sub(r"\1", text[1:-1])
    return _ESCAPE.sub(r"\1", text) if "\\" in text else text


def _redirect(node: Node, program: Program, lifted: dict[str, str]) -> None:
    operator = next((each.type for each in node.children if not each.is_named), "")
    target, *arguments = [_word(each, lifted) for each in node.children_by_field_name("destination")] or [""]
    program.words += arguments
    if operator in (">", ">>", ">|", "&>", "&>>") and target and not target.startswith("/dev/"):
        program.outputs.append((target, operator.endswith(">>")))


def _here_document(parts: list[Node], source: bytes, program: Program, lifted: dict[str, str]) -> None:
    """Set a program's input from its here-document.

    The parser leaves out the indentation of the first line, so the text is taken from the source.
    """
    kinds = {each.type: each for each in parts}
    if body := kinds.get("heredoc_body"):
        text = source[source.rfind(b"\n", 0, body.start_byte) + 1 : body.end_byte].decode(errors="replace")
        program.input = _restored(text, lifted)
        is_quoted = "heredoc_start" in kinds and not _text(kinds["heredoc_start"]).isidentifier()
        program.is_expanded = "<<-" in kinds or (not is_quoted and bool(re.search(r"[$`]|\\[\\\n]", program.input)))
