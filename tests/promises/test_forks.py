"""The promises also hold for a caller who edits, rewinds and changes settings. Seeded."""

import json
import random

import pytest
from support.recall import MARKER, arguments_of, recalled
from support.script import Script, noise, results_of, text_of
from support.validators import validate

from clearhead import Context
from clearhead.journal.journal import open_store


def written(wire, turns, system):
    script = Script(wire, system=system)
    for name, said, lines in turns:
        script.calls = name
        script.say("Done.").user(f"Never drop {said}.") if name % 5 == 0 else None
        script.round(f"{said}\n{noise(name, lines)}", command=f"check turn_{name - 3}")
    return script.request()


@pytest.mark.also_in("gemini", "converse", seed=[2])
@pytest.mark.parametrize("seed", range(4))
def test_edited_histories_fit_stay_valid_and_forget_what_was_removed(wire, seed):
    rng, turns, removed, system = random.Random(seed), [], set(), "Be careful."
    settings = {"id": rng.choice([None, "job"]), "budget": 2500, "own_tools": True}
    live = Context(store=open_store(None), **settings)
    for name in range(1, 45):
        roll, place = rng.random(), rng.randrange(len(turns) or 1)
        before = {said for _, said, _ in turns}
        if roll < 0.15 and turns:
            turns[place] = (turns[place][0], f"edit_{name}_", 5)
        elif roll < 0.25:
            del turns[place : place + 1]
        elif roll < 0.3:
            del turns[max(place, len(turns) - 4) :]
        elif roll < 0.4:
            system = f"It is {name} o'clock."
        turns += [(name, f"turn_{name}_", rng.choice([5, 20, 20, 300]))] * (rng.random() < 0.9)
        removed |= before - {said for _, said, _ in turns}

        request = written(wire, turns, system)
        packet = live.prepare(request)
        with Context(store="journal.db", **settings) as restarted:
            assert json.dumps(restarted.prepare(request).request) == json.dumps(packet.request)
        validate(wire, packet.request, request)
        assert packet.tokens <= 2500
        assert [said for said in removed if said in text_of(packet.request)] == []
        for id, shown in results_of(packet.request).items():
            for _, call in MARKER.findall(shown):
                assert recalled(live, **arguments_of(call)) in results_of(request)[id]
    assert packet.checkpoint
