"""`clearhead.wrap`: a copy of an SDK's client whose requests go through the relay."""

from __future__ import annotations

import sys
from typing import Any, TypeVar

from clearhead.errors import SettingsError

Client = TypeVar("Client")


def wrap(client: Client, *, observe: bool = False, **settings: Any) -> Client:
    """Return a copy of an OpenAI, Anthropic, `google-genai` or boto3 client, sync or async, that sends packets.

    The settings are those of `Context`. The client that you pass is not changed, and shares its connections.
    With `observe`, requests are sent unchanged, and what their packets would have saved is recorded.
    `docs/guides/your-agent.md` has more.
    """
    from clearhead.hosting import open_or_location
    from clearhead.integrations.boto import is_botos, relayed_boto
    from clearhead.integrations.clouds import lending_its_signer
    from clearhead.integrations.genai import is_googles, relayed_genai
    from clearhead.integrations.http import relayed
    from clearhead.integrations.route import Route
    from clearhead.relay.pool import Pool
    from clearhead.wire.formats import FORMATS

    def route(sdk_error: type = Exception) -> Route:
        pool = Pool(open_or_location(settings.pop("store", None)), settings, observe)
        return Route(pool, settings.get("id"), settings.get("tenant"), sdk_error)

    if is_botos(client):
        return relayed_boto(client, route())
    if is_googles(client):
        return relayed_genai(client, route())

    sdks = {wire.sdk.package: wire.sdk for wire in FORMATS.values() if wire.sdk}
    packages = (each.__module__.partition(".")[0] for each in type(client).__mro__)
    sdk = next((sdks[package] for package in packages if package in sdks), None)
    if sdk is None or not (hasattr(client, "_client") and hasattr(client, "with_options")):
        raise SettingsError(f"wrap takes a client such as OpenAI() or AsyncAnthropic(), not {client!r:.80}")

    sdk_client: Any = client
    http = relayed(sdk_client._client, route(getattr(sys.modules[sdk.package], sdk.error)))  # noqa: SLF001
    wrapped: Client = sdk_client.with_options(http_client=http)
    return lending_its_signer(wrapped)
