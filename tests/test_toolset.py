import copy
import json
import random

import pytest
from support.script import Script, extends, noise, text_of
from support.validators import signature, validate

from clearhead import BudgetError, Context, RequestError
from clearhead.text import tokens
from clearhead.wire.formats.common import tool_name

OURS = {"context_recall", "context_update", "context_tools", "context_call"}
THINGS = ["invoice", "parcel", "sensor", "playlist", "patient", "flight", "recipe", "server", "lesson", "contract"]
THINGS += ["vehicle", "donor", "survey", "tenant", "coupon", "warehouse", "podcast", "permit", "garden", "league"]
VERBS = ["get", "list", "create", "archive", "approve", "export", "rename", "audit"]


def schema_of(thing):
    properties = {f"{thing}_id": {"type": "string", "description": f"Which {thing}"}, "limit": {"type": "integer"}}
    return {"type": "object", "properties": properties, "required": [f"{thing}_id"], "additionalProperties": False}


def tool(wire, name, description, schema):
    if wire == "anthropic":
        return {"name": name, "description": description, "input_schema": schema}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", **({"function": function} if wire == "chat" else function)}


def agent(wire, task="Approve invoice 7.", *more):
    script = Script(wire, task)
    rows = [(f"{verb}_{thing}", f"{verb.title()} a {thing}.", schema_of(thing)) for thing in THINGS for verb in VERBS]
    script.extra["tools"] = [tool(wire, *row) for row in (*rows, *more)]
    return script


def context_for(**settings):
    return Context(**{"budget": 3000, "own_tools": True} | settings)


def declared(packet):
    return set(map(tool_name, packet.request["tools"]))


def started(wire="chat", *more, **settings):
    context, script = context_for(**settings), agent(wire, "Approve invoice 7.", *more)
    return context, script, context.prepare(script.request())


def work(context, script, until):
    """Rounds with long results, until a packet meets the condition."""
    packet = context.prepare(script.request())
    for seed in range(60):
        signed = signature(packet.request) if script.wire == "anthropic" else None
        script.round(noise(seed, 8), tool="get_invoice", signature=signed)
        last, packet = packet, context.prepare(script.request())
        validate(script.wire, packet.request)
        if until(packet):
            return last, packet
    raise AssertionError("it never happened")


def test_the_tools_that_fit_the_task_are_sent_unchanged_and_in_order(wire):
    request = agent(wire, "Approve invoice 7, then rename the playlist.").request()
    original = copy.deepcopy(request)
    packet = context_for().prepare(request)
    theirs = [each for each in packet.request["tools"] if tool_name(each) not in OURS]
    assert {"approve_invoice", "rename_playlist", "context_tools", "context_call"} <= declared(packet)
    assert theirs == [each for each in original["tools"] if tool_name(each) not in packet.held_back]
    assert request == original and not packet.compaction and packet.verdict == "go"
    assert 2000 < packet.tokens <= 0.8 * packet.budget


@pytest.mark.parametrize("settings", [{"budget": None}, {"budget": 12_000}, {"budget": None, "tool_budget": 20_000}])
def test_tools_that_fit_are_all_sent(wire, settings):
    _, _, packet = started(wire, **settings)
    assert not packet.held_back and "context_tools" not in declared(packet)


@pytest.mark.parametrize("settings", [{"tool_budget": 1500}, {"window": 3000, "reserve": 1000}])
def test_tool_budget_or_the_window_holds_tools_back_under_the_default_budget(settings):
    _, _, packet = started(budget=None, **settings)
    assert packet.held_back and 1400 < packet.layers.control < 1530


@pytest.mark.parametrize(("window", "is_held_back"), [(100_000, True), (200_000, False)])
def test_by_default_a_huge_list_is_cut_only_if_the_window_lacks_room_for_the_work(window, is_held_back):
    long = [(f"tool_{number}", "word " * 1000, {}) for number in range(45)]
    _, _, packet = started("chat", *long, budget=None, window=window)
    assert bool(packet.held_back) == is_held_back and packet.budget - packet.layers.control == 48_000
    assert not is_held_back or len(packet.request["tools"]) <= 128


def test_where_nothing_answers_our_tools_the_error_names_the_remedy():
    with pytest.raises(BudgetError, match="own_tools=True"):
        started(own_tools=False)
    assert not started(own_tools=False, budget=None, tool_budget=500)[2].held_back


