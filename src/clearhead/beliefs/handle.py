"""`context.beliefs`: the program's way to read and write the state."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import get_args

from clearhead.beliefs import writing
from clearhead.beliefs.gate import Refused
from clearhead.beliefs.memory import Memory
from clearhead.beliefs.state import claims_of
from clearhead.conversation import Conversation
from clearhead.errors import RequestError
from clearhead.journal.claims import Claim, Kind, Progress, Revision, Update
from clearhead.prompts import beliefs as prompts

Session = Callable[[bool], AbstractContextManager[tuple[Conversation, str, Callable[[Update], None]]]]
"""Gives the conversation as it now stands, its name, and a function that journals an update, if one is announced."""

_KINDS = f"; the kinds are {', '.join(get_args(Kind))}"


class Beliefs:
    """Iterate over it for the current claims. `docs/reference/beliefs.md` has the rules."""

    def __init__(self, session: Session, memory: Memory | None) -> None:
        self._session, self._memory = session, memory

    def __iter__(self) -> Iterator[Claim]:
        with self._session(False) as (conversation, _, _):
            return iter([claim for claim in claims_of(conversation) if claim.current])

    def __getitem__(self, id: str) -> Claim:
        """A claim by its id, even a superseded one."""
        with self._session(False) as (conversation, _, _):
            if (claim := next((each for each in claims_of(conversation) if each.id == id), None)) is None:
                raise RequestError(prompts.no_such_claim(id))
            return claim

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def updates(self) -> list[Update]:
        with self._session(False) as (conversation, _, _):
            return conversation.branch.of(Update)

    def add(
        self,
        kind: Kind,
        text: str = "",
        *,
        quote: str = "",
        ref: str = "",
        about: str = "",
        progress: Progress | None = None,
        replaces: str = "",
    ) -> Revision:
        """Returns the claim as it is held, and why. Only messages that have been through `prepare` can be quoted."""
        return self._write(
            kind=kind, text=text, quote=quote, ref=ref, about=about, progress=progress, replaces=replaces
        )

    def close(self, id: str) -> Revision:
        """Mark a question answered, a blocker cleared, or any other claim superseded."""
        return self._write(replaces=id)

    def remember(self, id: str, reason: str) -> None:
        """Promote a claim to long-term memory."""
        claim = self[id]
        with self._session(True) as (conversation, name, record):
            try:
                revision = Revision(claim, "remembered", reason)
                record(writing.remember(conversation, self._memory, revision, "program", name))
            except Refused as refusal:
                raise RequestError(f"cannot remember {id}: {refusal}") from None

    def _write(self, **fields: object) -> Revision:
        with self._session(True) as (conversation, name, record):
            try:
                proposal = writing.proposal_of(fields)
                update = writing.write(conversation, proposal, "program", len(conversation.messages))
            except Refused as refusal:
                raise RequestError(f"bad claim: {refusal}" + _KINDS * ("enum" in str(refusal))) from None
            writing.withdraw_memories(self._memory, update.revisions, name)
            record(update)
            return update.revisions[0]
