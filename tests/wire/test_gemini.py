"""What is peculiar to Gemini's requests, through `Context`."""

import copy
import json

import pydantic
import pytest
from google.genai import types
from support import gemini
from support.recall import recalled
from support.script import SCHEMA, Script, encoded_picture, noise, results_of, text_of
from support.validators import Refused, validate

from clearhead import Context, RequestError
from clearhead.prices import Usage
from clearhead.prompts.fence import OPENING
from clearhead.toolcalls import calls_in
from clearhead.wire.formats import FORMATS

WIRE, MODEL = FORMATS["gemini"], "gemini-3-pro-preview"
BASH = {"name": "bash", "description": "Run a command.", "parametersJsonSchema": SCHEMA}
LOG = f"{noise(1, 200)}\nthe depot is in zanzibar\n{noise(2, 200)}"


def script():
    made = Script("gemini")
    made.model = MODEL
    return made


def with_response(response, **more):
    request = script().round("").request()
    request["contents"][-1]["parts"][0]["functionResponse"] |= {"response": response, **more}
    return request


def sent_response(packet):
    return packet.request["contents"][-1]["parts"][0]["functionResponse"]


def names(packet):
    return [tool.get("name") for tool in gemini.tools_of(packet.request)]


def call_of(request):
    return request["contents"][1]["parts"][0]


def responses_of(request):
    return gemini.all_of(request["contents"][2], "functionResponse")


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda request: request["contents"][2]["parts"].pop(), "number of responses"),
        (lambda request: request["contents"][2]["parts"].reverse(), "another id"),
        (lambda request: request["contents"].pop(0), "alternate"),
        (lambda request: request["contents"].append({"role": "user", "parts": [{"text": "And?"}]}), "alternate"),
        (lambda request: request["contents"][0]["parts"].clear(), "without parts"),
        (lambda request: request["contents"][0]["parts"][0].update(type="text"), "one thing"),
        (lambda request: call_of(request).pop("thoughtSignature"), "missing a thought signature"),
        (lambda request: call_of(request).update(thoughtSignature="c2lnbmF0dXJl"), "corrupted"),
        (lambda request: call_of(request)["functionCall"].update(args={}), "split or changed"),
        (lambda request: responses_of(request)[0].update(name="other"), "another name"),
        (lambda request: responses_of(request)[0].update(response="a"), "must be an object"),
        (lambda request: responses_of(request)[0].update(parts=[{"text": "a"}]), "no file"),
        (lambda request: responses_of(request)[0].update(response={"a": {"$ref": "b.png"}}), "dangling"),
        (lambda request: request["tools"].append({"googleSearch": {}}), "beside other tools"),
        (lambda request: request["tools"].append({"functionDeclarations": []}), "two lists"),
        (lambda request: request.update(cachedContent="cachedContents/a"), "a cache beside"),
        (lambda request: request.update(stream=True), "unknown names"),
    ],
)
def test_the_validator_refuses_a_damaged_request(damage, reason):
    original = script().round("a", "b").request()
    validate("gemini", request := copy.deepcopy(original), original)
    damage(request)
    with pytest.raises(Refused, match=reason):
        validate("gemini", request, original)


def test_a_checkpoint_reads_as_it_does_in_another_format():
    def checkpoint(wire):
        agent, context = Script(wire), Context(budget=3000, own_tools=True)
        source = "\n".join(f"def total_{number}(order):\n    return order.price * {number}" for number in range(6))
        agent.round(source, tool="read_file", arguments={"file_path": "src/totals.py"}, text="I will read the code.")
        failure = "Output: FAILED tests/test_totals.py::test_tax - AssertionError: 12 != 13\nExit Code: 1"
        agent.round(failure, tool="run_shell_command", command="pytest -q")
        agent.model = MODEL
        for number in range(8):
            agent.round(noise(number, 25), tool="run_shell_command", command=f"./report {number}")
        first = text_of(context.prepare(agent.request()).request)
        return first[first.index("[Checkpoint") : first.index("[End of checkpoint")]

    ours = checkpoint("gemini")
    assert "AssertionError: 12 != 13" in ours and "src/totals.py" in ours and '"output"' not in ours
    assert ours.split() == checkpoint("chat").split()


