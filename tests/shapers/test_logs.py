import re

import pytest
from support.script import noise
from support.shaping import RUNNERS, restored, shaped

from clearhead.shapers.logs import MANY_LINES
from clearhead.text import tokens


@pytest.mark.parametrize(
    ("runner", "wanted"),
    [
        (
            "pytest",
            [
                "2 failed, 150 passed",
                "E         {'total': 31} != {'total': 30}",
                "E   KeyError: 'price'",
                "test_shop.py:5: KeyError",
            ],
        ),
        (
            "unittest",
            [
                "Ran 152 tests",
                "FAILED (failures=1, errors=1)",
                "KeyError: 'price'",
                "- total 31\n?        ^\n+ total 30",
            ],
        ),
        (
            "jest",
            [
                "2 failed, 150 passed, 152 total",
                '-   "total": 30,\n    +   "total": 31,',
                "no price for item 7",
                "shop.test.js:8:9",
            ],
        ),
        (
            "go",
            [
                "3 failed, 150 passed",
                "receipt differs:\n        got total 31\n        want total 30",
                "shop_test.go:114: no price",
            ],
        ),
        (
            "cargo",
            [
                "150 passed; 2 failed",
                "receipt differs\n  left: 31\n right: 30",
                "src/lib.rs:152:41:\nno price for item 7",
            ],
        ),
    ],
)
@pytest.mark.parametrize("dress", [str, lambda line: f"2026-01-05T10:00:00.1234567Z \x1b[31m{line}\x1b[0m\r"])
def test_a_test_run_keeps_its_counts_and_each_failures_message(runner, wanted, dress):
    text, rule, _ = shaped("\n".join(map(dress, (RUNNERS / f"{runner}.txt").read_text().splitlines())), cap=700)
    assert rule == "tests"
    assert [part for part in wanted if part not in text] == []
    assert len(re.findall(r"(?i)count.?\d+", text)) < 5


def test_a_maven_run_keeps_its_counts_and_each_failures_message():
    passing = "".join(
        f"[INFO] Running shop.Case{n}Test\n"
        "[INFO] Tests run: 1, Failures: 0, Errors: 0, Skipped: 0, Time elapsed: 0.1 s\n"
        for n in range(99)
    )
    frames = "".join(f"\tat org.junit.runners.Parent.run{n}(Parent.java:{n})\n" for n in range(60))
    failure = (
        "[ERROR] shop.CartTest.total -- Time elapsed: 0.01 s <<< FAILURE!\n"
        "java.lang.AssertionError: totals differ\nExpected: 30\n     but: 31\n"
        f"{frames}\tat shop.CartTest.total(CartTest.java:42)\n"
    )
    text, rule, _ = shaped(
        f"{passing}{failure}{passing}[ERROR] Tests run: 199, Failures: 1, Errors: 0, Skipped: 0\n[INFO] BUILD FAILURE"
    )
    assert rule == "tests"
    assert all(
        part in text for part in ("totals differ\nExpected: 30\n     but: 31", "CartTest.java:42", "Tests run: 199")
    )


def test_public_test_runs_keep_their_runners_counts(public_data):
    checked = 0
    for file in sorted((public_data / "outputs").iterdir()):
        original = file.read_text()
        counts = re.findall(r"\d+ failed, \d+ passed|FAILED \(\w+=\d+|Tests run: \d+, Failures: \d+", original)
        if counts and tokens.count(original) > 800:
            assert counts[-1] in shaped(original, cap=800)[0], file.name
            checked += 1
    assert checked > 5


def test_an_import_failure_in_the_middle_of_a_cheerful_log_stays_with_its_place():
    lines = [
        f"2026-01-05 10:{n // 60 % 60:02}:{n % 60:02},113 \x1b[32mINFO\x1b[0m loaded plugin {n}" for n in range(3000)
    ]
    lines[1500:1500] = [
        "Traceback (most recent call last):",
        '  File "app/boot.py", line 12, in <module>',
        "    import yaml",
        "ModuleNotFoundError: No module named 'yaml'",
    ]
    text, rule, context = shaped("\n".join([*lines, "All done, have a nice day!"]))
    assert rule == "log"
    assert "\n".join(lines[1500:1504]) in text and "have a nice day" in text
    assert "\x1b" not in text and "2026-01-05" not in text and text.count("loaded plugin") < 8
    assert not re.search(r"(?i)passed|success|\bok\b", text)
    assert restored(text, context).count("loaded plugin") == 3000


