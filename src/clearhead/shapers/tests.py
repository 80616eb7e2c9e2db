"""Test runs: the runner's counts, and each failure's message whole."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from clearhead import prompts
from clearhead.shapers.excerpt import in_turns
from clearhead.shapers.logs import MANY_LINES, Log, ends, signature
from clearhead.shapers.output import Output

_SIGNS = ("Ran ", "--- FAIL", "--- PASS", "Tests run:", "FAIL\t", "= FAILURES =", "= ERRORS =")
# The word comes before its figure here, since a pattern that starts with plain text is searched for much faster.
_COUNTED = [re.compile(rf" {word}(?<=\d {word})") for word in ("passed", "failed", "passing")]
COUNTS = re.compile(
    r"=* ?\d+ (?:passed|failed|errors?|skipped|deselected)\b.{0,200} in [\d.]+ ?s"  # pytest
    r"|Ran \d+ tests? in |(?:OK|FAILED)(?: \(\w.{0,100}\))?$"  # unittest
    r"|(?:Tests|Test Suites|Test Files):? +\d+ (?:passed|failed|skipped)|\d+ (?:passing|failing)\b"  # jest and its kin
    r"|FAIL\t\S|test result: |Summary \[.{0,20}\] +\d+"  # go, cargo, nextest
    r"|(?:\[\w+\] )?Tests run: \d+, Failures: \d+, Errors: \d+, Skipped: \d+$|tests finished: "  # Maven, SymPy
)
_FAILURE = re.compile(
    r"_+ (?!_ )\S.{0,400} _+$"  # pytest
    r"|(?:FAIL|ERROR): \S+ \(|● (?!Console$)|FAIL .{1,300} > "  # unittest, jest, vitest
    r"|--- FAIL: |panic: |---- .{1,300} stdout ----$"  # go, cargo
    r"|(?!.{0,20}Tests run:).{1,400}<<< (?:FAILURE|ERROR)!$"  # Maven
)
_SECTION_END = re.compile(
    r"={5,}|=+ .{1,200} =+$|failures:$|\[(?:INFO|WARNING|ERROR)\]|(?:PASS|FAIL|ok)(?:\s|$)|=== RUN|--- (?:PASS|SKIP)"
)
_NAMED_FAILURE = re.compile(r"(?:FAILED|ERROR) \S+(?:::|\.py)|FAIL +\S|test \S+ \.\.\. FAILED$")
_PASSED = re.compile(r"--- PASS: |PASSED \S|(?=\S+::)\S++ PASSED|.{0,300} \.\.\. ok$|[✓✔] ")
_PYTEST_PLACE = re.compile(r"\S+:\d+: \w*$")
_STACK_FRAME = re.compile(r"\s*(?:at \S|\d+: +(?:<|\S+::)|\.\.\. \d+ more|note: run with|\d+ \|(?: |$))")
_LIBRARY = re.compile("junit|node_modules|/rustc/")
_LONGEST_FAILURE = 2000
_WIDTH = 2000


def tests(output: Output, exact: Output | None = None) -> str | None:
    """Shape a test run. With `exact`, the lines are shown as that output has them."""
    if not any(sign in output.text for sign in _SIGNS) and not any(sign.search(output.text) for sign in _COUNTED):
        return None
    read = Log(output, _WIDTH, exact)
    bare = [line.lstrip()[:500] for line in read.lines]
    step = read.failed_step
    counts = [number for number in step if COUNTS.match(bare[number])]
    titles = [number for number in step if _FAILURE.match(bare[number])]
    is_go = "--- FAIL: " in output.text or "--- PASS: " in output.text
    if not counts and not is_go and not (titles and "= FAILURES =" in output.text):
        return None

    excerpt = read.excerpt
    failures = [_section(bare, title) for title in ends(titles)]
    if is_go or not counts:
        failed = sum(not bare[title].startswith("panic") for title in titles)
        excerpt.note(prompts.tally(failed, sum(1 for line in bare if _PASSED.match(line))))
    excerpt.keep_any(sorted(counts, key=lambda n: ("ok." in bare[n], -n))[:8], 0.3)
    is_ci_job = read.is_ci_job
    if is_ci_job:
        read.keep_ending(0.25)
    else:
        excerpt.keep_edges(1)

    messages = [_message(read.lines, failure) for failure in failures]
    firsts = {tuple(read.lines[number] for number in message[1:]): message for message in reversed(messages)}
    distinct = sorted(firsts.values(), key=lambda message: message[0])
    named = list({bare[n]: n for n in step if _NAMED_FAILURE.match(bare[n])}.values())
    excerpt.keep_any(_unlike(bare, ends(named))[:5], 0.4)
    excerpt.keep_each(distinct, 0.7 if is_ci_job else 0.9)
    excerpt.keep_each((message[:4] for message in distinct), 0.9)
    if is_ci_job or not failures:
        read.keep_errors(0.9)
        read.keep_complaints(0.9)
    excerpt.keep_any(named or [message[0] for message in messages])
    excerpt.keep_each(in_turns(distinct))
    excerpt.keep_each(messages)
    excerpt.keep_each([n for n in failure[:60] if not _STACK_FRAME.match(bare[n])] for failure in failures)
    if is_ci_job or (named and not failures):
        read.keep_surroundings()
    if not (is_ci_job or failures or named) and len(bare) <= MANY_LINES:
        read.rare.keep_rare(0.6)
    excerpt.keep_while(itertools.takewhile(lambda number: not _PASSED.match(bare[number]), step[::-1][:10]))
    return excerpt.render()


def _section(bare: Sequence[str], title: int) -> list[int]:
    """A failure's lines, its title first."""
    following = range(title + 1, min(title + _LONGEST_FAILURE, len(bare)))
    is_pytest = bare[title].startswith("_")

    def is_inside(number: int) -> bool:
        line = bare[number]
        ends = _SECTION_END.match(line) and (not is_pytest or line.startswith("="))
        return not (ends or _FAILURE.match(line) or COUNTS.match(line))

    lines = [title, *itertools.takewhile(is_inside, following)]
    if bare[title].startswith("--- FAIL: "):
        # With -v, go prints a test's messages before its verdict, under the test's name.
        name = bare[title].split()[2:3]
        earlier = range(title - 1, max(title - 200, -1), -1)
        start = next((n for n in earlier if bare[n].startswith("=== ") and bare[n].split()[2:] == name), title)
        lines += itertools.takewhile(lambda n: not bare[n].startswith(("=== ", "--- ")), range(start + 1, title))
    return lines


def _message(lines: Sequence[str], failure: list[int]) -> list[int]:
    """The title, the place and the message, without the stack and the captured output."""
    title, *body = failure
    if raised := [number for number in body if lines[number].startswith(("E  ", "E\t")) or lines[number] == "E"]:
        failing = [number for number in body if lines[number].startswith(">") and number < raised[-1]]
        places = [number for number in body if _PYTEST_PLACE.match(lines[number][:300])]
        return [title, *raised, *failing[-1:], *places[-1:]]
    if frames := [number for number in body if lines[number].lstrip().startswith('File "')]:
        rest = itertools.takewhile(lambda n: not lines[n].startswith("-" * 20), range(frames[-1], body[-1] + 1))
        return [title, *rest]
    framed = [number for number in body if _STACK_FRAME.match(lines[number])]
    place = [number for number in framed if "at " in lines[number] and not _LIBRARY.search(lines[number])]
    left_out = set(framed) - set(place[:1])
    return [title, *(number for number in body if number not in left_out and lines[number])]


def _unlike(bare: Sequence[str], numbers: list[int]) -> list[int]:
    """One of each family of parametrised tests."""
    return sorted({signature(bare[number].partition("[")[0]): number for number in reversed(numbers)}.values())
