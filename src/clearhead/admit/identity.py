"""What a request shows of whose it is, where no id names its conversation.

Equal messages prove nothing, since many users open alike and an app may write the first reply itself. Two things do:
an id that a provider made for one reply, and a request in which all else that the model reads is the same.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from clearhead.wire.message import Message
from clearhead.wire.plain import digest

# They steer a reply or label a request, and the model reads none. A field that is not listed may describe the user.
_IMPERSONAL = frozenset(
    {"model", "stream", "stream_options", "n", "seed", "stop", "stop_sequences", "store", "include", "service_tier"}
    | {"temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "logprobs", "top_logprobs"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "tool_choice", "parallel_tool_calls"}
    | {"reasoning", "reasoning_effort", "thinking", "verbosity", "cache_control", "metadata", "client_metadata"}
)
_SEALS = ("id", "signature", "data", "encrypted_content")
# The shortest random ids are Ollama's, with eight letters and digits.
_RUN = re.compile(r"[A-Za-z0-9]{8,}")
_WORD = re.compile(r"[A-Za-z]?[a-z]*")
_FEWEST_DISTINCT = 4


def personal(fields: Mapping[str, Any], metadata: object) -> dict[str, Any]:
    """The fields of a request that may tell one user from another."""
    user = metadata.get("user_id") if isinstance(metadata, dict) else None
    return {key: value for key, value in fields.items() if key not in _IMPERSONAL} | {"metadata": user}


def ids_in(reply: Iterable[Message]) -> list[str]:
    """Hashes of the random ids and signatures in a reply. Some servers count their calls: `call_0` is no such id."""
    found: list[object] = []
    for message in reply:
        found += [part.call_id.replace(part.name, "") for part in message.parts if part.kind == "call"]
        blocks = content if isinstance(content := message.raw.get("content"), list) else []
        holders = [message.raw, *(each for each in blocks if isinstance(each, dict) and "input" not in each)]
        found += [holder.get(key) for holder in holders for key in _SEALS]
    return [digest(each) for each in found if isinstance(each, str) and _is_random(each)]


def print_of(reply: Sequence[Message]) -> str:
    """A hash of a reply that survives a client's echo of it: of its calls' ids, or without calls, of its words."""
    parts = [part for message in reply for part in message.parts]
    return digest(sorted({part.call_id for part in parts if part.kind == "call" and not part.server}) or words(reply))


def words(reply: Sequence[Message]) -> str:
    """Its text without any spaces, which clients trim and join in their own ways."""
    return "".join("".join(part.text.split()) for message in reply for part in message.parts if part.kind == "text")


def count_replies(messages: Sequence[Message]) -> int:
    """In the Responses format one reply is several items."""
    roles = ["", *(message.role for message in messages)]
    return sum(role == "assistant" != before for before, role in itertools.pairwise(roles))


def _is_random(id: str) -> bool:
    runs = (match[0] for match in _RUN.finditer(id))
    return any(len(set(run)) >= _FEWEST_DISTINCT and not _WORD.fullmatch(run) for run in runs)
