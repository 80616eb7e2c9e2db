"""Any string as a name. PostgreSQL refuses NUL and lone surrogates in text, and long values in an index."""

from __future__ import annotations

import hashlib
import json
from uuid import UUID


def escaped(name: str) -> str:
    """In ASCII, so that the database's encoding does not matter either."""
    return name.encode("unicode_escape").decode()


def unescaped(stored: str) -> str:
    return stored.encode().decode("unicode_escape")


def id_of(*names: str) -> UUID:
    return UUID(bytes=hashlib.sha256(json.dumps(list(map(escaped, names))).encode()).digest()[:16])
