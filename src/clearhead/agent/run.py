"""The agent's loop: ask the model, make its calls, start its subagents, and check its answer."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

from clearhead.agent.calls import BoundCall, CallRunner, RecordEffect
from clearhead.agent.endpoint import NoReply
from clearhead.agent.model_caller import Make, ModelCaller
from clearhead.agent.resources import RunResources
from clearhead.agent.results import Progress, Result
from clearhead.agent.run_log import RunLog, Turn
from clearhead.agent.tools import Mismatch, Tool, ToolFailed, answer_in, schema_of, tool
from clearhead.errors import BudgetError, SettingsError, Stopped
from clearhead.hosting import handoff_of, last_prepared, may_delegate_further, refitted
from clearhead.prompts import agent as prompts
from clearhead.relay.effects import Steps, Work, complete
from clearhead.relay.loop import TooManyRounds, run_rounds
from clearhead.text import compact_json
from clearhead.waiting import outcome, started
from clearhead.wire.message import Call, HiddenTools
from clearhead.wire.plain import Json, plain

MOST_CORRECTIONS = 2
ASKING_AGAIN = "asking again"


class ParentRun(NamedTuple):
    """What a subagent's run has from the run above it."""

    run_log: RunLog
    began: RecordEffect
    ref: str


class Run:
    """One agent's or subagent's way from a task to an answer."""

    def __init__(
        self,
        resources: RunResources,
        make: Make,
        tools: Mapping[str, Tool],
        output: object = None,
        parent_run: ParentRun | None = None,
    ) -> None:
        self._resources = resources
        self._wire = resources.wire
        self._tools = tools
        self._output = output
        self._parent_run, self._ref = parent_run, parent_run.ref if parent_run else ""
        self._caller = ModelCaller(resources, make, self._ref)
        self._run_log = parent_run.run_log if parent_run else RunLog(resources.store, self._caller.name)
        wire = self._wire
        declared = [wire.tool(each.name, each.description, each.schema) for each in tools.values()]
        request = wire.with_tools(resources.request, declared) if declared else resources.request
        shape = "" if output is None else prompts.answer_as(compact_json(schema_of(output, "output")))
        prompt = "\n\n".join(filter(None, [resources.instructions, shape]))
        self._request = wire.instructed(request, prompt) if prompt else request
        self._history: list[Json] = []
        self._turn: Turn | None = None
        """The last reply, until it and its results have joined the history."""
        self._is_stale = False

    def restore(self) -> bool:
        """Take up the conversation where the store has it. False if it has none."""
        if self._resources.store.newest(self._caller.name):
            self._run_log.take_over()
        conversation = last_prepared(self._caller.context)
        if conversation is None:
            return False
        if (wire := conversation.request.wire.name) != self._wire.name:
            raise SettingsError(f"this run is in the {wire} format, and must go on in it: set wire")
        self._history = [plain(message.raw) for message in conversation.messages]
        self._turn, self._is_stale = self._run_log.turn(len(self._history)), True
        return True

    def finish(self, task: str = "") -> Result:
        """Run to an answer or a handoff. A failure before there is any work to hand over is raised."""
        try:
            if task:
                self._tell(task)
            text, output = self._answer()
        except Stopped as stop:
            return self._result("", None, stop.handoff)
        except (NoReply, BudgetError) as error:
            if not self._caller.usage().calls:
                raise
            return self._result("", None, self._handoff(str(error)))
        return self._result(text, output, "")

    def _tell(self, task: str) -> None:
        """Add the user's message to the history.

        A call that had not begun is dropped, since it may no longer be wanted.
        """
        if self._turn:
            self._close(self._turn, unmade=prompts.OVERTAKEN)
        self._history.append(self._wire.text_message("user", task))

    def _answer(self) -> tuple[str, object]:
        """Loop until the model gives a usable answer. Returns its text, and its value of the type asked for."""
        corrections = 0
        while True:
            turn = self._turn = self._turn or self._reply()
            if self._theirs(turn) or turn.ours:
                self._close(turn, unmade=prompts.CUT_CALL if turn.is_cut else "")
                corrections = 0
                continue
            self._close(turn)
            text = self._wire.reply_text(turn.items).strip()
            try:
                return text, self._checked(text, turn)
            except Mismatch as mismatch:
                if (corrections := corrections + 1) > MOST_CORRECTIONS:
                    why = f"the model gave no usable answer in {corrections} tries. It was last told: {mismatch}"
                    raise Stopped(self._handoff(why)) from None
                self._resources.tell(Progress("warning", self._ref, f"{ASKING_AGAIN}: {mismatch}"))
                self._history.append(self._wire.text_message("user", prompts.reminder(str(mismatch))))

    def _reply(self) -> Turn:
        """The model's next reply that is not for Clearhead's own tools alone."""
        lead = len(self._wire.history(self._request))

        def ask(request: Json) -> Steps[tuple[Json, HiddenTools]]:
            self._history = self._wire.history(request)[lead:]
            answer: tuple[Json, HiddenTools] = yield Work(functools.partial(self._caller.ask, request))
            return answer

        request = self._wire.extended(self._request, self._history)
        steps = run_rounds(self._wire, request, ask, lambda *call: self._caller.context.answer(*call))
        try:
            last = complete(steps, lambda work: cast(Work, work).function())[-1]
        except TooManyRounds as error:
            raise Stopped(self._handoff(str(error))) from None
        items, is_cut = self._wire.reply_items(last.response), self._wire.is_cut(last.response)
        turn = Turn(len(self._history), items, last.results, is_cut)
        if not self._parent_run:
            self._run_log.replied(turn)
        return turn

    def _theirs(self, turn: Turn) -> list[Call]:
        """Return a turn's calls of the user's tools, as opposed to Clearhead's own."""
        context = self._caller.context
        calls = self._wire.open_calls(turn.items)
        return [each for each in calls if not context.owns(each.name) or context.unwrap(each.name, each.arguments)]

    def _close(self, turn: Turn, unmade: str = "") -> None:
        """Answer the turn's calls, and add it to the history. With `unmade`, that is the answer to any not begun."""
        theirs = self._theirs(turn)
        calls = CallRunner(self._resources, self._run_log, self._caller.context, self._tools, self._ref, self._is_stale)
        waiting = [(number, call) for number, call in enumerate(theirs) if number not in turn.results]
        for name, group in itertools.groupby(waiting, lambda pair: pair[1].name):
            jobs = (
                self._job(turn, number, calls, self._lost(turn, number) or unmade or calls.bind(call))
                for number, call in group
            )
            if self._tools.get(name) is DELEGATE:
                run_in_parallel(list(jobs))
            else:
                for job in jobs:
                    job()
        results = self._wire.result_items([(call, turn.results[number]) for number, call in enumerate(theirs)])
        self._history += turn.items + self._wire.joined(self._wire.open_calls(turn.items), turn.ours, results)
        self._turn, self._is_stale = None, False

    def _job(self, turn: Turn, number: int, calls: CallRunner, bound: BoundCall | str) -> Callable[[], None]:
        """Return the function that makes one call and records its result.

        A subagent's effects are noted under the call that started it, since only the top of a run is resumed.
        """
        began = self._parent_run.began if self._parent_run else functools.partial(self._run_log.began, turn, number)
        if isinstance(bound, BoundCall) and bound.tool is DELEGATE:
            parent_run = ParentRun(self._run_log, functools.partial(calls.note, began), self._ref)
            bound = bound._replace(
                function=functools.partial(self._delegate, cast(Delegation, bound.function()), parent_run)
            )

        def job() -> None:
            turn.results[number] = bound if isinstance(bound, str) else calls.make(bound, began)
            self._resources.background.pause()  # what a call gives once the run is over is not its result
            if not self._parent_run:
                self._run_log.ended(turn, number, turn.results[number])

        return job

    def _delegate(self, order: Delegation, parent_run: ParentRun) -> str:
        parent = self._caller.context
        tools = order.tools(self._tools, may_delegate=may_delegate_further(parent))
        with parent.child(order.task, tools=tools) as child:
            parent_run = parent_run._replace(ref=f"{parent_run.ref}:{child.ref}".lstrip(":"))
            result = Run(self._resources, functools.partial(refitted, child), tools, parent_run=parent_run).finish(
                order.task
            )
            return child.finish(result.handoff or result.text)

    def _lost(self, turn: Turn, number: int) -> str:
        """What to say of a call that began and never ended."""
        if not (effects := turn.effects.get(number)):
            return ""
        for key, description in effects.items():
            self._run_log.doubt(key, is_open=True)
            said = f"{description} was interrupted and may have had its effect; it is not made again"
            self._resources.tell(Progress("warning", "", said))
        return prompts.interrupted(list(effects.values()))

    def _checked(self, text: str, turn: Turn) -> object:
        if turn.is_cut or not text:
            raise Mismatch(prompts.CUT if turn.is_cut else prompts.EMPTY)
        try:
            return text if self._output is None else answer_in(text, self._output)
        except Mismatch as mismatch:
            raise Mismatch(prompts.bad_answer(str(mismatch))) from None

    def _handoff(self, why: str) -> str:
        return handoff_of(self._caller.context, why)

    def _result(self, text: str, output: object, stop: str) -> Result:
        return Result(self._resources.id, text, output, stop, self._caller.usage(), self._history)


