"""What Gemini accepts and how it replies, from Google's docs and SDK types. None of the product's code is used."""

import base64
import hashlib
import itertools
import json
import re

ENDPOINT = re.compile(
    r"/v1(?:internal|(?:beta1?)?(?:(?:/projects/[^/]+/locations/[^/]+)?/publishers/google)?/models/(?P<model>[^/:]+))"
    r":(?P<method>generateContent|streamGenerateContent)"
)
PLACEHOLDER = "skip_thought_signature_validator"
MOST_FUNCTIONS = 512

_FIELDS = {"contents", "systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings", "labels"}
_FIELDS |= {"cachedContent", "continuationToken", "serviceTier", "store", "cacheControl"}
_DATA = {"text", "inlineData", "fileData", "functionCall", "functionResponse", "executableCode", "codeExecutionResult"}
_DATA |= {"toolCall", "toolResponse"}
_BESIDE_DATA = {"thought", "thoughtSignature", "videoMetadata", "partMetadata", "mediaResolution"}
_DECLARED = {"name", "description", "parameters", "parametersJsonSchema", "response", "responseJsonSchema", "behavior"}
_FREE_FORM = ("args", "response", "parameters", "parametersJsonSchema", "labels", "partMetadata")
_TAG = 4


class Invalid(ValueError):
    pass


def require(condition, reason):
    if not condition:
        raise Invalid(reason)


def in_camel_case(node):
    """As Google's parser reads a body: a name may be in either spelling, and a null is no value."""
    if not isinstance(node, dict):
        return [in_camel_case(each) for each in node] if isinstance(node, list) else node
    spelt = {re.sub("_(.)", lambda m: m[1].upper(), key): value for key, value in node.items() if value is not None}
    return {key: value if key in _FREE_FORM else in_camel_case(value) for key, value in spelt.items()}


def posted(path, body):
    """The request that was posted to a path, with its model."""
    if model := ENDPOINT.fullmatch(path)["model"]:
        require("model" not in body, "a model in the body")
    else:
        known = {"model", "project", "user_prompt_id", "request", "enabled_credit_types"}
        require(body.keys() <= known, f"unknown names {body.keys() - known}")
        model, body = body["model"], {key: value for key, value in body["request"].items() if key != "session_id"}
    return {"model": model, **in_camel_case(body)}


def signature(seed):
    """In plain base64, with both characters that the alphabet for URLs replaces. Its end vouches for the rest."""
    signed = b"\xfb\xef\xbe\xff\xff\xff" + hashlib.sha256(str(seed).encode()).digest()
    return base64.b64encode(signed + hashlib.sha256(signed).digest()[:_TAG]).decode()


def _is_signature(text):
    raw = base64.b64decode(text.replace("-", "+").replace("_", "/") + "==")
    return text == PLACEHOLDER or hashlib.sha256(raw[:-_TAG]).digest()[:_TAG] == raw[-_TAG:]


def tools_of(request):
    """Each function, and each of Google's own tools."""
    return [tool for entry in request.get("tools", []) for tool in entry.get("functionDeclarations", [entry])]


def all_of(content, name):
    return [part[name] for part in content["parts"] if name in part]


