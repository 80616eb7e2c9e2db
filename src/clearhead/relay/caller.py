"""Tell from a request's headers whose it is."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qs

from clearhead.errors import RequestError
from clearhead.journal.journal import OBSERVED
from clearhead.text import mend
from clearhead.wire.formats import KEY_HEADERS
from clearhead.wire.signing import signature_in

PREFIX = "x-clearhead-"
PURPOSE = f"{PREFIX}purpose"
"""The one header of ours that an upstream gets."""
_SESSIONS = (
    "x-claude-code-session-id",
    "thread-id",
    "session-id",
    "session_id",
    "x-session-id",
    "x-opencode-session-id",
)
_SUBAGENT = "x-claude-code-agent-id"
_PARENTS = ("x-codex-parent-thread-id", "x-parent-session-id")
_LONGEST_NAME = 256


class Caller(NamedTuple):
    """The tenant, conversation id and namespace of a request."""

    tenant: str
    id: str | None
    namespace: str | None
    parent: str | None = None
    """For a subagent, the id of the conversation that started it."""


def caller_of(headers: Mapping[str, str], query: str, tenant: str | None) -> Caller:
    """Return who sent these headers, whose names are in lower case. An unnamed tenant is a hash of the credentials."""
    session = next((headers[name] for name in _SESSIONS if headers.get(name)), "")
    subagent = f".{headers[_SUBAGENT]}" if session and headers.get(_SUBAGENT) else ""
    named = headers.get(f"{PREFIX}conversation")
    parent = headers.get(f"{PREFIX}parent")
    if not (parent or named):
        parent = session if subagent else next(filter(None, map(headers.get, _PARENTS)), None)
    caller = Caller(
        tenant=tenant or _keyed(headers, query),
        id=named or session + subagent or None,
        namespace=headers.get(f"{PREFIX}namespace") or None,
        parent=parent or None,
    )
    if any(len(name) > _LONGEST_NAME or mend(name) != name for name in caller if name):
        raise RequestError(f"a tenant, conversation or namespace must be UTF-8, in at most {_LONGEST_NAME} characters")
    if caller.tenant.endswith(OBSERVED):
        raise RequestError(f"a tenant's name may not end in {OBSERVED}: what is only observed is kept under such names")
    return caller


def bare(credential: str) -> str:
    """Return a credential without its `Bearer`."""
    scheme, _, rest = credential.partition(" ")
    return rest.strip() if scheme.lower() == "bearer" else credential


def _keyed(headers: Mapping[str, str], query: str) -> str:
    keys = {bare(headers.get(name, "")) for name in KEY_HEADERS} | set(parse_qs(query).get("key", []))
    if signature := signature_in(headers):  # it differs at each request. The proxy keeps nothing of a signed one
        keys = {"signed by", signature.key_id}
    return "key-" + hashlib.sha256(ascii(["clearhead tenant", *sorted(keys - {""})]).encode()).hexdigest()[:20]
