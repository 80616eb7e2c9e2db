"""`POST /clearhead/outcome`: take a client's word on how one of its tenant's conversations ended."""

from __future__ import annotations

import asyncio

import msgspec
from aiohttp import web

from clearhead.audit.holdout import NotMetered, record_outcome
from clearhead.errors import RequestError, StoreError
from clearhead.journal.store import Store
from clearhead.proxy.access import Denied

PATH = "/clearhead/outcome"


class _Outcome(msgspec.Struct, forbid_unknown_fields=True):
    conversation: str
    success: bool


async def take_outcome(store: Store, tenant: str, method: str, body: bytes) -> web.Response:
    """Record the outcome in a request's body, and return the response."""
    if method != "POST":
        raise Denied(405, f"{PATH} takes only POST")
    try:
        given = msgspec.json.decode(body, type=_Outcome)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise RequestError(f'the body must be like {{"conversation": "ID", "success": true}}: {error}') from None
    try:
        name = await asyncio.to_thread(record_outcome, given.conversation, given.success, tenant=tenant, store=store)
    except NotMetered as error:
        raise Denied(404, str(error)) from None
    except StoreError:
        raise Denied(503, "the store is out of use: send the outcome again later") from None
    return web.json_response({"conversation": name, "success": given.success})