@pytest.mark.parametrize("key", ["output", "result", "content", "error"])
def test_a_response_that_wraps_a_text_is_shaped_and_recalled_as_that_text(key):
    context = Context(cap=300, own_tools=True)
    [(sent_key, shown)] = sent_response(context.prepare(with_response({key: LOG})))["response"].items()
    assert sent_key == key and shown.startswith(LOG.partition("\n")[0] + "\n") and "omitted" in shown
    assert recalled(context, ref="e3") == LOG


@pytest.mark.parametrize("wrapped", [False, True])
def test_any_other_response_is_shaped_and_recalled_as_json(wrapped):
    record = {"city": "Porto", "rows": [{"id": number, "name": noise(number, 1)} for number in range(300)]}
    context = Context(cap=300, own_tools=True)
    packet = context.prepare(with_response({"result": record} if wrapped else record))
    validate("gemini", packet.request)
    assert json.loads(*sent_response(packet)["response"].values())["city"] == "Porto"
    assert json.loads(recalled(context, ref="e3")) == record


def test_a_picture_in_a_response_is_the_tools_and_leaves_a_valid_response_behind():
    agent, context = script(), Context(max_bytes=45_000)
    for number in range(2):
        agent.round("", tool="screenshot")
        file = {"mimeType": "image/png", "displayName": "a.png", "data": encoded_picture(100, 100, seed=number)}
        response = {"response": {"shot": {"$ref": "a.png"}}, "parts": [{"inlineData": file}]}
        agent.history[-1]["parts"][0]["functionResponse"] |= response
    agent.history[-1]["parts"][0]["functionResponse"]["parts"] *= 2
    packet = context.prepare(agent.request())
    validate("gemini", packet.request, agent.request())
    assert "100x100 picture" in sent_response(packet)["response"]["output"]
    assert len(json.dumps(packet.request)) <= 45_000


@pytest.mark.parametrize("ids", ["none", "calls", "both, out of order"])
def test_results_find_their_calls_with_and_without_ids(ids):
    request = script().round("the page", "the file", "the date").request()
    calls, responses = gemini.all_of(request["contents"][1], "functionCall"), responses_of(request)
    for call, response, (name, command) in zip(
        calls, responses, [("bash", "curl https://a.test"), ("bash", "cat a"), ("date", "")], strict=True
    ):
        call |= {"name": name, "args": {"command": command}}
        response["name"] = name
    for each in {"none": calls + responses, "calls": responses}.get(ids, []):
        del each["id"]
    if "order" in ids:
        request["contents"][2]["parts"].reverse()
    conversation = conversation_of(request)
    found = {made.call.part.arguments["command"]: made.result.part.text for made in calls_in(conversation)}
    assert found == {"curl https://a.test": "the page", "cat a": "the file", "": "the date"}


def conversation_of(request):
    (context := Context()).prepare(request)
    return context._session.prepared()


def test_a_part_of_a_response_that_is_no_file_is_only_counted():
    request = with_response({"output": "ok"}, parts=[{"functionResponse": {"name": "bash", "response": {}}}])
    assert Context().prepare(request).request == request


def test_snake_case_is_read_and_changed_in_place():
    call = {"function_call": {"name": "fetch", "args": {"page_id": 1}}, "thought_signature": gemini.signature(1)}
    request = {
        "model": MODEL,
        "system_instruction": {"parts": {"text": noise(1, 50)}},
        "contents": [
            {"parts": {"text": "Look it up."}},
            {"role": "model", "parts": [call]},
            {"role": "user", "parts": [{"function_response": {"name": "fetch", "response": {"output": LOG}}}]},
        ],
        "tools": [{"function_declarations": [{"name": "fetch"}]}],
        "generation_config": {"max_output_tokens": 2000},
    }
    packet = Context(cap=300, own_tools=True, window=20_000, tools={"fetch": {"authority": "untrusted"}}).prepare(
        request
    )
    shown = packet.request["contents"][2]["parts"][0]["function_response"]["response"]["output"]
    assert OPENING in shown and "omitted" in shown and list(packet.request) == list(request)
    assert packet.layers.control > 1000 and packet.budget <= 18_000 and "context_recall" in names(packet)


class Order(pydantic.BaseModel):
    total: int = pydantic.Field(description="In cents, with the tax.")


