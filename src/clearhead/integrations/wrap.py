"""`clearhead.wrap`: a copy of an SDK's client whose requests go through the relay."""

from __future__ import annotations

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
    from clearhead.integrations.http import Route, relayed
    from clearhead.relay.pool import Pool
    from clearhead.wire.formats import FORMATS

    given, names = settings.pop("store", None), {key: settings.pop(key, None) for key in ("id", "tenant")}
    if is_botos(client):
        return relayed_boto(client, Pool(open_or_location(given), settings | names, observe), **names)
    if is_googles(client):
        return relayed_genai(client, Pool(open_or_location(given), settings | names, observe), **names)

    sdks = {wire.sdk.package: wire.sdk for wire in FORMATS.values() if wire.sdk}
    ancestors = type(client).__mro__
    sdk = next((sdks[name] for each in ancestors if (name := each.__module__.partition(".")[0]) in sdks), None)
    if sdk is None or not (hasattr(client, "_client") and hasattr(client, "with_options")):
        raise SettingsError(f"wrap takes a client such as OpenAI() or AsyncAnthropic(), not {client!r:.80}")

    pool = Pool(open_or_location(given), settings | names, observe)
    sdk_client: Any = client
    http = relayed(sdk_client._client, Route(pool, sdk, **names))  # noqa: SLF001
    wrapped: Client = sdk_client.with_options(http_client=http)
    return lending_its_signer(wrapped)
