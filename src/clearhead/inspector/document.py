"""The page itself: one HTML document that holds its style and script, and may load nothing else."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import jinja2

from clearhead.explain import answer, matching
from clearhead.journal.journal import CHILD
from clearhead.wire.plain import Json

_SCRIPTS = ("dom", "model", "why", "sources", "chart", "texts", "panels", "beliefs", "overview", "sidebar", "app")


class Document(NamedTuple):
    html: str
    policy: str
    """Its content security policy."""


def render(conversations: Sequence[Json] | None = None, packed: Sequence[str] = ()) -> Document:
    """Without conversations, the page asks its server for them."""
    style, script = _read("style.css"), "\n".join(['"use strict";', *(_read(f"{name}.js") for name in _SCRIPTS)])
    directives = [
        "default-src 'none'",
        f"script-src '{_hash(script)}'",
        f"style-src '{_hash(style)}'",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "require-trusted-types-for 'script'",
        *(["connect-src 'self'"] if conversations is None else []),
    ]
    given = {
        "conversations": conversations,
        "child": CHILD,
        "words": answer.WORDS,
        "mostPlaces": answer.MOST_PLACES,
        "patterns": matching.PATTERNS,
        "excerptSide": matching.EXCERPT_SIDE,
    }
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(_read("page.html"))
    policy = "; ".join(directives)
    return Document(template.render(policy=policy, style=style, script=script, given=given, packed=packed), policy)


def _read(name: str) -> str:
    return resources.files("clearhead.inspector").joinpath("page", name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