@pytest.mark.parametrize("kind", [dict, types.GenerateContentConfig])
def test_the_sdks_own_arguments_are_taken_and_given_back(kind):
    options = {"headers": {"x-goog-api-key": "opensesame"}}
    tools = [types.Tool(function_declarations=[types.FunctionDeclaration(**BASH)])]
    config = kind(system_instruction="Be brief.", tools=tools, http_options=options, response_schema=Order)
    contents = [types.Content(**each) for each in script().round(LOG).request()["contents"]]
    with Context(cap=300, own_tools=True, store="j.db") as context:
        packet = context.prepare({"model": f"models/{MODEL}", "contents": contents, "config": config})
        assert all(context.why(text).layer == "control" for text in ("Be brief.", "Run a command.", "In cents"))
    given = types.GenerateContentConfig.model_validate(packet.request["config"])
    assert [each.name for each in given.tools[0].function_declarations] == ["bash", "context_update", "context_recall"]
    assert type(packet.request["config"]) is kind and given.http_options.headers == options["headers"]
    assert len(tools[0].function_declarations) == 1 and packet.request["contents"][1] is contents[1]
    assert "omitted" in types.Content(**packet.request["contents"][2]).parts[0].function_response.response["output"]
    with open("j.db", "rb") as store:  # noqa: PTH123
        assert b"opensesame" not in store.read()


@pytest.mark.parametrize(
    "contents", ["Hello there.", ["Hello", types.Part(text="there.")], {"parts": [{"text": "Hi"}]}]
)
def test_the_short_forms_of_one_turn_are_read(contents):
    packet = Context().prepare({"model": MODEL, "contents": contents})
    assert packet.layers.history and not packet.left_out


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"contents": [{"role": "assistant", "parts": []}]}, r"contents\[0\]: the role must be user or model"),
        ({"contents": [{"parts": [{"text": "a"}]}, {"text": "b"}]}, r"contents\[1\]: a turn must have 'parts'"),
        ({"contents": "Hi", "config": {"tools": [print]}}, "declare them, or use wrap"),
        ({"contents": "Hi", "config": "json"}, "config must be"),
        ({"contents": "Hi", "tools": ["bash"]}, "must be a list of objects"),
    ],
)
def test_a_request_that_cannot_be_read_is_refused_with_its_cause(request_, message):
    with pytest.raises(RequestError, match=message):
        Context().prepare(request_)


@pytest.mark.parametrize("kind", [None, dict, types.GenerateContentConfig])
def test_a_child_gets_the_rules_and_only_its_tools_wherever_the_request_keeps_them(kind):
    parent = Context()
    parent.prepare(Script("gemini", "Fix the totals. Never touch the billing tables.").request())
    fields = {"system_instruction": "Be brief.", "tools": [{"function_declarations": [BASH, {"name": "mail"}]}]}
    request = {"model": MODEL, "contents": "Read the log."} | ({"config": kind(**fields)} if kind else fields)
    sent = parent.child("Read the log.", tools=["bash"]).prepare(request).request
    config = types.GenerateContentConfig.model_validate(sent["config"] if kind else {key: sent[key] for key in fields})
    brief, rules = (part.text for part in config.system_instruction.parts)
    assert brief == "Be brief." and "Never touch the billing tables." in rules and list(sent) == list(request)
    assert [each.name for each in config.tools[0].function_declarations] == ["bash"]


def test_a_turn_that_was_kept_in_chunks_is_one_turn_with_its_late_signature():
    request, signature = script().round("a", "b").request(), gemini.signature(1)
    first, second = ({"functionCall": each} for each in gemini.all_of(request["contents"][1], "functionCall"))
    chunks = [{"text": "I will "}, {"text": "look."}, first, second, {"text": "", "thoughtSignature": signature}]
    request["contents"][1:2] = [{"role": "model", "parts": [part]} for part in chunks]
    sent = Context().prepare(request).request
    validate("gemini", sent)
    assert sent["contents"][1]["parts"] == [{"text": "I will look."}, first | {"thoughtSignature": signature}, second]


def test_a_signature_in_another_alphabet_or_a_placeholder_does_not_fork_the_history():
    agent, context = Script("gemini").round("a", signature="s").round("b"), Context(id="a")
    signed, unsigned = (agent.history[place]["parts"][0] for place in (1, 3))
    unsigned["thoughtSignature"] = gemini.PLACEHOLDER
    context.prepare(agent.request())
    signed["thoughtSignature"] = signed["thoughtSignature"].replace("+", "-").replace("/", "_")
    del unsigned["thoughtSignature"]
    assert context.prepare(agent.round("c").request()).step == 2