def test_a_few_small_tools_are_not_traded_for_our_larger_ones():
    assert not context_for(tool_budget=50).prepare(Script("chat").request()).held_back


def test_a_long_request_takes_room_from_the_tools():
    task = f"Approve invoice 7.\n{noise(1, 65)}"
    packet = context_for().prepare(agent("chat", task).request())
    assert task in text_of(packet.request) and not packet.checkpoint and "approve_invoice" in declared(packet)


@pytest.mark.parametrize(
    ("wire", "choice"),
    [
        ("anthropic", {"type": "tool", "name": "audit_garden"}),
        ("chat", {"type": "function", "function": {"name": "audit_garden"}}),
        ("chat", {"type": "allowed_tools", "allowed_tools": {"tools": [{"function": {"name": "audit_garden"}}]}}),
        ("responses", {"type": "allowed_tools", "tools": [{"type": "function", "name": "audit_garden"}]}),
    ],
)
def test_a_tool_that_tool_choice_names_is_declared_at_once(wire, choice):
    context, script, first = started(wire)
    script.say("Done.").user("Next.").extra["tool_choice"] = choice
    packet = context.prepare(script.request())
    assert "audit_garden" in declared(packet) - declared(first)
    assert packet.request["tool_choice"] == choice and "called or named" in packet.compaction


def test_pinned_built_in_and_free_form_tools_stay():
    script = agent("responses")
    others = [{"type": "web_search"}, {"type": "custom", "name": "apply_diff", "description": "Free text."}]
    script.extra["tools"] += others
    packet = context_for(tools={"*_garden": {"pinned": True}}).prepare(script.request())
    assert {f"{verb}_garden" for verb in VERBS} <= declared(packet)
    assert all(each in packet.request["tools"] for each in others)


def test_too_many_pinned_tools_are_an_error_or_a_warning():
    pinned = {"*e*": {"pinned": True}}
    with pytest.raises(BudgetError, match="pinned"):
        started(tools=pinned)
    assert "tool_budget is 1,000" in started(tools=pinned, budget=None, tool_budget=1000)[2].warnings[0]


@pytest.mark.parametrize(
    ("wire", "extra"),
    [
        ("anthropic", {"name": "late", "input_schema": {}, "defer_loading": True}),
        ("responses", {"type": "tool_search"}),
        ("responses", {"type": "namespace", "name": "crm", "tools": [{"name": "late", "defer_loading": True}]}),
    ],
)
def test_the_providers_own_deferred_loading_is_left_alone(wire, extra):
    script = agent(wire)
    script.extra["tools"].append(extra)
    assert not context_for(budget=None, tool_budget=1000).prepare(script.request()).held_back


def test_the_cache_marker_of_a_held_back_tool_moves_to_the_last_one_sent():
    script = agent("anthropic")
    script.extra["tools"][-1]["cache_control"] = mark = {"type": "ephemeral", "ttl": "1h"}
    sent = context_for().prepare(script.request()).request["tools"]
    assert [each.get("cache_control") for each in sent] == [None] * (len(sent) - 1) + [mark]


def test_the_list_waits_for_a_checkpoint_and_then_follows_the_current_request(wire):
    context, script, first = started(wire, budget=4000)
    script.round("ok", tool="context_call", arguments={"name": "audit_garden", "arguments": {"garden_id": "g"}})
    script.say("Done.").user("Now archive the podcast.")
    last, packet = work(context, script, lambda packet: packet.compaction)
    assert extends(last.request, first.request)
    assert {"archive_podcast", "audit_garden"} <= declared(packet) - declared(first)
    assert packet.checkpoint == 1 and abs(packet.layers.control - first.layers.control) < 70
    last, later = work(context, script, lambda packet: packet.checkpoint == 3)
    assert declared(later) == declared(packet)


@pytest.mark.parametrize("reason", ["called or named", "caller changed its tools"])
def test_a_forced_change_is_a_compaction_and_drops_stale_thinking(reason):
    context, script, _ = started("anthropic")
    _, before = work(context, script, lambda packet: packet.step == 2)
    name = "audit_garden" if "called" in reason else "get_invoice"
    script.round("ok", tool=name, signature=signature(before.request))
    if "changed" in reason:
        script.extra["tools"].append(tool("anthropic", "approve_invoice_batch", "Approve invoices.", {}))
    packet = context.prepare(script.request())
    validate("anthropic", packet.request)
    assert reason in packet.compaction and {"audit_garden", "approve_invoice_batch"} & declared(packet)


