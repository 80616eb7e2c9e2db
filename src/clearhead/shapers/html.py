"""HTML: the fields that were asked for, and the main text. Never the hidden text."""

from __future__ import annotations

import re
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

from clearhead import prompts
from clearhead.shapers import fields, page
from clearhead.shapers.documents import TEXT_VIEW
from clearhead.shapers.excerpt import Excerpt, around
from clearhead.shapers.output import Output
from clearhead.shapers.relevance import relevant
from clearhead.text import tokens

if TYPE_CHECKING:
    from selectolax.lexbor import LexborHTMLParser

_ABOUT_LINKS = re.compile(r"\b(?:links?|urls?|hrefs?|download)\b", re.I)
_MOST_LINKS = 12
_FIELDS_SHARE = 0.6
_SMALLEST_ARTICLE = 0.15
# Looking for an article or a label is slow, so only this much of what a reader sees is searched.
_ARTICLE_MARKUP, _SEARCHED_LINES = 400_000, 20_000


def html(output: Output) -> str | None:
    if not page.is_page(output.text):
        return None
    tree, seen = page.parse(output.text), page.visible(output.text)
    lines = page.text_lines(seen)
    names = list(output.fields) or fields.fields_asked_in(output.question[:2000])
    found = [fields.find_field(name, tree, seen, lines[:_SEARCHED_LINES]) for name in names]

    if _ABOUT_LINKS.search(f"{output.question[:2000]} {' '.join(output.fields)}"):
        found.append(_links(output, seen))

    head = [output.source.omitted(prompts.MARKUP), *_identity(tree)]
    head += [prompts.field_missing(name) for name, values in zip(names, found, strict=False) if not values]
    room = output.cap * (0.9 if output.fields else _FIELDS_SHARE) - tokens.count("\n".join(head))
    listed: list[list[str]] = [[] for _ in found]
    for depth in range(max(map(len, found), default=0)):
        for values, shown in zip(found, listed, strict=True):
            if depth < len(values):
                line = prompts.field(*values[depth])
                room -= tokens.count(line) + 1
                shown += [line] if room >= 0 else []
    head += [line for shown in listed for line in shown]

    view = output.source.within(TEXT_VIEW)
    if not lines:
        return "\n".join(head)
    if output.fields:
        return "\n".join([*head, view.lines(1, len(lines))])
    rest = replace(output, source=view, cap=max(output.cap - tokens.count("\n".join(head)) - 1, 1))
    return "\n".join([*head, _main_text(rest, seen, lines)])


def _links(output: Output, seen: LexborHTMLParser) -> list[fields.FoundValue]:
    """Those that the question names, or else the first."""
    anchors = ((" ".join(node.text().split()), node.attributes.get("href") or "") for node in seen.css("a[href]"))
    links = [
        fields.FoundValue(text[:80], "".join(href.split()), "link")
        for text, href in anchors
        if text and len(href) < 300
    ]
    ranks = relevant(output, [f"{link.key} {link.value}" for link in links]) or range(len(links))
    return [links[number] for number in ranks[:_MOST_LINKS]]


def _identity(tree: LexborHTMLParser) -> list[str]:
    title = tree.css_first("title")
    named = {"title": " ".join(title.text().split()) if title else "", "url": fields._address(tree)}
    return [f"{name}: {value}" for name, value in named.items() if 0 < len(value) <= 300]


def _main_text(output: Output, seen: LexborHTMLParser, lines: list[str]) -> str:
    with warnings.catch_warnings(action="ignore"):  # its HTTP client, which we never use, warns on import
        import trafilatura

    markup = (seen.html or "")[:_ARTICLE_MARKUP]
    article = "".join((trafilatura.extract(markup, include_comments=False, fast=True) or "").split())
    main = _within(article, lines) or list(range(len(lines)))
    excerpt = Excerpt(output, lines, width=2000)
    excerpt.keep_while(main, 0.4)
    excerpt.keep_each((around(number, 0, 1) for number in relevant(output, lines)[:6]), 0.65)
    excerpt.keep_while(main)
    if sum(len(lines[number]) for number in main) < _SMALLEST_ARTICLE * sum(map(len, lines)):
        excerpt.keep_while(range(main[0], len(lines)))  # a page of lists or tables, with a paragraph on top
    return excerpt.render()


def _within(article: str, lines: list[str]) -> list[int]:
    """The lines that make up the article. A short one may be a menu entry too, and counts only between long ones."""
    packed = ["".join(line.split())[:80] for line in lines[:_SEARCHED_LINES]]
    openings = {article[start : start + 30] for start in range(len(article))}
    long = [number for number, line in enumerate(packed) if line[:30] in openings and len(line) >= 30]
    if not long:
        return []
    near = {number + way for number in long for way in range(-3, 4)}
    short = [n for n in near if max(long[0] - 1, 0) <= n <= long[-1] and len(packed[n]) < 30 and packed[n] in article]
    return sorted(long + short)
