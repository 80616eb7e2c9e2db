"""`Context`: one conversation's way through Clearhead."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Literal, Self

from clearhead import budget as budgets
from clearhead import guard, identity, own_tools, prompts, toolset, tracing
from clearhead.beliefs.holds import untrusted_values
from clearhead.beliefs.memory import COLLECTION, Memory
from clearhead.beliefs.updates import Beliefs
from clearhead.briefs.briefing import Assignment, Briefing
from clearhead.children.link import Member
from clearhead.children.recall import from_child
from clearhead.conversation import Conversation
from clearhead.errors import RequestError, SettingsError
from clearhead.explain.why import Explanation, why
from clearhead.intake import call_key
from clearhead.journal import retention
from clearhead.journal.asides import PendingEvents
from clearhead.journal.journal import CHILD, Journal, open_store, owner_anchor
from clearhead.journal.names import prefix_of
from clearhead.journal.sqlite_database import IN_MEMORY
from clearhead.journal.store import Records, Store
from clearhead.lookup import Lookup
from clearhead.packet import Packet, packet_of
from clearhead.policies import POLICIES, traits
from clearhead.policies.fold import Policy
from clearhead.policies.summariser import Function, Reply, Summariser
from clearhead.prompts.beliefs import not_recorded
from clearhead.retrieval.sources import Functions, SourceSet
from clearhead.session import Session
from clearhead.settings import fingerprint, load
from clearhead.shapers.output import Shaper
from clearhead.shaping import Shaping
from clearhead.step import Services
from clearhead.text import as_json, compact_json, mend
from clearhead.tool_search import calls
from clearhead.waiting import finished, started, within
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.message import Message
from clearhead.wire.plain import Json, plain, with_bytes

if TYPE_CHECKING:
    from clearhead.child_context import Child

_SMALLEST_PAGE = 100

Arguments = Mapping[str, Any] | str
"""A call's arguments, or the JSON text that the model wrote for them."""


