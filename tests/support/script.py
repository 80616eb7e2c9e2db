"""A scripted agent that writes the same conversation in any format."""

import base64
import copy
import io
import json
import random

from PIL import Image

from support import converse, gemini

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOLS = ("bash", "read_file", "write_file")
WORDS = ["order", "cache", "parse", "value", "queue", "naïve", "заказ", "注文", "🙂", "load_config", "src/app/main.py"]


class Script:
    def __init__(self, wire, task="Find out why the order totals are wrong.", system="You are a careful engineer."):
        self.wire, self.system, self.model = wire, system, "gpt-4o"
        self.history, self.extra, self.calls = [], {}, 0
        self.user(task)

    def user(self, text, *blocks):
        if self.wire == "gemini":  # its roles alternate, so the user's words join any results
            earlier = self.history.pop()["parts"] if self.history and self.history[-1]["role"] == "user" else []
            self.history.append({"role": "user", "parts": [*earlier, {"text": text}, *blocks]})
            return self
        if self.wire == "converse":  # as do Converse's
            earlier = self.history.pop()["content"] if self.history and self.history[-1]["role"] == "user" else []
            self.history.append({"role": "user", "content": [*earlier, {"text": text}, *blocks]})
            return self
        kind = "input_text" if self.wire == "responses" else "text"
        self.history.append({"role": "user", "content": [{"type": kind, "text": text}, *blocks] if blocks else text})
        return self

    def say(self, text):
        if self.wire == "gemini":
            self.history.append({"role": "model", "parts": [{"text": text}]})
            return self
        self.history.append({"role": "assistant", "content": [{"text": text}] if self.wire == "converse" else text})
        return self

    def round(self, *results, command="make", tool="bash", arguments=None, text=None, signature=None):
        """One assistant turn with a call for each result, then the results. A signature adds reasoning."""
        ids = [f"call_{self.calls + number}" for number in range(len(results))]
        self.calls += len(results)
        pairs, arguments = list(zip(ids, results, strict=True)), arguments or {"command": command}
        self.history += getattr(self, f"_{self.wire}")(pairs, tool, arguments, text, signature)
        return self

    def request(self):
        history = copy.deepcopy(self.history)
        if self.wire == "converse":
            tools = [{"toolSpec": {"name": n, "description": n, "inputSchema": {"json": SCHEMA}}} for n in TOOLS]
            body = {"modelId": self.model, "system": [{"text": self.system}], "messages": history}
            return body | copy.deepcopy({"toolConfig": {"tools": tools}} | self.extra)
        if self.wire == "chat":
            tools = [
                {"type": "function", "function": {"name": n, "description": n, "parameters": SCHEMA}} for n in TOOLS
            ]
            body = {"messages": [{"role": "system", "content": self.system}, *history]}
        elif self.wire == "gemini":
            functions = [{"name": name, "description": name, "parametersJsonSchema": SCHEMA} for name in TOOLS]
            tools = [{"functionDeclarations": functions}]
            body = {"systemInstruction": {"parts": [{"text": self.system}]}, "contents": history}
        elif self.wire == "responses":
            tools = [{"type": "function", "name": name, "description": name, "parameters": SCHEMA} for name in TOOLS]
            body = {"instructions": self.system, "input": history}
        else:
            tools = [{"name": name, "description": name, "input_schema": SCHEMA} for name in TOOLS]
            body = {"system": self.system, "messages": history, "max_tokens": 1000}
        return {"model": self.model, **body, "tools": copy.deepcopy(tools), **copy.deepcopy(self.extra)}

    def picture(self, data, media_type="image/png"):
        if self.wire == "gemini":
            return {"inlineData": {"mimeType": media_type, "data": data}}
        if self.wire == "converse":
            return {"image": {"format": media_type.removeprefix("image/"), "source": {"bytes": data}}}
        if self.wire == "anthropic":
            return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
        url = f"data:{media_type};base64,{data}"
        if self.wire == "chat":
            return {"type": "image_url", "image_url": {"url": url}}
        return {"type": "input_image", "image_url": url}

    def _chat(self, pairs, tool, arguments, text, signature):
        function = {"name": tool, "arguments": json.dumps(arguments)}
        calls = [{"id": id, "type": "function", "function": dict(function)} for id, _ in pairs]
        reasoning = {"reasoning_content": signature} if signature else {}
        turn = {"role": "assistant", "content": text, "tool_calls": calls, **reasoning}
        return [turn, *({"role": "tool", "tool_call_id": id, "content": result} for id, result in pairs)]

    def _responses(self, pairs, tool, arguments, text, signature):
        items = []
        if signature:
            items.append(
                {"type": "reasoning", "id": f"rs_{pairs[0][0]}", "summary": [], "encrypted_content": signature}
            )
        if text:
            items.append({"type": "message", "role": "assistant", "content": text, "phase": "commentary"})
        items += [
            {"type": "function_call", "call_id": id, "name": tool, "arguments": json.dumps(arguments)}
            for id, _ in pairs
        ]
        return items + [{"type": "function_call_output", "call_id": id, "output": result} for id, result in pairs]

    def _gemini(self, pairs, tool, arguments, text, signature):
        calls = [{"functionCall": {"id": id, "name": tool, "args": dict(arguments)}} for id, _ in pairs]
        if signature or self.model.startswith("gemini-3"):
            calls[0]["thoughtSignature"] = gemini.signature([signature, pairs[0][0]])
        results = [{"functionResponse": {"id": id, "name": tool, "response": {"output": text}}} for id, text in pairs]
        return [{"role": "model", "parts": [{"text": text}] * bool(text) + calls}, {"role": "user", "parts": results}]

    def _converse(self, pairs, tool, arguments, text, signature):
        blocks = [{"reasoningContent": {"reasoningText": {"text": "", "signature": signature}}}] if signature else []
        blocks += [{"text": text}] if text else []
        blocks += [{"toolUse": {"toolUseId": id, "name": tool, "input": dict(arguments)}} for id, _ in pairs]
        results = [{"toolResult": {"toolUseId": id, "content": [{"text": result}]}} for id, result in pairs]
        return [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]

    def _anthropic(self, pairs, tool, arguments, text, signature):
        blocks = [{"type": "thinking", "thinking": "", "signature": signature}] if signature else []
        blocks += [{"type": "text", "text": text}] if text else []
        blocks += [{"type": "tool_use", "id": id, "name": tool, "input": dict(arguments)} for id, _ in pairs]
        results = [{"type": "tool_result", "tool_use_id": id, "content": result} for id, result in pairs]
        return [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]


