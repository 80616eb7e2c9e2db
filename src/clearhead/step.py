"""One step, from a request to the decisions that make its packet. Start reading here."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

from clearhead import budget as budgets
from clearhead import guard, intake, notes, packet, repair, toolset
from clearhead.beliefs import updates
from clearhead.briefs.briefing import Briefing
from clearhead.compaction import Compactor
from clearhead.conversation import Cache, Conversation
from clearhead.journal.journal import CHILD, Start, key_of
from clearhead.policies.fold import Policy
from clearhead.retrieval.sources import SourceSet
from clearhead.settings import Settings
from clearhead.shaping import Shaping, replace_repeats
from clearhead.wire.request import Request


@dataclass(frozen=True)
class Services:
    """What stays the same from step to step."""

    settings: Settings
    settings_digest: str
    shaping: Shaping
    source_set: SourceSet
    policy: Policy
    briefing: Briefing
    owns_steps: bool
    """Whether no other conversation can share this one's steps."""
    cache: Cache = field(default_factory=dict)


def step(
    request: Request, past: Start, used: guard.limits.PriorUsage | None, services: Services, now: float
) -> Conversation:
    """Decide a step. Each stage reads the conversation and returns decisions; the caller stores them all at once."""
    settings, briefing, abandoned = services.settings, services.briefing, past.abandoned_branch
    key = key_of(past.conversation, request.chain, past.frame)

    c = Conversation(request, past.branch, [], now, services.cache)
    c = c.plus(intake.assign_refs(c, abandoned))
    c = c.plus(intake.take_pending(c, past, services.owns_steps))
    taken_in = len(c.events)
    c = c.plus(briefing.take_in(c, past.conversation))
    c = c.plus(intake.label(c, settings, is_child=CHILD in past.conversation))
    c = c.plus(updates.replay_calls(c))
    c = c.plus(toolset.choose_tools(c, settings, services.settings_digest, services.source_set.names))
    c = c.plus(intake.inherit(c, abandoned))

    budget = budgets.for_packet(c, settings)
    if request.is_server_held or repair.is_resumed(c):
        c = c.plus([*repair.keep_valid(c, abandoned), *repair.if_too_large(c, budget.room)])
    else:
        c = _fitted(c, budget, past, services, key)
        if c.has_new_checkpoint:  # the tools may have been chosen anew
            budget = budgets.for_packet(c, settings)

    sent = packet.measure(c, budget, toolset.why_changed(c))
    used = used and used.plus(c.events[taken_in:])
    totals = guard.limits.tally(c, sent, used, services.owns_steps or past.is_past_opening)
    c = c.plus([totals])
    sent = guard.verdict(c, sent, totals, settings.limits)
    return c.plus([briefing.asking(c, sent, key, is_fork=abandoned is not None)])


def _fitted(c: Conversation, budget: budgets.Budget, past: Start, services: Services, key: str) -> Conversation:
    """Shape the new results, compact if that is not enough, and add our notes."""
    settings, shaping, abandoned = services.settings, services.shaping, past.abandoned_branch
    await_brief = partial(services.briefing.await_summariser, room=budget.room.tokens, name=past.conversation, key=key)
    compactor = Compactor(budget, shaping, services.policy, services.briefing.summariser, await_brief)

    budgets.check_control(c, settings)
    c = c.plus(replace_repeats(c, shaping, 0 if abandoned else c.first_new, c.branch.start))
    c = c.plus(shaping.cap_results(c, c.first_new, budget.room.tokens))
    c = c.plus(repair.keep_valid(c, abandoned))
    c = c.plus(compactor.fit(c, idle=past.idle(c.now)))

    wanted = notes.find(c, budget, services.source_set, settings)
    if not c.compaction:
        c = c.plus(compactor.make_room(c, wanted.size))
        if c.compaction:  # what is in view has changed, and with it what the notes should say
            wanted = notes.find(c, budget, services.source_set, settings, searched=wanted.evidence)
    c = c.plus(notes.append(c, wanted, budget))
    return c.plus(toolset.renew(c, settings, budget, abandoned))
