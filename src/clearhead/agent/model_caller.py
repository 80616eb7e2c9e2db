"""Get the model's reply to a history: prepare the packet, obey its verdict, send it, and try again if that may help."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

from clearhead.agent.endpoint import NoReply
from clearhead.agent.outfit import Outfit
from clearhead.agent.results import Progress, Usage, added_up
from clearhead.context import Context
from clearhead.errors import BudgetError, Stopped
from clearhead.hosting import settings_of, spends_of
from clearhead.journal.journal import CHILD
from clearhead.packet import Packet
from clearhead.relay.windows import Windows
from clearhead.text import strings_in, tokens
from clearhead.text.masking import masked
from clearhead.wire.formats import chat, usage_of
from clearhead.wire.message import HiddenTools
from clearhead.wire.plain import Json

Make = Callable[[dict[str, Any]], Context]
"""Gives the conversation's context, with these settings for the window that the server has."""

_MOST_OVERFLOWS = 2


class ModelCaller:
    def __init__(self, outfit: Outfit, make: Make, ref: str) -> None:
        self._outfit, self._make, self._ref = outfit, make, ref
        self._fitted: dict[str, Any] = {}
        self.context = make(self._fitted)
        self.name = self.context.name_of({})
        run = self.name.partition(CHILD)[0]
        self._windows = Windows(outfit.store, settings_of(self.context), outfit.wire, run, outfit.endpoint.name)
        self._is_over_the_window = False

    def ask(self, request: Json) -> tuple[Json, HiddenTools]:
        outfit, retries, overflows = self._outfit, 0, 0
        packet = self._prepare(request)
        while True:
            started = time.monotonic()
            try:
                response = outfit.endpoint.send(packet.request)
                break
            except NoReply as failure:
                overflow = failure.overflow and failure.overflow.less_echoes(packet.request)
                if overflow and overflows < _MOST_OVERFLOWS:
                    self._windows.learn(self.name, request, overflow, packet.tokens)
                    overflows, packet = overflows + 1, self._prepare(request, is_refused=True)
                    continue
                if retries >= outfit.retries or (pause := failure.pause(retries)) is None:
                    raise
                outfit.tell(Progress("retry", self._ref, f"{masked(str(failure))}; trying again in {pause:.1f} s"))
                outfit.background.pause(pause)
                retries += 1
        if overflows:
            self._windows.confirm(self.name, request)
        elif self._is_over_the_window:
            self._windows.refute(self.name, request)
        self.context.observe(self._metered(response, packet), time.monotonic() - started, retries + overflows)
        if written := self.context.brief(packet, functools.partial(outfit.endpoint.send, purpose="brief")):
            outfit.tell(
                Progress("brief", self._ref, "the model is writing notes for the next checkpoint", written=written)
            )
        return response, HiddenTools(outfit.wire.added_tools(request, packet.request), self.context.unwrap)

    def usage(self) -> Usage:
        return added_up(spends_of(self.context), time.monotonic() - self._outfit.began)

    def _prepare(self, request: Json, is_refused: bool = False) -> Packet:
        outfit = self._outfit
        outfit.background.pause()
        fitted = self._windows.settings(self.name, request, outfit.endpoint.window(outfit.wire.model(request)))
        try:
            packet, self._is_over_the_window = self._fitted_to(fitted).prepare(request), False
        except BudgetError:  # what we have learned may shrink a packet, but only the server may refuse it
            if is_refused or not fitted:
                raise
            packet, self._is_over_the_window = self._fitted_to({}).prepare(request), True
        if packet.verdict == "stop":
            raise Stopped(packet.handoff)
        if outfit.watch:
            outfit.tell(Progress("step", self._ref, packet=packet, usage=self.usage()))
        for warning in packet.warnings:
            outfit.tell(Progress("warning", self._ref, warning))
        return packet

    def _fitted_to(self, fitted: dict[str, Any]) -> Context:
        if fitted != self._fitted:
            self.context, self._fitted = self._make(fitted), fitted
        return self.context

    def _metered(self, response: Json, packet: Packet) -> Json:
        """Where the server reports no usage, our own count goes on the bill."""
        if usage_of(response):
            return response
        written = sum(map(tokens.count, strings_in(self._outfit.wire.reply_items(response))))
        return chat.reporting(packet.tokens, written)
