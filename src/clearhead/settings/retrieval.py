"""Where passages may come from, and which of them may be shown. See `docs/reference/retrieval.md`."""

from __future__ import annotations

import re
from datetime import date
from typing import Annotated, Literal

import msgspec

CONVERSATION, MEMORY = "conversation", "memory"
"""The names of the two sources that are built in."""

_DOMAIN = re.compile(r"[\w-]{1,63}(?:\.[\w-]{1,63})*\.?")


class SourceSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    authority: Literal["evidence", "metadata", "untrusted"] | None = None
    rank: int = 0
    unasked: bool = True
    check_relevance: bool = True


class Retrieval(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    folders: tuple[str, ...] = ()
    sources: dict[str, SourceSettings] = {}
    allow: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()
    allow_domains: tuple[str, ...] | None = None
    deny_domains: tuple[str, ...] = ()
    filters: dict[str, str | tuple[str, ...]] = {}
    after: date | None = None
    before: date | None = None
    max_age_days: Annotated[int, msgspec.Meta(ge=0, le=100_000)] | None = None
    date_fields: tuple[str, ...] = ("effective", "updated", "modified", "date", "published")
    undated: Literal["flag", "reject"] = "flag"
    show: tuple[str, ...] = ("title", "url", "version")
    passages: Annotated[int, msgspec.Meta(ge=1, le=20)] = 4
    timeout: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 5

    def __post_init__(self) -> None:
        for domain in (*(self.allow_domains or ()), *self.deny_domains):
            if not _DOMAIN.fullmatch(domain):
                raise ValueError(f"{domain[:80]!r} is not a domain such as example.com, which covers its subdomains")
        if self.after and self.before and self.after > self.before:
            raise ValueError(f"no date is both after {self.after} and before {self.before}")

    def for_source(self, name: str) -> SourceSettings:
        return self.sources.get(name, SourceSettings())

    def allows(self, source: str) -> bool:
        return source not in self.deny and (self.allow is None or source in self.allow)
