"""Which of our own tools a packet declares, and their answers."""

from __future__ import annotations

from collections.abc import Mapping

from clearhead import prompts
from clearhead.beliefs import updates
from clearhead.beliefs.memory import Memory
from clearhead.beliefs.state import page_of_claims
from clearhead.conversation import Conversation
from clearhead.journal.events import Event
from clearhead.policies import traits
from clearhead.prompts import beliefs
from clearhead.prompts.retrieval import recall_tool
from clearhead.retrieval.recall import recall
from clearhead.retrieval.sources import SourceSet
from clearhead.settings import Settings
from clearhead.wire.plain import Json

NAMES = (*prompts.OWN_TOOLS, prompts.CALL)


def declared(conversation: Conversation, settings: Settings, sources: list[str]) -> list[Json]:
    """Return the definitions of our tools. Empty if the request has no tools, since nothing would run ours."""
    request, tools = conversation.request, []
    theirs = request.tool_names
    if not settings.own_tools or not theirs or request.is_server_held:
        return []
    if not request.wire.takes_functions(request.values):
        return []
    if traits(settings).tracks_the_work:
        tools.append((prompts.UPDATE, beliefs.DESCRIPTION, beliefs.schema(bool(settings.namespace))))
    if traits(settings).leaves_out:
        tools.append((prompts.RECALL, *recall_tool(sources)))
    return [request.wire.tool(*tool) for tool in tools if tool[0] not in theirs]


def answer(
    conversation: Conversation,
    tool: str,
    arguments: Mapping[str, object],
    cap: int,
    memory: Memory | None,
    name: str,
    source_set: SourceSet,
) -> tuple[str, list[Event]]:
    """Return the result of `context_update` or `context_recall`, and the events that it causes."""
    if tool == prompts.UPDATE:
        return updates.answer(conversation, arguments, memory, name)
    if arguments.get("ref") == beliefs.STATE_REF:
        return page_of_claims(conversation, arguments.get("offset"), cap), []
    if conversation.messages or source_set.names:
        return recall(conversation, arguments, cap, source_set)
    return prompts.RECALL_EMPTY, []
