"""The bill and the risk of recorded runs under Clearhead, beside two usual ways of keeping to the same budget.

    uv run benchmarks/runs.py [--budget N]... [LOG...]

Clearhead's figures are those of `clearhead report`. The peers' packets are billed and checked by the same code.
"""

import argparse
import itertools
from dataclasses import replace
from pathlib import Path

from langchain_core.messages import ChatMessage, trim_messages

from clearhead import transcripts
from clearhead.audit.bill import Prompt
from clearhead.audit.figures import Totals
from clearhead.audit.risk import Needs
from clearhead.replay.run import replay
from clearhead.wire.message import Change
from clearhead.wire.meter import Meter, control_of
from clearhead.wire.request import Reader

EXAMPLE = Path(__file__).parents[1] / "examples" / "fix-tests.json"
BUDGETS = (16_000, 32_000, None)
LONGEST_RESULT = 16_000
"""In characters, which is about 4,000 tokens."""


def clipped(message):
    """Return a message with only the head and the tail of each long result."""
    half = LONGEST_RESULT // 2
    changes = tuple(
        Change(number, "replace", f"{part.text[:half]}\n[...]\n{part.text[-half:]}")
        for number, part in enumerate(message.parts)
        if part.kind == "result" and len(part.text) > LONGEST_RESULT
    )
    return message.wire.change(message, changes) if changes else message


def pinned(messages, start):
    """Return the messages from a place on, after the user's opening ones and their latest before that place."""
    opening = list(itertools.takewhile(lambda each: each.role != "assistant", messages[:start]))
    latest = [each for each in messages[len(opening) : start] if each.role == "user"][-1:]
    return opening + latest + messages[start:]


class Halve:
    """The usual hand-written harness. It clips long results, and drops the older half of its turns when it is full."""

    def __init__(self):
        self.start = 0

    def __call__(self, messages, meter, room):
        messages = [clipped(each) for each in messages]
        turns = [place for place in range(1, len(messages)) if is_turn(messages, place)]
        self.start = min(self.start, max(turns, default=0))  # the agent may have gone back
        while meter.messages(pinned(messages, self.start)).tokens > room:
            if not (later := [place for place in turns if place > self.start]):
                break
            self.start = later[len(later) // 2]
        return pinned(messages, self.start)


def trim(messages, meter, room):
    """LangChain's sliding window, with results clipped and the user's words pinned as under `Halve`."""
    messages = [clipped(each) for each in messages]
    stand_ins = [ChatMessage("", role=each.role, id=str(place)) for place, each in enumerate(messages)]

    def size(kept):
        return meter.messages(pinned(messages, len(messages) - len(kept))).tokens

    kept = trim_messages(stand_ins, max_tokens=room, token_counter=size)
    turns = [place for place in range(len(messages)) if place == 0 or is_turn(messages, place)]
    return pinned(messages, next((place for place in turns if place >= len(messages) - len(kept)), turns[-1]))


def is_turn(messages, place):
    return messages[place].role == "assistant" and messages[place - 1].role != "assistant"


def peer_totals(peer, log, outcome):
    """Return the figures of Clearhead's replay, had each packet been the peer's."""
    transcript = transcripts.read(log)
    reader, needs, before, totals = Reader(transcript.wire.name, transcript.user_results), Needs(), Prompt(), Totals()
    for exchange, figures in zip(transcript.exchanges, outcome.audit.steps.values(), strict=True):
        request = reader.read(exchange.request | {"model": figures.model})
        meter = Meter(request)
        head = meter.control([]).tokens
        packet = peer(request.messages, meter, outcome.budget - head)
        sums = list(itertools.accumulate((meter.messages([each]).tokens for each in packet), initial=0))
        prompt, shown = Prompt(control_of(request), head, packet, sums, figures.step.time), [*request.lead, *packet]
        checked = [need._replace(is_in_view=needs.is_in(need, shown)) for need in figures.needs]
        totals.add(replace(figures, packet=prompt.usage([before], figures.caching), needs=checked).totals())
        before = prompt
    return totals


def measured(logs, budget):
    """Return the totals of each policy over all the logs."""
    totals = {"Clearhead": Totals(), "halve": Totals(), "trim_messages": Totals()}
    for log in logs:
        outcome = replay(transcripts.read(log), "log", None, {"budget": budget, "store": ":memory:"})
        totals["Clearhead"].add(outcome.audit.totals())
        totals["halve"].add(peer_totals(Halve(), log, outcome))
        totals["trim_messages"].add(peer_totals(trim, log, outcome))
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path, default=[EXAMPLE])
    parser.add_argument("--budget", type=int, action="append")
    options = parser.parse_args()
    print(f"{'Budget':<9}{'Policy':<15}{'Steps':>6}{'Steps in view':>24}{'Edits in view':>16}{'Bill':>8}{'Peak':>8}")
    for budget in options.budget or BUDGETS:
        for policy, totals in measured(options.logs, budget).items():
            risk = totals.risk
            steps = f"{risk.steps_in_view} of {risk.steps}, {risk.share}"
            edits = f"{risk.passages_in_view} of {risk.passages}"
            bill, peak = 1 - totals.saving, totals.clearhead.peak_tokens
            print(f"{budget or 'default':<9}{policy:<15}{totals.steps:>6}{steps:>24}{edits:>16}{bill:>8.1%}{peak:>8}")


if __name__ == "__main__":
    main()
