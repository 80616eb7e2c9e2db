"""The inspector's page as one HTML document, to serve or to save as a file."""

from __future__ import annotations

import base64
import gzip
import hashlib
import itertools
import json
import os
import tempfile
from collections.abc import Container, Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import jinja2

from clearhead.errors import SettingsError, StoreError
from clearhead.explain import why
from clearhead.inspector.recording import Recording, listing
from clearhead.journal import rules
from clearhead.journal.journal import CHILD
from clearhead.journal.store import Store
from clearhead.text import compact_json
from clearhead.text.masking import masked, masked_json, secrets_in
from clearhead.wire.plain import Json

_SCRIPTS = ("dom", "model", "why", "sources", "chart", "texts", "panels", "beliefs", "overview", "sidebar", "app")


class Document(NamedTuple):
    """The page's HTML, and the policy that lets it load nothing else."""

    html: str
    policy: str
    """Its content security policy."""


def render(conversations: Sequence[Json] | None = None, packed: Sequence[str] = ()) -> Document:
    """Build the page around these conversations. Without any, the page asks its server for them."""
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
        "fencedRule": rules.FENCED,
        "words": why.WORDS,
        "mostPlaces": why.MOST_PLACES,
        "patterns": why.PATTERNS,
        "excerptSide": why.EXCERPT_SIDE,
    }
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(_read("page.html"))
    policy = "; ".join(directives)
    return Document(template.render(policy=policy, style=style, script=script, given=given, packed=packed), policy)


def _read(name: str) -> str:
    return resources.files("clearhead.inspector").joinpath("page", name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


# Saving it as one file, with its secrets masked, for its owner only

_LEVEL = 6
# A shorter secret, or one without both letters and digits, may well be an ordinary word or number elsewhere.
_SHORTEST_UNMISTAKABLE = 7


class Failure(NamedTuple):
    """Something that went wrong at a step and that the journal does not hold, such as a failed check of the bench."""

    conversation: str
    step: int
    title: str
    cause: str


def export(store: Store, names: Iterable[str], path: Path, failures: Sequence[Failure] = ()) -> None:
    """Save these conversations and their subagents as one HTML file. `path#c=NAME&s=STEP` opens one step."""
    stored = {each["name"]: each for each in listing(store)}
    chosen = dict.fromkeys(names)
    if missing := [name for name in chosen if name not in stored]:
        raise StoreError(f"the store has no conversation {missing[0]!r}")
    families = tuple(name + CHILD for name in chosen)
    chosen |= dict.fromkeys(name for name in stored if name.startswith(families))
    recordings = [Recording(store, name).refresh().data() for name in chosen]
    secrets = {text: found for data in recordings for text in data["strings"] if (found := secrets_in(text))}
    known = _unmistakable(itertools.chain(*secrets.values()))
    for data in recordings:
        data["summary"]["title"] = masked(data["summary"]["title"], known)
    conversations = [stored[name] | {"summary": data["summary"]} for name, data in zip(chosen, recordings, strict=True)]
    for each in conversations:
        own = [failure._asdict() for failure in failures if failure.conversation == each["name"]]
        each["failures"] = masked_json(own, known=known)
    shown = (_masked(data, known, secrets) for data in recordings)
    packed = [gzip.compress(json.dumps(data).encode(), _LEVEL, mtime=0) for data in shown]
    write_private(path, render(conversations, [base64.b64encode(each).decode() for each in packed]).html)


def write_private(path: Path, text: str) -> None:
    """Write a file that only its owner can read. An old file is replaced, since others may have that one open."""
    data = text.encode(errors="replace")
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_bytes(data)
            return
        target = Path(os.path.realpath(path))
        handle, name = tempfile.mkstemp(dir=target.parent, prefix=".clearhead-")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(data)
            Path(name).replace(target)
        finally:
            Path(name).unlink(missing_ok=True)
    except OSError as error:
        raise SettingsError(f"cannot write {path}: {error.strerror}") from None


def _unmistakable(secrets: Iterable[str]) -> list[str]:
    """Return the secrets to mask wherever they stand, as in a quoted line of a private key. The longest come first."""
    found = {secret for secret in secrets if len(secret) >= _SHORTEST_UNMISTAKABLE}
    mixed = (secret for secret in found if any(map(str.isdigit, secret)) and any(map(str.isalpha, secret)))
    return sorted(mixed, key=lambda secret: (-len(secret), secret))


def _masked(data: Json, known: Sequence[str], with_secrets: Container[str]) -> Json:
    """Return a recording without its secrets. `with_secrets` has those of its strings in which one was found."""
    steps, strings = data["steps"], data["strings"]
    documents = {number for step in steps for number in (*step["added"], *dict(step.get("frame", ())).values())}
    shown = list(strings)
    for number, text in enumerate(strings):
        if number in documents:  # the page parses these
            shown[number] = compact_json(masked_json(json.loads(text), known=known))
        elif text in with_secrets or any(secret in text for secret in known):
            shown[number] = masked(text, known)
    return data | {"strings": shown} | {key: masked_json(data[key], known=known) for key in ("steps", "asides")}
