"""What `wrap` does alike for every SDK: hand a request to the relay, and do the relay's I/O where calls block."""

from __future__ import annotations

import contextlib
import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

from clearhead.errors import ClearheadError
from clearhead.integrations.clouds import lasting_tenant
from clearhead.relay.caller import PREFIX, caller_of
from clearhead.relay.effects import Effect, Head, Pause, Read, Send, Spawn, Steps, Work, drive
from clearhead.relay.exchange import Exchange
from clearhead.relay.pool import Pool
from clearhead.text.masking import masked
from clearhead.waiting import started
from clearhead.wire.formats.base import WireFormat


class Route(NamedTuple):
    """Where a wrapped client's requests go, and the names that it was given."""

    pool: Pool
    id: str | None
    tenant: str | None
    sdk_error: type = Exception
    """The base class of the errors that the SDK lets through from its HTTP client."""

    def exchange(
        self, wire: WireFormat, host: str, path: str, query: str, headers: Mapping[str, str], body: bytes
    ) -> Exchange:
        """Return the exchange that relays a request, whose headers have their names in lower case."""
        tenant = headers.get(f"{PREFIX}tenant") or self.tenant or lasting_tenant(headers, host, path)
        caller = caller_of(headers, query, tenant)
        return Exchange(self.pool, wire, caller._replace(id=caller.id or self.id), host, path, headers, body, {})

    @contextlib.contextmanager
    def as_sdk_errors(self) -> Iterator[None]:
        """Mask the secrets in our errors, and make them the SDK's too.

        It takes any other from its HTTP client for a broken connection, and retries.
        """
        try:
            yield
        except ClearheadError as error:
            kind: type = type(error)
            error.args = tuple(masked(each) if isinstance(each, str) else each for each in error.args)
            error.__class__ = _with_sdk_base(kind, self.sdk_error)
            raise


@functools.cache
def _with_sdk_base(ours: type, theirs: type) -> Any:
    """Return a subclass of our error that is the SDK's too, and is pickled as ours."""

    def reduce(error: Exception) -> Any:
        return ours, error.args

    members = {"__module__": ours.__module__, "__reduce__": reduce}
    return ours if issubclass(ours, theirs) else type(ours.__name__, (ours, theirs), members)


class BlockingCall(ABC):
    """One request's way upstream, and then its response's body. A subclass sends with its own library."""

    parts: Any = None
    """What the steps have for the client: a `Head`, then bytes."""
    chunks: Iterator[bytes]
    """Of the upstream's response. None of them is empty."""

    def start(self, steps: Steps[None]) -> None:
        self.parts = drive(steps, self._perform)

    @abstractmethod
    def send(self, send: Send) -> Head:
        """Send a request upstream, and set `chunks`."""

    @abstractmethod
    def drop(self) -> None:
        """Close the upstream's response, if there is one."""

    @abstractmethod
    def another(self) -> Self:
        """Return a new call to the same place."""

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self.parts or ()
        finally:
            self.drop()

    def close(self) -> None:
        self.parts = None  # it refers back to this, and holds the whole history
        self.drop()

    def _perform(self, effect: Effect) -> Any:
        match effect:
            case Send():
                self.drop()
                return self.send(effect)
            case Read():
                return next(self.chunks, b"")
            case Work():
                return effect.function()
            case Pause():
                return time.sleep(effect.seconds)
            case Spawn():
                other = self.another()
                other.start(effect.steps)
                return started(lambda: list(other))
