import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.recall import MARKER, arguments_of, recalled
from support.script import Script, noise, results_of, strings_of
from support.shaping import RUNNERS, restored, shaped

from clearhead import Context


def test_a_list_of_sixty_names_is_counted_and_recallable_and_stays_json():
    names = [f"customer number {n} of the northern region" for n in range(60)]
    text, rule, context = shaped(json.dumps(names), cap=200)
    rebuilt = []
    for item in json.loads(text):
        marker = MARKER.fullmatch(item)
        back = (
            [json.loads(line) for line in recalled(context, **arguments_of(marker[2])).split("\n")]
            if marker
            else [item]
        )
        assert not marker or marker[1] == f"{len(back)} items"
        rebuilt += back
    assert (rule, rebuilt) == ("json", names)


def test_a_marker_under_a_key_that_ends_in_a_space_can_be_followed():
    text, _, context = shaped(json.dumps({"Notes ": noise(0, 900)}))
    assert restored(json.loads(text)["Notes "], context) == noise(0, 900)


@pytest.mark.parametrize("empty", [[], {}, ""])
def test_an_empty_value_under_a_long_key_stays_as_it_is(empty):
    text, rule, _ = shaped(json.dumps({noise(number, 14): empty for number in range(60)}), cap=400)
    assert rule == "json" and json.loads(text)[noise(0, 14)] == empty


def test_a_small_object_is_untouched():
    small = json.dumps({"names": ["a" * 30] * 10, "price": 1.10}, indent=2)
    assert shaped(small)[:2] == (small, None)


def test_json_keeps_the_records_that_the_question_names_or_that_stand_out():
    orders = [{"id": f"ORD-{n}", "status": "lost" if n == 311 else "sent", "total": n} for n in range(900)]
    kept = json.loads(shaped(json.dumps({"page": 1, "orders": orders}), question="Where is ORD-542?")[0])
    assert kept["page"] == 1 and orders[542] in kept["orders"] and orders[311] in kept["orders"]


def test_a_log_inside_a_json_string_is_shaped_as_a_log_and_recalled_by_its_lines():
    log = (RUNNERS / "pytest.txt").read_text()
    text, _, context = shaped(json.dumps({"returncode": 1, "output": log}), cap=900)
    result = json.loads(text)
    assert result["returncode"] == 1 and "KeyError: 'price'" in result["output"]
    assert restored(result["output"], context).split() == log.split()


def test_named_fields_are_all_that_is_kept_of_json_and_tables():
    rows = [{"id": n, "notes": noise(n, 1), "price": n + 0.5} for n in range(40)]
    tools = {"ba*": {"cap": 600, "fields": ["id", "Price"]}}
    kept = json.loads(shaped(json.dumps({"rows": rows}), tools=tools)[0])
    assert kept["rows"] == [{"id": n, "price": n + 0.5} for n in range(40)] and "other fields omitted" in str(kept)
    table = "id,notes,price\n" + "\n".join(",".join(map(str, row.values())) for row in rows)
    assert "id | price\n0 | 0.5\n1 | 1.5" in shaped(table, tools=tools)[0]


@pytest.mark.parametrize("row", ["{},{},{}", "{}\t{}\t{}", "| {} | {} | {} |", "{:<12}{:<12}{}", '{};"{}; x";{}'])
def test_a_table_keeps_its_header_and_the_rows_that_matter(row):
    rows = [row.format("order", "state", "total")] + [
        row.format(f"A-{n}", "lost" if n == 311 else "sent", n) for n in range(900)
    ]
    text, rule, context = shaped("\n".join(rows), question="What is the total of A-542?")
    assert rule == "table" and text.startswith(rows[0])
    assert rows[543] in text and rows[312] in text and rows[-1] in text
    assert restored(text, context) == "\n".join(rows)


def test_search_hits_come_from_every_file():
    found = [f"src/big.py:{n}:    total = error_count({n})" for n in range(900)]
    found[450:450] = ["src/tax.py:3:total = 0", "lib/cart.js:9:let total"]
    text, rule, _ = shaped("\n".join(found), command="grep -rn total .")
    assert rule == "hits"
    assert all(
        part in text
        for part in ("src/tax.py:3:", "lib/cart.js:9:", "902 lines in 3 files", "src/big.py (900)", "narrower")
    )


def test_a_listing_shows_every_folder_before_the_clutter():
    paths = [f"./node_modules/pkg{n}/index.js" for n in range(900)]
    paths[450:450] = ["./src/app.py", "./docs/guide.md", "./README.md"]
    text, rule, _ = shaped("\n".join(paths), command="find . -type f")
    assert rule == "listing" and "./src/app.py\n./docs/guide.md\n./README.md" in text


def test_a_diff_names_every_file_and_keeps_hunks_whole():
    def file(name, lines):
        return f"diff --git a/{name} b/{name}\n--- a/{name}\n+++ b/{name}\n@@ -1,1 +1,{lines} @@\n-old\n" + "".join(
            f"+{name} {n}\n" for n in range(lines)
        )

    text, rule, _ = shaped(file("package-lock.json", 900) + file("app.py", 5) + file("data.txt", 900))
    assert rule == "diff" and "b/package-lock.json [+900 -1]" in text
    assert "@@ -1,1 +1,5 @@\n-old\n+app.py 0\n+app.py 1\n+app.py 2\n+app.py 3\n+app.py 4" in text


