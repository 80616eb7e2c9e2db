"""Read a Markdown, text or HTML file into passages, with the metadata of its front matter or its page."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from clearhead.text import as_json, clipped, mend, page
from clearhead.text.paragraphs import joined, paragraphs

PAGES = (".html", ".htm")
SUFFIXES = (".md", ".markdown", ".txt", *PAGES)

Metadata = dict[str, list[str]]

# In bytes, characters and counts. They keep one odd file from holding up every search.
_LARGEST_FILE = 10_000_000
_LONGEST_FRONT_MATTER = 20_000
_MOST_FIELDS = 50
_MOST_VALUES = 300
_WIDEST_VALUE = 500
_FRONT_MATTER = re.compile(r"\s*+(---|\+\+\+)[ \t]*\n(.*?)^(?:\1|\.\.\.)[ \t]*$", re.S | re.M)
_HEADING_OR_FENCE = re.compile(r"^(?:(#{1,6})[ \t](.*)|```|~~~)", re.M)
_CHARSET = re.compile(rb"charset=[\"']?([\w-]{2,20})", re.I)
_PAGE_FIELDS = {
    "og:url": "url",
    "article:published_time": "published",
    "article:modified_time": "modified",
    "last-modified": "modified",
    "dc.date": "date",
    "datepublished": "published",
    "datemodified": "modified",
}


class Document(NamedTuple):
    """A file's metadata and passages."""

    metadata: Metadata
    passages: list[tuple[str, str]]
    """Each is the headings that it stands under, and its text."""


def read(file: Path) -> Document:
    """Return a file's metadata and passages. Raises `OSError` or `ValueError`."""
    if file.stat().st_size > _LARGEST_FILE:
        raise ValueError(f"it is larger than {_LARGEST_FILE:,} bytes")
    is_page = file.suffix.lower() in PAGES
    text = _decoded(file.read_bytes(), is_page).replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\xa0", " ")  # as pasted from a page, it would undo a heading or a field
    if "\0" in text:
        raise ValueError("it is not text")
    fields, text = _page(text) if is_page else _front_matter(text)
    sections = list(_sections(text))
    title = next((headings[0] for headings, _ in sections if headings), file.stem)
    passages = [
        (" > ".join(headings), body[start:end])
        for headings, body in sections
        for start, end in joined(paragraphs(body))
    ]
    return Document(metadata({"title": title}) | metadata(fields), passages)


def metadata(fields: Mapping[Any, object]) -> Metadata:
    """Return each field as a list of short lines, under a lower-case name. Nested values are left out."""
    found: Metadata = {}
    for key, value in list(fields.items())[:_MOST_FIELDS]:
        values = list(value)[:_MOST_VALUES] if isinstance(value, list | tuple | set) else [value]
        plain = [each for each in values if each is not None and not isinstance(each, Mapping | list | tuple | set)]
        if lines := [line for each in plain if (line := clipped(" ".join(mend(str(each)).split()), _WIDEST_VALUE))]:
            found[mend(str(key)).lower()] = lines
    return found


def _decoded(data: bytes, is_page: bool) -> str:
    try:
        return mend(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError:
        declared = _CHARSET.search(data[:2000]) if is_page else None
        try:
            return data.decode(declared[1].decode() if declared else "cp1252", "replace")
        except LookupError as error:
            raise ValueError(str(error)) from None


def _front_matter(text: str) -> tuple[Mapping[Any, object], str]:
    """Return a file's fields, and the text after them.

    A file whose front matter cannot be read is refused: without its date or region it could pass any filter.
    """
    import yaml

    if not (match := _FRONT_MATTER.match(text)):
        return {}, text
    if len(match[2]) > _LONGEST_FRONT_MATTER:
        raise ValueError(f"its front matter is longer than {_LONGEST_FRONT_MATTER:,} characters")
    try:
        # This loader makes only strings, so that the region NO is not false, nor version 1.10 a number.
        fields = yaml.load(match[2], yaml.BaseLoader) if match[1] == "---" else tomllib.loads(match[2])
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ValueError(f"its front matter is not valid: {' '.join(str(error).split())[:200]}") from None
    if isinstance(fields, str) and re.match(r"[\w-]+:[^\s/]", fields):
        raise ValueError("its front matter is not valid: put a space after each colon")
    return (fields, text[match.end() :]) if isinstance(fields, dict) else ({}, text)


def _page(html: str) -> tuple[Mapping[Any, object], str]:
    """Return the page's visible text, with its headings as Markdown writes them."""
    if not page.is_page(f"<html>{html}"):
        raise ValueError("it is nested too deeply")
    tree = page.parse(html)
    fields: dict[object, object] = {
        "title": [node.text() for node in tree.css("head > title")],
        "date": [node.attributes["datetime"] for node in tree.css("time[datetime]")[:1]],
        "url": [node.attributes["href"] for node in tree.css("link[rel=canonical][href]")],
    }
    for node in tree.css('script[type="application/ld+json"]'):
        if isinstance(data := as_json(node.text()), dict):
            fields |= {name: value for key, value in data.items() if (name := _PAGE_FIELDS.get(key.lower()))}
    for node in tree.css("meta[content]"):
        keys = (node.attributes.get(each) for each in ("name", "property", "itemprop", "http-equiv"))
        if key := next(filter(None, keys), "").lower():
            fields[_PAGE_FIELDS.get(key, key)] = node.attributes["content"]
    tree = page.visible(html)
    tree.strip_tags(["nav"])
    for node in tree.css("h1, h2, h3, h4, h5, h6"):
        if node.first_child:
            node.first_child.insert_before(f"{'#' * int(str(node.tag)[1])} ")
    return fields, "\n".join(page.text_lines(tree))


def _sections(text: str) -> Iterator[tuple[list[str], str]]:
    headings: dict[int, str] = {}
    start, is_code = 0, False
    for match in _HEADING_OR_FENCE.finditer(text):
        if not match[1]:
            is_code = not is_code
        elif not is_code:
            yield list(headings.values()), text[start : match.start()]
            headings = {level: each for level, each in headings.items() if level < len(match[1])}
            headings[len(match[1])], start = clipped(match[2].strip(), _WIDEST_VALUE // 4), match.end()
    yield list(headings.values()), text[start:]
