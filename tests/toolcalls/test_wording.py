"""A long result is told in one line, which says what is left to mend."""

import pytest
from support.script import Script, noise

from clearhead import Context
from clearhead.hosting import last_prepared
from clearhead.toolcalls import calls_in, ending

FILLER = noise(1, 30)


def told(output, command="make check"):
    context = Context()
    context.prepare(Script("chat").round(output, command=command).request())
    return ending(calls_in(last_prepared(context))[0])


@pytest.mark.parametrize(
    ("line", "listed"),
    [
        ("FAILED tests/test_tax.py::test_{} - assert 1 == 2", "tests/test_tax.py::{test_a, test_b, test_c, test_d}"),
        ("FAIL: test_{} (shop.TaxTests)", "test_a, test_b, test_c, test_d"),
        ("    --- FAIL: TestTax/{} (0.00s)", "TestTax/{a, b, c, d}"),
        ("test tax::{} ... FAILED", "tax::{a, b, c, d}"),
        ("  \x1b[1m● tax \u203a rounds {}\x1b[22m", "tax \u203a {rounds a, rounds b, rounds c, rounds d}"),
        (" FAIL  src/tax.test.ts > rounds {}", "rounds a, rounds b, rounds c, rounds d"),
        ("not ok 1 - rounds {}", "rounds a, rounds b, rounds c, rounds d"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_failed_test_is_named(line, listed, newline):
    output = "\n".join(f"{line.format(name)}\n{FILLER}" for name in "abcd")
    assert f"failing: {listed}" in told(output.replace("\n", newline))


def test_many_failures_are_counted_beside_the_runners_own_count():
    lines = [f"FAILED tests/test_tax.py::test_{number}" for number in range(20)]
    said = told("\n".join([FILLER, *lines, "=== 20 failed, 3 passed in 1.20s ==="]))
    assert said.endswith('test_7} and 12 more … 20 failed, 3 passed in 1.20s"')


def test_the_failures_of_an_earlier_run_are_not_called_failing():
    earlier = "FAILED t.py::test_a\nFAILED t.py::test_b\n== 2 failed in 0.10s =="
    assert "failing" in told(f"{FILLER}\n{earlier}")
    assert "failing" not in told(f"{earlier}\n{FILLER}\n== 2 passed in 0.10s ==")


@pytest.mark.parametrize(
    "line", ["src/{}(3,7): error TS2339: no such field", "src/{}:3:7: error: no such field", "src/{}:3: error: bad"]
)
def test_the_files_with_errors_are_named_though_a_pipe_hides_the_exit_code(line):
    lines = [line.format(name) for name in ("a.x", "a.x", "b.x")] + ["src/c.x:1:1: warning: unused", FILLER, "Bye."]
    said = told("\n".join(lines), "make 2>&1 | tail -50")
    assert f'"{lines[0]} … errors in: src/{{a.x, b.x}}' in said


def test_an_output_without_a_verdict_is_told_by_its_last_two_lines():
    assert told(f"{FILLER}\nbest score: 17\n----\nAll done!").endswith('"best score: 17 … All done!"')


def test_an_output_without_words_is_told_by_its_size():
    assert told("\n".join(["#..#.##"] * 60)) == "<60 lines>"
