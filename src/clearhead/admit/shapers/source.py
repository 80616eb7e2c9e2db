"""Files that the agent asked to read. Their lines stay exact, because edits quote them."""

from __future__ import annotations

import re

from clearhead import phrases
from clearhead.admit.shapers.excerpt import Excerpt, around
from clearhead.admit.shapers.output import Output
from clearhead.admit.shapers.relevance import relevant

_READING_TOOL = re.compile(r"(?:^|[_.-])(?:read|view|open|cat)|Read|editor|file_?contents?|get_?file", re.I)
_READING_COMMAND = re.compile(r"(?:^|[;&|(] ?|-l?c )(?:cat|sed|head|tail|nl|bat|less|type|open|Get-Content|git show) ")
_OTHER_COMMAND = re.compile(r"\b(?:pytest|python3?|npm|npx|node|cargo|mvn|make|go|curl|wget|find|diff) |<<")
_SOURCE_FILE = re.compile(
    r"\.(?:py[ix]?|[cm]?[jt]sx?|go|rs|java|kts?|scala|swift|[ch](?:pp|xx)?|cc|hh|cs|rb|php|pl|lua|r|jl|exs?|hs|ml|dart"
    r"|sh|bash|ps1|sql|s?css|less|vue|svelte|mdx?|rst|tex|toml|ya?ml|ini|cfg|tf|proto|gradle|cmake|xml|zig)\b(?![./])"
    r"|\b(?:Makefile|Dockerfile)\b",
    re.I,
)
# These are data or pages, unless the agent is about to change them.
_EDITABLE_FILE = re.compile(r"\.(?:html?|json|svg|txt|j2|jinja2?)\b", re.I)
_ABOUT_EDITING = re.compile(r"\b(?:edit|fix|change|update|modify|refactor|rename|rewrite|replace|implement)", re.I)
_DEFINITION = re.compile(
    r"[\s\d:|→]{0,24}(?:(?:export|pub|public|private|protected|static|async|default|final) ){0,3}"
    r"(?:def|class|function|func|fn|impl|struct|enum|trait|interface|type|module|#{2,3}) "
)


def is_read(tool: str, command: str) -> bool:
    read = (
        _READING_TOOL.search(tool)
        or command.startswith(("view ", "view\n"))
        or (_READING_COMMAND.search(command) and not _OTHER_COMMAND.search(command))
    )
    return bool(read) and "://" not in command


def is_source(output: Output) -> bool:
    command = output.command
    if not is_read(output.tool, command):
        return False
    editing = _EDITABLE_FILE.search(command) and _ABOUT_EDITING.search(output.question[:2000] + output.intent[-2000:])
    return bool(_SOURCE_FILE.search(command) or editing or "#!/" in output.text[:20])


def source(output: Output) -> str | None:
    if len(output.lines) < 8 or not is_source(output):
        return None
    excerpt = Excerpt(output, width=2000)
    excerpt.note(phrases.note(phrases.NARROWER_READ), 0.05)
    excerpt.keep_edges()
    excerpt.keep_while(range(len(output.lines)), 0.25)
    excerpt.keep_each((around(number, 4, 12) for number in relevant(output, output.lines)), 0.6)
    definitions = [number for number, line in enumerate(output.lines) if _DEFINITION.match(line)]
    outermost_first = sorted(definitions, key=lambda number: re.sub(r"^\s*\d+", "", output.lines[number]).count("  "))
    excerpt.keep_any(outermost_first, 0.8)
    excerpt.keep_ends(head=0.8)
    return excerpt.render()
