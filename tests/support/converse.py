"""What Bedrock's Converse accepts and how it replies. None of the product's code is used.

The shapes are checked against botocore's service model. The other rules are from its documentation strings, and from
the errors that the service is reported to give.
"""

import functools
import hashlib
import itertools
import json
import re

_MOST = {"image": 20, "document": 5}


class Invalid(ValueError):
    pass


def require(condition, reason):
    if not condition:
        raise Invalid(reason)


def all_of(message, name):
    return [block[name] for block in message["content"] if name in block]


def without_marks(node):
    if isinstance(node, list):
        return [without_marks(each) for each in node if not (isinstance(each, dict) and "cachePoint" in each)]
    return {key: without_marks(each) for key, each in node.items()} if isinstance(node, dict) else node


def tools_of(request):
    return without_marks(request.get("toolConfig", {}).get("tools", []))


def results_in(message):
    """Each result's text, by call id."""
    blocks = message["content"] if isinstance(message.get("content"), list) else []
    results = (block["toolResult"] for block in blocks if "toolResult" in block)
    return {each["toolUseId"]: "".join(all_of(each, "text")) for each in results}


def signature(request, upto=None):
    """What Claude binds its reasoning to."""
    prefix = without_marks([request.get("system"), tools_of(request), request["messages"][:upto]])
    return "sig:" + hashlib.sha256(json.dumps(prefix, sort_keys=True, default=repr).encode()).hexdigest()


@functools.cache
def _shape(operation):
    import botocore.session

    return botocore.session.get_session().get_service_model("bedrock-runtime").operation_model(operation).input_shape


def check(request, operation="Converse"):
    from botocore.validate import ParamValidator

    report = ParamValidator().validate(request, _shape(operation))
    require(not report.has_errors(), report.generate_report())
    _check_limits({key: each for key, each in request.items() if key != "modelId"}, _shape(operation))
    messages, waiting, ids = request["messages"], [], set()
    roles = [message["role"] for message in messages if message["role"] != "system"]
    require(roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], "roles do not alternate from user to user")
    for place, message in enumerate(messages):
        _check_blocks(request, place)
        if message["role"] == "system":
            require(place and messages[place - 1]["role"] != "assistant", "a misplaced system message")
            continue
        results = all_of(message, "toolResult") if message["role"] == "user" else []
        require(sorted(each["toolUseId"] for each in results) == sorted(waiting), "results that are not the calls'")
        require(results == all_of({"content": message["content"][: len(results)]}, "toolResult") or not results, "late")
        if results and re.search("meta|mistral", request["modelId"]):
            require(not all_of(message, "text"), "conversation blocks and tool result blocks in the same turn")
        waiting = [each["toolUseId"] for each in all_of(message, "toolUse") if "type" not in each]
        require(ids.isdisjoint(waiting), "a call id used twice")
        ids.update(waiting)
    require(not ids or "toolConfig" in request, "tool blocks without a toolConfig")
    names = [each["name"] for tool in tools_of(request) for each in tool.values()]
    require(len(set(names)) == len(names), "a tool is declared twice")
    documents = [each["name"] for message in messages for each in all_of(message, "document")]
    require(len(set(documents)) == len(documents), "two documents with one name")
    lists = [request.get("toolConfig", {}).get("tools", []), request.get("system", [])]
    lists += [message["content"] for message in messages]
    lifetimes = [mark.get("ttl", "5m") for each in lists for mark in all_of({"content": each}, "cachePoint")]
    require(len(lifetimes) <= 4, "more than four cache markers")
    require(lifetimes == sorted(lifetimes), "a 1h marker after a 5m one")
    for before, block in (pair for each in lists for pair in itertools.pairwise([{"cachePoint": 0}, *each])):
        require("cachePoint" not in block or not before.keys() & {"cachePoint", "reasoningContent"}, "nothing to cache")