def test_all_tools_return_when_they_fit_again():
    context, script, _ = started()
    del script.say("Done.").user("Next.").extra["tools"][10:]
    packet = context.prepare(script.request())
    assert packet.compaction and not packet.held_back and "context_call" not in declared(packet)


def test_the_choice_follows_the_branch_through_a_restart_and_a_fork(tmp_path):
    settings = {"budget": 4000, "id": "a", "store": tmp_path / "journal.db"}
    context, script, first = started("anthropic", **settings)
    early = copy.deepcopy(script)
    _, packet = work(context, script.say("Done.").user("Now archive the podcast."), lambda packet: packet.checkpoint)
    context.close()
    with context_for(**settings) as context:
        assert context.unwrap("context_call", {"name": "get_donor", "arguments": {"donor_id": "d"}})
        assert extends(context.prepare(script.say("Done.").user("Audit the league.").request()).request, packet.request)
        script.extra["temperature"] = 0
        assert declared(context.prepare(script.request())) == declared(packet)
        assert declared(context.prepare(early.say("No.").user("Audit the league.").request())) == declared(first)


def test_a_fork_that_keeps_a_checkpoint_keeps_its_tools():
    context, script, _ = started(budget=4000)
    script.say("Which one?").user("Seven.").say("Done.").user("Now archive the podcast.")
    work(context, script, lambda packet: packet.checkpoint)
    packet = context.prepare(script.say("Done.").user("Audit the league.").request())
    script.history[12]["content"] = "A result that the checkpoint does not quote."
    forked = context.prepare(script.request())
    assert forked.request == packet.request and not forked.compaction


@pytest.mark.parametrize("seed", range(3))
def test_any_run_fits_is_valid_and_is_stable_between_compactions(wire, seed):
    rng = random.Random(seed)
    context, script, packet = started(wire, budget=rng.choice([2000, 4000, 8000]))
    for step in range(25):
        name = f"{rng.choice(VERBS)}_{rng.choice(THINGS)}"
        signed = signature(packet.request) if wire == "anthropic" else None
        if (dice := rng.random()) < 0.2:
            script.say("Done.").user(f"Now {name.replace('_', ' ')}.")
        elif dice < 0.4:
            found = context.answer("context_tools", {"query": name})
            script.round(found, tool="context_tools", arguments={"query": name}, signature=signed)
        else:
            called, arguments = (name, None) if dice > 0.9 else ("context_call", {"name": name, "arguments": {}})
            script.round(noise(step, rng.randrange(40)), tool=called, arguments=arguments, signature=signed)
        last, packet = packet, context.prepare(script.request())
        validate(wire, packet.request)
        assert packet.tokens <= packet.budget and (packet.compaction or extends(packet.request, last.request))


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("Put the survey results in ~/out/a.md", "write_file"),
        ("Which flight leaves tomorrow?", "get_current_time"),
        ("Sum up the survey as Markdown", "write_file"),
        ("Erase the old backups", "deleteSnapshot"),
        ("请查询北京的天气", "tianqi"),
    ],
)
def test_a_request_need_not_use_the_tools_own_words(task, name):
    more = [("write_file", "Write a file."), ("get_current_time", "The time now."), ("deleteSnapshot", "Delete one.")]
    rows = [(*row, schema_of("x")) for row in (*more, ("tianqi", "查询城市天气"))]
    assert name in declared(context_for(budget=1500).prepare(agent("chat", task, *rows).request()))


def test_our_two_tools_are_short_and_tell_what_kinds_there_are():
    search, call = (each["function"] for each in started()[2].request["tools"][-2:])
    opening = "Search all 160 tools; only some are declared. Use it before you give up on a task. They cover:"
    assert search["description"] == f"{opening} {', '.join(THINGS)}."
    assert call["description"] == "Call a tool found with context_tools."
    assert tokens.count(json.dumps([search, call], separators=(",", ":"))) < 200


