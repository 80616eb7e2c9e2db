"""Get the model's reply to a history: prepare the packet, obey its verdict, send it, and try again if that may help."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

from clearhead.agent.resources import RunResources
from clearhead.agent.results import Progress, Usage, total_usage
from clearhead.context import Context
from clearhead.errors import BudgetError, Stopped
from clearhead.hosting import settings_of, spends_of
from clearhead.journal.journal import CHILD
from clearhead.packet import Packet
from clearhead.relay.effects import Effect, Pause, Steps, Work, complete
from clearhead.relay.retries import RetryLimits, send_with_retries
from clearhead.relay.windows import Windows
from clearhead.text import strings_in, tokens
from clearhead.text.masking import masked
from clearhead.wire.formats import chat, usage_of
from clearhead.wire.message import HiddenTools
from clearhead.wire.overflow import Overflow
from clearhead.wire.plain import Json

Make = Callable[[dict[str, Any]], Context]
"""Gives the conversation's context, with these settings for the window that the server has."""

_MOST_OVERFLOWS = 2


class ModelCaller:
    def __init__(self, resources: RunResources, make: Make, ref: str) -> None:
        self._resources = resources
        self._make = make
        self._ref = ref
        self._fitted: dict[str, Any] = {}
        self.context = make(self._fitted)
        self.name = self.context.name_of({})
        run = self.name.partition(CHILD)[0]
        self._windows = Windows(
            resources.store, settings_of(self.context), resources.wire, run, resources.endpoint.name
        )
        self._is_over_the_window = False

    def ask(self, request: Json) -> tuple[Json, HiddenTools]:
        """Return the model's response to a request, and the tools that its packet added."""
        resources = self._resources
        packet = self._prepare(request)
        started = 0.0

        def send() -> Steps[Json]:
            nonlocal started
            started = time.monotonic()
            response: Json = yield Work(functools.partial(resources.endpoint.send, packet.request))
            return response

        def shrink(claimed: Overflow) -> bool:
            nonlocal packet
            if overflow := claimed.less_echoes(packet.request):
                self._windows.learn(self.name, request, overflow, packet)
                packet = self._prepare(request, is_refused=True)
            return overflow is not None

        limits = RetryLimits(_MOST_OVERFLOWS, resources.retries)
        steps = send_with_retries(send, lambda overflow: Work(functools.partial(shrink, overflow)), limits)
        response, resends = complete(steps, self._perform)
        if resends.overflows:
            self._windows.confirm(self.name, request)
        elif self._is_over_the_window:
            self._windows.refute(self.name, request)
        self.context.observe(self._metered(response, packet), time.monotonic() - started, resends.total)
        if written := self.context.brief(packet, functools.partial(resources.endpoint.send, purpose="brief")):
            resources.tell(
                Progress("brief", self._ref, "the model is writing notes for the next checkpoint", written=written)
            )
        return response, HiddenTools(resources.wire.added_tools(request, packet.request), self.context.unwrap)

    def usage(self) -> Usage:
        return total_usage(spends_of(self.context), time.monotonic() - self._resources.began)

    def _perform(self, effect: Effect) -> object:
        if isinstance(effect, Work):
            return effect.function()
        assert isinstance(effect, Pause)
        said = f"{masked(str(effect.cause))}; trying again in {effect.seconds:.1f} s"
        self._resources.tell(Progress("retry", self._ref, said))
        self._resources.background.pause(effect.seconds)
        return None

    def _prepare(self, request: Json, is_refused: bool = False) -> Packet:
        resources = self._resources
        resources.background.pause()
        fitted = self._windows.settings(self.name, request, resources.endpoint.window(resources.wire.model(request)))
        try:
            packet, self._is_over_the_window = self._fitted_to(fitted).prepare(request), False
        except BudgetError:  # what we have learned may shrink a packet, but only the server may refuse it
            if is_refused or not fitted:
                raise
            packet, self._is_over_the_window = self._fitted_to({}).prepare(request), True
        if packet.verdict == "stop":
            raise Stopped(packet.handoff)
        if resources.watch:
            resources.tell(Progress("step", self._ref, packet=packet, usage=self.usage()))
        for warning in packet.warnings:
            resources.tell(Progress("warning", self._ref, warning))
        return packet

    def _fitted_to(self, fitted: dict[str, Any]) -> Context:
        if fitted != self._fitted:
            self.context, self._fitted = self._make(fitted), fitted
        return self.context

    def _metered(self, response: Json, packet: Packet) -> Json:
        """Where the server reports no usage, our own count goes on the bill."""
        if usage_of(response):
            return response
        written = sum(map(tokens.count, strings_in(self._resources.wire.reply_items(response))))
        return chat.reporting(packet.tokens, written)