def test_a_repeated_error_is_shown_once_and_counted():
    text, _, _ = shaped(
        "\n".join(f"12:00:01 ERROR retry {n} failed: connection refused\n12:00:02 INFO waiting" for n in range(900))
    )
    assert "connection refused [900 lines like this]" in text and text.count("connection refused") < 6


def test_timestamps_stay_when_the_question_is_about_time():
    log = "\n".join(f"10:{n // 60:02}:{n % 60:02} {'ERROR crashed' if n == 700 else 'INFO tick'}" for n in range(2000))
    assert "10:11:40 ERROR crashed" in shaped(log, question="When did it crash?")[0]


def test_the_same_error_in_different_places_is_shown_for_each():
    log = "\n".join(f"app/mod_{n // 2}.py:{n + 3}: error: Missing return statement\n{noise(n, 3)}" for n in range(80))
    assert shaped(log, cap=1500)[0].count("Missing return statement") > 20


def test_a_log_keeps_a_rare_value_and_every_line_that_the_question_names():
    lines = [f"12:00:{n % 60:02} GET /api/orders/{n} {500 if n == 700 else 200} {n % 97}ms" for n in range(1400)]
    lines[100:1400:100] = [f"12:00:00 WARN account {n} locked" if n != 6 else lines[700] for n in range(13)]
    text = shaped("\n".join(lines), cap=1500, question="Which accounts were locked?")[0]
    assert "/api/orders/700 500" in text and text.count(" locked") == 12


def test_a_log_keeps_what_happened_at_the_time_that_the_question_names():
    lines = [f"{10 + n // 600}:{n // 10 % 60:02}:00 INFO tick {n}" for n in range(3000)]
    lines[1250] = "12:05:00 INFO leader changed"
    text = shaped("\n".join(lines), question="What happened between 12:00 and 12:10?")[0]
    assert "12:00:00 INFO tick 1200" in text and "12:05:00 INFO leader changed" in text


def word(number):
    return "".join("ghijklmnop"[int(digit)] for digit in f"{number:05}")


@pytest.mark.parametrize("flood", ["ERROR job {n} failed: timeout", "WARN {word} not found", "INFO {word}: 0 errors"])
def test_one_crash_is_found_in_the_middle_of_a_flood_of_other_complaints(flood):
    lines = [flood.format(n=n, word=word(n)) for n in range(3 * MANY_LINES)]
    lines[len(lines) // 2] = "ERROR the disk is full"
    text, rule, _ = shaped("\n".join(lines), cap=1500)
    assert rule == "log" and "ERROR the disk is full" in text
    assert ("[29,999 lines like this]" in text) == ("{n}" in flood)


def test_in_a_flood_a_count_of_errors_is_told_from_none():
    lines = [f"INFO batch {n} done, errors: {3 if n == MANY_LINES else 0}" for n in range(2 * MANY_LINES)]
    lines[MANY_LINES] = lines[MANY_LINES].replace("errors: 3", "errors: 30")
    assert "errors: 30" in shaped("\n".join(lines))[0]


def test_a_run_of_very_many_failures_keeps_its_first_and_counts_them_all():
    text, rule, _ = shaped(
        "".join(f"--- FAIL: Test{word(n)} (0.00s)\n    a_test.go:3: {word(n)}\n" for n in range(1200))
    )
    assert rule == "tests" and "1,200 failed" in text and f"a_test.go:3: {word(0)}" in text


def test_a_block_that_repeats_in_step_with_the_sample_does_not_hide_the_kind():
    failures = "".join(f"___ test_{n} ___\nE   assert {n} == 0\ntests/a.py:{n}: Error\n" for n in range(300))
    assert shaped(f"=== FAILURES ===\n{failures}== 300 failed in 9s ==")[1] == "tests"
