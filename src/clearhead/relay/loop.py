"""Ask the model again for as long as it calls only our own tools."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from clearhead.errors import ClearheadError
from clearhead.prompts.tools import CUT_OFF, LAST_ROUND
from clearhead.relay.effects import Steps, Work
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.message import Call, HiddenTools
from clearhead.wire.plain import Json

MOST_ROUNDS = 8
# In the last so many, our results tell the model to answer now, so that it can still do so in time.
_WARNED_ROUNDS = 3


class TooManyRounds(ClearheadError):
    """The model would call nothing but our tools."""


class Round(NamedTuple):
    """One response of the model within a reply."""

    response: Json
    hidden: HiddenTools
    items: list[Json]
    results: list[Json]
    """Of its calls to our tools. Those of the last round wait for the client's."""


def run_rounds(
    wire: WireFormat,
    request: Json,
    ask: Callable[[Json], Steps[tuple[Json, HiddenTools]]],
    answer: Callable[[str, str], str],
) -> Steps[list[Round]]:
    """Ask until the model has something for the client.

    `ask` takes the true history, and gives the response to its packet and our tools in that packet.
    """
    rounds: list[Round] = []
    while len(rounds) < MOST_ROUNDS:
        response, hidden = yield from ask(request)
        if not hidden.names:
            return [*rounds, Round(response, hidden, [], [])]
        items = wire.reply_items(response)
        calls = wire.open_calls(_paused(wire, request) + items)
        ours = [call for call in calls if hidden.hides(call)]
        is_cut = bool(ours) and wire.is_cut(response)
        goes_on = bool(ours) and ours == calls and not is_cut
        suffix = LAST_ROUND if goes_on and len(rounds) >= MOST_ROUNDS - _WARNED_ROUNDS else ""
        answers = [(call, CUT_OFF) for call in ours]
        if ours and not is_cut:
            answers = yield Work(partial(_answers, ours, answer, suffix))
        rounds.append(Round(response, hidden, items, wire.result_items(answers)))
        if not goes_on:
            return rounds
        request = wire.next_round(request, response, items + rounds[-1].results)
    raise TooManyRounds(
        f"the model called only Clearhead's tools {MOST_ROUNDS} times in a row: "
        "ask it again, or set own_tools to false for this model"
    )


def _paused(wire: WireFormat, request: Json) -> list[Json]:
    """Return the start of the reply that a request resumes. Its calls are still open."""
    items = reversed(wire.history(request)) if wire.is_resuming(request) else ()
    return list(itertools.takewhile(lambda item: wire.parse(item).role == "assistant", items))[::-1]


def _answers(calls: list[Call], answer: Callable[[str, str], str], suffix: str) -> list[tuple[Call, str]]:
    return [(call, answer(call.name, call.arguments) + suffix) for call in calls]
