"""The spans of OpenTelemetry."""

import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.script import Script

from clearhead import BudgetError, Context


def test_each_step_is_a_span_with_no_message_text_unless_asked(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr("clearhead.tracing._tracer", lambda: trace.get_tracer("clearhead", tracer_provider=provider))
    script, context = Script("anthropic", "A secret task."), Context(id="t")
    packet = context.prepare(script.request())
    with pytest.raises(BudgetError):
        Context(budget=10).prepare(script.request())
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    context.prepare(script.round("DB_PASSWORD=hunter2", arguments={"password": "hunter2"}).request())

    plain, failed, captured = exporter.get_finished_spans()
    assert plain.name == "prepare_context gpt-4o" and "secret" not in plain.to_json() + failed.to_json()
    wanted = {"gen_ai.conversation.id": "t", "gen_ai.usage.input_tokens": packet.tokens, "clearhead.step": 1}
    assert wanted.items() <= plain.attributes.items() and failed.attributes["error.type"] == "BudgetError"
    assert json.loads(captured.attributes["gen_ai.input.messages"])[0]["parts"][0]["content"] == "A secret task."
    assert "DB_PASSWORD=[masked]" in captured.to_json() and "hunter2" not in captured.to_json()
