"""The retrieval policy as it stands for one search: what it admits, and how the model may narrow it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from clearhead.journal import rules
from clearhead.journal.claims import Authority
from clearhead.prompts import retrieval
from clearhead.retrieval.documents import Metadata
from clearhead.retrieval.refs import NoSuchText
from clearhead.settings import CONVERSATION, MEMORY, Retrieval

_EXPIRY_FIELDS = ("expires", "valid_until")
_WITHDRAWN = ("superseded", "obsolete", "withdrawn", "archived")
_HOST = re.compile(r"[a-z0-9_.:-]+")


@dataclass(frozen=True)
class Query:
    """What a source is asked. It may apply the filters to save work; they are enforced on its results anyway."""

    text: str
    limit: int
    after: date | None = None
    before: date | None = None
    allow_domains: tuple[str, ...] | None = None
    deny_domains: tuple[str, ...] = ()
    filters: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


class Candidate(NamedTuple):
    """A passage as a source gave it, before the policy has judged it."""

    source: str
    document: str
    heading: str
    text: str
    metadata: Metadata
    authority: Authority
    cosine: float = 0

    @property
    def name(self) -> str:
        """Its name in the journal."""
        return f"{self.document}: {self.heading}" if self.heading else self.document


class Refusal(NamedTuple):
    """Why the policy does not admit a candidate."""

    reason: str
    is_stale: bool = False
    """If so, the reason holds only our words and dates, and the model may read it."""


@dataclass(frozen=True)
class RetrievalPolicy:
    """The sources and filters of one search."""

    settings: Retrieval
    sources: tuple[str, ...]
    query: Query
    today: date

    @classmethod
    def of(cls, settings: Retrieval, sources: Sequence[str], text: str, now: float) -> RetrievalPolicy:
        """Return the policy that the settings give for a search for `text`."""
        today = datetime.fromtimestamp(now, UTC).date()
        oldest = None if settings.max_age_days is None else today - timedelta(settings.max_age_days)
        query = Query(
            text,
            settings.passages,
            max(filter(None, [settings.after, oldest]), default=None),
            settings.before,
            None if settings.allow_domains is None else tuple(map(_ascii, settings.allow_domains)),
            tuple(map(_ascii, settings.deny_domains)),
            {key.lower(): (each,) if isinstance(each, str) else each for key, each in settings.filters.items()},
        )
        return cls(settings, tuple(filter(settings.allows, sources)), query, today)

    def narrowed(self, source: str, after: str, where: str) -> RetrievalPolicy:
        """Return the policy narrowed by the model's arguments. What would widen it is refused, or changes nothing."""
        if source and source not in self.sources:
            raise NoSuchText(retrieval.unknown_source(self.sources))
        if after and not day(after):
            raise NoSuchText(retrieval.BAD_DATE)
        query = replace(self.query, after=max(filter(None, [self.query.after, day(after)]), default=None))
        for condition in filter(str.strip, where.split(",")):
            key, _, value = (each.strip() for each in condition.partition("="))
            if not key or not value:
                raise NoSuchText(retrieval.BAD_CONDITION)
            if (key := key.lower()) == "domain":
                is_allowed = query.allow_domains is None or _is_within(_ascii(value), query.allow_domains)
                query = replace(query, allow_domains=(_ascii(value),))
            else:
                is_allowed = key not in query.filters or _is_among([value], query.filters[key])
                query = replace(query, filters={**query.filters, key: (value,)})
            if not is_allowed:
                raise NoSuchText(retrieval.not_allowed(key))
        return replace(self, sources=(source,) if source else self.sources, query=query)

    def for_a_reminder(self) -> RetrievalPolicy:
        """Return the policy for a name used in passing: one paragraph of the conversation, and no other source."""
        sources = tuple(name for name in self.sources if name == CONVERSATION)
        return replace(self, sources=sources, query=replace(self.query, limit=1))

    def logged(self) -> dict[str, Any]:
        """Return the filters in force, for the journal."""
        query = self.query
        values = {
            "after": query.after and query.after.isoformat(),
            "before": query.before and query.before.isoformat(),
            "allow_domains": None if query.allow_domains is None else list(query.allow_domains),
            "deny_domains": list(query.deny_domains) or None,
            "filters": {key: list(each) for key, each in query.filters.items()} or None,
            "undated": "reject" if self.settings.undated == "reject" else None,
        }
        return {key: value for key, value in values.items() if value is not None}

    def date_of(self, candidate: Candidate) -> date | None:
        """Return a candidate's date, from the first of its date fields that can be read."""
        return _first_day(candidate, ("date",) if candidate.source == MEMORY else self.settings.date_fields)

    def refusal(self, candidate: Candidate) -> Refusal | None:
        """Return why a candidate is refused, or None. Only dates apply to a memory: its namespace is its scope."""
        reason = "" if candidate.source == MEMORY else self._by_domain(candidate) or self._by_filters(candidate)
        if reason:
            return Refusal(reason)
        return Refusal(reason, is_stale=True) if (reason := self._by_date(candidate)) else None

    def _by_domain(self, candidate: Candidate) -> str:
        allowed, denied = self.query.allow_domains, self.query.deny_domains
        if allowed is None and not denied:
            return ""
        if "url" not in candidate.metadata:
            return rules.NO_URL if allowed is not None and candidate.authority == "untrusted" else ""
        for host in map(_host, candidate.metadata["url"]):
            if not host:
                return rules.NO_HOST
            if _is_within(host, denied) or (allowed is not None and not _is_within(host, allowed)):
                return rules.domain_refused(host)
        return ""

    def _by_filters(self, candidate: Candidate) -> str:
        for key, wanted in self.query.filters.items():
            if not _is_among(values := candidate.metadata.get(key, [""]), wanted):
                return rules.field_refused(key, ", ".join(values)[:80])
        return ""

    def _by_date(self, candidate: Candidate) -> str:
        """Return why a candidate's dates rule it out, or "".

        A window that ends in the past asks what held then, and one that ends in the future what will hold.
        """
        dated = self.date_of(candidate)
        expiry = _first_day(candidate, _EXPIRY_FIELDS)
        query = self.query
        then, metadata = query.before or self.today, candidate.metadata
        if then >= self.today and ("superseded_by" in metadata or _is_among(metadata.get("status", []), _WITHDRAWN)):
            return "marked as superseded"
        if expiry and expiry < then:
            return f"expired since {expiry}"
        if (effective := _first_day(candidate, ("effective",))) and effective > then:
            return f"not in force until {effective}"
        if dated is None:
            return rules.UNDATED if self.settings.undated == "reject" else ""
        if query.after and dated < query.after:
            return rules.date_refused(dated, "before", query.after)
        return rules.date_refused(dated, "after", then) if query.before and dated > then else ""


