"""A scripted model's replies as each provider writes them, whole and streamed. None of the product's code is used."""

import json
from dataclasses import dataclass, field

from support import converse, gemini
from support.validators import signature

OUTPUT_TOKENS = 7


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    """Pairs of a tool's name and its arguments."""
    thinking: bool = False
    extra: list = field(default_factory=list)
    """Blocks or items that come before the text, as given."""
    cut: bool = False
    fields: dict = field(default_factory=dict)
    """Of an Anthropic response, such as its container or another reason to stop."""
    gate: object = None
    """A `threading.Event`. The reply waits for it: a stream, after its first piece of text."""
    breaks: bool = False
    """The connection is dropped after the first piece of text."""


def call(tool, /, **arguments):
    return Reply(calls=[(tool, arguments)])


def whole(wire, reply, request, tag, prompt):
    """`tag` makes the ids; `prompt` is the count of input tokens to report."""
    calls = [(f"call_{tag}_{number}", name, arguments) for number, (name, arguments) in enumerate(reply.calls)]
    if wire == "converse":
        return converse.whole(reply, request, tag, prompt, calls, OUTPUT_TOKENS)
    if wire == "gemini":
        return gemini.whole(reply, request, tag, prompt, calls, OUTPUT_TOKENS)
    return {"chat": _chat, "responses": _responses, "anthropic": _anthropic}[wire](reply, request, tag, prompt, calls)


def streamed(wire, response, request):
    """The response's events, each as bytes."""
    if wire == "gemini":
        return gemini.events(gemini.chunks(response, pieces))
    if wire == "chat":
        return [frame(chunk) for chunk in _chat_chunks(response, request)] + [b"data: [DONE]\n\n"]
    if wire == "anthropic":
        return [frame(event, event["type"]) for event in _anthropic_events(response)]
    events = enumerate(_responses_events(response))
    return [frame(event | {"sequence_number": number}, event["type"]) for number, event in events]


def frame(data, name=None):
    return ((f"event: {name}\n" if name else "") + f"data: {json.dumps(data, ensure_ascii=False)}\n\n").encode()


def pieces(text):
    size = max(5, len(text) // 8)
    return [text[start : start + size] for start in range(0, len(text), size)]


def _chat(reply, request, tag, prompt, calls):
    message = {"role": "assistant", "content": reply.text or None, "refusal": None, "annotations": []}
    if reply.thinking:
        message["reasoning_content"] = f"thought {tag}"
    if calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for id, name, arguments in calls
        ]
    reason = "length" if reply.cut else "tool_calls" if calls else "stop"
    return {
        "id": f"chatcmpl-{tag}",
        "object": "chat.completion",
        "created": 1,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reason, "logprobs": None}],
        "usage": {"prompt_tokens": prompt, "completion_tokens": OUTPUT_TOKENS, "total_tokens": prompt + OUTPUT_TOKENS},
    }


def _chat_chunks(response, request):
    head = {key: response[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    choice = response["choices"][0]
    message, deltas = choice["message"], [{"role": "assistant", "content": ""}]
    for key in ("reasoning_content", "content"):
        deltas += [{key: piece} for piece in pieces(message.get(key) or "")]
    for index, each in enumerate(message.get("tool_calls", [])):
        deltas.append({"tool_calls": [each | {"index": index, "function": each["function"] | {"arguments": ""}}]})
        fragments = pieces(each["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in fragments]
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if request.get("stream_options", {}).get("include_usage"):
        yield head | {"choices": [], "usage": response["usage"]}


def _anthropic(reply, request, tag, prompt, calls):
    thought = {"type": "thinking", "thinking": f"thought {tag}", "signature": signature(request)}
    content = [thought] * reply.thinking + reply.extra + [{"type": "text", "text": reply.text}] * bool(reply.text)
    content += [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments in calls]
    return {
        "id": f"msg_{tag}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": content,
        "stop_reason": "max_tokens" if reply.cut else "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": prompt, "output_tokens": OUTPUT_TOKENS},
    } | reply.fields


def _anthropic_events(response):
    empty = {"content": [], "stop_reason": None, "container": None, "usage": response["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": response | empty}
    yield {"type": "ping"}
    for index, block in enumerate(response["content"]):
        start, deltas = block, []
        if block["type"] in ("text", "thinking"):
            kind = block["type"]
            start = block | {key: "" for key in (kind, "signature") if key in block}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind])]
            deltas += [{"type": "signature_delta", "signature": block["signature"]}] if kind == "thinking" else []
        elif "input" in block:
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(json.dumps(block["input"]))]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {key: response.get(key) for key in ("stop_reason", "stop_sequence", "stop_details", "container")}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield {"type": "message_stop"}


def _responses(reply, request, tag, prompt, calls):
    thought = {"type": "reasoning", "id": f"rs_{tag}", "summary": [], "encrypted_content": f"sealed {tag}"}
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    said = {"type": "message", "id": f"msg_{tag}", "role": "assistant", "status": "completed", "content": content}
    output = [thought] * reply.thinking + reply.extra + [said] * bool(reply.text)
    output += [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
        for id, name, arguments in calls
    ]
    return {
        "id": f"resp_{tag}",
        "object": "response",
        "created_at": 1,
        "model": request["model"],
        "status": "incomplete" if reply.cut else "completed",
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": request.get("tools", []),
        "usage": {
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": prompt + OUTPUT_TOKENS,
        },
    }


def _responses_events(response):
    for kind in ("response.created", "response.in_progress"):
        yield {"type": kind, "response": response | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        about = {"output_index": index, "item_id": item.get("id")}
        emptied = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
        yield {"type": "response.output_item.added", "output_index": index, "item": item | emptied}
        if item["type"] == "message":
            about, part = about | {"content_index": 0}, item["content"][0]
            yield {"type": "response.content_part.added", "part": part | {"text": ""}} | about
            for piece in pieces(part["text"]):
                yield {"type": "response.output_text.delta", "delta": piece, "logprobs": []} | about
            yield {"type": "response.output_text.done", "text": part["text"], "logprobs": []} | about
            yield {"type": "response.content_part.done", "part": part} | about
        elif item["type"] == "function_call":
            for piece in pieces(item["arguments"]):
                yield {"type": "response.function_call_arguments.delta", "delta": piece} | about
            yield {"type": "response.function_call_arguments.done", "arguments": item["arguments"]} | about
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}
