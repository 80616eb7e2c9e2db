import base64
import io
import itertools
import json
import subprocess
import sys

import pypdf
import pytest
from support.script import Script, encoded_picture, extends, noise, text_of
from support.validators import validate

from clearhead import Context
from clearhead.text import tokens


def cost_of(script, change):
    before = Context().prepare(script.request()).tokens
    change(script)
    return Context().prepare(script.request()).tokens - before


# The counts are those of another implementation of o200k_base, rs-bpe.
@pytest.mark.parametrize(
    ("text", "real"),
    [
        ("订单总额与发票不符请尽快检查" * 40, 480),
        ("注文の合計が請求書と一致しません。" * 40, 520),
        ("주문 합계가 청구서와 일치하지 않습니다." * 40, 560),
        ("🙂🇵🇱🧑🏽\u200d🚀🦩" * 40, 640),
        ("def total(items): return 1_000" * 40, 360),
    ],
)
def test_text_in_any_script_is_counted_close_to_a_real_tokenizer_and_never_below(wire, text, real):
    assert tokens.count(text) == real
    assert real <= cost_of(Script(wire), lambda script: script.user(text)) <= real + 6


@pytest.mark.parametrize(
    ("model", "margin"),
    [
        ("gpt-5.1", 1),
        ("openai/o3", 1),
        ("claude-sonnet-4-20250514", 1.25),
        ("anthropic/claude-opus-4.6", 1.25),
        ("claude-3-7-sonnet-latest", 1.25),
        ("claude-opus-4-7", 1.6),
        ("claude-fable-5-1", 1.6),
        ("qwen3", 1.2),
    ],
)
def test_a_model_whose_tokenizer_we_lack_gets_its_stated_margin(model, margin):
    script = Script("chat")
    script.model = model
    assert cost_of(script, lambda script: script.user(" word" * 1000)) == 1000 * margin + 5


@pytest.mark.parametrize("text", [" " * 2_000_000, "a" * 500_000, "<|endoftext|>" * 10])
def test_text_that_trips_tokenizers_is_counted(text):
    assert 0 < tokens.count(text) <= len(text)


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("PNG", {}),
        ("JPEG", {}),
        ("JPEG", {"progressive": True}),
        ("GIF", {}),
        ("WEBP", {}),
        ("WEBP", {"lossless": True}),
    ],
)
def test_a_picture_is_counted_by_its_pixels_in_every_encoding(wire, format, options):
    picture = Script(wire).picture(encoded_picture(700, 560, format, seed=1, **options), f"image/{format.lower()}")
    for model, expected in (("gpt-4o", 85 + 170 * 4), ("claude-sonnet-4-5", 25 * 20), ("gpt-5.1", 476)):
        script = Script(wire)
        script.model = model
        assert 0 <= cost_of(script, lambda script: script.user("See", picture)) - expected <= 8


def test_a_picture_inside_a_result_or_a_providers_item_is_not_counted_as_text():
    data = encoded_picture(400, 400, seed=1)
    screenshot = {"type": "computer_screenshot", "image_url": f"data:image/png;base64,{data}"}
    item = {"type": "computer_call_output", "call_id": "c", "output": screenshot}
    assert 255 < cost_of(Script("responses"), lambda script: script.history.append(item)) < 300
    assert 255 < cost_of(Script("anthropic"), lambda script: script.round([script.picture(data)])) < 300


@pytest.mark.parametrize("url", ["https://example.test/a.png", "data:image/png;base64,not a picture"])
def test_a_picture_of_unknown_size_is_counted_as_a_large_one(url):
    picture = {"type": "image_url", "image_url": {"url": url}}
    assert 765 <= cost_of(Script("chat"), lambda script: script.user("See", picture)) <= 773


def test_a_pdf_is_counted_by_its_pages():
    writer = pypdf.PdfWriter()
    for _ in range(3):
        writer.add_blank_page(600, 800)
    writer.write(buffer := io.BytesIO())
    source = {"type": "base64", "media_type": "application/pdf", "data": base64.b64encode(buffer.getvalue()).decode()}
    cost = cost_of(Script("anthropic"), lambda script: script.user("See", {"type": "document", "source": source}))
    assert 3 * 3000 < cost < 3 * 4600


def test_against_a_byte_limit_the_oldest_screenshots_become_placeholders(wire):
    script, context = Script(wire), Context(max_bytes=1_000_000)
    shots, packets = [encoded_picture(200, 150, seed=number) for number in range(12)], []
    for number, shot in enumerate(shots):
        packets.append(context.prepare(script.say(f"Clicked {number}.").user("Now?", script.picture(shot)).request()))
        validate(wire, packets[-1].request, script.request())
        assert len(json.dumps(packets[-1].request)) <= 1_000_000
    text = text_of(packets[-1].request)
    shown = [shot in text for shot in shots]
    assert shown == sorted(shown) and shown[-1] and text.count("200x150 picture omitted") == shown.count(False) > 0
    assert "Clicked 0." in text and not packets[-1].checkpoint
    assert sum(not extends(b.request, a.request) for a, b in itertools.pairwise(packets)) == 1


def test_a_deferred_tool_is_counted_only_once_it_is_loaded():
    script = Script("anthropic")
    deferred = {"name": "big", "description": " word" * 2000, "input_schema": {}, "defer_loading": True}
    script.extra = {"tools": [*script.request()["tools"], deferred]}
    assert Context().prepare(script.request()).tokens < 200
    assert 2000 < cost_of(script, lambda script: script.round([{"type": "tool_reference", "tool_name": "big"}])) < 2100


def test_hidden_reasoning_and_the_output_schema_are_counted():
    plain = cost_of(Script("responses"), lambda script: script.round("ok"))
    assert cost_of(Script("responses"), lambda script: script.round("ok", signature="A" * 5000)) >= plain + 1000
    schema = {"response_format": {"type": "json_schema", "json_schema": {"description": noise(0, 50)}}}
    assert cost_of(Script("chat"), lambda script: script.extra.update(schema)) > 600


def test_threads_that_count_first_at_the_same_time_share_one_vocabulary():
    program = """
from concurrent.futures import ThreadPoolExecutor
from clearhead.text import tokens
print(len(set(ThreadPoolExecutor(4).map(lambda _: tokens._encoding(), range(4)))))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "1\n"
