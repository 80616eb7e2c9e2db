"""HTML: the fields that were asked for, and the main text. Never the hidden text."""

from __future__ import annotations

import itertools
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from clearhead import prompts
from clearhead.shapers.excerpt import Excerpt, around
from clearhead.shapers.json import TEXT_VIEW
from clearhead.shapers.output import Output, relevant
from clearhead.text import as_json, page, tokens

if TYPE_CHECKING:
    from selectolax.lexbor import LexborHTMLParser

_ABOUT_LINKS = re.compile(r"\b(?:links?|urls?|hrefs?|download)\b", re.I)
_MOST_LINKS = 12
_FIELDS_SHARE = 0.6
_SMALLEST_ARTICLE = 0.15
# Looking for an article or a label is slow, so only this much of what a reader sees is searched.
_ARTICLE_MARKUP, _SEARCHED_LINES = 400_000, 20_000


def html(output: Output) -> str | None:
    """Shape a web page."""
    if not page.is_page(output.text):
        return None
    tree, seen = page.parse(output.text), page.visible(output.text)
    lines = page.text_lines(seen)
    names = list(output.fields) or fields_asked_in(output.question[:2000])
    found = [find_field(name, tree, seen, lines[:_SEARCHED_LINES]) for name in names]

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
                if room >= 0:
                    shown.append(line)
    head += [line for shown in listed for line in shown]

    view = output.source.within(TEXT_VIEW)
    if not lines:
        return "\n".join(head)
    if output.fields:
        return "\n".join([*head, view.lines(1, len(lines))])
    rest = replace(output, source=view, cap=max(output.cap - tokens.count("\n".join(head)) - 1, 1))
    return "\n".join([*head, _main_text(rest, seen, lines)])


def _links(output: Output, seen: LexborHTMLParser) -> list[FoundValue]:
    """Return the links that the question names, or else the first."""
    anchors = ((" ".join(node.text().split()), node.attributes.get("href") or "") for node in seen.css("a[href]"))
    links = [FoundValue(text[:80], "".join(href.split()), "link") for text, href in anchors if text and len(href) < 300]
    ranks = relevant(output, [f"{link.key} {link.value}" for link in links]) or range(len(links))
    return [links[number] for number in ranks[:_MOST_LINKS]]


def _identity(tree: LexborHTMLParser) -> list[str]:
    title = tree.css_first("title")
    named = {"title": " ".join(title.text().split()) if title else "", "url": _address(tree)}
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


# Finding a named field: in the page's data for machines first, then beside a label in its visible text


class FieldPatterns(NamedTuple):
    """Patterns for a field: how a question asks for it, its keys in data, its labels in text, and its values."""

    asked: str
    keys: str
    labels: str
    value: str


class FoundValue(NamedTuple):
    """A field's value, and where in the page it was found."""

    key: str
    value: str
    origin: str


