"""Parse HTML into what a reader would see."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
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
    r"([a-z][\w-]{0,30})(?:>|\s([^<>]{0,200}))"
)
# The parser copies each of these that is left open into every later block, up to three with the same attributes.
_FORMATTING = ("b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u")
_FEW_LEFT_OPEN, _MOST_COPIES = 30, 1_000_000
_NOT_TEXT = ["script", "style", "template", "noscript", "svg", "iframe", "object", "select", "head"]
_HIDING_CLASSES = ("hidden", "hide", "d-none", "sr-only", "visually-hidden", "invisible", "is-hidden")
_HIDING_STYLE = re.compile(
    r"(?<![\w-])(?:display:none|visibility:(?:hidden|collapse)|color:transparent|(?:left|top|text-indent):-\d{3,}"
    r"|(?:font-size|opacity|(?:max-)?(?:height|width)):0(?:\.0+)?(?:px|r?em|pt|%)?(?:;|!|$))"
)
_CSS_BRACE = re.compile(r"([{}])")
_SIMPLE_SELECTOR = re.compile(r"[a-z0-9]*[.#][^\W\d][\w-]*")
_INLINE = "a abbr b bdi cite code em font i ins kbd label mark q small span strong sub sup time u"
# What stands before and after an element's text. Any other has lines of its own.
_GAPS: dict[str | None, tuple[str, str]] = {
    **dict.fromkeys(_INLINE.split(), ("", "")),
    **dict.fromkeys(("del", "s", "strike"), ("~~", "~~")),
    **dict.fromkeys(("td", "th", "dt"), (" ", " ")),
    "dd": (" ", "\n"),
}


def is_page(text: str) -> bool:
    """Whether a text is HTML. A page that is too large or too deeply nested to parse quickly counts as plain text."""
    opening = text[:3000].lstrip("\ufeff \t\r\n")
    start = _PAGE_START.search(opening)
    whole = start and (opening.startswith(("<", "HTTP/")) or "\n<" in opening[: start.start() + 1])
    if not (whole or (opening.startswith("<") and len(_FRAGMENT_TAG.findall(opening)) > 5)):
        return False
    return len(text) <= _LONGEST_PAGE and _is_shallow(text)


def _is_shallow(html: str) -> bool:
    depth = 0
    unclosed = Counter[str]()
    spellings = defaultdict[str, set[str]](set)
    for closes, name, attributes in _NESTING_TAG.findall(html.lower()):
        if not closes:
            depth, unclosed[name] = depth + 1, unclosed[name] + 1
            spellings[name].add(attributes)
        elif unclosed[name]:
            depth, unclosed[name] = depth - 1, unclosed[name] - 1
        if depth > _DEEPEST_PAGE:
            return False
    copied = sum(min(unclosed[name], 3 * len(spellings[name])) for name in _FORMATTING)
    return copied <= _FEW_LEFT_OPEN or copied * html.count("<") <= _MOST_COPIES


def parse(html: str) -> LexborHTMLParser:
    from selectolax.lexbor import LexborHTMLParser

    return LexborHTMLParser(mend(html))


def visible(html: str) -> LexborHTMLParser:
    """The page without what its markup or its own simple style rules hide. Linked style sheets are not fetched."""
    tree = parse(html)
    selectors = {f".{name}" for name in _HIDING_CLASSES}
    selectors.update(selector for style in tree.css("style") for selector in _hiding_selectors(style.text().lower()))
    # One pass with a set: the parser's own matching would try every rule on every element.
    marked = {node.mem_id: node for node in tree.css("[class], [id], [style], [hidden]")}
    for node in [node for node in marked.values() if _is_hidden(node, selectors)]:
        node.decompose(recursive=False)
    tree.strip_tags(_NOT_TEXT)
    return tree


def text_lines(tree: LexborHTMLParser) -> list[str]:
    """Return a page's text, one line for each block, list item or table row. Text that is struck out stands ~~so~~."""
    pieces: list[str] = []
    # Only the way down is held: a list of all the rows of a huge table would keep the garbage collector busy.
    above: list[tuple[LexborNode, str]] = []
    node = tree.body.first_child if tree.body else None
    while node is not None or above:
        if node is None:
            node, after = above.pop()
            pieces.append(after)
        elif (tag := node.tag) == "-text":
            pieces.append((node.text_content or "").replace("\n", " "))
        elif tag == "pre":
            pieces.append(f"\n{node.text()}\n")
        elif node.is_element_node:
            before, after = _GAPS.get(tag, ("\n", "\n"))
            pieces.append(before)
            above.append((node, after))
            node = node.first_child
            continue
        node = node.next
    return [line for raw in "".join(pieces).split("\n") if (line := " ".join(raw.split()))]


def _is_hidden(node: LexborNode, selectors: set[str]) -> bool:
    if node.tag in ("html", "body"):  # some pages hide their whole body until a script has run
        return False
    given = node.attributes
    names = [f"#{given.get('id') or ''}".lower(), *(f".{name}" for name in (given.get("class") or "").lower().split())]
    is_selected = any(name in selectors or f"{node.tag}{name}" in selectors for name in names)
    return is_selected or "hidden" in given or _hides(given.get("style") or "")


def _hides(style: str) -> bool:
    return bool(_HIDING_STYLE.search("".join(style.lower().split())))


def _hiding_selectors(css: str) -> Iterator[str]:
    """Yield the simple selectors whose rules hide an element. Those inside `@media` hold only for some screens."""
    pieces = _CSS_BRACE.split(css)
    depth = 0
    for place in range(1, len(pieces), 2):
        depth += 1 if pieces[place] == "{" else -1
        if depth == 1 and pieces[place] == "{" and _hides(pieces[place + 1]):
            selectors = (selector.strip() for selector in pieces[place - 1].rpartition("*/")[2].split(","))
            yield from filter(_SIMPLE_SELECTOR.fullmatch, selectors)
