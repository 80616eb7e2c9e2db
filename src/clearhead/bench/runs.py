"""Run the agent on each scenario, under each policy."""

from __future__ import annotations

import contextlib
import functools
import itertools
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clearhead import prices
from clearhead.agent import Agent, Result, Usage
from clearhead.agent.agent import DEFAULT_LIMITS
from clearhead.agent.background import BackgroundLoop
from clearhead.agent.endpoint import HttpEndpoint, NoReply
from clearhead.agent.run import ASKING_AGAIN
from clearhead.audit import origin
from clearhead.audit.auditor import audit
from clearhead.audit.bill import DEFAULT_MODEL
from clearhead.audit.figures import Totals
from clearhead.bench import checks
from clearhead.bench.scenario import Scenario, ScenarioFile, expanded_script
from clearhead.bench.scripted import CheckResult, Crash, LiveModel, ScriptedModel, ScriptedTools, stand_in_summary
from clearhead.context import Context
from clearhead.errors import BudgetError, SettingsError
from clearhead.hosting import spends_of
from clearhead.journal.journal import CHILD
from clearhead.journal.rules import NO_BRIEF, fell_back
from clearhead.journal.store import Store
from clearhead.wire.formats import FORMATS
from clearhead.wire.meter import size_of

POLICIES = ("full", "summary", "belief", "brief")
"""The last is `belief`, with briefs by the agent's own model."""
DOCUMENTS = "documents"

_NO_LIMITS = dict.fromkeys([*DEFAULT_LIMITS, "seconds"])
_EVERYTHING = 10_000_000
_UNSCALED = 500  # about what the prompt and the tools take, which no scale shrinks
_SUMMARISER_SECONDS = 600
_SMALLEST_WINDOW = 1_000


@dataclass(frozen=True)
class Plan:
    """What to run, and against which model."""

    policies: Sequence[str] = POLICIES
    trials: int = 1
    seed: int = 1
    scale: float = 1
    model: str = DEFAULT_MODEL
    base_url: str = ""
    """Empty where no model is asked."""
    key: str = field(default="", repr=False)
    price_as: str = ""
    reply_tokens: int | None = None
    most_calls: int = 8

    @property
    def priced_as(self) -> str:
        """The model whose prices apply. Empty if there is none."""
        return self.price_as or (self.model if prices.is_priced(self.model) else "")


@dataclass(frozen=True)
class RunResult:
    """The checks, grade and cost of one scenario under one policy, with one seed."""

    scenario: str
    policy: str
    seed: int
    conversation: str
    budget: int | None
    """None where it holds everything."""
    checks: list[CheckResult]
    correct: bool | None
    """None where no answer was graded."""
    answer: str
    fault: str
    steps: int
    peak_tokens: int
    tokens: int
    dollars: float | None
    seconds: float
    retries: int
    tool_calls: int
    compactions: int
    summariser_calls: int
    failed_summaries: int


def run_all(files: Sequence[ScenarioFile], plan: Plan, store: Store) -> Iterator[RunResult]:
    """Run each scenario under each policy, and yield the results.

    A model that has never answered is an error. Once it has, a failure to reach it only fails that run.
    """
    with contextlib.ExitStack() as stack:
        live = None
        if plan.base_url:
            background = stack.enter_context(contextlib.closing(BackgroundLoop()))
            remote = HttpEndpoint(plan.base_url, plan.key, FORMATS["chat"], background)
            stack.callback(remote.close)
            stated = remote.window(plan.model)
            live = LiveModel(remote.send, plan.most_calls, max(stated.tokens, _SMALLEST_WINDOW) if stated else None)
        has_answered = False
        for file, trial, policy in itertools.product(files, range(plan.trials), plan.policies):
            try:
                run, scripted_model = _run(file, policy, plan.seed + trial, plan, store, live)
            except SettingsError as error:
                raise SettingsError(f"bad scenario {file.name}: {error}") from None
            has_answered = has_answered or scripted_model.live_calls > 0
            if scripted_model.failure and not scripted_model.failure.overflow and not has_answered:
                raise scripted_model.failure
            yield run


