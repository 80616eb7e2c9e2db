"""Answer `context_recall` from a child's journal: `s1:e4` is its message e4, and `s1` with a query is all of it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from clearhead import prompts as common
from clearhead.conversation import Conversation, Piece
from clearhead.journal.journal import CHILD, Journal
from clearhead.journal.store import Store
from clearhead.prompts import agent as prompts
from clearhead.retrieval.recall import recall

_REF = re.compile(r"(s\d{1,9}(?::s\d{1,9}){0,8})(?::(.+))?", re.S)
_GOING_ON = re.compile(rf'(\[\.\.\. [^\n]{{1,80}}: {common.RECALL}\()(ref=")?(?!ref=)([^\n]{{1,500}})\Z')


class _Seen(Conversation):
    """A child's conversation, with its refs as the parent writes them."""

    path = ""

    def label(self, piece: Piece) -> str:
        return f"{self.path}:{super().label(piece)}"


def from_child(parent: Conversation, store: Store, name: str, arguments: Mapping[str, object], cap: int) -> str | None:
    """Answer a recall from a child that has reported on this branch. Return None if the ref is not within a child."""
    match = _REF.fullmatch(str(arguments.get("ref")).strip())
    if not match or not (match[2] or arguments.get("query") or ":" in match[1]):
        return None
    path, inner = match[1], match[2] or ""
    if not inner and not arguments.get("query"):  # the answer of a child's child, which the child holds
        path, _, inner = path.rpartition(":")
    conversation = parent
    for ref in path.split(":"):
        name += CHILD + ref.removeprefix("s")
        if ref not in conversation.branch.passages or (step := store.newest(name)) is None:
            return common.cannot_recall(prompts.no_such_child(path))
        conversation = seen = _Seen.restore(Journal(store), step)
        vars(seen)["path"] = path

    def within(marker: re.Match[str]) -> str:
        if not marker[2]:
            return f'{marker[1]}ref="{path}", {marker[3]}'
        return f'{marker[1]}ref="{path}:{marker[3].removeprefix(f"{path}:")}'

    return _GOING_ON.sub(within, recall(conversation, {**arguments, "ref": inner}, cap)[0])
