"""`WireFormat`: all that the rest of Clearhead may ask about a provider's requests and responses.

A request's history is a list of *items*. Most are messages, and hold a list of *blocks*. A format must implement the
abstract methods, and overrides another only where its default does not fit.
"""

from __future__ import annotations

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from msgspec.structs import replace

from clearhead.errors import RequestError
from clearhead.prices import Usage
from clearhead.text import compact_json
from clearhead.wire.credentials import item_without_credentials, without_credentials
from clearhead.wire.formats.streams import Decoder, StreamJoiner
from clearhead.wire.harness import AIDERS_FILES
from clearhead.wire.message import Call, Change, Definition, HiddenTools, Message, Part, Path, Role
from clearhead.wire.plain import Json, copied, object_in, objects_in, plain

Body = Mapping[str, Any]
"""A request as a caller gave it. It may hold an SDK's objects, and has not been checked."""
REMOVED: Json = {}
"""Put in place of a block while a message is changed, so that the paths of the others stay true."""
# Other makers copy Claude's thinking blocks. Theirs outlast a change to the history, and some must come back.
_NOT_CLAUDE = re.compile(r"deepseek|kimi|moonshot|minimax|glm|mimo|qwen|gemini", re.IGNORECASE)

_CACHE_SECONDS = {"5m": 300, "1h": 3600}
"""How long the cache lasts, by the `ttl` of a marker."""


class Sdk(NamedTuple):
    """A client library that `wrap` takes."""

    package: str
    error: str
    """The name of the base class of its errors."""


class OverflowPhrases(NamedTuple):
    """Regular expressions for an error that refuses a prompt as too long."""

    signs: tuple[str, ...] = ()
    window: tuple[str, ...] = ()
    """Each has one group: the size of the window."""
    prompt: tuple[str, ...] = ()
    """Each has one group: the size of the prompt."""
    counts_reply: tuple[str, ...] = ()
    """Signs that the longest allowed reply must fit the window too."""


class Pin(NamedTuple):
    """What must still be sent when its message is folded. A later pin with the same key replaces an earlier one."""

    key: str
    raw: Json
    required: bool = True
    stands_alone: bool = True
    """If not, it is sent only ahead of a pin that needs it."""
    needs: str = ""
    """The key of such a pin."""
    joins: bool = False
    """Whether it is the user's, and so goes into the checkpoint's own message: roles may have to alternate."""


class Opening(NamedTuple):
    """What stands in for the folded messages: the checkpoint, what is kept beside it, and the cache markers nearby."""

    sections: Sequence[str]
    attachments: Sequence[Json]
    pins: Sequence[Json]
    folded_marks: Sequence[Json] = ()
    head_marks: Sequence[Json] = ()
    """The markers on the system prompt and the tools."""
    later_marks: Sequence[Json] = ()