def noise(seed, lines):
    rng = random.Random(seed)
    return "\n".join(f"{' '.join(rng.choices(WORDS, k=5))} item_{rng.randrange(10**6)}" for _ in range(lines))


def encoded_picture(width, height, format="PNG", seed=None, **options):
    image = Image.new("RGB", (width, height))
    if seed is not None:
        image = Image.frombytes("RGB", (width, height), random.Random(seed).randbytes(3 * width * height))
    image.save(buffer := io.BytesIO(), format, **options)
    return base64.b64encode(buffer.getvalue()).decode()


def history_of(request):
    if "contents" in request:
        return request["contents"]
    return request["input" if "input" in request else "messages"]


def strings_of(node):
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from strings_of(child)
    elif isinstance(node, str):
        yield node


def text_of(request):
    return "\n".join(strings_of(history_of(request)))


def results_of(request):
    """Each result's content, by call id."""
    results = {}
    for item in history_of(request):
        for response in gemini.all_of(item, "functionResponse") if "parts" in item else ():
            (results[response.get("id", len(results))],) = response["response"].values()
        results |= converse.results_in(item)
        for node in [item, *(item["content"] if isinstance(item.get("content"), list) else [])]:
            if node.get("role") == "tool" or node.get("type") in ("tool_result", "function_call_output"):
                id = node.get("tool_call_id") or node.get("tool_use_id") or node["call_id"]
                results[id] = node.get("content", node.get("output"))
    return results


def without_marks(node):
    if isinstance(node, dict):
        return {k: without_marks(v) for k, v in node.items() if k not in ("cache_control", "prompt_cache_breakpoint")}
    if isinstance(node, list):
        return [without_marks(item) for item in node if not (isinstance(item, dict) and "cachePoint" in item)]
    return node


def as_read(item):
    """Without markers. To carry one, a client may turn a string into a text block, and later back."""
    item = without_marks(item)
    if isinstance(item.get("content"), str):
        return item | {"content": [{"type": "text", "text": item["content"]}]}
    return item


def extends(later, earlier, read=without_marks):
    """Byte for byte, cache markers aside."""
    before, after = ([json.dumps(read(item)) for item in history_of(each)] for each in (earlier, later))
    same_head = all(later.get(key) == earlier.get(key) for key in ("tools", "toolConfig", "system", "instructions"))
    same_head &= later.get("systemInstruction") == earlier.get("systemInstruction")
    return same_head and after[: len(before)] == before
