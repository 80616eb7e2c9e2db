"""Search hits and file listings: something from every file or folder, before much from any one."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable

from clearhead import prompts
from clearhead.shapers.excerpt import Excerpt, plain_lines
from clearhead.shapers.logs import MANY_LINES
from clearhead.shapers.output import Output, relevant
from clearhead.shapers.rare_lines import RareLines

_HIT = re.compile(r"((?:[A-Z]:)?[^\s:]{0,300}[./\\][^\s:.]{1,60})(?::(?!:)|-\d+-)")
_AFTER_FILE = re.compile(r":|-\d+-")
_NUMBERED_HIT = re.compile(r"[^\s:]{1,300}\.\w{1,10}:\d+:")
_DIAGNOSTIC = re.compile(r":\d+:? (?:fatal )?(?:error|warning|note)\b")
_NUMBERED = re.compile(r"\d+[:-](?!\d\d[:-])")
_SEARCHERS = frozenset(("grep", "egrep", "fgrep", "zgrep", "ripgrep", "rg", "ag", "ack", "search", "codesearch"))
_PATH = re.compile(r"(?:[A-Z]:)?[^\s:,<>\"]*[./\\][^:,<>\"=;()]*$")
_LONG_ENTRY = re.compile(r"[-dlcbps][-rwxsStT]{9}|[│ \xa0|]*[├└`|][─-]")
_LONG_ENTRY_STARTS = tuple("-dlcbps│ \xa0|├└`")
_LISTERS = frozenset(("ls", "ls-files", "find", "fd", "tree", "dir", "directory", "files", "glob"))
_CLUTTER = re.compile(r"node_modules|__pycache__|\.git/|\.venv|site-packages|\.pyc\b")
_NAMED_GROUPS = 8


def hits(output: Output) -> str | None:
    """Shape the hits of a search."""
    searched = output.programs & _SEARCHERS
    if searched:
        is_hits = output.mostly(lambda line: _file(line) or _NUMBERED.match(line))
    else:
        is_hits = output.mostly(_NUMBERED_HIT.match, 0.9) and not output.mostly(_DIAGNOSTIC.search, 0.1)
    if not is_hits:
        return None
    # What a search finds is of every kind, and its rare lines mean nothing. Those of a linter do.
    return _spread(output, _file, "file", prompts.NARROWER_SEARCH, has_kinds=not searched)


def listing(output: Output) -> str | None:
    """Shape a list of files."""
    listed = output.programs & _LISTERS
    is_entry = output.mostly(lambda line: _LONG_ENTRY.match(line) or (line.count(" ") < 2 and _PATH.match(line)), 0.7)
    if not is_entry and not (listed and output.mostly(lambda line: " " not in line.strip(), 0.8)):
        return None
    return _spread(output, _folder, "folder", prompts.NARROWER_LISTING, has_kinds=True)


def _file(line: str) -> str:
    return hit[1] if _AFTER_FILE.search(line) and (hit := _HIT.match(line)) else ""


def _folder(line: str) -> str:
    if line.startswith(_LONG_ENTRY_STARTS) and _LONG_ENTRY.match(line):
        return "." if line.startswith("d") else ""
    return line.replace("\\", "/").rstrip("/").rpartition("/")[0]


def _spread(output: Output, group_of: Callable[[str], str], noun: str, advice: str, has_kinds: bool) -> str:
    """Keep lines from every file or folder in turn, and note which have the most."""
    lines = plain_lines(output)
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for number, line in enumerate(lines):
        groups[group_of(line[:500])].append(number)
    excerpt = Excerpt(output, lines, width=200)
    sizes = sorted(((name, len(group)) for name, group in groups.items() if name), key=lambda pair: -pair[1])
    if len(sizes) > 1:
        total = f"{prompts.counted(len(lines), 'line')} in {prompts.counted(len(sizes), noun)}"
        excerpt.note(prompts.largest(total, sizes[:_NAMED_GROUPS]))
    excerpt.note(prompts.note(advice), 0.05)
    excerpt.keep_edges(1)
    excerpt.keep_any(relevant(output, lines), 0.45)
    if has_kinds:
        rare = RareLines(excerpt, lines[:MANY_LINES])
        rare.keep_rare(0.8)
        rare.keep_others(0.5)
    wanted = [groups[name] for name in sorted(groups, key=lambda name: name.count("/")) if not _CLUTTER.search(name)]
    for depth in (1, 2, 4, 8, 16, 32, 64, 128):
        excerpt.keep_each(group[:depth] for group in wanted)
    excerpt.keep_ends(head=0.8)
    return excerpt.render()
