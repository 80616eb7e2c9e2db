"""Resolve a ref to its text: `e41`, one part `e41.2`, a place in JSON `e41/items/3`, a page's text `e41/text`,
a passage from a source, `p3fa9c1`, or the path of a file that the agent has read or written.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from clearhead.conversation import Conversation, Piece
from clearhead.journal.events import Passage
from clearhead.prompts import note
from clearhead.prompts import retrieval as words
from clearhead.prompts.briefs import AUTHOR
from clearhead.prompts.checkpoint import extent, may_be_outdated
from clearhead.settings import MEMORY
from clearhead.shapers.json import ITEMS_VIEW, TEXT_VIEW, entries
from clearhead.text import as_json, exact_json, find_json, page
from clearhead.toolcalls import calls_in, subject
from clearhead.toolcalls.files import File, Files
from clearhead.wire.media import Media

REF = re.compile(r"e?(\d{1,9})(?:\.(\d{1,6}))?(/.*)?", re.I | re.S)


class NoSuchText(Exception):
    """A ref or an argument of `context_recall` is wrong. The message is for the model."""


class Text(NamedTuple):
    """The text behind a ref, and who wrote it."""

    ref: str
    author: str
    text: str
    media: Media | None = None
    is_untrusted: bool = False
    file: File | None = None


def resolve(conversation: Conversation, ref: str) -> Text:
    """Return the text behind a ref. Raises `NoSuchText`."""
    if passage := conversation.branch.passages.get(ref.lower()):
        return Text(passage.ref, origin(passage), passage.text, is_untrusted=passage.authority == "untrusted")
    if brief := conversation.branch.briefs().get(ref.lower()):
        return Text(ref.lower(), AUTHOR, brief.text, is_untrusted=brief.is_tainted)
    match, places = REF.fullmatch(ref), conversation.places()
    if not match and (file := _of_file(conversation, ref)):
        return file
    if not match or int(match[1]) not in places:
        raise NoSuchText(words.no_ref(ref, conversation.branch.last_ref))
    place = places[int(match[1])]
    pieces = list(conversation.pieces(place, place + 1))
    if match[2]:
        if not 0 < int(match[2]) <= len(pieces):
            raise NoSuchText(words.no_part(match[1], match[2]))
        pieces = [pieces[int(match[2]) - 1]]
    if len(pieces) == 1:
        whole = text_of(conversation, pieces[0])
        return _inside(whole, match[3]) if match[3] else whole
    parts = [text_of(conversation, piece) for piece in pieces]
    joined = "\n".join(f"[{part.ref}, {part.author}]\n{part.media or part.text}" for part in parts)
    is_untrusted = any(part.is_untrusted for part in parts)
    return Text(f"e{match[1]}", conversation.messages[place].role, joined, is_untrusted=is_untrusted)


def _of_file(conversation: Conversation, path: str) -> Text | None:
    """Return the latest known text of a file.

    Where that is not all of it, or may be out of date, each stretch says so.
    """
    files = [each for each in Files(calls_in(conversation)).named(path) if each.known or each.is_removed]
    if len(files) > 1:
        raise NoSuchText(words.several_files([each.path for each in files]))
    if not files:
        return None
    file, parts = files[0], list[str]()
    if file.is_removed:
        raise NoSuchText(words.file_removed(file.path, file.changed_by[-1].ref))
    for known in file.in_order():
        doubt = may_be_outdated(f"{known.doubt.ref} {subject(known.doubt.call)}") if known.doubt else ""
        if doubt or not file.is_whole:
            parts.append(note(file.path + extent(known.first, len(known.lines), file.is_whole) + doubt))
        parts += known.lines
    return Text(file.path, words.LATEST_TEXT, "\n".join(parts), is_untrusted=file.is_untrusted, file=file)


def text_of(conversation: Conversation, piece: Piece) -> Text:
    """Return a part's text with its ref and author."""
    part = piece.part
    if part.kind == "result":
        call = conversation.call_of(piece)
        author = f"output of {call.part.name}" if call else "tool output"
    elif part.kind == "call":
        author = f"call of {part.name}"
    elif part.kind == "document":
        author = "attachment"
    else:
        author = "user" if conversation.is_in_users_turn(piece) else conversation.messages[piece.place].role
    text = part.media.encoded if part.media else part.text
    return Text(conversation.label(piece), author, text, part.media, conversation.authority(piece) == "untrusted")


def origin(passage: Passage) -> str:
    """Return a passage's source and date in words for the model."""
    status = passage.metadata.get("status", "") if passage.source == MEMORY else ""
    return words.origin(passage.source, passage.date, status)


def searchable(whole: Text) -> list[Text]:
    """Return the text in the form that has useful lines: a log inside a JSON string has none until it is unpacked."""
    value = as_json(whole.text) if "/" not in whole.ref and not whole.file else None
    if value is None:
        return [whole]
    if isinstance(value, list):
        return [_inside(whole, f"/{ITEMS_VIEW}")]
    members = value.items() if isinstance(value, dict) else ()
    keys = [key for key, member in members if isinstance(member, str) and "\n" in member and not set(key) & {"/", "~"}]
    return [*(_inside(whole, f"/{key}") for key in keys), whole] if keys else [whole]


def readable(text: str) -> list[tuple[str, str, bool]]:
    """Return what a reader would take from an output, once each.

    A pointer, its text, and whether recall numbers its lines.
    """
    whole = Text("", "", text)
    if page.is_page(text):
        return [(f"/{TEXT_VIEW}", _inside(whole, f"/{TEXT_VIEW}").text, True)]
    views = [(view.ref, view.text, True) for view in searchable(whole)]
    if as_json(text) is not None and (document := find_json(text)) and isinstance(value := document.value, dict):
        unpacked = {pointer[1:] for pointer, _, _ in views[:-1]}
        views[-1] = "", "\n".join(entries({key: value[key] for key in value if key not in unpacked})), False
    return views


def _inside(whole: Text, pointer: str) -> Text:
    value: Any = whole.text
    for key in (key.replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:]):
        if isinstance(value, str) and key == TEXT_VIEW and page.is_page(value):
            value = "\n".join(page.text_lines(page.visible(value)))
            continue
        if isinstance(value, str) and (document := find_json(value)):
            value = document.value
            if isinstance(value, str) and key == TEXT_VIEW:
                continue
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and re.fullmatch(r"[0-9]{1,9}", key) and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, list) and key == ITEMS_VIEW:
            continue
        else:
            raise NoSuchText(words.nothing_at(whole.ref, pointer))
    if isinstance(value, dict | list):
        value = "\n".join(entries(value))
    return whole._replace(ref=whole.ref + pointer, text=value if isinstance(value, str) else exact_json(value))
