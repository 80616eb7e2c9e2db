"""Fits, Valid, Stable and Lossless, over seeded random conversations in each format."""

import copy
import functools
import itertools
import json
import random
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from support.recall import MARKER, arguments_of, recalled
from support.script import Script, encoded_picture, extends, history_of, noise, results_of, strings_of, text_of
from support.validators import signature, validate

from clearhead import Context, Packet
from clearhead.prompts.fence import NOTE
from clearhead.text import tokens

SEEDS = range(8)
pytestmark = [pytest.mark.parametrize("seed", SEEDS), pytest.mark.also_in("gemini", "converse", seed=range(4))]


class Run(NamedTuple):
    settings: dict
    requests: list[dict]
    packets: list[Packet]
    context: Context


def random_result(rng):
    seed, lines = rng.random(), rng.choice([1, 3, 10, 30, 30, 100, 600])
    return rng.choice(
        [
            lambda: noise(seed, lines),
            lambda: noise(seed, lines).replace("\n", " "),
            lambda: json.dumps({"returncode": 1, "output": noise(seed, lines)}),
            lambda: json.dumps([{"id": n, "name": noise(seed + n, 1)} for n in range(lines)]),
            lambda: f"{noise(seed, lines)}\nValueError: bad total\n{noise(seed + 1, lines)}",
            lambda: "",
        ]
    )()


def add_turn(script, rng, sent):
    roll = rng.random()
    if roll < 0.15:
        script.say(noise(rng.random(), 2)).user(
            f"Never touch folder_{rng.randrange(99)}. {noise(roll, rng.choice([1, 20]))}"
        )
    elif roll < 0.2:
        script.say("Show me.").user("Here it is.", script.picture(encoded_picture(60, 60, seed=roll)))
    else:
        signed = signature(sent) if script.wire in ("anthropic", "converse") else "x" * 200
        script.round(
            *(random_result(rng) for _ in range(rng.choice([1, 1, 1, 2, 8]))),
            command=noise(rng.random(), rng.choice([1, 1, 1, 10, 250])),
            text=rng.choice([None, noise(rng.random(), 2)]),
            signature=rng.choice([None, signed]),
        )
        if script.wire != "converse":  # which takes no field that it does not know
            extensible(script.history[-1])["partMetadata" if script.wire == "gemini" else "x_vendor"] = {"kept": True}


def extensible(item):
    """Where a client may put a field of its own."""
    return item["parts"][-1] if "parts" in item else item


def with_moving_marker(request):
    last = history_of(request)[-1]
    if "max_tokens" in request and isinstance(last["content"], list):
        last["content"][-1]["cache_control"] = {"type": "ephemeral"}
    elif "modelId" in request:
        last["content"].append({"cachePoint": {"type": "default"}})
    return request


@functools.cache
def run(wire, seed):
    rng = random.Random(seed)
    settings = {
        "budget": rng.choice([2500, 4000, 9000]),
        "max_bytes": rng.choice([30_000_000, 30_000_000, 40_000]),
        "own_tools": seed % 4 > 0,
    }
    script = Script(wire)
    script.model = rng.choice(["gpt-4o", "gpt-4o", "claude-sonnet-4-5", "local"])
    script.extra = {"metadata": {"run": seed}, "tool_choice": "auto"}
    if wire == "gemini":
        script.model, script.extra = ["gemini-2.5-pro", "gemini-3-pro-preview"][seed % 2], {"labels": {"run": "a"}}
        settings["budget"] += settings["budget"] // 5  # as its tokens are counted
    elif wire == "converse":
        script.model = ["us.anthropic.claude-sonnet-4-5-20250929-v1:0", "us.amazon.nova-pro-v1:0"][seed % 2]
        script.extra = {"requestMetadata": {"run": "a"}, "inferenceConfig": {"maxTokens": 1000}}
        settings["budget"] += settings["budget"] // 4
    requests, packets, context = [], [], Context(**settings)
    for _ in range(25):
        requests.append(with_moving_marker(script.request()))
        given = copy.deepcopy(requests[-1])
        packets.append(context.prepare(given))
        assert json.dumps(given) == json.dumps(requests[-1]), "the caller's objects were changed"
        add_turn(script, rng, packets[-1].request)
    assert any(packet.compaction for packet in packets)
    return Run(settings, requests, packets, context)