_CURRENCY = r"(?:[$€£¥₹₽₩円元원]|\b(?:USD|EUR|GBP|CAD|AUD|CHF|PLN|RON|SEK|kr|zł|lei|Rs)\b)"
_AMOUNT = r"\d(?:[\d.,']| (?=\d{3})){0,14}"
_PRICED = rf"{_CURRENCY} ?{_AMOUNT}|{_AMOUNT} ?{_CURRENCY}"
# Values from a page's data are not seen by its readers, so only short ones of the field's own form are taken.
_SHORT = r"[^\n<>{}]{1,80}"
KNOWN_FIELDS = {
    "price": FieldPatterns(
        r"\b(?:prices?|costs?|how much|prix|preis|precio|prezzo|cena|preț)\b",
        r"(?:sale|low|high|current|final|our|product|regular)?price(?:amount|value|currency)?",
        r"price|prix|preis|precio|prezzo|preço|cena|preț|цена|価格|售價|价格|가격",
        rf"\w{{0,3}}{_CURRENCY} ?{_AMOUNT}|{_AMOUNT}(?: ?{_CURRENCY})?|[A-Z]{{3}}",
    ),
    "product id": FieldPatterns(
        r"\b(?:skus?|asin|mpn|gtin|ean|isbn|upc|(?:product|item|part|article|model) (?:id|code|number|no))\b",
        r"(?:product|item)?sku|asin|mpn|gtin\d*|ean|isbn|upc"
        r"|(?:retailer)?(?:product|item|part|prod)(?:id|code|no|number)",
        r"sku|asin|mpn|ean|isbn(?:-1[03])?|upc|r[eé]f(?:[eé]r[eê]nc[eia]+)?|c[oó]d(?:e|igo|ice)?"
        r"|(?:product|item|part|article|model|catalog|stock|style|ad|listing) ?(?:id|code|number|no|#)|model|item"
        r"|art(?:ikel)?[.-]* ?nr|\w{3,12}nummer|indeks|kod|kód|[sš]ifra|артикул|код(?: товара)?"
        r"|品番|型番|商品(?:編號|编号|コード|番号)|货号|상품번호",
        r"(?=[\w./-]{0,40}\d)\w[\w./-]{2,40}|(?=[A-Z ]{0,20}\d)[A-Z\d][A-Z\d ./-]{2,30}\b",
    ),
    "date": FieldPatterns(
        r"\b(?:dates?|published|when (?:was|is|did))\b",
        r"date(?:published|modified|created|posted)?|(?:published|modified|updated)(?:time|at|date)?|(?:pub|release|start)date",
        r"date|published|posted|updated|released",
        r"(?=.{0,30}\d{4})[\w ,.:/+-]{6,40}",
    ),
    "availability": FieldPatterns(
        r"\b(?:in stock|availab)", "availability", "availability|stock", r"[\w:/.]{1,50}(?: \w+){0,2}"
    ),
    "author": FieldPatterns(
        r"\b(?:author|who wrote)\b", "author(?:name)?|byline", "author|by", r"[\w.'-]+(?: [\w.'-]+){0,3}"
    ),
    "rating": FieldPatterns(r"\b(?:rating|rated)\b", "rating(?:value|count)|reviewcount", "rating", r"\d[\d.,/]{0,8}"),
}
_ASSIGNMENT = re.compile(r"""["']?(\w{2,30})["']? ?[:=] ?["']?([^"',;&{}\[\]\n]{1,50})""")
_MOST_FROM_ONE_PLACE = 4


def fields_asked_in(question: str) -> list[str]:
    """Return the names of the known fields that a question asks for."""
    return [name for name, field in KNOWN_FIELDS.items() if re.search(field.asked, question, re.I)]


def find_field(name: str, tree: LexborHTMLParser, seen: LexborHTMLParser, lines: list[str]) -> list[FoundValue]:
    """Return a field's distinct values, the most trustworthy first. `tree` is the page, and `seen` its visible part."""
    spaced = re.sub(r"[\W_]+", " ", name).strip()
    custom = FieldPatterns("", re.escape(_key(name)), re.escape(spaced), _SHORT)
    field = next((known for known in KNOWN_FIELDS.values() if re.fullmatch(known.asked, spaced, re.I)), custom)
    keys, value = re.compile(field.keys), re.compile(field.value)

    def matching(candidates: Iterator[FoundValue]) -> Iterator[FoundValue]:
        return (found for found in candidates if keys.fullmatch(_key(found.key)) and value.fullmatch(found.value))

    places = [matching(_linked_data(tree)), matching(_tagged(tree)), _labelled(field, lines)]
    if field is KNOWN_FIELDS["price"]:
        places.append(_shown_prices(seen, lines))
    # A page's code also tells of other products and of the basket, so only its first few values are worth showing.
    doubtful = [] if field is custom else [matching(_attributes(seen)), matching(_script_data(tree))]
    if field is KNOWN_FIELDS["product id"]:
        doubtful.insert(0, _in_address(tree))
    distinct: dict[str, FoundValue] = {}
    for place in places + doubtful:
        most = len(distinct) + (_MOST_FROM_ONE_PLACE if place in places else 1 if distinct else 2)
        for found in place:
            distinct.setdefault(found.value, found)
            if len(distinct) >= most:
                break
    return list(distinct.values())