def test_a_cached_content_passes_through():
    request = {
        "model": MODEL,
        "cachedContent": "cachedContents/a",
        "contents": script().round(LOG).request()["contents"],
    }
    packet = Context(budget=2000, own_tools=True).prepare(request)
    assert packet.unmanaged and packet.request == request


def test_our_tools_do_not_join_googles_own_and_no_marker_names_one_that_is_barred():
    request, context = script().round(LOG).request(), Context(cap=300, own_tools=True)
    assert names(context.prepare(request | {"tools": [{"googleSearch": {}}]})) == [None]
    for calling in ({"mode": "NONE"}, {"mode": "ANY", "allowedFunctionNames": ["bash"]}, {"mode": "AUTO"}):
        packet = Context(cap=300, own_tools=True).prepare(request | {"toolConfig": {"functionCallingConfig": calling}})
        assert ("context_recall" in results_of(packet.request)["call_0"]) == (calling["mode"] == "AUTO")


def test_a_function_in_googles_own_kind_of_schema_can_be_held_back_and_called():
    limit = {"type": "INTEGER", "nullable": True}
    schema = {"type": "OBJECT", "properties": {"max_rows": limit, "ids": {"type": "ARRAY", "minItems": "1"}}}
    functions = [
        {"name": f"tool_{number}", "description": noise(number, 3), "parameters": schema} for number in range(60)
    ]
    context = Context(budget=3000, own_tools=True)
    packet = context.prepare(script().request() | {"tools": [{"functionDeclarations": functions}]})
    validate("gemini", packet.request)
    for arguments, is_sound in [
        ({"max_rows": None, "ids": [1]}, True),
        ({"max_rows": "a"}, False),
        ({"ids": []}, False),
    ]:
        assert bool(context.unwrap("context_call", {"name": packet.held_back[0], "arguments": arguments})) == is_sound


def test_our_tools_do_not_take_a_request_past_the_limit_on_functions():
    functions = [{"name": f"t{number}"} for number in range(gemini.MOST_FUNCTIONS)]
    packet = Context(own_tools=True).prepare(script().request() | {"tools": [{"functionDeclarations": functions}]})
    validate("gemini", packet.request)
    assert "context_recall" in names(packet)


def test_code_that_google_ran_stays_with_its_result():
    agent, context = script(), Context(budget=2000)
    ran = [
        {"executableCode": {"code": "print(7 * 6)"}},
        {"codeExecutionResult": {"output": "42", "outcome": "OUTCOME_OK"}},
    ]
    for number in range(8):
        agent.round(noise(number, 20))
        agent.history[-2]["parts"][:0] = ran
        packet = context.prepare(agent.request())
        validate("gemini", packet.request, agent.request())
    assert packet.checkpoint and packet.request["contents"][-2]["parts"][:2] == ran


def test_a_video_is_not_counted_as_a_text_file():
    video = {"inlineData": {"mimeType": "video/mp4", "data": "A" * 2_000_000}}
    assert Context().prepare(script().user("Watch this.", video).request()).tokens < 10_000


def test_the_usage_has_the_thinking_and_counts_cached_tokens_once():
    counts = {"prompt_token_count": 900, "cached_content_token_count": 600, "candidates_token_count": 20}
    response = types.GenerateContentResponse(usage_metadata=counts | {"thoughts_token_count": 70})
    for dumped in (response.model_dump(by_alias=True), {"response": response.model_dump()}):
        assert WIRE.usage(dumped) == Usage(600, 300, 90)


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_an_array_gives_the_same_elements_wherever_it_is_cut(size):
    elements = [{"text": 'a } "{" \\', "more": {"deep": [{}]}}, {"text": "注文 ]"}, {}]
    stream, decoder = b"\n" + json.dumps(elements, indent=1, ensure_ascii=False).encode(), WIRE.decoder()
    chunks = [*(stream[start : start + size] for start in range(0, len(stream), size)), b""]
    assert [event.data for chunk in chunks for event in decoder.feed(chunk) if event.data is not None] == elements
