"""The flags of `clearhead serve` that are no settings, with their defaults."""

from __future__ import annotations

from dataclasses import dataclass, field

from clearhead.errors import SettingsError
from clearhead.proxy.access import Access, is_loopback
from clearhead.settings import ACCESS_TOKEN


@dataclass(frozen=True)
class Options:
    upstream: str
    host: str = "127.0.0.1"
    port: int = 8787
    access: Access = field(default_factory=Access)
    max_body: int = 64 * 2**20
    max_requests: int = 512
    timeout: float = 600
    drain: float = 30

    def __post_init__(self) -> None:
        if not is_loopback(self.host) and not self.access.token:
            raise SettingsError(f"other machines can reach {self.host!r}: set {ACCESS_TOKEN} to a secret")
        if self.access.tenant and self.access.tenant_header:
            raise SettingsError("give --tenant or --tenant-header, not both")
