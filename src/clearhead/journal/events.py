"""The records of a journal. Their fields are the store's format: change them only with a migration."""

from __future__ import annotations

import fnmatch
from typing import Any, Literal

from msgspec import Struct

from clearhead.journal.claims import Authority, Update
from clearhead.prices import Usage
from clearhead.settings import ToolKind

Cause = Literal["request", "step", "model"]
Outcome = Literal["found", "conflict", "stale", "empty"]


class Rejection(Struct, frozen=True):
    """A candidate that a search found and did not show, and why."""

    source: str
    candidate: str
    """Its ref, document or address. The text of what was refused is not kept."""
    reason: str


class Search(Struct, frozen=True, tag="search"):
    """One search: what was asked of which sources, what was shown, and what was rejected."""

    cause: Cause
    query: str
    sources: tuple[str, ...]
    filters: dict[str, Any]
    outcome: Outcome
    shown: tuple[str, ...] = ()
    """Refs, of passages and of messages."""
    rejected: tuple[Rejection, ...] = ()
    failures: dict[str, str] = {}
    """Why a source gave no answer, by its name."""


Action = Literal["replace", "drop", "detach"]


class Step(Struct, frozen=True):
    """One request and its packet. Steps form a tree: a second child of the same parent is a fork."""

    key: str
    conversation: str
    parent: str
    """The key of the step whose history this one extends; empty for a first step."""
    number: int
    length: int
    head: str
    """The hash chain over its `length` messages."""
    frame: str
    """Hashes of its sources, its prompt and its model: see `Frame`."""
    time: float


class Envelope(Struct, frozen=True, tag="envelope"):
    """The request without its history. Logged when it changes; the values are digests of blobs."""

    wire: str
    fields: dict[str, str]
    own_tools: str
    settings: str
    user_results: bool
    kinds: dict[str, ToolKind] = {}
    """The kinds that the user has declared, by a tool's name or a pattern."""

    def kind_of(self, tool: str) -> ToolKind | None:
        matches = (kind for pattern, kind in self.kinds.items() if fnmatch.fnmatchcase(tool, pattern))
        return self.kinds.get(tool) or next(matches, None)


class Arrival(Struct, frozen=True, tag="arrival"):
    """The next message of the history. It keeps its ref through a fork."""

    ref: int
    digest: str


class Fork(Struct, frozen=True, tag="fork"):
    """Marks a step that branches off after an edit or a retry.

    `leaves` is the key of the last step that it abandons.
    """

    leaves: str


class Edit(Struct, frozen=True, tag="edit"):
    """How one part of a message is sent from now on. A later edit of the part replaces it."""

    ref: int
    part: int
    action: Action
    text: str
    rule: str
    forced: bool = False
    """Whether the rest of the packet called for it, and not the message alone."""
    is_citable: bool = False
    """Whether the text is sent in the part's own blocks, which a model can cite, and not as one plain block."""


class Restore(Struct, frozen=True, tag="restore"):
    """Withdraws the edit of a part, which pointed to an earlier result that is no longer in view."""

    ref: int
    part: int


class Label(Struct, frozen=True, tag="label"):
    """A part's authority, where it is not simply that of its channel, or the part holds what looks like an order."""

    ref: int
    part: int
    authority: Authority
    rule: str
    order: str = ""


class Note(Struct, frozen=True, tag="note"):
    """Text of ours that is sent at the end of a part, until the next checkpoint."""

    ref: int
    part: int
    kind: Literal["state", "evidence", "guard"]
    text: str
    tokens: int
    quoted: tuple[int, ...] = ()
    """Refs of the messages that its text draws on."""
    is_citable: bool = False
    """As for an `Edit`."""


class Passage(Struct, frozen=True, tag="passage"):
    """Text that came from a source outside the conversation, and was shown to the model."""

    ref: str
    source: str
    authority: Authority
    text: str
    date: str = ""
    metadata: dict[str, str] = {}