def _run(
    file: ScenarioFile, policy: str, seed: int, plan: Plan, store: Store, live: LiveModel | None
) -> tuple[RunResult, ScriptedModel]:
    scenario, id = file.drawn(seed), f"{file.name}.{policy}.{seed}"
    script = list(expanded_script(scenario.script, seed, plan.scale))
    scripted_tools = ScriptedTools(scenario, [entry for _, entry in script])
    scripted_model = ScriptedModel(script, scripted_tools, store, id, policy, live if scenario.answer else None)
    scaled = min(scenario.budget, _UNSCALED) + round(max(scenario.budget - _UNSCALED, 0) * plan.scale)
    budget = scaled if policy != "full" or scenario.binds_full else None
    with _documents(scenario) as settings:
        settings |= {"limits": _NO_LIMITS | settings.get("limits", {})}
        agent = functools.partial(
            Agent,
            plan.model,
            scripted_model,
            wire="chat",
            tools=scripted_tools.tools(),
            delegate=scripted_tools.delegates,
            instructions=scenario.instructions,
            output=scenario.output,
            watch=scripted_model.watch,
            reply_tokens=plan.reply_tokens,
            store=store,
            policy="belief" if policy == "brief" else policy,
            budget=budget or _EVERYTHING,
            summariser=_summariser(policy, plan, live),
            tool_settings=settings.pop("tools", None),
            **settings,
        )
        result = _played(agent, scripted_model, id)
    scripted_model.finish(result.handoff)
    origin.write(store, id, origin.Origin("bench", price_as=plan.price_as), time.time())
    is_marked = any(entry.live for entry in scenario.script)
    if scenario.answer and not (is_marked or scripted_model.is_over or result.handoff):
        raise SettingsError("its script gives the last reply, so no model would be asked: put a live entry before that")
    fault = checks.graded(result, scripted_model.called, scenario.answer) if live and scenario.answer else None
    spends = spends_of(Context(id=id, store=store, policy="belief"))
    summaries = [each for each in spends if each.purpose == "summariser"]
    used = [each.usage for each in spends]
    run = RunResult(
        file.name,
        policy,
        seed,
        id,
        budget,
        scripted_model.checked + _of_every_packet(scripted_model, id, budget or _EVERYTHING),
        correct=None if fault is None else not fault,
        answer="" if fault is None else result.text,
        fault=fault or "",
        steps=max((each.packet.step for each in scripted_model.sent if each.conversation == id), default=0),
        peak_tokens=max((each.packet.tokens for each in scripted_model.sent), default=0),
        tokens=sum(map(sum, used)),
        dollars=_dollars(store, id) if plan.priced_as else None,
        seconds=round(scripted_model.seconds + sum(each.seconds or 0 for each in summaries), 3) if live else 0,
        retries=sum(each.retries for each in spends)
        + sum(each.startswith(ASKING_AGAIN) for each in scripted_model.warnings),
        tool_calls=len(scripted_model.called),
        compactions=len(
            {(each.conversation, each.packet.step) for each in scripted_model.sent if each.packet.compaction}
        ),
        summariser_calls=len(summaries),
        failed_summaries=sum(each.startswith((fell_back("summary"), NO_BRIEF)) for each in scripted_model.warnings),
    )
    return run, scripted_model


def _dollars(store: Store, id: str) -> float:
    """Return the bill of a run, with those of its subagents."""
    names = [step.conversation for step in store.conversations() if step.conversation.partition(CHILD)[0] == id]
    return Totals.of(audit(store, name).totals() for name in names).clearhead.dollars


def _played(agent: functools.partial[Agent], scripted_model: ScriptedModel, id: str) -> Result:
    """Give the agent each of the script's requests, and return its last result.

    Every request and every restart has a new agent, which knows only what the store holds.
    """
    request = scripted_model.next_request()
    while True:
        try:
            result = agent().run(request, id=id) if request else agent().resume(id)
        except Crash:
            request = ""
            continue
        except (BudgetError, NoReply) as error:  # at the first step, the agent has no work to hand over
            return Result(id, "", None, str(error), Usage(0, 0, 0, None, 0, 0, 0), [])
        if result.handoff or not (request := scripted_model.next_request()):
            return result


def _of_every_packet(scripted_model: ScriptedModel, id: str, budget: int) -> list[CheckResult]:
    """Check that every packet fitted and extended the last.

    After its first reply, a live model's own usage corrects the count, so sizes are checked up to there.
    """
    own = [each for each in scripted_model.sent if each.conversation == id]
    sized = (each for each in scripted_model.sent if not each.is_live)
    faults = {
        "fits the budget": ((checks.fits([(e.packet.step, size_of(e.request).tokens)], budget), e) for e in sized),
        "the prefix held": (
            (checks.prefix([(each.packet, each.request) for each in pair], None), pair[1])
            for pair in itertools.pairwise(own)
        ),
    }
    return [
        next(
            (CheckResult(title, fault, sent.conversation, sent.packet.step) for fault, sent in found if fault),
            CheckResult(title, "", id, own[-1].packet.step if own else 0),
        )
        for title, found in faults.items()
    ]


def _summariser(policy: str, plan: Plan, live: LiveModel | None) -> dict[str, Any]:
    """Return a policy's summariser setting. Every key is given, so that none comes from the user's settings."""
    table = {
        "url": None,
        "model": plan.model,
        "api_key": "",
        "window": None,
        "same": False,
        "timeout": _SUMMARISER_SECONDS,
    }
    if policy != "summary":
        return table | {"same": policy == "brief"}
    if not live:
        return table | {"function": stand_in_summary}
    has_path = "/" in plan.base_url.rstrip("/").partition("://")[2]
    url = plan.base_url.rstrip("/") + ("" if has_path else "/v1")
    return table | {"url": url, "api_key": plan.key, "window": live.window}


@contextlib.contextmanager
def _documents(scenario: Scenario) -> Iterator[dict[str, Any]]:
    """The scenario's settings, with its documents as a folder to retrieve from."""
    if not scenario.documents:
        yield dict(scenario.settings)
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, DOCUMENTS)
        folder.mkdir()
        for name, text in scenario.documents.items():
            (folder / name).write_text(text, "utf-8")
        retrieval = scenario.settings.get("retrieval", {})
        yield scenario.settings | {"retrieval": retrieval | {"folders": [*retrieval.get("folders", ()), str(folder)]}}
