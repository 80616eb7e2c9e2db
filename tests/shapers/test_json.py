"""Shortened JSON parses, and its numbers are as they were written."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.recall import MARKER, arguments_of, recalled
from support.shaping import shaped

from clearhead import Output
from clearhead.prompts import RecallAddress
from clearhead.shapers import shape
from clearhead.text import tokens

NUMBERS = ["1.10", "1e3", "-0", "-0.0", "1E+400", "1234567890123456789012345", "0.1000000000000000055511"]
FIGURES = f"[{','.join(NUMBERS)}]"


def rows(count):
    return [f'{{"id": "row-{n}", "price": {n}.50, "figures": {FIGURES}}}' for n in range(count)]


def parsed(text):
    return json.loads(text, parse_float=str, parse_int=str)


@pytest.mark.parametrize("count", [3, 6, 12, 300])
@pytest.mark.parametrize("cap", [150, 400, 1000])
def test_json_of_any_size_parses_and_keeps_its_numbers(count, cap):
    gap = ",\n" + " \t" * 60
    text, _, _ = shaped(f'{{"figures": {FIGURES}, "rows": [{gap.join(rows(count))}]}}', cap)
    assert parsed(text)["figures"] == NUMBERS
    assert all(row["price"].endswith(".50") for row in parsed(text).get("rows", []) if isinstance(row, dict))


def test_json_that_fits_without_its_spacing_is_all_there():
    value = {"rows": [{"id": n, "tags": ["a"]} for n in range(20)]}
    text, rule, _ = shaped(json.dumps(value, indent=8), 250)
    assert rule == "json" and json.loads(text) == value | {
        "...": '[... only spacing omitted: context_recall(ref="e3")]'
    }


def test_each_line_of_json_lines_parses_and_the_others_can_be_recalled():
    text, rule, context = shaped("\n".join(rows(300)))
    rebuilt = []
    for line in text.split("\n"):
        marker = isinstance(parsed(line), str) and MARKER.fullmatch(parsed(line))
        rebuilt += recalled(context, **arguments_of(marker[2])).split("\n") if marker else [line]
    assert rule == "json" and rebuilt == [row.replace(" ", "") for row in rows(300)]


ENVELOPES = {
    "string": (lambda body: json.dumps({"status": 200, "body": body}), lambda text: json.loads(text)["body"]),
    "bare string": (json.dumps, json.loads),
    "tags": ("<returncode>0</returncode>\n<output>\n{}\n</output>".format, lambda text: text.split("\n")[2]),
    "label": ("Command: x\nOutput: {}\nExit Code: 0".format, lambda text: text.split("\n")[1][len("Output: ") :]),
    "headers": ("HTTP/1.1 200 OK\r\nServer: a\r\n\r\n{}".format, lambda text: text.partition("\r\n\r\n")[2]),
}


@pytest.mark.parametrize("envelope", ENVELOPES)
def test_json_in_an_envelope_parses_and_its_markers_lead_to_the_rest(envelope):
    wrap, unwrap = ENVELOPES[envelope]
    text, rule, context = shaped(wrap("[\n" + ",\n".join(rows(300)) + "\n]"))
    rebuilt = []
    for item in parsed(unwrap(text)):
        marker = isinstance(item, str) and MARKER.fullmatch(item)
        rebuilt += map(parsed, recalled(context, **arguments_of(marker[2])).split("\n")) if marker else [item]
    assert rule == "json" and rebuilt == list(map(parsed, rows(300)))


def test_recall_by_pointer_gives_numbers_as_written():
    context = shaped(f'{{"rows": [{",".join(rows(300))}]}}')[2]
    assert recalled(context, ref="e3/rows/77/price") == "77.50"
    assert recalled(context, ref="e3/rows/77/figures").split("\n") == NUMBERS


def test_a_string_cannot_pass_for_a_number():
    tricks = ["\ud800\udc001", "\\ud800\udc001", "\ud800\\udc001", "1.10"]
    text = shaped("[" + ",".join(f'"{trick}"' for trick in tricks * 300) + "]")[0]
    assert all(isinstance(item, str) for item in json.loads(text))


def test_json_nested_very_deeply_still_parses():
    assert json.loads(shaped('{"a":' * 300 + json.dumps(list(range(900))) + "}" * 300)[0])


VALUES = st.recursive(
    st.one_of(st.none(), st.integers(), st.floats(), st.text(max_size=9), st.just('a "b"\n' * 150), st.just(FIGURES)),
    lambda inner: (
        st.lists(inner, max_size=12) | st.dictionaries(st.text(max_size=3), inner, max_size=12) | inner.map(json.dumps)
    ),
    max_leaves=30,
)


@given(VALUES, st.integers(1, 600), st.sampled_from([list, lambda items: dict(enumerate(items))]))
def test_json_parses_at_every_cap(value, cap, container):
    text = shape(Output(json.dumps(container([value] * 12), indent=1), cap, RecallAddress("e3", True))).text
    assert isinstance(json.loads(text), list | dict)
    assert tokens.count(text) <= max(cap, 30)
