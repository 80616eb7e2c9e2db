"""A long output keeps each kind of line and each section, and a table its outliers."""

import pytest
from support.outputs import CASES
from support.shaping import restored, shaped

QUESTION = "Go ahead if it all looks fine."


@pytest.mark.parametrize("name", CASES)
def test_what_decides_stays_though_the_request_does_not_name_it(name):
    for seed in (0, 1):
        command, original, deciding = CASES[name](seed)
        text, rule, _ = shaped(original, 1100, command, QUESTION)
        assert rule and [part for part in deciding if part not in text] == []


def test_a_rare_line_stands_under_its_heading_and_the_rest_can_be_recalled():
    command, original, names = CASES["playbook"]()
    text, _, context = shaped(original, 1100, command, QUESTION)
    tasks = [part.partition("]")[0] for part in text.split("TASK [") if "skipping: [db01]" in part]
    assert sorted(tasks) == sorted(names)
    assert restored(text, context) == original.removesuffix("\n")


def test_a_rare_kind_that_cannot_all_be_shown_says_so():
    lines = [f"drop view report_{n}_view" if n % 9 == 4 else f"keep table data_{n}_table" for n in range(900)]
    text = shaped("\n".join(lines), 500, question=QUESTION)[0]
    assert 5 < text.count("drop view") < 100 and "_view [more like this omitted]\n" in text
    assert "more like this" not in shaped("\n".join(lines[:9] + lines[9::9] * 9), 500, question=QUESTION)[0]


def test_colour_codes_hide_no_kind_of_line():
    command, original, names = CASES["sync"]()
    text = shaped("\n".join(f"\x1b[1m{line}\x1b[0m" for line in original.split("\n")), 900, command, QUESTION)[0]
    assert all(name in text for name in names) and "\x1b" not in text and "colour codes" in text


def test_sizes_are_compared_with_their_units():
    rows = [f"{900 - n % 800}{'KM'[n % 2]}\t/srv/part{n}" for n in range(600)]
    rows[301] = "2G\t/srv/core"
    rows[303] = "41G\t/srv/dump"
    assert "41G\t/srv/dump" in shaped("\n".join(rows), command="du -sh *")[0]


def test_a_run_without_failures_keeps_its_one_skipped_test():
    lines = [
        f"tests/test_cart.py::test_case_{n} {'SKIPPED (no database)' if n == 170 else 'PASSED'}" for n in range(400)
    ]
    text, rule, _ = shaped("\n".join([*lines, "=== 399 passed, 1 skipped in 3.1s ==="]))
    assert rule == "tests" and "test_case_170 SKIPPED" in text


def test_one_long_line_keeps_what_the_question_names():
    sentences = [f"Shelf {n} holds {n * 7 % 90} crates." for n in range(3000)]
    sentences[1700] = "The spare key is under the blue mat."
    assert sentences[1700] in shaped(" ".join(sentences), question="Where is the spare key?")[0]


@pytest.mark.parametrize("status", ["Process running with session ID 7", "Process exited with code 2"])
def test_a_shortened_output_keeps_the_line_that_says_how_its_command_stands(status):
    passed = "".join(f"tests/test_a.py::test_{number} PASSED\n" for number in range(900))
    text, rule, _ = shaped(f"Chunk ID: 6f\nWall time: 9 seconds\n{status}\nOutput:\n{passed}== 900 passed in 8s ==")
    assert rule == "tests" and text.count(status) == 1
