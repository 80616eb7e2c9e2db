"""The loop: ask the model, make its calls, and check its answer."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from clearhead.agent.asker import Asker, Make
from clearhead.agent.calls import Calls
from clearhead.agent.endpoint import NoReply
from clearhead.agent.ledger import Ledger, Turn
from clearhead.agent.outfit import Outfit
from clearhead.agent.results import Progress, Result
from clearhead.agent.schemas import Mismatch, answer_in
from clearhead.agent.tools import Tool
from clearhead.errors import BudgetError, ClearheadError, SettingsError, Stopped
from clearhead.guard import handoff
from clearhead.phrases import agent as phrases
from clearhead.relay.effects import Steps, Work, drive
from clearhead.relay.loop import converse
from clearhead.wire import asking
from clearhead.wire.plain import Json, plain
from clearhead.wire.replies.base import Call, Veil

MOST_CORRECTIONS = 2


class Run:
    def __init__(self, outfit: Outfit, make: Make, tools: Mapping[str, Tool], output: object = None) -> None:
        self._outfit, self._replies, self._tools, self._output = outfit, outfit.replies, tools, output
        self._asker = Asker(outfit, make, "")
        self._ledger = Ledger(outfit.store, self._asker.name)
        wire = outfit.replies.wire
        declared = [wire.tool(each.name, each.description, each.schema) for each in tools.values()]
        request = outfit.request | ({"tools": declared} if declared else {})
        self._request = asking.instructed(wire, request, outfit.instructions) if outfit.instructions else request
        self._history: list[Json] = []
        self._turn: Turn | None = None
        """The last reply, until it and its results have joined the history."""
        self._is_stale = False

    def restore(self) -> bool:
        """Take up the conversation where the store has it. False if it has none."""
        conversation = self._asker.context._session.prepared()
        if conversation is None:
            return False
        if (wire := conversation.request.wire.name) != self._replies.wire.name:
            raise SettingsError(f"this run is in the {wire} format, and must go on in it: set wire")
        self._history = [plain(message.raw) for message in conversation.messages]
        self._turn, self._is_stale = self._ledger.turn(len(self._history)), True
        return True

    def finish(self, task: str = "") -> Result:
        """A failure before there is any work to hand over is an error."""
        try:
            if task:
                self._tell(task)
            text, output = self._answer()
        except Stopped as stop:
            return self._result("", None, stop.handoff)
        except (NoReply, BudgetError) as error:
            if not self._asker.usage().calls:
                raise
            return self._result("", None, self._handoff(str(error)))
        return self._result(text, output, "")

    def _tell(self, task: str) -> None:
        """A call that had not begun is dropped, since the user may no longer want it."""
        if self._turn:
            self._close(self._turn, unmade=phrases.OVERTAKEN)
        self._history.append(asking.said(task))

    def _answer(self) -> tuple[str, object]:
        corrections = 0
        while True:
            turn = self._turn = self._turn or self._reply()
            if self._theirs(turn) or turn.ours:
                self._close(turn, unmade=phrases.CUT_CALL if turn.is_cut else "")
                corrections = 0
                continue
            self._close(turn)
            text = self._replies.text(turn.items).strip()
            try:
                return text, self._checked(text, turn)
            except Mismatch as mismatch:
                if (corrections := corrections + 1) > MOST_CORRECTIONS:
                    why = f"the model gave no usable answer in {corrections} tries. It was last told: {mismatch}"
                    raise Stopped(self._handoff(why)) from None
                self._outfit.tell(Progress("warning", "", f"asking again: {mismatch}"))
                self._history.append(asking.said(phrases.reminder(str(mismatch))))

    def _reply(self) -> Turn:
        """The model's next reply that is not for Clearhead's own tools alone."""
        lead, raised = len(self._replies.history(self._request)), list[Exception]()

        def ask(request: Json) -> Steps[tuple[Json, Veil]]:
            self._history = self._replies.history(request)[lead:]
            answer: tuple[Json, Veil] = yield Work(functools.partial(self._asker.ask, request))
            return answer

        def perform(work: object) -> object:
            assert isinstance(work, Work)
            try:
                return work.function()
            except Exception as error:
                raised.append(error)
                raise

        request = self._replies.extended(self._request, self._history)
        steps = converse(self._replies, request, ask, lambda *call: self._asker.context.answer(*call))
        try:
            next(drive(steps, perform))
        except StopIteration as end:
            last = end.value[-1]
        except ClearheadError as error:
            raise error if raised else Stopped(self._handoff(str(error))) from None
        items, is_cut = self._replies.items(last.response), self._replies.is_cut(last.response)
        turn = Turn(len(self._history), items, last.results, is_cut)
        self._ledger.replied(turn)
        return turn

    def _theirs(self, turn: Turn) -> list[Call]:
        context = self._asker.context
        calls = self._replies.calls(turn.items)
        return [each for each in calls if not context.owns(each.name) or context.unwrap(each.name, each.arguments)]

    def _close(self, turn: Turn, unmade: str = "") -> None:
        """Answer the turn's calls, and add it to the history. With `unmade`, that is the answer to any not begun."""
        theirs = self._theirs(turn)
        calls = Calls(self._outfit, self._ledger, self._asker.context, self._tools, "", self._is_stale)
        for number, call in enumerate(theirs):
            if number not in turn.results:
                began = functools.partial(self._ledger.began, turn, number)
                turn.results[number] = self._lost(turn, number) or unmade or calls.answer(call, began)
                self._ledger.ended(turn, number, turn.results[number])
        results = self._replies.results([(call, turn.results[number]) for number, call in enumerate(theirs)])
        self._history += turn.items + self._replies.joined(self._replies.calls(turn.items), turn.ours, results)
        self._turn, self._is_stale = None, False

    def _lost(self, turn: Turn, number: int) -> str:
        """What to say of a call that began and never ended."""
        if not (effects := turn.effects.get(number)):
            return ""
        for key, description in effects.items():
            self._ledger.doubt(key, is_open=True)
            said = f"{description} was interrupted and may have had its effect; it is not made again"
            self._outfit.tell(Progress("warning", "", said))
        return phrases.interrupted(list(effects.values()))

    def _checked(self, text: str, turn: Turn) -> object:
        if turn.is_cut or not text:
            raise Mismatch(phrases.CUT if turn.is_cut else phrases.EMPTY)
        try:
            return text if self._output is None else answer_in(text, self._output)
        except Mismatch as mismatch:
            raise Mismatch(phrases.bad_answer(str(mismatch))) from None

    def _handoff(self, why: str) -> str:
        with self._asker.context._session.now() as conversation:
            return handoff.write(conversation, why, phrases.RESUME)

    def _result(self, text: str, output: object, stop: str) -> Result:
        return Result(str(self._asker.context._id), text, output, stop, self._asker.usage(), self._history)
