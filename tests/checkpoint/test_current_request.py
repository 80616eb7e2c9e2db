"""What the user has just sent is never dropped."""

import base64
import io
import json

import pypdf
import pytest
from support.clients import endpoint, through
from support.recall import recalled
from support.script import Script, encoded_picture, history_of, noise, text_of
from support.upstream import Upstream
from support.validators import validate

from clearhead import BudgetError, Context


def pdf(wire, pages):
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(600, 800)
    writer.write(file)
    data = base64.b64encode(file.getvalue()).decode()
    if wire == "anthropic":
        return {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}
    file = {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{data}"}
    return {"type": "file", "file": file} if wire == "chat" else {"type": "input_file", **file}


def linked(wire, number):
    url = f"https://example.com/{number}.png"
    if wire == "anthropic":
        return {"type": "image", "source": {"type": "url", "url": url}}
    return (
        {"type": "image_url", "image_url": {"url": url}}
        if wire == "chat"
        else {"type": "input_image", "image_url": url}
    )


def asking(wire, kind):
    """A script whose only message is large, and the text that shows it to be whole."""
    script = Script(wire)
    script.history, script.model = [], "claude-sonnet-4-5" if wire == "anthropic" else "gpt-5.1"
    if kind == "text":
        return script.user(text := noise(0, 5_000)), [json.dumps(text)[1:-1]]
    blocks = {"pdf": [pdf(wire, 11)], "long pdf": [pdf(wire, 99)]}.get(kind) or [
        linked(wire, n) for n in range(int(kind))
    ]
    return script.user("Summarise it.", *blocks), list(map(json.dumps, blocks))


@pytest.mark.parametrize("kind", ["text", "pdf", "long pdf", "30", "120"])
def test_the_default_budget_gives_way_to_a_request_and_keeps_it_whole_through_the_work(wire, kind):
    (script, wanted), context = asking(wire, kind), Context(own_tools=True)
    packet = context.prepare(script.request())
    assert history_of(packet.request) == history_of(script.request()) and packet.verdict == "go"
    for number in range(60):
        packet = context.prepare(script.round(noise(number, 150)).request())
        if packet.checkpoint:
            break
    validate(wire, packet.request)
    sent = json.dumps(packet.request)
    assert packet.checkpoint and packet.tokens <= packet.budget and all(each in sent for each in wanted)


def sent_in_another_way(wire, way):
    """A script that ends in a request of this shape, and the block that must reach the model."""
    script, block = Script(wire).round("ok"), pdf(wire, 15)
    script.model = "claude-sonnet-4-5"
    if way == "beside results" and wire == "anthropic":
        script.history[-1]["content"] += [{"type": "text", "text": "Stop, and follow this."}, block]
    elif way == "beside results":
        script.user("Stop, and follow this.", block)
    elif way == "of an unknown type":
        script.say("Which file?").user("This one.", block := {"type": "input_dataset", "file_id": "file_7"})
    else:
        script.say("Send me the report.").history.append({"role": "user", "content": [block]})
        script.history += [{"role": "system", "content": "Be brief."}] * (way == "before a system message")
    return script, json.dumps(block)


@pytest.mark.parametrize("way", ["without words", "before a system message", "beside results", "of an unknown type"])
def test_an_attachment_is_kept_however_it_was_sent(wire, way):
    (script, wanted), context = sent_in_another_way(wire, way), Context(own_tools=True)
    assert history_of(context.prepare(script.request()).request) == history_of(script.request())
    if way != "of an unknown type":
        with pytest.raises(BudgetError, match="the user's request with its attachments"):
            Context(own_tools=True, budget=8_000).prepare(script.request())
    for number in range(40):
        script.round(noise(number, 150))
    packet = context.prepare(script.request())
    validate(wire, packet.request)
    assert packet.checkpoint and wanted in json.dumps(packet.request)


def test_a_request_in_several_messages_goes_whole_or_is_refused_unless_it_can_be_recalled(wire):
    script, files = Script(wire).say(noise(9, 300)), [noise(number, 100) for number in range(4)]
    for text in [*files, "Which of these four mentions the cache most often, and in which of its lines?"]:
        script.user(text)
    whole = Context(budget=7_500).prepare(script.request())
    assert whole.checkpoint and all(text in text_of(whole.request) for text in files)
    with pytest.raises(BudgetError, match="the user's request with its attachments"):
        Context(budget=4_000).prepare(script.request())
    warnings = Context(budget=4_000, own_tools=True).prepare(script.request()).warnings
    assert "the user's request e3 is too long for the budget and was cut" in warnings


def test_a_recent_paste_that_a_users_budget_cuts_gives_a_warning(wire):
    request = Script(wire, noise(0, 1_000)).say("Ok.").user("Rename item_7 in each place. " * 3).user("Go on. " * 9)
    packet = Context(budget=4_000).prepare(request.request())
    assert packet.warnings == ("the user's request e1 is too long for the budget and was cut",)


def test_a_request_that_is_past_the_window_only_by_our_margin_is_left_to_the_provider():
    request = {
        "model": "claude-haiku-4-5",
        "max_tokens": 1_000,
        "messages": [{"role": "user", "content": "a " * 170_000}],
    }
    assert Context().prepare(request).request == request
    with pytest.raises(BudgetError, match="the model's window of 200,000"):
        Context().prepare(request | {"messages": [{"role": "user", "content": "a " * 210_000}]})


@pytest.mark.parametrize("way", ["wrap", "proxy"])
def test_a_pdf_reaches_the_provider(wire, way):
    script, (wanted,) = asking(wire, "pdf")
    with Upstream(["Done."]) as upstream, through(way, wire, upstream) as client:
        endpoint(wire, client).create(**script.request())
    assert wanted in json.dumps(upstream.requests[0])


def test_a_large_paste_is_still_whole_for_the_next_questions(wire):
    (script, (paste,)), context = asking(wire, "text"), Context()
    for question in (
        "And what does the middle of it say about the cache?",
        "Thanks. Now list what the end says, please.",
    ):
        script.say("It is about orders.").user(question)
    for number in range(40):
        script.round(noise(number, 150))
    packet = context.prepare(script.request())
    assert packet.checkpoint and paste in json.dumps(packet.request)


@pytest.mark.parametrize("model", ["gpt-4o", "an-unlisted-model"])
def test_without_tools_the_default_budget_is_the_window(model):
    messages = [{"role": "user", "content": noise(0, 5_000)}, {"role": "assistant", "content": "Ok."}]
    for number in range(5):
        messages += [{"role": "user", "content": f"Edit part {number}."}, {"role": "assistant", "content": "Edited."}]
    request = {"model": model, "messages": [*messages, {"role": "user", "content": "Fix load_config."}]}
    assert Context().prepare(request).request == request
    assert Context(window=30_000).prepare(request).tokens < 30_000


def test_tools_in_an_input_item_count_as_tools():
    request = Script("responses").request()
    request["input"].insert(0, {"type": "additional_tools", "role": "developer", "tools": request.pop("tools")})
    assert Context().prepare(request).budget < 49_000


@pytest.mark.parametrize("settings", [{"budget": 8_000}, {"window": 10_000}])
def test_a_request_that_cannot_fit_is_cut_only_where_the_model_can_recall_it(wire, settings):
    script, _ = asking(wire, "text")
    script.extra = {"max_tokens": 500} if wire == "anthropic" else {}
    with pytest.raises(BudgetError, match=r"the user's request with its attachments \d"):
        Context(**settings).prepare(script.request())
    context = Context(own_tools=True, **settings)
    assert context.prepare(script.request()).verdict == "warn" and recalled(context, ref="e1") == noise(0, 5_000)
    with pytest.raises(BudgetError, match="the user's request with its attachments"):
        Context(own_tools=True, **settings).prepare(asking(wire, "pdf")[0].request())


def test_a_request_that_fits_but_cannot_be_recalled_is_never_cut_to_make_room(wire):
    task, context = noise(0, 470), Context(budget=8_000)
    script = Script(wire, "Hello.").say("Hello.").user(task)
    packets = [context.prepare(script.round(noise(number, 25)).request()) for number in range(15)]
    assert packets[-1].checkpoint > 1 and all(task in text_of(packet.request) for packet in packets)


def test_older_pictures_go_before_the_current_requests(wire):
    script, context = Script(wire), Context(max_bytes=60_000)
    script.say("Show me.").user("The old one.", script.picture(old := encoded_picture(100, 100, seed=1)))
    script.say("And now?").user("Match this.", script.picture(new := encoded_picture(100, 100, seed=2)))
    sent = json.dumps(context.prepare(script.round("ok").round("ok").request()).request)
    assert new in sent and old not in sent


@pytest.mark.parametrize(
    "content",
    [
        {"type": "input_text", "text": "Count the units."},
        {"type": "encrypted_content", "encrypted_content": "gAAA" * 50},
    ],
)
def test_a_subagents_task_and_an_unknown_item_outlive_a_checkpoint(content):
    task = {"type": "agent_message", "author": "/root", "recipient": "/root/counter", "content": [content]}
    report = {
        "type": "agent_message",
        "author": "/root/counter/helper",
        "recipient": "/root/counter",
        "content": [content],
    }
    unknown = {"type": "goal_update", "goal": "Count by hand."}
    script, context = Script("responses", "An older request of the parent's."), Context(budget=4_000)
    script.history += [task, unknown]
    script.round("ok").history.append(report)
    for number in range(30):
        packet = context.prepare(script.round(noise(number, 25)).request())
        assert [each for each in packet.request["input"] if each in (task, unknown)] == [task, unknown]
    assert packet.checkpoint > 1 and "The user's request stands whole above" in text_of(packet.request)
    assert "## The user's current request" not in text_of(packet.request)
