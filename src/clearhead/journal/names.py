"""The tenant's prefix on stored names of conversations and namespaces. A user often knows only the rest."""

from __future__ import annotations

from collections.abc import Collection
from urllib.parse import quote

from clearhead.errors import StoreError

_MOST_LISTED = 5


def prefix_of(tenant: str | None) -> str:
    """Return what stands before each of a tenant's stored names."""
    return f"{quote(tenant, safe='')}:" if tenant else ""


def tenant_of(name: str) -> str:
    """The prefix that a stored name has, with its colon."""
    return name[: name.find(":") + 1]


def listed(names: list[str]) -> str:
    """Join the first few names for a message, and count the rest."""
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def to_read(name: str, stored: Collection[str]) -> str:
    """Return the stored name that a user means. The tenant may be left out if only one has the name."""
    fuller = _with_tenants(name, stored)
    if len(fuller) > 1:
        raise _ambiguous(name, fuller)
    return fuller[0] if fuller else name


def check_whole(name: str, stored: Collection[str]) -> None:
    """Raise `StoreError` if a name lacks its tenant.

    A removal must not guess: run twice, it would hit a second tenant.
    """
    if fuller := _with_tenants(name, stored):
        raise _ambiguous(name, fuller)


def _with_tenants(name: str, stored: Collection[str]) -> list[str]:
    return [] if name in stored else sorted(each for each in stored if each.partition(":")[1:] == (":", name))


def _ambiguous(name: str, fuller: list[str]) -> StoreError:
    return StoreError(f"give {name!r} with its tenant: the store has {listed(fuller)}")