class Context:
    """Turns each request of an agent into the packet to send instead. See `docs/reference/settings.md`."""

    def __init__(
        self,
        *,
        id: str | None = None,
        budget: int | None = None,
        store: str | os.PathLike[str] | Store | None = None,
        tenant: str | None = None,
        policy: str | Policy | None = None,
        summariser: Function | Mapping[str, object] | str | None = None,
        shapers: Sequence[Shaper] = (),
        sources: Functions = (),
        clock: Callable[[], float] = time.time,
        **settings: object,
    ) -> None:
        for key, value in (("id", id), ("tenant", tenant)):
            if value is not None and not (isinstance(value, str) and value and mend(value) == value):
                raise SettingsError(f"bad setting {key}: expected a string that is not empty, got {value!r}")
        if not isinstance(shapers, Sequence) or not all(map(callable, shapers)):
            raise SettingsError("bad setting shapers: expected a list of functions")
        self._given = settings | {"budget": budget, "tenant": tenant, "policy": policy, "summariser": summariser}
        self._given |= {"shapers": shapers, "sources": sources, "clock": clock}
        function, table = _split(summariser)
        self._is_lent = isinstance(store, Store)
        self._settings = chosen = load(
            budget=budget,
            store=None if self._is_lent else store,
            policy="belief" if isinstance(policy, Policy) else policy,
            summariser=table,
            **settings,
        )
        if traits(chosen).summarises and not (function or chosen.summariser.url):
            raise SettingsError(
                "the policy summary needs a summariser: give a function, or set summariser.url (not same)"
            )
        policy = policy if isinstance(policy, Policy) else POLICIES[chosen.policy]
        self._id = id
        self._clock = clock
        self._prefix = prefix_of(tenant)
        self._journal = Journal(store if isinstance(store, Store) else open_store(chosen.store))
        owns_steps = bool(id) or (not self._is_lent and chosen.store in (None, IN_MEMORY))
        namespace = chosen.namespace and self._prefix + chosen.namespace
        self._memory = Memory(self._journal.store.search_index, namespace, clock) if namespace else None
        owner: Records = [(owner_anchor(namespace), {})] if namespace else []
        self._session = Session(
            self._journal, self._prefix + id if id else None, owns_steps, clock, self._memory, owner
        )
        self._source_set = SourceSet(
            chosen, self._journal.store.search_index, sources, namespace and COLLECTION + namespace
        )
        self._member = Member(self._session, chosen)
        shaping = Shaping(chosen, tuple(shapers))
        writer = Summariser(chosen.summariser, function)
        has_briefs = policy is POLICIES["belief"] and bool(writer.window or chosen.summariser.same)
        self._briefing = Briefing(self._journal.store, shaping, writer, clock, self._prefix, has_briefs)
        self._due: tuple[Packet, Assignment] | None = None
        """The last packet, if it wants a brief from the agent's own model."""
        self._services = Services(
            chosen,
            fingerprint(chosen, policy.name),
            shaping,
            self._source_set,
            policy,
            self._briefing,
            owns_steps,
        )
        # A function may search what only the present user may see. A namespace says who that is.
        is_personal = bool(sources) and not namespace
        self._lookup = Lookup(self._services, self._session, self._prefix, id, is_personal)
        self._prune()

    def prepare(self, request: Mapping[str, Any]) -> Packet:
        """Return the packet to send in place of a request, which holds the whole history and is not changed."""
        with self._session.lock, tracing.step() as describe:
            self._prune()
            conversation, whole = self._lookup.take_step(request)
            packet = self._with_brief_assigned(conversation, packet_of(conversation, whole))
            describe(conversation, packet)
            return packet

    def brief(self, packet: Packet, send: Callable[[dict[str, Any]], object]) -> Future[object] | None:
        """If the packet wants a brief, have the agent's own model write it, in a thread. Call this once it is answered.

        `send` takes a request as it would take the packet's, and returns the response or its text. It may be async.
        """
        if (assignment := self._take_assignment(packet)) is None:
            return None
        wire = assignment.conversation.request.wire
        sent, history = wire.unstreamed(packet.request), wire.history_key
        sent[history] = with_bytes(plain(sent[history]))  # the caller may change its own messages meanwhile

        def write() -> Reply:
            request = assignment.request(sent)
            return assignment.reply_in(within(self._settings.summariser.timeout, lambda: finished(send(request))))

        return started(lambda: assignment.finish(write) if assignment.claim() else None)

    def observe(self, response: object, seconds: float | None = None, retries: int = 0) -> None:
        """Take the response to the last packet, as a dict or the SDK's object, to log its usage and learn from it."""
        body = plain(response)
        if not isinstance(body, dict):
            raise RequestError(f"a response is a dict or an SDK's object, not a {type(response).__name__}")
        with self._session.lock:
            last = self._session.prepared()
            if last is None or (tip := last.branch.tip) is None:
                raise RequestError("there is no packet that this could be the response to: call prepare first")
            reply = [] if self._session.owns_steps else _reply_in(body, last.request.wire)
            hashed = identity.print_of(reply) if reply else ""
            receipts = identity.receipts(reply, tip)
            with self._session.now() as conversation:
                spends = budgets.spends(conversation, body, seconds, retries)
                for spend in spends if self._session.owns_steps else ():
                    guard.limits.forward_late_usage(self._journal.store, tip, spend, conversation.now)
                self._session.set_aside(conversation, PendingEvents(spends, reply=hashed), also=receipts)

    def owns(self, name: str) -> bool:
        """Whether the last packet declared this tool as one of ours, which `answer` answers."""
        with self._session.lock:
            conversation = self._session.prepared()
            return conversation is not None and name in map(conversation.request.wire.tool_name, conversation.own_tools)

    def unwrap(self, name: str, arguments: Arguments) -> tuple[str, dict[str, Any]] | None:
        """Return the name and arguments of your own tool for a sound `context_call`. Run that, and send its result."""
        with self._session.lock:
            conversation = self._session.prepared() if name == prompts.CALL and self.owns(name) else None
            outcome = calls.unwrap(conversation, arguments) if conversation else None
            return outcome if isinstance(outcome, tuple) else None

    def answer(self, name: str, arguments: Arguments) -> str:
        """Return the result of one of our own tools."""
        if name not in own_tools.NAMES:
            raise RequestError(f"{name!r} is not one of Clearhead's tools, which are: {', '.join(own_tools.NAMES)}")
        if name in (prompts.TOOLS, prompts.CALL):
            with self._session.lock:
                return toolset.answer(self._session.prepared(), self._settings, name, arguments)
        if (parsed := _parsed(arguments)) is None:
            refusal = prompts.cannot_recall if name == prompts.RECALL else not_recorded
            return refusal(prompts.BAD_ARGUMENTS)
        with self._session.now() as conversation:
            room = budgets.plan(conversation, self._settings).room.tokens
            page = max(
                conversation.meter.unscale(min(self._services.shaping.flood_cap(room), room // 3)), _SMALLEST_PAGE
            )
            store = self._journal.store
            if name == prompts.RECALL and (text := from_child(conversation, store, self._session.name, parsed, page)):
                return text
            text, events = own_tools.answer(
                conversation, name, parsed, page, self._memory, self._session.name, self._source_set
            )
            self._session.set_aside(conversation, PendingEvents(tuple(events), call_key(name, parsed)))
            # An original comes back exactly, and `prepare` mends it. A model's own broken character is not echoed.
            return text if mend(written := compact_json(parsed)) == written else mend(text)

    def check(self, name: str, arguments: Arguments) -> Literal["allow", "repeat", "hold"]:
        """Say whether to run a call: `allow`, `repeat` if it is in vain, or `hold` for a person's approval."""
        name, parsed = self._called(name, arguments)
        with self._session.now() as conversation:
            if self._settings.for_tool(name).sensitive and untrusted_values(conversation, parsed):
                return "hold"
            if not self._session.has_acted and guard.loops.is_repeat(conversation, name, parsed):
                return "repeat"
            self._session.has_acted = True
            return "allow"

    def child(self, task: str, *, tools: Iterable[str] | None = None, share: float = 0.25) -> Child:
        """Return a subagent's fresh context: this one's rules, some of its tools, and a share of its limits."""
        from clearhead.child_context import Child  # it derives from this class

        with self._session.lock:
            link = self._member.spawn(task, tools, share)
            id = f"{self._session.name.removeprefix(self._prefix)}{CHILD}{link.number}"
            child = Child(link, self._given | {"id": id, "store": self._journal.store, "limits": link.limits})
            self._member.children.append(link)
            return child

    def why(self, text: str, step: int | None = None) -> Explanation:
        """Whether the model saw the text at a step, by default the last, and if not, what kept it out."""
        with self._session.lock:
            conversation = self._session.prepared()
            if conversation is None or conversation.branch.tip is None:
                raise RequestError("there is no step to explain yet: call prepare first")
            return why(self._journal.store, conversation.branch.tip, text, step)

    @property
    def beliefs(self) -> Beliefs:
        """The conversation's claims, to read and to write."""
        return Beliefs(self._session.for_program, self._memory)

    @property
    def memory(self) -> Memory:
        """The long-term memory of this context's namespace."""
        if self._memory is None:
            raise SettingsError("long-term memory is off: name a namespace, such as a customer or a project")
        return self._memory

    def name_of(self, request: Mapping[str, Any]) -> str:
        """Return the name that the request's conversation has in the store."""
        with self._session.lock:
            return self._prefix + self._id if self._id else self._lookup.name_of(self._lookup.reader.read(request))

    def close(self) -> None:
        """Release the store, unless it was given open. Every step is already written."""
        if not self._is_lent:
            self._journal.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _with_brief_assigned(self, conversation: Conversation, packet: Packet) -> Packet:
        self._due = None
        if packet.wants_brief and self._briefing.summariser.window:
            self._briefing.start_summariser(self._briefing.assignment(conversation))
            return dataclasses.replace(packet, wants_brief=False)
        if packet.wants_brief:
            self._due = packet, self._briefing.assignment(conversation)
        return packet

    def _take_assignment(self, packet: Packet) -> Assignment | None:
        with self._session.lock:
            if self._due is None or self._due[0] is not packet:
                return None
            (_, assignment), self._due = self._due, None
            return assignment

    def _prune(self) -> None:
        if self._settings.retain:
            retention.keep(self._journal.store, self._settings.retain, self._clock())

    def _called(self, name: str, arguments: Arguments) -> tuple[str, dict[str, Any]]:
        parsed = _parsed(arguments)
        return self.unwrap(name, arguments) or (name, {"input": arguments} if parsed is None else parsed)


def _split(summariser: Function | Mapping[str, object] | str | None) -> tuple[Function | None, object]:
    """Return the function, if there is one, and the table of settings."""
    if callable(summariser):
        return summariser, {"same": False}
    if isinstance(summariser, Mapping) and callable(function := summariser.get("function")):
        return function, {key: value for key, value in summariser.items() if key != "function"} | {"same": False}
    return None, summariser


def _reply_in(response: Json, wire: WireFormat) -> list[Message]:
    """Return a response's messages. There are none if it holds only usage, or is not in the request's format."""
    try:
        return list(map(wire.parse, wire.reply_items(response))) if wire.is_reply(response) else []
    except RequestError:
        return []


def _parsed(arguments: Arguments) -> dict[str, Any] | None:
    parsed = as_json(arguments or "{}") if isinstance(arguments, str) else plain(arguments)
    return parsed if isinstance(parsed, dict) else None
