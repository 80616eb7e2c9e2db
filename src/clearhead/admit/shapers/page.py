"""Parse HTML into what a reader would see."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from clearhead.text import mend

if TYPE_CHECKING:
    from selectolax.lexbor import LexborHTMLParser, LexborNode

_PAGE_START = re.compile(r"<(?:!doctype html|html|head|body)[\s>]", re.I)
_FRAGMENT_TAG = re.compile(r"</(?:div|p|span|li|td|a)>")
_LONGEST_PAGE = 12_000_000
_DEEPEST_PAGE = 5_000
# All tags but those that need no closing.
_NESTING_TAG = re.compile(
    r"<(/?)(?!(?:p|li|t[dhr]|d[dt]|option|[bh]r|img|input|meta|link|source|path|use|col|area|wbr)\b)"
    r"[a-z][\w-]{0,30}[\s>]",
    re.I,
)
_NOT_TEXT = ["script", "style", "template", "noscript", "svg", "iframe", "object", "select", "head"]
_HIDING_CLASSES = ("hidden", "hide", "d-none", "sr-only", "visually-hidden", "invisible", "is-hidden")
_HIDING_STYLE = re.compile(
    r"(?<![\w-])(?:display:none|visibility:(?:hidden|collapse)|color:transparent|(?:left|top|text-indent):-\d{3,}"
    r"|(?:font-size|opacity|(?:max-)?(?:height|width)):0(?:\.0+)?(?:px|r?em|pt|%)?(?:;|!|$))"
)
_CSS_BRACE = re.compile(r"([{}])")
_SIMPLE_SELECTOR = re.compile(r"[a-z0-9]*[.#][A-Za-z_][\w-]*")
_INLINE = frozenset(
    re.findall(r"\w+", "a abbr b bdi cite code em font i ins kbd label mark q small span strong sub sup time u")
)
_STRUCK = ("del", "s", "strike")
_CELLS = ("td", "th", "dt", "dd")


def is_page(text: str) -> bool:
    """A page that is too large or too deeply nested to parse quickly is treated as plain text."""
    opening = text[:3000].lstrip("\ufeff \t\r\n")
    start = _PAGE_START.search(opening)
    whole = start and (opening.startswith(("<", "HTTP/")) or "\n<" in opening[: start.start() + 1])
    if not (whole or (opening.startswith("<") and len(_FRAGMENT_TAG.findall(opening)) > 5)):
        return False
    if len(text) > _LONGEST_PAGE:
        return False
    depths = itertools.accumulate(-1 if closes else 1 for closes in _NESTING_TAG.findall(text))
    return max(depths, default=0) <= _DEEPEST_PAGE


def parse(html: str) -> LexborHTMLParser:
    from selectolax.lexbor import LexborHTMLParser

    return LexborHTMLParser(mend(html))


def visible(html: str) -> LexborHTMLParser:
    """The page without what its markup or its own simple style rules hide. Linked style sheets are not fetched."""
    tree = parse(html)
    selectors = ["[hidden]", *(f".{name}" for name in _HIDING_CLASSES)]
    selectors += [selector for style in tree.css("style") for selector in _hiding_selectors(style.text())]
    hidden = [node for node in tree.css("[style]") if _hides(node.attributes.get("style") or "")]
    hidden += tree.css(",".join(dict.fromkeys(selectors)))
    # Some pages hide their whole body until a script has run.
    for node in {node.mem_id: node for node in hidden if node.tag not in ("html", "body")}.values():
        node.decompose(recursive=False)
    tree.strip_tags(_NOT_TEXT)
    return tree


def text_lines(tree: LexborHTMLParser) -> list[str]:
    """One line for each block, list item or table row. Text that is struck out stands ~~so~~."""
    pieces: list[str] = []
    pending: list[LexborNode | str] = [tree.body] if tree.body else []
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            pieces.append(node)
        elif node.is_text_node:
            pieces.append((node.text_content or "").replace("\n", " "))
        elif node.tag == "pre":
            pieces.append(f"\n{node.text()}\n")
        elif node.is_element_node:
            gap = "~~" if node.tag in _STRUCK else "" if node.tag in _INLINE else " " if node.tag in _CELLS else "\n"
            pending += ["\n" if node.tag == "dd" else gap, *reversed(list(node.iter(include_text=True))), gap]
    return [line for raw in "".join(pieces).split("\n") if (line := " ".join(raw.split()))]


def _hides(style: str) -> bool:
    return bool(_HIDING_STYLE.search("".join(style.lower().split())))


def _hiding_selectors(css: str) -> Iterator[str]:
    """Top-level rules only: one inside `@media` holds for some screens."""
    pieces = _CSS_BRACE.split(css)
    depth = 0
    for place in range(1, len(pieces), 2):
        depth += 1 if pieces[place] == "{" else -1
        if depth == 1 and pieces[place] == "{" and _hides(pieces[place + 1]):
            selectors = (selector.strip() for selector in pieces[place - 1].rpartition("*/")[2].split(","))
            yield from filter(_SIMPLE_SELECTOR.fullmatch, selectors)