def check(request):
    """Stricter than Google in two ways: roles must alternate, and results must come in the order of their calls."""
    request = in_camel_case(request)
    require(request.keys() <= _FIELDS | {"model"}, f"unknown names {request.keys() - _FIELDS}")
    if "cachedContent" in request:
        require(not request.keys() & {"systemInstruction", "tools", "toolConfig"}, "a cache beside a prompt or tools")
    _check_tools(request)
    contents = request["contents"]
    for content in contents + [request.get("systemInstruction")] * ("systemInstruction" in request):
        require(content.keys() <= {"role", "parts"} and content.get("parts"), "a turn without parts, or with more")
        for part in content["parts"]:
            _check_part(part, content.get("role"))
    roles = [content.get("role", "user") for content in contents]
    require(roles == ["user", "model"] * (len(roles) // 2) + ["user"], "roles do not alternate from user to user")
    for earlier, content in itertools.pairwise([{"parts": []}, *contents]):
        calls, responses = all_of(earlier, "functionCall"), all_of(content, "functionResponse")
        require(len(calls) == len(responses), "the number of responses is not that of the calls")
        for call, response in zip(calls, responses, strict=True):
            require(call["name"] == response["name"], "a response with another name than its call")
            require(response.get("id") in (None, call.get("id")), "a response with another id than its call")
    if re.match("gemini-[3-9]", request.get("model", "")):
        for content in itertools.takewhile(lambda content: not _starts_a_turn(content), reversed(contents)):
            signed = ["thoughtSignature" in part for part in content["parts"] if "functionCall" in part]
            require(all(signed[:1]), "a function call is missing a thought signature")


def _starts_a_turn(content):
    return content.get("role") != "model" and not all_of(content, "functionResponse")


def _check_tools(request):
    functions = [tool for tool in tools_of(request) if "name" in tool]
    require(sum("functionDeclarations" in entry for entry in request.get("tools", [])) <= 1, "two lists of functions")
    require(len({each["name"] for each in functions}) == len(functions), "a function is declared twice")
    require(len(functions) <= MOST_FUNCTIONS, "too many functions")
    for each in functions:
        require(each.keys() <= _DECLARED, f"unknown names {each.keys() - _DECLARED}")
        require(re.fullmatch(r"[A-Za-z_][\w.:-]{0,127}", each["name"]), "a bad function name")
        require(not {"parameters", "parametersJsonSchema"} <= each.keys(), "two schemas")
    if functions and len(functions) < len(tools_of(request)):
        require(request.get("toolConfig", {}).get("includeServerSideToolInvocations"), "functions beside other tools")
    allowed = request.get("toolConfig", {}).get("functionCallingConfig", {}).get("allowedFunctionNames", [])
    require({*allowed} <= {each["name"] for each in functions}, "an allowed function is not declared")


def _check_part(part, role):
    require(len(part.keys() & _DATA) == 1 and part.keys() <= _DATA | _BESIDE_DATA, "a part must hold one thing")
    require(part.get("text") != "" or role == "model", "empty text")
    require(_is_signature(part.get("thoughtSignature", PLACEHOLDER)), "a corrupted thought signature")
    if "functionCall" in part:
        require(role == "model" and part["functionCall"].keys() <= {"id", "name", "args"}, "a bad call")
    if response := part.get("functionResponse"):
        require(role != "model" and isinstance(response.get("response"), dict), "a response must be an object")
        require(response.keys() <= {"id", "name", "response", "parts"}, "unknown names in a response")
        inner = response.get("parts", [])
        require(all(each.keys() & {"inlineData", "fileData"} for each in inner), "a response's part that is no file")
        names = {file.get("displayName") for each in inner for file in each.values()}
        require({*re.findall(r'{"\$ref": "([^"]+)"}', json.dumps(response["response"]))} <= names, "a dangling $ref")


def check_faithful(request, original):
    """All but the history is as the caller gave it, and whatever is sent of the model's own output is whole."""
    require(list(request) == list(original), "fields were added, lost or reordered")
    for name in original.keys() - {"contents", "tools"}:
        require(request[name] == original[name], f"{name} was changed")
    require(tools_of(request)[: len(tools_of(original))] == tools_of(original), "a tool was changed")
    contents = request["contents"]
    for content, following in itertools.pairwise([*contents, {}]):
        if content["role"] == "model" and content not in original["contents"]:
            # Between a long task and the checkpoint stands the model's first sentence.
            is_divider = content is contents[1] and "[Checkpoint: " in json.dumps(following)
            said = json.dumps(content["parts"][0].get("text"))[:-1]
            require(is_divider and said in json.dumps(original), "a turn of the model's was split or changed")


def whole(reply, request, tag, prompt, calls, output):
    """Gemini 3 signs every reply, and earlier models only their thoughts. Here only Gemini 3 gives its calls ids."""
    is_new = not request["model"].startswith("gemini-2")
    parts = [{"text": f"thought {tag}", "thought": True}] * reply.thinking + reply.extra
    parts += [{"text": reply.text}] * bool(reply.text)
    parts += [
        {"functionCall": {"name": name, "args": args} | ({"id": id} if is_new else {})} for id, name, args in calls
    ]
    if parts and (is_new or reply.thinking):
        signed = len(parts) - max(len(calls), 1)
        parts[signed] = parts[signed] | {"thoughtSignature": signature(tag)}
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "MAX_TOKENS" if reply.cut else "STOP"}
    return {
        "candidates": [candidate | {"index": 0}],
        "usageMetadata": {
            "promptTokenCount": prompt,
            "candidatesTokenCount": output,
            "totalTokenCount": prompt + output,
        },
        "modelVersion": request["model"],
        "responseId": f"r{tag}",
    }


def chunks(response, pieces):
    """Text comes in pieces and each call whole. The signature of a text follows it, on an empty one."""
    candidate, parts = response["candidates"][0], []
    for part in candidate["content"]["parts"]:
        if "text" in part:
            parts += [
                {"text": piece} | {"thought": True} if "thought" in part else {"text": piece}
                for piece in pieces(part["text"])
            ]
        if "text" not in part or "thoughtSignature" in part:
            parts.append(part | {"text": ""} if "text" in part else part)
    early = {"usageMetadata": {"promptTokenCount": response["usageMetadata"]["promptTokenCount"]}}
    for part in parts[:-1]:
        yield response | early | {"candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0}]}
    yield response | {"candidates": [candidate | {"content": {"role": "model", "parts": parts[-1:] or [{"text": ""}]}}]}


def events(chunks):
    return [f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n".encode() for chunk in chunks]


def answer(path, query, response, pieces):
    """The body, which for a stream is a list of bytes, and the headers."""
    endpoint = ENDPOINT.fullmatch(path)

    def nested(each):
        return each if endpoint["model"] else {"response": each, "traceId": response["responseId"]}

    if endpoint["method"] == "generateContent":
        return nested(response), {}
    streamed = map(nested, chunks(response, pieces))
    if query.get("alt") == "sse":
        return events(streamed), {}
    elements = (json.dumps(chunk, indent=2, ensure_ascii=False) for chunk in streamed)
    written = [
        f"{lead}{each}".encode()
        for lead, each in zip(itertools.chain("[", itertools.repeat("\n,\r\n")), elements, strict=False)
    ]
    return [*written, b"\n]"], {"content-type": "application/json; charset=UTF-8"}


def error(message):
    return {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}


def overflow(prompt, window):
    return f"The input token count ({prompt}) exceeds the maximum number of tokens allowed ({window})."