def test_a_search_gives_whole_definitions_then_names(wire):
    context, _, _ = started(wire)
    header, best, *_, also, more = context.answer("context_tools", '{"query": "audit the garden"}').splitlines()
    assert header == "Call these with context_call:" and also.startswith("Also matching; search a name for")
    assert json.loads(best) == {
        "name": "audit_garden",
        "description": "Audit a garden.",
        "parameters": schema_of("garden"),
    }
    assert "more tools: repeat with offset=" in more
    assert context.answer("context_tools", {"query": "approve_invoice"}).startswith("Already declared; call directly")
    assert context.answer("context_tools", {"query": 'zebra" OR *'}).startswith("No other tool matches.")
    for bad in ("[", {"query": 3}, {"offset": -1}):
        assert context.answer("context_tools", bad).startswith("Cannot search")


def test_paging_without_a_query_lists_every_held_back_tool():
    context, _, packet = started()
    names = []
    for _ in range(10):
        listed, _, more = context.answer("context_tools", {"offset": len(names)}).partition("\n")
        names += listed.split(", ")
        if not more:
            break
        assert f"offset={len(names)}]" in more
    assert sorted(names) == list(packet.held_back)


def test_a_sound_call_is_unwrapped_to_the_callers_own_tool(wire):
    context, _, _ = started(wire)
    arguments = {"garden_id": "g", "limit": 3}
    for inner in (arguments, json.dumps(arguments)):
        call = json.dumps({"name": "audit_garden", "arguments": inner})
        assert context.unwrap("context_call", call) == ("audit_garden", arguments)
    assert context.owns("context_call") and context.unwrap("context_tools", call) is None
    with pytest.raises(RequestError, match="unwrap"):
        context.answer("context_call", call)


@pytest.mark.parametrize(
    ("call", "fault"),
    [
        ({"name": "audit_gardn", "arguments": {}}, "did you mean audit_garden"),
        ({"name": "context_recall", "arguments": {}}, "there is no tool"),
        ({"name": "audit_garden"}, "'garden_id' is a required property"),
        ({"name": "audit_garden", "arguments": {"garden_id": 1}}, "arguments.garden_id: 1 is not of type 'string'"),
        ({"name": "audit_garden", "arguments": {"garden_id": "g", "x": 1}}, "'x' was unexpected"),
        ({"name": "audit_garden", "garden_id": "g"}, "and nothing else"),
        ({"name": ["audit_garden"]}, "must be"),
        ('{"name": "audit_garden", "arguments": {"garden_id": "g", "limit": NaN}}', "must be"),
        ("[" * 5000, "must be"),
    ],
    ids=range(9),
)
def test_an_unsound_call_is_answered_with_what_is_wrong(call, fault):
    context, _, _ = started()
    assert context.unwrap("context_call", call) is None
    answer = context.answer("context_call", call)
    assert answer.startswith("Nothing was called: ") and fault in answer


@pytest.mark.parametrize(
    ("rule", "value", "is_sound"),
    [
        ({"$ref": "#/$defs/small"}, 3, True),
        ({"$ref": "#/$defs/small"}, 30, False),
        ({"$ref": "#"}, {"x": {"y": "no"}}, False),
        ({"$ref": "#/nowhere"}, 1, True),
        ({"type": "any", "required": True, "pattern": "("}, "a", True),
        ({"pattern": r"^\p{Lu}"}, "é", False),
        ({"pattern": "^(a|aa)+$"}, "a" * 80 + "!", False),
        ({"patternProperties": {"^n": {"type": "integer"}}, "additionalProperties": False}, {"n1": 1}, True),
        ({"patternProperties": {"^n": {"type": "integer"}}, "additionalProperties": False}, {"n1": ""}, False),
        ({"anyOf": [{"$ref": "#/properties/x"}] * 2}, 1, False),
    ],
)
def test_odd_schemas_are_checked_as_far_as_they_can_be(rule, value, is_sound):
    schema = {"properties": {"x": rule, "y": {"type": "integer"}}, "$defs": {"small": {"maximum": 9}}}
    context, _, _ = started("chat", ("odd", "Odd.", schema))
    assert bool(context.unwrap("context_call", {"name": "odd", "arguments": {"x": value}})) == is_sound


def test_a_reference_to_another_document_is_not_followed(tmp_path):
    (other := tmp_path / "other.json").write_text('{"type": "string"}')
    context, _, _ = started("chat", ("odd", "", {"properties": {"x": {"$ref": other.as_uri()}}, "required": ["y"]}))
    assert context.unwrap("context_call", {"name": "odd", "arguments": {"x": 1, "y": 2}})
    assert not context.unwrap("context_call", {"name": "odd", "arguments": {"x": 1}})