class WireFormat(ABC):
    name: ClassVar[str]
    """The value of the setting `wire`. Stores keep it."""
    provider: ClassVar[str]
    """OpenTelemetry's `gen_ai.provider.name`."""
    path: ClassVar[str]
    """How the path of its endpoint ends."""
    is_versioned: ClassVar[bool] = True
    """Whether the provider's paths start with a version, such as `/v1`."""
    host: ClassVar[str] = ""
    """The provider's own server, which need not be asked for its window."""
    key_headers: ClassVar[tuple[str, ...]] = ("authorization",)
    telltale_header: ClassVar[str | None] = None
    """One that only this format's clients send."""
    sdk: ClassVar[Sdk | None] = None
    overflow_phrases: ClassVar[OverflowPhrases] = OverflowPhrases()
    caches_unasked: ClassVar[bool] = True
    """Whether the provider caches a request that has no cache marker."""
    most_tools: ClassVar[int | None] = None
    """How many the provider takes in one request."""
    names_results: ClassVar[bool] = False
    """Whether a result repeats the name of its call, so that `joined` has work to do even if we add no result."""

    model_key: ClassVar[str] = "model"
    history_key: ClassVar[str] = "messages"
    content_key: ClassVar[str] = "content"
    """Of a message's blocks."""
    tools_key: ClassVar[str] = "tools"
    system_key: ClassVar[str] = ""
    """Of the system prompt. Empty where that is a message."""
    prompt_keys: ClassVar[tuple[str, ...]]
    """The fields, other than the history and the tools, whose content the model reads."""
    reply_limit_keys: ClassVar[tuple[str, ...]] = ()
    """The fields that limit the reply's tokens. We write the first."""
    impersonal_keys: ClassVar[frozenset[str]] = frozenset()
    """The fields that steer a reply or label a request. One that is not listed may describe the user."""
    server_history_keys: ClassVar[tuple[str, ...]] = ()
    """The fields that can name a history which the provider holds."""
    output_key: ClassVar[str]
    """Of the list in a response that holds what the model wrote."""
    usage_key: ClassVar[str] = "usage"
    id_key: ClassVar[str] = "id"

    # Requests over HTTP

    def serves(self, path: str) -> bool:
        """Return whether a URL's path is this format's endpoint. Gateways put their own prefixes before it."""
        return path.rstrip("/").endswith(self.path)

    def takes(self, body: bytes) -> bool:
        """Return whether a body that is posted there is in this format. Any other is passed on as it is."""
        return True

    def from_http(self, body: Json, path: str) -> Json:
        """Return the request that a posted body stands for. It gains what only the path says, such as the model."""
        return body

    def to_http(self, request: Json) -> Json:
        """Return the body to post for a request: the reverse of `from_http`."""
        return request

    def path_for(self, request: Body) -> str:
        """Return the path, below the base URL, to post a request to."""
        return self.path

    def headers(self, key: str) -> dict[str, str]:
        """Return the headers that a request with this API key needs. The key may be empty."""
        return {"authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def error(self, message: str, status: int, code: str) -> Json:
        """Return the body of an error response."""

    def is_stream(self, request: Body, content_type: str) -> bool:
        """Return whether a successful response to a request is to be read as a stream."""
        return "event-stream" in content_type or (self.is_streamed(request) and "json" not in content_type)

    # Reading a request

    @abstractmethod
    def recognises(self, request: Body) -> bool:
        """Return whether a request is in this format. It is asked at every step, so it should decide early."""

    def fields(self, request: Body) -> Body:
        """Return a request's fields under the keys that this class names, however the caller has written them."""
        return request

    def model(self, request: Body) -> str:
        return str(request.get(self.model_key) or "")

    def given_history(self, request: Body) -> object:
        """Return what a request has for a history: a list, unless the request is wrong."""
        return request.get(self.history_key)

    def history(self, request: Body) -> list[Any]:
        """Return a new list of a request's items. It is empty if the request has no list of them."""
        items = self.given_history(request)
        return list(items) if isinstance(items, list | tuple) else []

    def is_lead(self, raw: Json) -> bool:
        """Return whether an item at the start of the history is part of the system prompt."""
        return False

    def lead_count(self, items: Sequence[Any]) -> int:
        """Return how many items at the start are part of the system prompt. They may not have been checked yet."""
        return sum(1 for _ in itertools.takewhile(lambda item: isinstance(item, dict) and self.is_lead(item), items))

    def reply_tokens(self, request: Body) -> int | None:
        """Return a request's limit on its reply."""
        return next((value for key in self.reply_limit_keys if isinstance(value := request.get(key), int)), None)

    def is_streamed(self, request: Body) -> bool:
        return bool(request.get("stream"))

    def is_structured(self, request: Body) -> bool:
        """Return whether the reply's text must be one JSON document."""
        return False

    def allows_prose(self, request: Body) -> bool:
        """Return whether the model is free to answer in paragraphs, and has no tools that act at the provider."""
        return True

    def can_hide(self, request: Body) -> bool:
        """Return whether we get to see the one reply to a request, so that the model can be given our tools."""
        return True

    def personal(self, fields: Body, request: Body) -> Json:
        """Return those of the fields that may tell one user from another. Their values may be hashes."""
        return {key: value for key, value in fields.items() if key not in self.impersonal_keys}

    def without_credentials(self, request: Json) -> Json:
        """Return a copy of a checked request, to be shown, with a marker in place of each credential."""
        history = list(map(item_without_credentials, request[self.history_key]))
        fields: Json = without_credentials(request | {self.history_key: []})
        return fields | {self.history_key: history}

    # Writing a request

    def blank(self, model: str, reply_tokens: int | None) -> Json:
        """Return a request with an empty history."""
        limit = {self.reply_limit_keys[0]: reply_tokens} if reply_tokens else {}
        return {self.model_key: model, self.history_key: [], **limit}

    @abstractmethod
    def instructed(self, request: Body, text: str) -> Json:
        """Return the request with this text at the end of its system prompt."""

    def extended(self, request: Body, items: Sequence[Json]) -> Json:
        """Return the request with these items at the end of its history."""
        return {**request, self.history_key: [*self.history(request), *items]}

    def next_round(self, request: Body, response: Json, items: Sequence[Json]) -> Json:
        """Return the request that goes on from a response, whose items and their results are these."""
        return self.extended(request, items)

    def is_resuming(self, request: Body) -> bool:
        """Return whether a request has a token that holds only if the last one is repeated, with its reply added."""
        return False

    def unstreamed(self, request: Body) -> Json:
        """Return a copy of the request that asks for its response in one piece."""
        return {key: value for key, value in request.items() if key != "stream"}

    def asking_for_usage(self, request: Json) -> Json:
        """Return the request, changed if need be so that its response reports the usage."""
        return request

    def refuses_usage(self, error: bytes) -> bool:
        """Return whether an error response objects to what `asking_for_usage` added."""
        return False

    # Reading an item

    @abstractmethod
    def parse(self, raw: Json) -> Message:
        """Return an item as a `Message`. Raise `RequestError` if it is malformed."""

    def message(self, role: Role, parts: tuple[Part, ...], raw: Json) -> Message:
        """Return an item with its parts. One that holds a result has the role `tool`, whatever its own."""
        return Message("tool" if any(part.kind == "result" for part in parts) else role, parts, raw, self)

    def paired(self, message: Message, previous: Message) -> Message:
        """Return a message with each result's `call_id`, where it takes the message before to tell."""
        return message

    def as_result(self, message: Message) -> Message:
        """Return a user's message read as a tool's result, for the setting `user_results`."""
        parts = (replace(part, kind="result") if part.kind == "text" else part for part in message.parts)
        return Message("tool", tuple(parts), message.raw, self)

    def canonical(self, raw: Json) -> Json:
        """Return one layout for all the ways in which clients write the same item. It is hashed."""
        return raw

    def has_user_role(self, raw: Json) -> bool:
        """Return whether the provider takes an item for the user's, as it may one that holds results."""
        return raw.get("role") == "user"

    def speaker(self, raw: Json) -> object:
        """Return the name that a message gives for its author, if it has one."""
        return None

    def ids(self, raw: Json) -> list[Any]:
        """Return the ids and signatures in an item of a reply, other than its calls' ids."""
        return self.seals(raw)

    def binds_thinking(self, model: str) -> bool:
        """Return whether a model's thinking blocks are signed over all before them. An alias may stand for Claude."""
        return "claude" in model.lower() or not _NOT_CLAUDE.search(model)

    def seals(self, raw: Json) -> list[Any]:
        """Return what tells an item's reasoning from that of another reply with the same words."""
        return []

    # Writing and changing an item

    @abstractmethod
    def text_block(self, text: str) -> Json: ...

    def text_message(self, role: Literal["user", "assistant"], text: str) -> Json:
        return {"role": role, self.content_key: [self.text_block(text)]}

    def as_blocks(self, content: str | list[Json] | None) -> list[Json]:
        return content if isinstance(content, list) else [self.text_block(content)] if content else []

    def attachment(self, message: Message, part: int) -> Json:
        """Return a copy of a part's block, to be sent beside a checkpoint."""
        block: Json = self.unmarked(_at(message.raw, message.parts[part].path))
        return block

    def change(self, message: Message, changes: tuple[Change, ...]) -> Message:
        """Return the message as it is sent. All that the changes do not name stays as it is."""
        if not (changes := tuple(change for change in changes if message.parts[change.part].path)):
            return message
        if message.changed is None or message.changed[0] != changes:
            raw = copied(message.raw)
            for change in changes:
                part = replace(message.parts[change.part], is_citable=change.is_citable)
                holder, key = _at(raw, part.path[:-1]), part.path[-1]
                holder[key] = REMOVED if change.action == "drop" else self.rewritten(holder, key, part, change.text)
            detached = [message.parts[change.part].path for change in changes if change.action == "detach"]
            raw = _pruned(self.detach(raw, detached) if detached else raw)
            is_empty = raw.get(self.content_key) == [] or _only_thinks(message)
            if is_empty and (fillers := [change.text for change in changes if change.text]):
                raw[self.content_key] = [self.text_block(fillers[0])]
            message.changed = changes, self.parse(raw)
        return message.changed[1]

    def rewritten(self, holder: Any, key: str | int, part: Part, text: str) -> object:
        """Return what to put at the end of a part's path, `holder[key]`, so that the part has this text."""
        return self.text_block(text) if part.kind in ("media", "document") else text

    def detach(self, raw: Json, paths: Sequence[Path]) -> Json:
        """Return the item with the results at these paths turned into a user's content, as their calls are gone."""
        return {"role": "user", self.content_key: [block for path in paths for block in self.as_blocks(_at(raw, path))]}

    # Checkpoints

    def pin(self, message: Message) -> Pin | None:
        """Return what must still be sent of a message once it is folded."""
        if message.role == "user" and any(
            part.text.startswith(AIDERS_FILES) for part in message.parts[:1] if part.kind == "text"
        ):
            # A model that saw part of a file would write back only that.
            return Pin(message.digest, message.unmarked, joins=True)
        return Pin(message.digest, message.unmarked, required=False) if message.role == "system" else None

    def takes_bare_reply(self, history: Sequence[Message]) -> bool:
        """Return whether a checkpoint may follow a turn of the assistant's that is only text."""
        return False

    def takes_together(self, parts: Sequence[Part]) -> bool:
        """Return whether one message may hold all these parts."""
        return True

    def open_with(self, opening: Opening, users: list[Json]) -> list[Json]:
        """Return a checkpoint's messages and the user's that follow. It joins the first, as some servers demand."""
        follower = users[0] if users else {"role": "user"}
        theirs = self.as_blocks(follower.get(self.content_key))
        content = [self.text_block("\n\n".join(opening.sections)), *opening.attachments, *theirs]
        return [*opening.pins, follower | {self.content_key: content}, *users[1:]]

    # Cache markers. Clients move them at every step, so they are no part of an item's identity.

    def marks_in(self, node: object) -> list[Json]:
        """Return the markers of an item, a block, a field or a list of them, in order."""
        return []

    def is_marked(self, node: object) -> bool:
        """Return whether `unmarked` would take anything out."""
        return bool(self.marks_in(node))

    def unmarked(self, node: object) -> Any:
        """Return a copy without markers."""
        return plain(node)

    def automatic_marks(self, request: Body) -> list[Json]:
        """Return the markers that the request asks the provider to put at the history's end."""
        return []

    def cache_seconds(self, marks: list[Json]) -> int | None:
        """Return how long the longest-lived of these cache entries lasts, if the markers say."""
        return None

    # Tools

    @abstractmethod
    def tool(self, name: str, description: str, schema: Json) -> Json:
        """Return the declaration of a function."""

    @abstractmethod
    def tool_name(self, tool: Json) -> str: ...

    @abstractmethod
    def definition(self, tool: Json) -> Definition | None:
        """Return what a plain function declares. None for any other tool, which has no JSON arguments."""

    def tool_text(self, tool: Json) -> str:
        """Return the text by which a tool is counted and searched."""
        return compact_json(self.unmarked(tool))

    def tools(self, request: Body) -> Sequence[Any]:
        """Return a request's tools, one entry for each, however its field nests them."""
        return request.get(self.tools_key) or []

    def with_tools(self, request: Body, tools: list[Any]) -> Json:
        """Return the request with these tools in place of its own."""
        return {**request, self.tools_key: tools}

    def without_tools(self, request: Body) -> Json:
        """Return the request with no tools, and none of the fields that need some."""
        return {key: value for key, value in request.items() if key != self.tools_key}

    def has_tools(self, request: Body, items: Iterable[Message]) -> bool:
        """Return whether the model can call anything."""
        return bool(self.tools(request))

    def item_tools(self, items: Iterable[Any]) -> list[Json]:
        """Return the tools that these items of a history declare. The items may not have been checked."""
        return []

    def takes_functions(self, request: Body) -> bool:
        """Return whether the provider accepts functions of ours beside the tools that a request has."""
        return True

    def chosen_tools(self, request: Body) -> Iterable[str]:
        """Return the names of the tools that a request forces or allows."""
        return ()

    def may_call(self, request: Body, name: str) -> bool:
        """Return whether a request leaves the model free to call a tool that is declared."""
        chosen = list(self.chosen_tools(request))
        return not chosen or name in chosen

    def tool_mark(self, tool: Json) -> Json:
        """Return the fields of a tool that are a cache marker."""
        return {}

    def read_only_hint(self, tool: Json) -> bool | None:
        """Return whether a tool only reads, if its declaration says."""
        return None

    def built_in_type(self, tool: Json) -> str:
        """Return the type of a tool that the provider defines. Empty for one of the caller's."""
        return ""

    def is_deferred(self, tool: Json) -> bool:
        """Return whether the provider shows a tool to the model only once a message has loaded it."""
        return False

    def undeferred(self, tool: Json) -> Json:
        """Return a tool as one that the model sees from the start."""
        return tool

    def is_deferring(self, tools: Sequence[Json]) -> bool:
        """Return whether the provider is asked to load tools on demand itself."""
        return any(map(self.is_deferred, tools))

    def added_tools(self, request: Body, sent: Body) -> frozenset[str]:
        """Return the names of the tools that a packet has and its request has not."""
        tools = ([*self.tools(each), *self.item_tools(self.history(each))] for each in (request, sent))
        theirs, all_sent = (set(map(self.tool_name, each)) for each in tools)
        return frozenset(all_sent - theirs)

    # Reading a response

    def is_reply(self, response: Json) -> bool:
        """Return whether a response holds a reply. Some gateways send an error with the status 200."""
        output = response.get(self.output_key)
        return isinstance(output, list) and all(isinstance(each, dict) for each in output) and not response.get("error")

    @abstractmethod
    def reply_items(self, response: Json) -> list[Json]:
        """Return the items that stand for a response in the next request's history."""

    @abstractmethod
    def is_cut(self, response: Json) -> bool:
        """Return whether the model was stopped before it had finished."""

    @abstractmethod
    def usage(self, response: Json) -> Usage | None:
        """Return the tokens that a response reports. None if it reports none in this format."""

    def prompt_tokens(self, response: Json) -> int | None:
        """Return the size that a response reports for its request alone. None if the provider has changed it."""
        return usage.cached + usage.new if (usage := self.usage(response)) else None

    def reply_text(self, items: Sequence[Json]) -> str:
        return "".join(part.text for item in items for part in self.parse(item).parts if part.kind == "text")

    def open_calls(self, items: Sequence[Json]) -> list[Call]:
        """Return the calls in a reply that the provider does not answer itself."""
        parts = [part for item in items for part in self.parse(item).parts]
        answered = {part.call_id for part in parts if part.kind != "call" and part.call_id}
        calls = (part for part in parts if part.kind == "call" and not part.server)
        return [Call(part.call_id, part.name, part.text) for part in calls if part.call_id not in answered]

    @abstractmethod
    def result_items(self, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        """Return the items that answer these calls."""

    # Hiding the calls to our own tools from a client

    @abstractmethod
    def call_in(self, raw: Json) -> Call | None:
        """Return the call to a client's function that an item, block or entry is, if it is one."""

    @abstractmethod
    def renamed(self, raw: Json, name: str, arguments: Json) -> Json:
        """Return such a call with another name and other arguments."""

    def with_calls(self, items: Sequence[Json], change: Callable[[Json], Json]) -> list[Json]:
        """Return the items, with `change` applied at each place where a call can be. By default, that is any block."""
        return [item | {self.content_key: list(map(change, objects_in(item, self.content_key)))} for item in items]

    @abstractmethod
    def merged(self, responses: Sequence[Json], hidden: Sequence[HiddenTools]) -> Json:
        """Return the last round's response, with all that the client may see of each round."""

    @abstractmethod
    def joiner(self, request: Body) -> StreamJoiner:
        """Return what joins the streams of this request's rounds into one."""

    def decoder(self) -> Decoder:
        """Return what splits one stream's bytes into events."""
        return Decoder()

    def visible(self, raws: Sequence[Json], hidden: HiddenTools) -> list[Json]:
        """Return these items, blocks or entries as the client sees them."""
        shown = []
        for raw in raws:
            call = self.call_in(raw)
            if call is None or call.name not in hidden.names:
                shown.append(raw)
            elif real := hidden.unwrap(call.name, call.arguments):
                shown.append(self.renamed(raw, *real))
        return shown

    def visible_output(self, responses: Sequence[Json], hidden: Sequence[HiddenTools]) -> list[Json]:
        """Return all that the client sees under the `output_key` of each round's response."""
        rounds = zip(responses, hidden, strict=True)
        return [raw for response, ours in rounds for raw in self.visible(objects_in(response, self.output_key), ours)]

    def as_echoed(self, items: Sequence[Json], echo: Sequence[Json]) -> list[Json]:
        """Return the model's own items, with the arguments that the client's copy of them has."""
        theirs: dict[tuple[str, str], Json] = {}

        def note(raw: Json) -> Json:
            if call := self.call_in(raw):
                theirs[call.id, call.name] = raw
            return raw

        def adopt(raw: Json) -> Json:
            call = self.call_in(raw)
            echoed = self.call_in(theirs.get((call.id, call.name), {})) if call else None
            arguments = object_in(echoed.arguments) if echoed else None
            is_changed = call and arguments is not None and arguments != object_in(call.arguments)
            return self.renamed(raw, call.name, arguments or {}) if call and is_changed else raw

        self.with_calls(echo, note)
        return self.with_calls(items, adopt)

    def joined(self, calls: Sequence[Call], ours: Sequence[Json], theirs: Sequence[Json]) -> list[Json]:
        """Return our results among the items that the client sent next. By default, all share one user's message."""
        if not ours or not theirs or not self.has_user_role(theirs[0]):
            return [*ours, *theirs]
        content = [*ours[0][self.content_key], *self.as_blocks(theirs[0].get(self.content_key))]
        return [theirs[0] | {self.content_key: content}, *theirs[1:]]

    # Histories that the provider holds

    def is_server_held(self, request: Body, messages: Sequence[Message]) -> bool:
        """Return whether the provider holds a part of the history, so that we cannot rewrite it."""
        return False

    def is_appended(self, request: Body) -> bool:
        """Return whether the provider adds the request to a history of its own, so that an equal one is no retry."""
        return False

    def is_held(self, response: Json) -> bool:
        """Return whether a later request may go on from this response by its id."""
        return False

    def continued_id(self, request: Body) -> str:
        """Return the id of the response that a request goes on from, if it names one."""
        return ""

    def first_references(self, items: Sequence[Any]) -> dict[int, str]:
        """Return, by their places, the ids in the first reply that a client has echoed as references."""
        return {}

    def continuing(self, request: Body, id: str, results: Sequence[Json]) -> Json:
        """Return the request, going on from another response and with these results first."""
        return dict(request)


def role_of(raw: Json, roles: Mapping[str, Role]) -> Role:
    """Return the role of a message, given the roles that its format has."""
    if (role := roles.get(str(raw.get("role")))) is None:
        raise RequestError(f"the role must be one of {', '.join(roles)}, not {raw.get('role')!r}")
    return role


def stops_only_at_words(stops: Iterable[object]) -> bool:
    """Return whether each stop sequence has a letter. One such as a blank line would cut prose short."""
    return all(any(map(str.isalpha, str(stop))) for stop in stops)


def longest_lifetime(controls: Iterable[Json]) -> int | None:
    """Return the seconds of the longest `ttl` in these markers' settings. None if there is none, or one is unknown."""
    lifetimes = [_CACHE_SECONDS.get(str(control.get("ttl", "5m")), 0) for control in controls]
    return max(lifetimes) if lifetimes and all(lifetimes) else None


def with_texts_replaced(content: list[Json], texts: Sequence[int], blocks: Mapping[int, Json]) -> list[Json]:
    """Put new blocks in place of a result's text blocks, which are at the places `texts`. Return the changed list.

    `blocks` are by their number among the text blocks. Where there were none, the first is added at the end.
    """
    for number, place in enumerate(texts):
        content[place] = blocks.get(number, REMOVED)
    if not texts:
        content.append(blocks[0])
    return content


def _at(node: Any, path: Path) -> Any:
    for step in path:
        node = node[step]
    return node


def _only_thinks(message: Message) -> bool:
    said = (part for part in message.parts if part.kind != "thinking" and (part.kind != "text" or part.text))
    return message.role == "assistant" and not any(True for _ in said)


def _pruned(node: Any) -> Any:
    if isinstance(node, list):
        return [_pruned(item) for item in node if item is not REMOVED]
    if isinstance(node, dict):
        return {key: _pruned(item) for key, item in node.items() if item is not REMOVED}
    return node
