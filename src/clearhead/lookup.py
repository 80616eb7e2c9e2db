"""Find the stored step that a request repeats, or else the one that it goes on from, and store the next."""

from __future__ import annotations

import dataclasses
import secrets
from collections.abc import Mapping
from typing import Any

import msgspec

from clearhead import guard, identity
from clearhead.conversation import Conversation
from clearhead.errors import StoreError
from clearhead.identity import Claimant, Slide
from clearhead.journal import caching
from clearhead.journal.branch import Branch
from clearhead.journal.journal import Frame, key_of, name_by_opening
from clearhead.packet import new_blobs
from clearhead.session import Session
from clearhead.step import Services, step
from clearhead.wire.plain import digest
from clearhead.wire.request import Reader, Request, items_of

# For about this long, an identical request without an id gets the same passages. Later, the sources are asked again.
_FRESH_SECONDS = 600


class Lookup:
    """Take one context's requests to their steps in the journal. Use it under the session's lock.

    `prefix` is the tenant's, and `id` the conversation's, if it has one. `is_personal` is whether a source may
    give each user different passages.
    """

    def __init__(self, services: Services, session: Session, prefix: str, id: str | None, is_personal: bool) -> None:
        self._services = services
        self._journal = session.journal
        self._session = session
        self._prefix = prefix
        self._id = id
        self._settings = settings = services.settings
        self.reader = Reader(settings.wire, settings.user_results)
        self._whole_reader = Reader(settings.wire, settings.user_results)
        """For a request with the messages that its client has dropped put back."""
        self.given_name = ""
        """The conversation's name, where the relay has found it from replies that the request does not hold."""
        self.scope = digest([prefix, settings.namespace and prefix + settings.namespace, id])
        """A hash of the tenant, the namespace and the id."""
        sources = digest([msgspec.to_builtins(settings.retrieval), services.source_set.names])[:12]
        self.sources = "" if is_personal else sources
        """A hash of where passages come from. Empty if a source may give each user different ones."""

    def take_step(self, request: Mapping[str, Any]) -> tuple[Conversation, Mapping[str, Any]]:
        """Return the conversation at a request's step, and the request with any dropped messages that were put back."""
        read, session = self.reader.read(request), self._session
        if not self._id:
            guard.limits.check_has_id(read, self._settings.limits)
        name = self.given_name or self.name_of(read)
        frame = self.frame_of(read)
        conversation = None
        while conversation is None:  # another process may decide this step first, and then its packet stands
            slide = identity.find_slide(self._journal, read, name, frame, self.scope, session.owns_steps) or Slide(name)
            whole = self._put_back(request, read, slide) if slide.may_put_back else request
            session.begin(slide.name)
            if whole is request:
                conversation = self._step(read, frame, slide)
            else:
                conversation = self._step(self._whole_reader.read(whole), frame, Slide(slide.name))
        session.end(conversation)
        return conversation, whole

    def name_of(self, request: Request) -> str:
        """Return the conversation's name in the store: its id, or else a hash of its first message."""
        return self._prefix + (self._id or name_by_opening(request.chain[:1], self._settings.namespace))

    def frame_of(self, request: Request) -> Frame:
        """Return the hashes of all besides the history that decides a request's packet."""
        whole = digest([self._services.settings_digest, request.wire.name, request.digests])
        prompt = digest(request.wire.personal(request.digests, request.values))
        return Frame(whole, self.sources, prompt, request.digests[request.wire.model_key][:8] if request.model else "")

    def _put_back(self, request: Mapping[str, Any], read: Request, slide: Slide) -> Mapping[str, Any]:
        """Return the request with the messages that its client has dropped."""
        assert slide.branch
        dropped = slice(slide.kept, slide.kept + slide.dropped)
        last = self._session.prepared()
        if last and last.branch.tip == slide.branch.tip:
            raws = [message.stored for message in last.messages[dropped]]
        else:
            digests = [arrival.digest for arrival in slide.branch.arrivals[dropped]]
            blobs = self._journal.store.blobs(slide.name, digests)
            raws = [blobs[each] for each in digests]
        items = items_of(request, read.wire)
        place = len(read.lead) + slide.kept
        return {**request, read.wire.history_key: [*items[:place], *raws, *items[place:]]}

    def _step(self, request: Request, frame: Frame, slide: Slide) -> Conversation | None:
        """Return the journalled step of an identical request, or a new one. None if another process was quicker."""
        journal, session = self._journal, self._session
        claimant = Claimant(journal, request, slide.name, frame)
        if salt := self._salt(claimant):
            frame = frame._replace(whole=digest([frame.whole, salt]))
        found = journal.retried(slide.name, request.chain, frame)
        if isinstance(found, Branch):
            return self._retried(request, slide.name, found)
        if session.owns_steps:
            start = journal.start(slide.name, request.chain, found)
        else:
            start = claimant.start(slide.branch, slide.is_sure)
        key = key_of(slide.name, request.chain, found)
        filed = [*identity.filed(request, self.scope, key), *caching.records(request, key)]
        start = start._replace(frame=found, also=filed, owner=session.owner)
        used = guard.limits.prior_usage(journal, start, session.owns_steps)
        decided = step(request, start, used, self._services, session.clock())
        blobs = new_blobs(decided, decided.first_new, decided.previous.envelope)
        branch = journal.commit(start, decided.branch, request.chain, decided.now, decided.events, blobs)
        return decided.committed(branch) if branch else None

    def _salt(self, claimant: Claimant) -> object:
        """Return what keeps a request from being taken for a retry of an identical one. None if it may be."""
        is_appended = self._id and claimant.request.wire.is_appended(claimant.request.values)
        if is_appended and (newest := self._journal.store.newest(claimant.name)):
            return newest.key  # the server appends each request, so none is a retry
        if self._session.owns_steps or not self._services.source_set.names:
            return None
        if not (self.sources or claimant.answered):
            return secrets.token_hex()  # it may be another user's, for whom a personal source finds other passages
        try:  # the passages of an older one may be out of date
            return self._session.clock() // _FRESH_SECONDS, [
                (each.id, each.text) for each in self._session.memory or ()
            ]
        except StoreError:  # the step is on a copy of the journal, and its search will report the fault
            return secrets.token_hex()

    def _retried(self, request: Request, name: str, branch: Branch) -> Conversation:
        """Return the conversation of a step that is sent again, with a stop if a limit has been reached since."""
        assert branch.envelope and branch.tip
        ours = self._journal.store.blobs(name, [branch.envelope.own_tools])[branch.envelope.own_tools]
        conversation = Conversation(request, branch, ours, branch.tip.time, self._services.cache)
        if not self._session.owns_steps:
            return conversation
        stop = guard.retried(conversation, self._journal, self._settings.limits, self._session.clock())
        return conversation.committed(dataclasses.replace(branch, sent=stop)) if stop else conversation
