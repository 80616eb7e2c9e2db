"""A real server's window and prefix cache. With `-s`, the test prints the server's counts."""

import itertools
import json
from typing import NamedTuple

import openai
import pytest
from support.clients import sdk
from support.local_model import local_model
from support.servers import proxy

pytestmark = pytest.mark.external

WINDOW = 1024
TOWNS = ["Lisbon", "Krakow", "Osaka", "Quito", "Accra", "Tromso", "Hobart"]
STEPS = 15


class Counts(NamedTuple):
    prompt: int
    cached: int
    compacted: bool


def report(number):
    town, other = TOWNS[number % 7], TOWNS[(number + 3) % 7]
    return (
        f"Delivery report {number}: the van left the depot in {town} with {20 + 7 * number} parcels, stopped twice for "
        f"fuel, and reached the warehouse in {other} before the evening shift began. Nothing was damaged on the way, "
        "and the driver signed the usual forms at the gate. Where did the van go?"
    )


def ask(client, messages, max_tokens=12, **more):
    return client.chat.completions.with_raw_response.create(
        model="local", messages=messages, max_tokens=max_tokens, temperature=0, **more
    )


def test_a_conversation_that_overflows_directly_completes_through_the_proxy_on_a_warm_cache():
    messages, steps = [{"role": "system", "content": "You answer questions about deliveries."}], []
    with local_model(WINDOW) as server, proxy(server) as url, sdk("chat", url) as client, sdk("chat", server) as direct:
        for number in range(STEPS):
            raw = ask(client, messages := [*messages, {"role": "user", "content": report(number)}])
            reply, compacted = raw.parse(), "x-clearhead-compaction" in raw.headers
            steps.append(Counts(reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens, compacted))
            messages.append({"role": "assistant", "content": reply.choices[0].message.content})
        with pytest.raises(openai.BadRequestError, match="exceeds the available context size") as refused:
            ask(direct, messages[:-1])
    reused = [new.cached / old.prompt for old, new in itertools.pairwise(steps) if not new.compacted]
    print(*steps, f"directly: {refused.value}\nleast reuse: {min(reused):.1%}", sep="\n")
    compactions = [number for number, step in enumerate(steps) if step.compacted]
    assert 1 <= len(compactions) <= STEPS // 4 and compactions[0] + 1 not in (*compactions, STEPS)
    assert min(reused) >= 0.9


def test_the_model_is_converted_whole_and_its_server_parses_a_tool_call():
    town = {"type": "object", "properties": {"town": {"type": "string"}}, "required": ["town"]}
    tools, messages = [{"type": "function", "function": {"name": "weather", "parameters": town}}], []
    for name in TOWNS[:2]:  # so small a model calls a tool only by example
        function = {"name": "weather", "arguments": json.dumps({"town": name})}
        messages += [
            {"role": "user", "content": f"Weather in {name}"},
            {"role": "assistant", "tool_calls": [{"id": name, "type": "function", "function": function}]},
        ]
    with local_model(WINDOW) as server, sdk("chat", server) as client:
        answer = ask(client, [{"role": "user", "content": "What is the capital of France?"}]).parse()
        called = ask(client, [*messages, {"role": "user", "content": "Weather in Osaka"}], 40, tools=tools).parse()
    assert "Paris" in answer.choices[0].message.content
    assert json.loads(called.choices[0].message.tool_calls[0].function.arguments) == {"town": "Osaka"}
