"""What `wrap` does about a cloud's credentials: have each packet signed, and keep the tenant when they are renewed."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from clearhead.relay.caller import PREFIX, bare
from clearhead.wire.plain import digest
from clearhead.wire.signing import SIGNATURE_HEADERS, signature_in

Client = TypeVar("Client")

_SIGNER = "clearhead_signer"
_GOOGLE_PROJECT = re.compile(r"/projects/[^/]+(?=/locations/)")
_SHORT_TERM_BEDROCK_KEY = "bedrock-api-key-"


def lasting_tenant(headers: Mapping[str, str], host: str, path: str) -> str | None:
    """Return the tenant of a request whose credential expires within hours: a hash of its endpoint and project.

    A hash of the credential would cut a conversation off from its journal each time that the SDK renews it.
    """
    project = _GOOGLE_PROJECT.search(path) if "authorization" in headers else None
    is_short_term = bare(headers.get("authorization", "")).startswith(_SHORT_TERM_BEDROCK_KEY)
    if not (project or is_short_term or "x-amz-security-token" in headers):
        return None
    return f"cloud-{digest([host, project and project[0]])[:20]}"


def lending_its_signer(client: Client) -> Client:
    """Make an OpenAI or Anthropic client, and each copy of it, put its signer on the requests that it builds.

    The signer goes with the request since copies share one HTTP client, and may each have their own credentials.
    """
    sdk_client: Any = client
    sign, copy = sdk_client._prepare_request, sdk_client.copy  # noqa: SLF001

    def set_aside(request: Any) -> dict[str, str]:
        """Take our own headers out. They are never sent on, so no signature may cover them."""
        request.extensions[_SIGNER] = sign
        return {name: request.headers.pop(name) for name in list(request.headers) if name.startswith(PREFIX)}

    def prepare(request: Any) -> None:
        ours = set_aside(request)
        sign(request)
        request.headers.update(ours)

    async def prepare_async(request: Any) -> None:
        ours = set_aside(request)
        await sign(request)
        request.headers.update(ours)

    sdk_client._prepare_request = prepare_async if inspect.iscoroutinefunction(sign) else prepare  # noqa: SLF001
    sdk_client.copy = sdk_client.with_options = lambda **options: lending_its_signer(copy(**options))
    return client


def signed(request: Any) -> Any:
    """Return a request of the relay's, signed afresh if it has the signature of the one that it was made from."""
    if (later := _unsign(request)) is not None:
        request.extensions[_SIGNER](request)
        request.headers.update(later)
    return request


async def signed_async(request: Any) -> Any:
    """Do as `signed` does, for an async client."""
    if (later := _unsign(request)) is not None:
        await request.extensions[_SIGNER](request)
        request.headers.update(later)
    return request


def _unsign(request: Any) -> dict[str, str] | None:
    """Take out the signature, and return the headers that it left uncovered, as tracing's. None if there is none."""
    if _SIGNER not in request.extensions or (signature := signature_in(request.headers)) is None:
        return None
    for name in SIGNATURE_HEADERS:
        request.headers.pop(name, None)
    return {name: request.headers.pop(name) for name in list(request.headers) if name not in signature.headers}