# The `delegate` tool. Its function only returns the task, and `Run` starts the subagent.

MOST_AT_ONCE = 4


class Delegation(NamedTuple):
    """The task that the model gives to a subagent, and the names of the tools that it may use."""

    task: str
    names: list[str] | None

    def tools(self, had: Mapping[str, Tool], may_delegate: bool) -> dict[str, Tool]:
        names = self.names
        if names is None:
            names = [name for name, each in had.items() if each.read_only and each is not DELEGATE]
        if others := [name for name in names if name not in had]:
            raise ToolFailed(prompts.not_yours(others))
        return {name: each for name, each in had.items() if name in names and (may_delegate or each is not DELEGATE)}


def _delegation(task: str, tools: list[str] | None = None) -> Delegation:
    return Delegation(task, tools)


# It has no effect of its own. Those of its subagent's calls are noted one by one.
DELEGATE = tool(_delegation, name="delegate", description=prompts.DELEGATE, read_only=True)


def run_in_parallel(jobs: Sequence[Callable[[], None]]) -> None:
    """Run jobs a few at a time, and wait for all. A pool's threads would keep the process alive after Ctrl-C."""
    room = threading.Semaphore(MOST_AT_ONCE)

    def when_there_is_room(job: Callable[[], None]) -> None:
        with room:
            job()

    for future in [started(functools.partial(when_there_is_room, job)) for job in jobs]:
        outcome(future)
