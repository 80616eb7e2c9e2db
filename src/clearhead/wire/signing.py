"""Read AWS's Signature Version 4. It covers a request's body, so a signed request cannot be rewritten."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

SIGNATURE_HEADERS = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")
"""Those that a signer adds."""
_AUTHORIZATION = re.compile(r"AWS4-\S+ +Credential=([^/]*)/.*\bSignedHeaders=([^,\s]*)")


class Signature(NamedTuple):
    key_id: str
    headers: frozenset[str]
    """The names of those that it covers."""


def signature_in(headers: Mapping[str, str]) -> Signature | None:
    """Return the signature in a request's headers, whose names are in lower case."""
    found = _AUTHORIZATION.match(headers.get("authorization", ""))
    return Signature(found[1], frozenset(found[2].split(";"))) if found else None
