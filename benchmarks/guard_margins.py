"""How near good runs come to a stop, and how soon the same runs are stopped once they go round in a cycle.

uv run benchmarks/guard_margins.py DATA

DATA is a folder of public runs and transcripts. `docs/benchmarks.md` gives their sources and the folder's layout.
"""

import argparse
import gzip
import itertools
import json
import random
from collections import Counter
from pathlib import Path

from clearhead import Context, transcripts
from clearhead.guard import loops
from clearhead.hosting import last_prepared

BUDGET = 16_000
PERIODS = (1, 2, 3, 4, 5)
LONGEST_CYCLE = 20


def cases(data):
    for suite in ("runs", "loops"):
        tools = []
        with gzip.open(data / "suites" / f"{suite}.jsonl.gz", "rt", encoding="utf-8", newline="\n") as lines:
            for case in map(json.loads, lines):
                tools = case.setdefault("tools", tools)
                if not case.get("stuck"):
                    yield case


def request(case, messages):
    return {"model": "gpt-4o", "messages": messages, "tools": case["tools"]}


def good_runs(data):
    for case in cases(data):
        yield {"budget": BUDGET}, (request(case, case["messages"][: step["at"]]) for step in case["steps"])
    for transcript in map(transcripts.read, sorted((data / "transcripts").iterdir())):
        settings = {"wire": transcript.wire.name, "user_results": transcript.user_results}
        yield settings, (exchange.request for exchange in transcript.exchanges)


def steps_to_stop(case, period, rng):
    """Repeat a stretch of the run's own steps. None if it has none that long without a word from the user."""
    ends, messages = [step["at"] for step in case["steps"]], case["messages"]
    spans = zip(ends, ends[period:], strict=False)
    spans = [(a, b) for a, b in spans if all(message["role"] != "user" for message in messages[a:b])]
    if not spans:
        return None
    first, last = rng.choice(spans)
    turns = [messages[a:b] for a, b in itertools.pairwise(ends) if first <= a < last]
    context, history = Context(budget=BUDGET, own_tools=True), messages[:last]
    context.prepare(request(case, history))
    for step in range(LONGEST_CYCLE):
        history = history + turns[step % period]
        if context.prepare(request(case, history)).verdict == "stop":
            return step + 1
    past = loops.RecentRounds(last_prepared(context))
    is_waiting = any(
        past.progress(len(past.rounds) - 1 - back) is loops.AttemptProgress.WAITING for back in range(period)
    )
    return "waiting" if is_waiting else "missed"


def main(data):
    idle, runs, warned = Counter(), 0, 0
    for settings, requests in good_runs(data):
        context, runs = Context(own_tools=True, **settings), runs + 1
        for each in requests:
            context.prepare(each)
            stall = loops.stall(last_prepared(context))
            idle[stall.steps] += 1
            warned += bool(stall.evidence)
    print(f"{runs} good runs, steps by their count of steps without progress:", dict(sorted(idle.items())))
    print(f"{warned} of {idle.total()} steps were warned", flush=True)
    rng = random.Random(0)
    stops = Counter(steps_to_stop(case, period, rng) for case in cases(data) for period in PERIODS)
    del stops[None]
    print(f"{stops.total()} cycles, by the repeated steps that it took to stop them:", dict(stops.most_common()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data")
    main(parser.parse_args().data)