def _address(tree: LexborHTMLParser) -> str:
    link = tree.css_first('link[rel="canonical"]') or tree.css_first('meta[property="og:url"]')
    return "".join((link.attributes.get("href") or link.attributes.get("content") or "").split()[:1]) if link else ""


def _in_address(tree: LexborHTMLParser) -> Iterator[FoundValue]:
    path = _address(tree)[:500].split("/", 3)[3:]
    codes = re.findall(r"(?<![A-Za-z\d])(?=[A-Za-z\d]{5})[A-Za-z]{0,3}\d[A-Za-z\d]{2,20}", "".join(path))
    for code in [code for code in codes if sum(map(str.isdigit, code)) > 2][-1:]:
        yield FoundValue("id", code, "a guess from the address")


def _key(name: str) -> str:
    return re.sub(r"^(?:og|product|article|twitter):|^data-|[\W_]", "", name.lower())


def _linked_data(tree: LexborHTMLParser) -> Iterator[FoundValue]:
    """Yield a page's JSON-LD values breadth first, so that its own product comes before those that it recommends."""
    level: list[tuple[str, Any]] = [("", as_json(node.text())) for node in tree.css('script[type*="ld+json"]')]
    while level:
        deeper: list[tuple[str, Any]] = []
        for key, node in level:
            if isinstance(node, dict):
                deeper += [(key if inner == "name" and key else inner, item) for inner, item in node.items()]
            elif isinstance(node, list):
                deeper += [(key, item) for item in node]
            elif node is not None:
                yield FoundValue(key, str(node).strip(), "JSON-LD")
        level = deeper


def _tagged(tree: LexborHTMLParser) -> Iterator[FoundValue]:
    for node in tree.css("meta[content], [itemprop], time[datetime]"):
        given = node.attributes
        unnamed = "date" if node.tag == "time" else ""
        key = given.get("itemprop") or given.get("property") or given.get("name") or unnamed
        value = given.get("content") or given.get("datetime") or given.get("href") or node.text()[:300]
        yield FoundValue(key, " ".join(value.split()), "meta tag" if node.tag == "meta" else "markup")


def _attributes(seen: LexborHTMLParser) -> Iterator[FoundValue]:
    for node in seen.css("input[name][value], input[id][value]"):
        given = node.attributes
        yield FoundValue(given.get("name") or given.get("id") or "", (given.get("value") or "").strip(), "form")
    for node in seen.root.traverse() if seen.root else ():
        for key, value in node.attributes.items():
            if value and key.startswith("data-"):
                yield FoundValue(key.removeprefix("data-"), value.strip(), "attribute")


def _script_data(tree: LexborHTMLParser) -> Iterator[FoundValue]:
    for script in tree.css("script:not([src])"):
        for match in _ASSIGNMENT.finditer(script.text()):
            yield FoundValue(match[1], match[2].strip(), "script")


def _labelled(field: FieldPatterns, lines: list[str]) -> Iterator[FoundValue]:
    pattern = re.compile(rf"(?<!\w)((?i:{field.labels}))(?!\w)[\s.:\uff1a#º°\u200e\u200f]{{1,8}}({field.value})")
    for line, following in itertools.pairwise([*lines, ""]):
        if len(line) <= 200:
            for match in pattern.finditer(f"{line}\n{following[:100]}"):
                if match.start() < len(line):
                    yield FoundValue(match[1], match[2].strip(" .,"), "text")


def _shown_prices(seen: LexborHTMLParser, lines: list[str]) -> Iterator[FoundValue]:
    """Yield the prices in the text from the main heading on. Those before it belong to the basket and the menus."""
    heading = next((text for node in seen.css("h1") if (text := " ".join(node.text().split()))), "")
    start = next((number for number, line in enumerate(lines) if heading and line == heading), 0)
    for line in lines[start:] + lines[:start]:
        if len(line) <= 80 and re.search(_PRICED, line):
            yield FoundValue("shown", line, "text")
