"""`clearhead mcp`, through the real client, and the spans of OpenTelemetry."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.script import Script

from clearhead import BudgetError, Context


def session(options, *calls):
    """The tools' names, then each call's text and whether it failed."""

    async def run():
        arguments = ["-m", "clearhead", "mcp", "--store", "j.db", *options]
        async with Client(StdioServerParameters(command=sys.executable, args=arguments, cwd=Path.cwd())) as client:
            results = [await client.call_tool(name, given) for name, given in calls]
            names = [tool.name for tool in (await client.list_tools()).tools]
            return [names, *((result.content[0].text, result.is_error) for result in results)]

    return asyncio.run(run())


def test_a_client_recalls_retrieves_believes_and_remembers_through_the_gate():
    Path("policies").mkdir()
    Path("policies/returns.md").write_text("# Returns\n\nUnopened laptops can be returned within 30 days.")
    with Context(id="t", store="j.db") as context:
        context.prepare(Script("chat", "My serial is SN-1.").round("the door code is zebra").request())
    names, recalled, found, guess, fact, state, memories, wrong = session(
        ["--conversation", "t", "--namespace", "ann", "--folder", "policies"],
        ("context_recall", {"ref": "e3"}),
        ("context_recall", {"query": "unopened laptops returned"}),
        ("context_update", {"text": "Is a gold member", "remember": "useful"}),
        ("context_update", {"text": "Serial SN-1", "quote": "SN-1", "remember": "useful"}),
        ("context_beliefs", {}),
        ("memory_list", {}),
        ("memory_delete", {"id": "m0"}),
    )
    assert names == ["context_recall", "context_update", "context_beliefs", "memory_list", "memory_delete"]
    assert "zebra" in recalled[0] and "within 30 days" in found[0]
    assert "Not remembered" in guess[0] and "long-term memory" in fact[0] and "verified: Serial SN-1" in state[0]
    assert memories[0].endswith(": Serial SN-1") and wrong == ("there is no memory 'm0' in 'ann'", True)


def test_a_trusted_client_remembers_with_no_conversation():
    _, _, found = session(
        ["--namespace", "ann", "--trust-client"],
        ("memory_add", {"text": "Prefers metric units", "reason": "said so"}),
        ("context_recall", {"query": "metric units"}),
    )
    assert "Prefers metric units" in found[0] and "inferred" in found[0]


def test_each_step_is_a_span_with_no_message_text_unless_asked(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr("clearhead.tracing._tracer", lambda: trace.get_tracer("clearhead", tracer_provider=provider))
    script, context = Script("anthropic", "A secret task."), Context(id="t")
    packet = context.prepare(script.request())
    with pytest.raises(BudgetError):
        Context(budget=10).prepare(script.request())
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    context.prepare(script.round("ok").request())

    plain, failed, captured = exporter.get_finished_spans()
    assert plain.name == "prepare_context gpt-4o" and "secret" not in plain.to_json() + failed.to_json()
    wanted = {"gen_ai.conversation.id": "t", "gen_ai.usage.input_tokens": packet.tokens, "clearhead.step": 1}
    assert wanted.items() <= plain.attributes.items() and failed.attributes["error.type"] == "BudgetError"
    assert json.loads(captured.attributes["gen_ai.input.messages"])[0]["parts"][0]["content"] == "A secret task."