def _check_limits(value, shape):
    """botocore leaves these to the service."""
    if shape.type_name == "structure" and not shape.is_document_type:
        for key, each in value.items():
            _check_limits(each, shape.members[key])
    elif shape.type_name in ("list", "string"):
        require(len(value) <= shape.metadata.get("max", len(value)), f"{shape.name} is too long")
        require(value in shape.metadata.get("enum", [value]), f"a bad {shape.name}")
        require(re.fullmatch(shape.metadata["pattern"], value) if "pattern" in shape.metadata else True, shape.name)
        for each in value if shape.type_name == "list" else ():
            _check_limits(each, shape.member)


def _check_blocks(request, place):
    message = request["messages"][place]
    require(without_marks(message["content"]), "empty content")
    require(all(text.strip() for text in all_of(message, "text")), "blank text")
    for name, most in _MOST.items():
        require(len(all_of(message, name)) <= most * (message["role"] == "user"), f"too many of {name}")
    require(all_of(message, "text") or not all_of(message, "document"), "a document without text beside it")
    require(all(each["content"] for each in all_of(message, "toolResult") if each.get("status") == "error"), "no error")
    for reasoning in all_of(message, "reasoningContent"):
        if signed := reasoning.get("reasoningText", {}).get("signature"):
            require(signed == signature(request, place), "bound to a different conversation")


def check_faithful(request, original):
    """All but the history is as the caller gave it, and whatever is sent of the model's own output is whole."""
    require(list(request) == list(original), "fields were added, lost or reordered")
    for name in original.keys() - {"messages", "toolConfig"}:
        require(request[name] == original[name], f"{name} was changed")
    config, theirs = (each.get("toolConfig", {"tools": []}) for each in (request, original))
    require(config | {"tools": config["tools"][: len(theirs["tools"])]} == theirs, "a tool or the choice was changed")
    turns = _turns(original)
    require(all(turn in turns for turn in _turns(request)), "an assistant turn was split or changed")


def _turns(request):
    turns = (without_marks(each["content"]) for each in request["messages"] if each["role"] == "assistant")
    return [[block for block in turn if "reasoningContent" not in block] for turn in turns]


def whole(reply, request, tag, prompt, calls, output):
    thought = {"reasoningContent": {"reasoningText": {"text": f"thought {tag}", "signature": signature(request)}}}
    content = [thought] * reply.thinking + reply.extra + [{"text": reply.text}] * bool(reply.text)
    content += [{"toolUse": {"toolUseId": id, "name": name, "input": arguments}} for id, name, arguments in calls]
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": "max_tokens" if reply.cut else "tool_use" if calls else "end_turn",
        "usage": {"inputTokens": prompt, "outputTokens": output, "totalTokens": prompt + output},
        "metrics": {"latencyMs": 1},
    }


def events(response, pieces):
    """The name and data of each event of a response's stream."""
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(response["output"]["message"]["content"]):
        [(kind, value)], place = block.items(), {"contentBlockIndex": index}
        if kind == "text":
            deltas = [{"text": piece} for piece in pieces(value)]
        elif kind == "citationsContent":
            deltas = [*value["content"], *({"citation": each} for each in value["citations"])]
        elif kind == "reasoningContent":
            thought = value.get("reasoningText", value)
            deltas = [{kind: {"text": piece}} for piece in pieces(thought.get("text", ""))]
            deltas += [{kind: {key: each}} for key, each in thought.items() if key != "text"]
        else:
            start = {key: each for key, each in value.items() if key not in ("input", "content")}
            yield "contentBlockStart", place | {"start": {kind: start}}
            if kind == "toolUse":
                deltas = [{kind: {"input": piece}} for piece in pieces(json.dumps(value["input"]))]
            else:
                deltas = [{kind: value["content"]}]
        yield from (("contentBlockDelta", place | {"delta": delta}) for delta in deltas)
        yield "contentBlockStop", place
    yield "messageStop", {"stopReason": response["stopReason"]}
    yield "metadata", {key: response[key] for key in ("usage", "metrics")}