SOURCE = "".join(
    f"def step_{n}(order):\r\n\tprint('12:00:01 ERROR \x1b[0m')  \r\n\treturn order.total * {n}\r\n\r\n"
    for n in range(400)
)


def test_a_source_file_has_a_larger_cap():
    script = Script("chat").round(SOURCE[:5000], command="cat shop.py").round(SOURCE[:5000], command="python shop.py")
    results = results_of(Context(cap=900).prepare(script.request()).request)
    assert results["call_0"] == SOURCE[:5000] != results["call_1"]


def test_a_source_file_keeps_exact_lines_around_what_was_asked():
    text, rule, context = shaped(SOURCE, cap=1500, command="cat shop.py", question="Fix step_217.")
    assert rule == "source" and SOURCE[SOURCE.index("def step_217") : SOURCE.index("def step_219")] in text
    assert restored(text, context).startswith(SOURCE.removesuffix("\n"))


def test_anything_else_keeps_its_head_and_tail():
    original = noise(0, 5000)
    text, rule, context = shaped(original)
    first, last = (int(number) for number in re.search(r'lines="(\d+)-(\d+)"', text).groups())
    assert rule == "text" and text.startswith(original[:200]) and text.endswith(original[-200:])
    assert f'\n[... {last - first + 1:,} lines omitted: context_recall(ref="e3", lines="{first}-{last}")]\n' in text
    assert restored(text, context) == original


def test_a_tool_can_be_set_never_to_be_shortened():
    request = Script("chat").round(noise(0, 900)).round(noise(0, 900), tool="read_file").request()
    results = results_of(Context(cap=200, tools={"read_*": {"shorten": False}}).prepare(request).request)
    assert results["call_1"] == noise(0, 900) != results["call_0"]


def test_a_users_shaper_goes_first_and_its_output_stays_recallable():
    def last_line(output):
        return f"{output.tool} {output.arguments['command']}: {output.lines[-1]}" if "?" in output.question else None

    text, rule, _ = shaped(noise(0, 900) + "\nbye", shapers=[last_line])
    assert (text, rule) == ('bash run: bye\n[... the full output omitted: context_recall(ref="e3")]', "last_line")
    assert shaped(noise(0, 900), question="Go.", shapers=[last_line])[1] == "text"


@pytest.mark.parametrize("shaper", [lambda output: 1 / 0, lambda output: output.text, lambda output: 7])
def test_a_shaper_that_fails_or_overruns_is_passed_over_with_a_warning(shaper):
    packet = Context(shapers=[shaper]).prepare(Script("chat").round(noise(0, 900)).request())
    assert packet.verdict == "warn" and "passed over for e3" in packet.warnings[0] and packet.left_out[0].rule == "text"


FRAGMENTS = [
    *(
        "<html>",
        "<div>",
        "<p hidden>",
        "</div>",
        "diff --git a/x b/x",
        "@@ -1 +1 @@",
        "+++ b",
        "--- a",
        "+x",
        "a.py:1:x",
    ),
    *(
        "--- FAIL: T",
        "--- FAIL: ",
        "___ t ___",
        "E   boom",
        "1 failed in 1s",
        "##[error]x",
        "12:00:00 ",
        "a,b,c",
        '"',
        "\r",
    ),
    *("{", "[", "\x1b[", "\ud83d", "İ", "🙂", "./a/b.c", '  File "x"', "● t", "\n", "\n", "\n", "\x00"),
]
JSON_VALUES = st.recursive(
    st.one_of(st.none(), st.integers(), st.text(max_size=9), st.just(noise(0, 40))),
    lambda inner: st.lists(inner, max_size=30) | st.dictionaries(st.text(max_size=3), inner, max_size=30),
)


@given(
    st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=30),
    st.integers(100, 400),
    st.sampled_from(["cat a.py", "grep x", "ls", "x"]),
)
def test_any_output_is_held_to_its_cap_and_marked(fragments, cap, command):
    text, _, _ = shaped(("".join(fragments) + "\n") * 500, cap, command)
    assert "omitted: " in text or len(text) > 400
    text.encode()


@given(JSON_VALUES, st.integers(100, 400))
def test_every_marker_in_shaped_json_can_be_followed(value, cap):
    text, rule, context = shaped(json.dumps([value] * 20, indent=1), cap)
    if rule == "json":
        for string in strings_of(json.JSONDecoder().raw_decode(text)[0]):
            assert all(recalled(context, **arguments_of(call)) for _, call in MARKER.findall(string))


def test_anthropics_editor_tool_reads_source():
    script = Script("anthropic").round(
        SOURCE, tool="str_replace_based_edit_tool", arguments={"command": "view", "path": "/r/a.py"}
    )
    assert Context(cap=500).prepare(script.request()).left_out[0].rule == "source"
