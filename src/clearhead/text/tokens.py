"""Count text in `o200k_base` tokens, offline."""

from __future__ import annotations

import binascii
import functools
import gzip
import hashlib
import threading
from collections.abc import Iterator
from importlib import resources
from typing import TYPE_CHECKING

from clearhead.errors import ClearheadError

if TYPE_CHECKING:
    import tiktoken

_SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SUFFIX = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
# The published pattern, with all that needs no lookahead in one group, which the engine then tries in one go.
_PATTERN = (
    rf"(?:{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+)|\s+(?!\S)|\s+"
)
# The tokenizer's pattern overflows its stack on a very long run of one kind of character.
_CHUNK = 20_000
_loading = threading.Lock()


def count(text: str) -> int:
    """Return a text's tokens. It is exact up to 20,000 characters, and beyond that errs high by a token a chunk."""
    if len(text) <= _CHUNK:
        return len(_encoding().encode_ordinary(text)) if text else 0
    return sum(_chunk_counts(text))


def fits(text: str, limit: int) -> bool:
    """Whether `count(text) <= limit`, without counting the rest of a text that is already over."""
    if len(text) <= _CHUNK:
        return count(text) <= limit
    total = 0
    return all((total := total + tokens) <= limit for tokens in _chunk_counts(text))


def _chunk_counts(text: str) -> Iterator[int]:
    return (count(text[start : start + _CHUNK]) + 1 for start in range(0, len(text), _CHUNK))


@functools.cache
def _encoding() -> tiktoken.Encoding:
    with _loading:  # or each thread that comes in the first half second builds a vocabulary of its own
        return _loaded()


@functools.cache
def _loaded() -> tiktoken.Encoding:
    import tiktoken

    data = gzip.decompress((resources.files("clearhead") / "data" / "o200k_base.tiktoken.gz").read_bytes())
    if hashlib.sha256(data).hexdigest() != _SHA256:
        raise ClearheadError("the packaged token vocabulary is damaged: reinstall clearhead")
    fields = data.split()
    ranks = dict(zip(map(binascii.a2b_base64, fields[::2]), map(int, fields[1::2]), strict=True))
    return tiktoken.Encoding("o200k_base", pat_str=_PATTERN, mergeable_ranks=ranks, special_tokens={})


def line_cost(text: str) -> int:
    """The tokens of a text and of the line break after it."""
    return count(text) + 1
