"""`clearhead mcp`, through the real client."""

import asyncio
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters
from support.script import Script

from clearhead import Context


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
    assert "Not remembered" in guess[0] and "long-term memory" in fact[0] and "not checked: Serial SN-1" in state[0]
    assert memories[0].endswith(": Serial SN-1") and wrong == ("there is no memory 'm0' in 'ann'", True)


def test_a_trusted_client_remembers_with_no_conversation():
    _, _, found = session(
        ["--namespace", "ann", "--trust-client"],
        ("memory_add", {"text": "Prefers metric units", "reason": "said so"}),
        ("context_recall", {"query": "metric units"}),
    )
    assert "Prefers metric units" in found[0] and "inferred" in found[0]
