"""What each provider refuses, written without any of the product's code."""

import hashlib
import itertools
import json

from support import converse, gemini
from support.script import as_read, without_marks


class Refused(Exception):
    pass


def require(condition, reason):
    if not condition:
        raise Refused(reason)


def validate(wire, request, original=None):
    """With the original, also check that whatever is sent of the model's own output is whole."""
    try:
        json.dumps(request, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise Refused("a lone surrogate") from None
    if wire in ("gemini", "converse"):
        return _by_the_rules_of(gemini if wire == "gemini" else converse, request, original)
    {"chat": _chat, "responses": _responses, "anthropic": _anthropic}[wire](request)
    if original:
        _faithful(request, original)
    return None


def _by_the_rules_of(provider, request, original):
    try:
        provider.check(request)
        if original:
            provider.check_faithful(request, original)
    except provider.Invalid as error:
        raise Refused(str(error)) from None


def require_alternation(request):
    """As the chat templates of many local models do."""
    roles = [message["role"] for message in request["messages"]]
    roles = roles[1:] if roles[0] == "system" else roles
    require("system" not in roles, "a system message that is not first")
    turns = [role for role, group in itertools.groupby(roles) for _ in ([0] if role == "tool" else group)]
    require(turns[0] == "user", "the first turn is not the user's")
    require(all((role == "assistant") == bool(n % 2) for n, role in enumerate(turns)), "roles do not alternate")


def signature(request, upto=None):
    """What an Anthropic upstream binds a thinking block to."""
    if "modelId" in request:
        return converse.signature(request, upto)
    prefix = [request.get("system"), request.get("tools"), list(map(as_read, request["messages"][:upto]))]
    return "sig:" + hashlib.sha256(json.dumps(without_marks(prefix), sort_keys=True).encode()).hexdigest()


def _chat(request):
    waiting = []
    require(len(request.get("tools", [])) <= 128, "more than 128 tools")
    for place, message in enumerate(request["messages"]):
        if "claude" in str(request.get("model")):  # through OpenRouter or LiteLLM
            blocks = [*(message.get("reasoning_details") or []), *(message.get("thinking_blocks") or [])]
            require(all(b["signature"] == signature(request, place) for b in blocks), "bound to another conversation")
        require(message["role"] in ("system", "developer", "user", "assistant", "tool"), "an unknown role")
        require(message.get("content") != [], "empty content")
        if message["role"] == "tool":
            require(message["tool_call_id"] in waiting, "a result without its call")
            waiting.remove(message["tool_call_id"])
            parts = message["content"] if isinstance(message["content"], list) else []
            require(all(part["type"] == "text" for part in parts), "a tool message holds text only")
        else:
            require(not waiting, "a call without its result")
            waiting = [call["id"] for call in message.get("tool_calls") or []]
    require(not waiting, "a call without its result")
    require(any(message["role"] == "user" for message in request["messages"]), "no user message")


def _responses(request):
    items, waiting, called = request["input"], set(), set()
    for item, following in itertools.pairwise([*items, {}]):
        kind = item.get("type", "message")
        if kind == "reasoning":
            follows = following.get("type", "").endswith(("_call", "reasoning")) or following.get("role") == "assistant"
            require(follows and "id" in item and "summary" in item, "a reasoning item without its follower")
        elif kind.endswith("_call") and item.get("call_id"):
            called.add(item["call_id"])
            waiting |= set() if item.get("async") else {item["call_id"]}
        elif kind.endswith("_call_output"):
            require(item["call_id"] in called, "an output without its call")
            waiting.discard(item["call_id"])
        elif kind == "tool_search_output":
            require(item.get("call_id") in called | {None}, "loaded tools without their search")
            waiting.discard(item.get("call_id"))
        elif kind == "additional_tools":
            require(item["role"] == "developer" and item["tools"], "an item without tools, or not the developer's")
        elif kind == "compaction_trigger":
            require(not following, "a compaction trigger that is not last")
        elif kind == "message" and item["role"] != "assistant" and isinstance(item["content"], list):
            require(all(part["type"].startswith("input_") for part in item["content"]), "a part that is not input")
    require(not waiting, "a call without its output")


def _anthropic(request):
    messages = request["messages"]
    if token := request.get("resumption", {}).get("token"):
        paused = len(list(itertools.dropwhile(lambda message: message["role"] == "assistant", reversed(messages))))
        require(paused < len(messages) and token == signature(request, paused), "the paused request has changed")
    require(messages and (token or messages[-1]["role"] != "assistant"), "a prefill")
    waiting, running, ids = set(), set(), set()
    for place, message in enumerate(messages):
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        kinds = [block["type"] for block in blocks]
        require(blocks, "empty content")
        require(place or message["role"] == "user" or kinds[0] == "compaction", "the first turn is not the user's")
        if message["role"] == "system":
            after = messages[place + 1]["role"] if place + 1 < len(messages) else "assistant"
            require(messages[place - 1]["role"] != "assistant" and after != "user", "a misplaced system message")
        require("tool_result" not in kinds[kinds.count("tool_result") :], "a result after other blocks")
        for block in blocks:
            inner = block["content"] if isinstance(block.get("content"), list) else []
            require(all(each["text"].strip() for each in [block, *inner] if each["type"] == "text"), "empty text")
            if block["type"] == "tool_result":
                for alone in ("tool_reference", "search_result"):
                    require(len({each["type"] == alone for each in inner}) < 2, f"a {alone} beside other content")
                require(block["tool_use_id"] in waiting | running, "a result without its call")
                waiting.discard(block["tool_use_id"])
                (running.add if block.get("status") == "running" else running.discard)(block["tool_use_id"])
            elif block["type"].endswith("_tool_result"):
                require(block["tool_use_id"] in ids, "a server's result without its call")
            elif block["type"].endswith("tool_use"):
                require(block["id"] not in ids, "a call id used twice")
                ids.add(block["id"])
            elif block["type"] == "thinking":
                require("cache_control" not in block, "a marker on thinking")
                is_bound = block["signature"] == signature(request, place)
                require(is_bound or _is_deepseek(request), "bound to a different conversation")
        require(not _is_deepseek(request) or "tool_use" not in kinds or "thinking" in kinds, "a call without thinking")
        if message["role"] == "assistant" and place and messages[place - 1]["role"] == "assistant":  # they are one turn
            waiting |= {block["id"] for block in blocks if block["type"] == "tool_use"}
            continue
        require(not waiting, "a call without its result")
        waiting = {block["id"] for block in blocks if block["type"] == "tool_use"}
    lifetimes = [mark.get("ttl", "5m") for mark in _marks([request.get("tools"), request.get("system"), messages])]
    lifetimes += [request["cache_control"].get("ttl", "5m")] if "cache_control" in request else []
    require(len(lifetimes) <= 4, "more than four cache markers")
    require(lifetimes == sorted(lifetimes), "a 1h marker after a 5m one")


def _is_deepseek(request):
    return "deepseek" in str(request.get("model"))


def _marks(node):
    if isinstance(node, dict):
        yield from _marks(node.get("content"))
        yield from [node["cache_control"]] if "cache_control" in node else []
    elif isinstance(node, list):
        for item in node:
            yield from _marks(item)


def _faithful(request, original):
    key = "input" if "input" in original else "messages"
    require(list(request) == list(original), "fields were added, lost or reordered")
    for name in original.keys() - {key, "tools"}:
        require(request[name] == original[name], f"{name} was changed")
    require(request["tools"][: len(original["tools"])] == original["tools"], "a tool was changed")
    if original[key][0].get("role") == "system":
        require(request[key][0] == original[key][0], "the system prompt was changed")
    theirs = _turns(original[key])
    sent = _turns(_without_divider(request[key], original[key]))
    require(all(turn in theirs for turn in sent), "an assistant turn was split or changed")


def _without_divider(history, original):
    """Between a long task and the checkpoint stands the assistant's first sentence."""
    first = next((place for place, item in enumerate(history[:-1]) if _is_from_model(item)), None)
    if first is None or "[Checkpoint: " not in json.dumps(history[first + 1]):
        return history
    reply = history[first].get("content")
    is_theirs = isinstance(reply, str) and json.dumps(reply)[:-1] in json.dumps(_turns(original))
    is_divider = is_theirs and history[first].keys() == {"role", "content"}
    return history[:first] + history[first + 1 :] if is_divider else history


def _turns(history):
    """The model's turns, without the thinking blocks that may be dropped."""
    turns = []
    for from_model, items in itertools.groupby(history, _is_from_model):
        if from_model:
            turns.append([_unthinking(without_marks(item)) for item in items])
    return turns


def _is_from_model(item):
    return item.get("role") == "assistant" or item.get("type", "").endswith(("reasoning", "_call"))


def _unthinking(item):
    if not isinstance(item.get("content"), list):
        return item
    return item | {"content": [block for block in item["content"] if block["type"] != "thinking"]}
