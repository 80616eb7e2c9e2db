"""Test a plan's conversations side by side, with the result that testing them one after another would give.

All that one conversation passes on to the next is what it has learned of the model's window. So each starts with the
window that the one before it has, and starts again if that window then shrinks. Its saved replies make that cheap.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent import futures

from clearhead.errors import ClearheadError
from clearhead.evaluation.model import Charge, Model
from clearhead.evaluation.plan import Plan
from clearhead.evaluation.run import Outcome, outcomes
from clearhead.prompts import counted
from clearhead.waiting import started

# Python acts on Ctrl-C only when the main thread wakes.
_WAKE_SECONDS = 0.2
# After so long without a line, the user is told that the run is alive.
_QUIET_SECONDS = 60


class _Job:
    """The test of the conversation at one place in the plan."""

    def __init__(self, plan: Plan, place: int, model: Model) -> None:
        self.model = model
        self.first_window = model.window
        self.estimate = plan.dollars_for(plan.cases[place])
        self.outcomes: list[Outcome] = []
        self.announced = 0
        """How many of the outcomes the user has been told of."""
        self._plan = plan
        self._place = place

    def work(self) -> None:
        for outcome in outcomes(self._plan, self._place, self.model):
            self.outcomes.append(outcome)


class Jobs:
    """One run of a plan, on at most `most` threads. `announce` is given each outcome and their count so far."""

    def __init__(self, plan: Plan, most: int, announce: Callable[[Outcome, int], None]) -> None:
        self._plan = plan
        self._most = most
        self._announce = announce
        self._caller = plan.model.caller
        self._jobs: list[_Job] = []
        """Those that count, in the plan's order."""
        self._running: dict[futures.Future[None], _Job] = {}
        self._last_line = time.monotonic()

    @property
    def outcomes(self) -> list[Outcome]:
        """Those that are finished, in the plan's order."""
        return [outcome for job in self._jobs for outcome in job.outcomes]

    @property
    def charges(self) -> list[Charge]:
        """One for each reply that was used."""
        return list({key: charge for job in self._jobs for key, charge in job.model.charges.items()}.values())

    def run(self) -> None:
        """Test the conversations. Raises `CapReached`, the endpoint's error or `KeyboardInterrupt`.

        The calls under way are paid for, so only Ctrl-C does not wait for them.
        """
        try:
            self._caller.known |= self._plan.saved()
            self._start_more()
            while self._running:
                self._wait()
                self._start_more()
        except ClearheadError:
            self._stop_all()
            if calls := self._caller.spending.calls_under_way:
                self._caller.tell(f"stopping after the {counted(calls, 'call')} under way. Ctrl-C stops at once.")
            while futures.wait(self._running, _WAKE_SECONDS).not_done:
                pass
            raise
        finally:
            self._stop_all()
            self._caller.close()
            futures.wait(self._running)  # each saves any reply that has reached it
            self._drop_outdated()
            self._announce_new()

    def _start_more(self) -> None:
        while len(self._running) < self._most and len(self._jobs) < len(self._plan.cases):
            before = self._jobs[-1].model if self._jobs else self._plan.model
            place = len(self._jobs)
            job = _Job(self._plan, place, before.for_next_conversation(self._plan.replies[place]))
            # Near the cap, one finished conversation is worth more than several that are half done.
            expected = job.estimate + sum(each.estimate for each in self._running.values())
            if self._running and expected > self._caller.spending.left:
                return
            self._jobs.append(job)
            self._running[started(job.work)] = job

    def _wait(self) -> None:
        """Wait a moment for the jobs, and raise the error of any that failed."""
        ended = futures.wait(self._running, _WAKE_SECONDS, futures.FIRST_COMPLETED).done
        self._drop_outdated()
        self._announce_new()
        for future in ended:
            if self._running.pop(future) in self._jobs:
                future.result()
        if time.monotonic() - self._last_line > _QUIET_SECONDS and (calls := self._caller.spending.calls_under_way):
            self._caller.tell(f"{counted(calls, 'call')} under way.")
            self._last_line = time.monotonic()

    def _drop_outdated(self) -> None:
        """Drop the first job that began with another window than the one before it now has, and all after it."""
        for place in range(1, len(self._jobs)):
            if self._jobs[place].first_window != self._jobs[place - 1].model.window:
                for job in self._jobs[place:]:
                    job.model.stop()
                del self._jobs[place:]
                return

    def _announce_new(self) -> None:
        for job in self._jobs:
            for outcome in job.outcomes[job.announced :]:
                job.announced += 1
                self._announce(outcome, sum(each.announced for each in self._jobs))
                self._last_line = time.monotonic()

    def _stop_all(self) -> None:
        for job in self._jobs:
            job.model.stop()