class Toolset(Struct, frozen=True, tag="toolset"):
    """The caller's tools that are not declared from now on."""

    held_back: tuple[str, ...]
    rule: str


class Spend(Struct, frozen=True, tag="spend"):
    """One call of a model, as its provider reported it."""

    purpose: Literal["step", "summariser", "child"]
    step: int
    model: str
    cached: int
    new: int
    output: int
    seconds: float | None = None
    retries: int = 0
    margin: float | None = None
    """How to count this model's tokens from now on, if the report told us."""

    @property
    def usage(self) -> Usage:
        return Usage(self.cached, self.new, self.output)


class Brief(Struct, frozen=True, tag="brief"):
    """A model's notes on the first `length` messages, or why there are none."""

    step: str
    """The key of the step that asked for it."""
    length: int
    text: str = ""
    needs: tuple[str, ...] = ()
    """What its writer wants fetched for the next steps."""
    is_tainted: bool = False
    """Whether its writer had read untrusted text."""
    fault: str = ""


class Checkpoint(Struct, frozen=True, tag="checkpoint"):
    """What is sent in place of the first `start` messages."""

    number: int
    method: str
    start: int
    newest: int
    """The ref of the newest message when it was made."""
    sections: tuple[str, ...]
    characters: int
    """The length of all the text that it folds."""
    evidence_tokens: int = 0
    pins: tuple[int, ...] = ()
    """Refs of folded messages that are still sent as messages."""
    attachments: tuple[tuple[int, int], ...] = ()
    """The ref and part of each picture or file that is still sent."""
    quoted: tuple[int, ...] = ()
    """Refs of the messages that its text draws on."""
    opening: int = 0
    """How many of the user's first messages are still sent whole before it."""
    reply: str = ""
    """The sentence of the assistant's that follows those."""
    carried: str = ""
    """What the policy wrote, for it to build on next time."""
    read_to: int = 0
    """The ref of the last message that the policy has read."""
    promoted: dict[str, str] = {}
    """For each result that is quoted as evidence, the reason."""
    brief_read: int = 0
    """How many messages the writer of its brief had read; 0 if it has none."""
    loaded: tuple[str, ...] = ()
    """The deferred tools that folded messages had loaded. They are declared as ordinary ones."""


class Tally(Struct, frozen=True, tag="tally"):
    """What the run had used before this step's packet. It stands just before the packet's own event."""

    steps: int
    tokens: int
    dollars: float
    unpriced: str | None
    """A model that was used, and that `dollars` leaves out."""
    since: float
    """The time of the first step."""
    cached: int
    new: int
    """With `cached`, our estimate of this step's input. It counts unless the provider's report replaces it."""


class Layers(Struct, frozen=True):
    """A packet's tokens by layer."""

    control: int
    state: int
    evidence: int
    history: int

    @property
    def total(self) -> int:
        return self.control + self.state + self.evidence + self.history


class Sent(Struct, frozen=True, tag="packet"):
    """The size and verdict of a step's packet. It is the last event of every step.

    What the packet left out follows from the edits and the checkpoint before it.
    """

    layers: Layers
    bytes: int
    budget: int
    checkpoint: int
    compaction: str = ""
    """Why this step was compacted, if it was."""
    unmanaged: bool = False
    warnings: tuple[str, ...] = ()
    handoff: str = ""
    """Set if the verdict is to stop."""
    enforce: bool = False
    asks: str = ""
    """The step's own key, if it asks for a brief."""
    brief_tokens: int = 0
    """What the briefs that this step took in had used."""

    @property
    def room(self) -> int:
        """What the control layer leaves of the budget."""
        return self.budget - self.layers.control


Event = (
    Envelope
    | Arrival
    | Fork
    | Edit
    | Label
    | Note
    | Passage
    | Search
    | Toolset
    | Spend
    | Update
    | Checkpoint
    | Sent
    | Restore
    | Tally
    | Brief
)