def recount(request):
    """A lower bound that shares nothing with the product's meter but the tokenizer."""

    def read(node, key=""):
        if isinstance(node, dict) and "image" not in str(node.get("type")):
            return sum(read(value, name) for name, value in node.items())
        if isinstance(node, list):
            return sum(read(item, key) for item in node)
        is_read = key in ("content", "text", "output", "arguments", "command", "name", "reasoning_content")
        return tokens.count(node) if isinstance(node, str) and is_read else 0

    prompt = "".join(strings_of(request.get("system") or request.get("instructions")))
    prompt += "".join(strings_of(request.get("systemInstruction")))
    tools = request.get("tools") or request["toolConfig"]["tools"]
    return read(history_of(request)) + tokens.count(prompt + json.dumps(tools, separators=(",", ":")))


def test_a_packet_fits_its_budget_in_tokens_and_bytes(wire, seed):
    settings, _, packets, _ = run(wire, seed)
    for packet in packets:
        assert recount(packet.request) <= packet.tokens <= settings["budget"]
        assert len(json.dumps(packet.request)) <= settings["max_bytes"]
        assert min(packet.layers.state, packet.layers.evidence, packet.layers.history) >= 0


def test_the_provider_accepts_every_packet(wire, seed):
    _, requests, packets, _ = run(wire, seed)
    for request, packet in zip(requests, packets, strict=True):
        validate(wire, packet.request, request)
        given, sent = (extensible(history_of(each)[-1]) for each in (request, packet.request))
        for name in given.keys() & {"x_vendor", "partMetadata"} if results_of(packet.request) else ():
            assert sent[name] == {"kept": True}


def test_between_compactions_each_packet_extends_the_last(wire, seed):
    packets = run(wire, seed).packets
    for earlier, later in itertools.pairwise(packets):
        assert later.compaction or extends(later.request, earlier.request)
    assert sum(not packet.compaction for packet in packets) >= 5, "enough steps to show it"


def test_restarts_and_replicas_send_the_same_bytes(wire, seed):
    settings, requests, packets, _ = run(wire, seed)
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder:
        replicas = [Context(store=Path(folder, "j.db"), **settings) for _ in range(2)]
        for request, packet in zip(requests, packets, strict=True):
            turn = rng.randrange(2)
            if rng.random() < 0.3:
                replicas[turn].close()
                replicas[turn] = Context(store=Path(folder, "j.db"), **settings)
            again = replicas[turn].prepare(request)
            assert (json.dumps(again.request), again.step) == (json.dumps(packet.request), packet.step)
        for replica in replicas:
            replica.close()


def test_whatever_is_left_out_is_marked_and_comes_back_exactly(wire, seed):
    settings, requests, packets, context = run(wire, seed)
    history = history_of(requests[-1])[wire == "chat" :]
    for number, item in enumerate(history, 1):
        originals = list(results_of({"input": [item]}).values())
        for part, original in enumerate(originals, 1):
            assert recalled(context, ref=f"e{number}.{part}") == original
        said = item["parts"][0].get("text") if len(item.get("parts", ())) == 1 else item.get("content")
        said = said[0].get("text") if wire == "converse" and len(said) == 1 else said
        if item.get("role") == "user" and isinstance(said, str):
            assert recalled(context, ref=f"e{number}") == said

    for request, packet in zip(requests, packets, strict=True):
        originals, sent = results_of(request), results_of(packet.request)
        assert all(
            text.partition(f"\n\n{NOTE}")[0] == originals[id] or "omitted: " in text for id, text in sent.items()
        )
        assert sent.keys() == originals.keys() or " folded, from e1 to e" in text_of(packet.request)

    for shown in {text for packet in packets for text in results_of(packet.request).values()}:
        for text in strings_in(shown):
            for what, call in MARKER.findall(text):
                assert settings["own_tools"]
                back = recalled(context, **arguments_of(call))
                if what.endswith((" lines", " items")):
                    assert back.count("\n") + 1 == int(what.split()[0].replace(",", ""))


def strings_in(result):
    try:
        return list(strings_of(json.loads(result)))
    except ValueError:
        return [result]
