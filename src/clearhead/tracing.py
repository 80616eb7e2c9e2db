"""Make an OpenTelemetry span for each step, if that is installed. It goes wherever the user's set-up sends it."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING

from clearhead.conversation import Conversation
from clearhead.packet import Packet
from clearhead.text.masking import masked
from clearhead.wire.message import Part

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

_OPERATION = "prepare_context"
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@contextlib.contextmanager
def step() -> Iterator[Callable[[Conversation, Packet], None]]:
    """Open a step's span, and yield a function that describes the outcome.

    Of an error only the type is kept, since its message may quote the conversation.
    """
    if (tracer := _tracer()) is None:
        yield lambda *_: None
        return
    from opentelemetry.trace import StatusCode

    with tracer.start_as_current_span(_OPERATION, record_exception=False, set_status_on_exception=False) as span:
        try:
            yield functools.partial(_describe, span)
        except Exception as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(StatusCode.ERROR)
            raise


def _tracer() -> Tracer | None:
    """Return None until the user has set up a provider, since even a span that goes nowhere takes time."""
    if (trace := _api()) is None or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return None
    return _named_tracer()


@functools.cache
def _named_tracer() -> Tracer:
    from opentelemetry import trace

    return trace.get_tracer("clearhead")


@functools.cache
def _api() -> ModuleType | None:
    try:
        from opentelemetry import trace
    except ImportError:
        return None
    return trace


def _describe(span: Span, conversation: Conversation, packet: Packet) -> None:
    if not span.is_recording():
        return
    request, layers = conversation.request, packet.layers
    span.update_name(f"{_OPERATION} {request.model}".strip())
    span.set_attributes(
        {
            "gen_ai.operation.name": _OPERATION,
            "gen_ai.provider.name": request.wire.provider,
            "gen_ai.request.model": request.model,
            "gen_ai.conversation.id": masked(conversation.branch.steps[-1].conversation),
            "gen_ai.usage.input_tokens": packet.tokens,
            "clearhead.step": packet.step,
            "clearhead.budget": packet.budget,
            "clearhead.verdict": packet.verdict,
            "clearhead.checkpoint": packet.checkpoint,
            "clearhead.compacted": bool(packet.compaction),
            "clearhead.left_out": len(packet.left_out),
            **{f"clearhead.tokens.{name}": getattr(layers, name) for name in layers.__struct_fields__},
        }
    )
    if os.environ.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event"):
        messages = [
            {"role": each.role, "parts": [_captured(part) for part in each.parts if part.text]}
            for each in (*request.lead, *conversation.view)
        ]
        span.set_attribute("gen_ai.input.messages", json.dumps(messages))


def _captured(part: Part) -> dict[str, str]:
    return {"type": "text", "content": masked(part.text)}
