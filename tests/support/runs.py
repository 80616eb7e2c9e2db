"""Seeded runs in which every text carries marks that no other has, so that a test can tell what a packet held."""

import functools
import random
import re
from typing import NamedTuple

from clearhead import Context, Packet
from clearhead.journal.journal import open_store
from clearhead.journal.store import Store
from support.script import Script, encoded_picture, noise, strings_of
from support.validators import signature

MARK = re.compile(r"item_\d{6}")
POLICIES = ("belief", "summary", "full")


class Run(NamedTuple):
    context: Context
    store: Store
    requests: list[dict]
    packets: list[Packet]
    """Of the last line of steps, by number."""
    abandoned: list[Packet]


def marks_in(request):
    return set(MARK.findall("\n".join(strings_of(request))))


def summarise(messages):
    return "Seen so far: " + ", ".join(MARK.findall(str(messages))[-4:])


@functools.cache
def run(wire, policy, seed):
    """With edits of the history and of the prompt, pictures, reasoning, repeats, fences, beliefs and a source."""
    rng, store = random.Random(f"{policy} {seed}"), open_store(None)
    context = Context(
        id="run",
        store=store,
        policy=policy,
        budget=400_000 if policy == "full" else rng.choice([3000, 5000]),
        summariser=summarise if policy == "summary" else None,
        own_tools=seed % 2 == 0,
        tools={"read_file": {"authority": "untrusted"}},
        sources={"wiki": lambda query: [f"Order totals: {noise(query.text + str(n), 1)}" for n in range(6)]},
    )
    script = Script(wire, f"Find out why the order totals are wrong. {noise(seed, rng.choice([1, 15]))}")
    result = Run(context, store, [], [], [])
    for _ in range(18):
        request = script.request()
        packet = context.prepare(request)
        result.abandoned.extend(result.packets[packet.step - 1 :])
        result.requests[packet.step - 1 :], result.packets[packet.step - 1 :] = [request], [packet]
        _go_on(script, rng, context, packet)
    return result


def _blocks(script, item):
    return item["content"] if script.wire == "converse" and item["role"] == "user" else ()


def _go_on(script, rng, context, packet):
    def text(*lengths):
        return noise(rng.random(), rng.choice(lengths))

    roll = rng.random()
    if roll < 0.1:
        script.system = f"You are careful. {text(1)}"
    elif roll < 0.2:
        context.beliefs.add("fact", text(1))
    elif roll < 0.3 and (asked := [item for item in script.history[1:] if isinstance(item.get("content"), str)][-3:]):
        asked[0]["content"] = text(2)
    elif roll < 0.3 and (
        asked := [
            part for item in script.history[1:] for part in item.get("parts") or _blocks(script, item) if "text" in part
        ][-3:]
    ):
        asked[0]["text"] = text(2)
    if rng.random() < 0.2:
        script.say(text(2)).user(f"What of the order totals? {text(1, 10)}")
    elif rng.random() < 0.1:
        script.say("Show me.").user(text(1), script.picture(encoded_picture(40, 40, seed=roll)))
    else:
        is_repeat = rng.random() < 0.35
        script.round(
            *([noise("again", 25)] if is_repeat else (text(1, 10, 30, 60, 400) for _ in range(rng.choice([1, 1, 3])))),
            tool="bash" if is_repeat else rng.choice(["bash", "read_file"]),
            command="again" if is_repeat else text(1, 1, 5),
            text=rng.choice([None, text(2)]),
            signature=rng.choice(
                [None, signature(packet.request) if script.wire in ("anthropic", "converse") else "x" * 200]
            ),
        )