def day(text: str) -> date | None:
    """Return a date that can be read in one way only: 03/04/2025 is none. A missing day or month is the first."""
    if not text:
        return None
    with contextlib.suppress(ValueError):
        return date.fromisoformat(text[:10] if text[4:5] == "-" else text)
    from dateutil import parser

    try:
        readings = {
            parser.parse(text[:60], default=datetime(year, 1, 1), dayfirst=dayfirst, ignoretz=True).date()
            for year, dayfirst in ((2000, False), (2004, not text[:4].isdigit()))
        }
    except (ValueError, ArithmeticError):
        return None
    return readings.pop() if len(readings) == 1 else None


def _first_day(candidate: Candidate, fields: Sequence[str]) -> date | None:
    days = (day(value) for name in fields for value in candidate.metadata.get(name.lower(), [])[:1])
    return next(filter(None, days), None)


def _is_among(values: Sequence[str], wanted: Sequence[str]) -> bool:
    return not set(map(str.casefold, values)).isdisjoint(map(str.casefold, wanted))


def _is_within(host: str, domains: Sequence[str]) -> bool:
    return any(f".{host}".endswith(f".{domain}") for domain in domains)


def _host(url: str) -> str:
    """Return a URL's host as a browser reads it, for which a backslash is a slash."""
    url = url.replace("\\", "/")
    try:
        host = _ascii(urlsplit(url if "//" in url.partition(".")[0] else f"//{url}").hostname or "")
    except ValueError:
        return ""
    return host if _HOST.fullmatch(host) else ""


def _ascii(domain: str) -> str:
    with contextlib.suppress(UnicodeError):
        domain = domain[-300:].encode("idna").decode()
    return domain.lower().rstrip(".")
