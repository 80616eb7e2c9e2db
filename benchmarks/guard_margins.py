"""How near good runs come to a stop, and how soon the same runs are stopped once they go round in a cycle.

uv run benchmarks/guard_margins.py DATA
"""

import argparse
import itertools
import random
from collections import Counter
from pathlib import Path

from clearhead import Context, transcripts
from clearhead.guard import loops
from clearhead.hosting import last_prepared

BUDGET = 16_000
PERIODS = (1, 2, 3, 4, 5)
CYCLES = 5
"""For each run and period."""
LONGEST_CYCLE = 20


def context_for(run):
    return Context(budget=BUDGET, own_tools=True, wire=run.wire.name, user_results=run.user_results)


def stretches(run, requests, period):
    """Returns the first step of each stretch of `period` steps in which the user says nothing."""
    history = map(run.wire.parse, run.wire.history(requests[-1]))
    speaks = [not run.user_results and each.role == "user" for each in history]
    ends = [len(run.wire.history(request)) for request in requests]
    return [step for step in range(len(ends) - period) if not any(speaks[ends[step] : ends[step + period]])]


def steps_to_stop(run, requests):
    """Repeats the steps from the first of these requests to the last, and returns how many it took to stop."""
    histories = [run.wire.history(request) for request in requests]
    turns = [later[len(earlier) :] for earlier, later in itertools.pairwise(histories)]
    context, request = context_for(run), requests[-1]
    context.prepare(request)
    for step in range(LONGEST_CYCLE):
        request = run.wire.extended(request, turns[step % len(turns)])
        if context.prepare(request).verdict == "stop":
            return step + 1
    past = loops.RecentRounds(last_prepared(context))
    is_waiting = any(
        past.progress(len(past.rounds) - 1 - back) is loops.AttemptProgress.WAITING for back in range(len(turns))
    )
    return "waiting" if is_waiting else "missed"


def main(data):
    idle, stops, warned, rng = Counter(), Counter(), 0, random.Random(0)
    for run in (runs := list(map(transcripts.read, sorted((data / "transcripts").iterdir())))):
        context, requests = context_for(run), [exchange.request for exchange in run.exchanges]
        for request in requests:
            context.prepare(request)
            stall = loops.stall(last_prepared(context))
            idle[stall.steps] += 1
            warned += bool(stall.evidence)
        for period in PERIODS:
            starts = stretches(run, requests, period)
            for start in rng.sample(starts, min(CYCLES, len(starts))):
                stops[steps_to_stop(run, requests[start : start + period + 1])] += 1
    print(f"{len(runs)} good runs, steps by their count of steps without progress:", dict(sorted(idle.items())))
    print(f"{warned} of {idle.total()} steps were warned")
    print(f"{stops.total()} cycles, by the repeated steps that it took to stop them:", dict(stops.most_common()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder that public_data.py filled")
    main(parser.parse_args().data)
