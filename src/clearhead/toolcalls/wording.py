"""Describe a call in a few words: what it asked for, and how it ended."""

from __future__ import annotations

import itertools
import posixpath
import re
from typing import Any

from clearhead import prompts
from clearhead.prompts.checkpoint import failing_tests, files_in_error, still_running
from clearhead.text import clipped, compact_json, one_line, without_colour
from clearhead.text.masking import masked, masked_json
from clearhead.toolcalls.action import Effect
from clearhead.toolcalls.call import PlacedCall, ToolCall
from clearhead.toolcalls.results import is_verdict, members

# In characters. What must not be repeated gets more, since its arguments and its answer tell one from the next.
_WIDTH, _WIDE = 160, 400
# A person's reason for a refusal is an instruction.
_LONGEST_REFUSAL = 2_000
# A description must stay one line.
_MOST_ARGUMENTS = 12
# In characters. Masking is slow, so only this much of each end of a text is read for a quote.
_ENDING = 3_000
# Lines such as "3 failed". The last few sum up the run.
_MOST_VERDICTS = 3
_RULE = re.compile(r"[-=_*]{8,}$")
_FOLDER_CHANGE = re.compile(r"^cd \S+ (?:&&|;) ")
_VERDICT_LINE = re.compile(
    r"\W{0,80}(?:\d+ (?:passed|failed|errors?|passing|failing)\b"
    r"|(?:tests?|test result|tests run):? +(?:ok|failed|\d)|OK\b|FAILED\b"
    r"|(?:[\w.]{0,60}(?:error|exception)|fatal|panic)\b.{0,12}:|(?:remote )?rejected\]|found \d+ errors?)",
    re.I,
)
# What a compiler or a linter reports: a file with its line and column, or an error with its message.
_DIAGNOSTIC = re.compile(
    r"^[ \t]*(?:[^\s:(]{1,200}[:(]\d+[:,]\d+\)?:? +\S|[^\s]{0,200} ?\berror\b[^:\n]{0,12}: +\S).*", re.I | re.M
)
_FILE_IN_ERROR = re.compile(r"^[ \t]*([^\s:(]{1,200})[:(]\d+(?:[:,]\d+)?\)?(?::| -) +(?:fatal )?error\b", re.M)
_FAILED_TEST = re.compile(
    r"^(?:(?:FAILED|ERROR) (\S{1,300}?(?:::|\.py)\S{0,300})"  # pytest
    r"|(?:FAIL|ERROR): (\S{1,300}) \("  # unittest
    r"|[ \t]{0,40}--- FAIL: (\S{1,300})|test (\S{1,300}) \.\.\. FAILED"  # go, cargo
    r"|[ \t]{0,40}(?:● (?!Console$)|FAIL +\S{1,300} > |not ok \d+ - )(.{1,300}))",  # jest, vitest, TAP
    re.M,
)
_END_OF_A_RUN = re.compile(r"^(?:=* ?\d+ (?:passed|failed|errors?)\b.{0,200} in [\d.]+ ?s|Ran \d+ tests? in )", re.M)
_TO_A_SEPARATOR = re.compile(r".*(?:::|/| [\u203a>] )")
# What is left to mend is worth its tokens. Beyond so many, the cause is mostly one.
_MOST_NAMED = 8
# In characters. It bounds the search for a compiler's first error.
_SEARCHED = 100_000


def describe(call: ToolCall, folder: str = "") -> str:
    """Return the call on one line, with its paths relative to `folder`.

    Long arguments are named by their size and never clipped, since models copy what they see into real files.
    """
    action = call.action

    def relative(text: str) -> str:
        return text.removeprefix(f"cd {folder} && ").replace(f"{folder}/", "") if len(folder) > 1 else text

    width = _WIDE if action.effect is Effect.OUTSIDE else _WIDTH
    if action.command:
        command = relative(masked(action.command[:_ENDING]))
        if "\n" in command and (len(command) > width or action.changes):
            first = next((line for line in command.split("\n") if line.strip() and line[0] != "#"), "")
            return one_line(f"{call.name}({clipped(first, width)} {prompts.long_value(action.command)})")
        return one_line(f"{call.name}({clipped(command.replace(chr(10), ' ; '), width)})")
    if action.changes and action.kind in ("edit", "write"):
        paths = list(dict.fromkeys(relative(each.path) for each in action.changes))
        return one_line(f"{call.name}({clipped(', '.join(paths), _WIDE)})")
    shown = []
    for key, value in list(call.arguments.items())[:_MOST_ARGUMENTS]:
        text = relative(value) if isinstance(value, str) else compact_json(value)
        shown.append(f"{key[:_WIDTH]}={masked_json(text, key) if len(text) <= width else prompts.long_value(text)}")
    return one_line(f"{call.name}({', '.join(shown)})")


def subject(call: ToolCall) -> str:
    """Return the shortest name for a call that still tells where its output came from."""
    command = _FOLDER_CHANGE.sub("", call.action.command)
    if "\n" in command and " " in call.action.program:
        return clipped(one_line(masked(call.action.program)), _WIDTH // 2)
    return clipped(one_line(masked(command[:_WIDE])), _WIDTH // 2) if command else describe(call)


def ending(made: PlacedCall) -> str:
    """Return how the call ended. Untrusted text is shown nowhere outside a fence."""
    call = made.call
    if not made.result:
        return prompts.NO_RESULT
    code = call.result.exit_code
    verdict = f"exit {code}" if code else call.outcome if call.outcome in ("failed", "denied", "pending") else ""
    verdict = still_running(call.result.session) if call.result.session else verdict
    return ", ".join(
        filter(None, [verdict, prompts.untrusted(call.result.output) if made.is_untrusted else _quote(call)])
    )


def is_quoted_whole(made: PlacedCall) -> bool:
    """Whether `ending` holds all of the result."""
    return (
        not made.is_untrusted
        and not made.call.action.paths
        and len(made.call.result.output.strip()) <= _width(made.call)
    )


def _width(call: ToolCall) -> int:
    return _LONGEST_REFUSAL if call.outcome == "denied" else _WIDE if call.action.effect is Effect.OUTSIDE else _WIDTH


def _quote(call: ToolCall) -> str:
    """Return the words of a result that decide how the call ended, or else its size."""
    action = call.action
    text = call.result.output.strip()
    width = _width(call)
    if call.outcome == "succeeded" and action.kind in ("edit", "write") and not action.command:
        return prompts.DONE
    if not text:
        return prompts.NO_TEXT
    if action.paths and not call.went_wrong:
        return prompts.long_value(text)
    if isinstance(call.result.record, dict):
        return one_line(_deciding(call.result.record, set(map(compact_json, call.part.arguments.values())), width))
    if len(text) <= width:
        return _quoted(masked(text))
    head, tail = (masked(each).splitlines() for each in (text[:_ENDING], text[-_ENDING:]))
    is_programs = action.command or call.result.session or call.result.exit_code is not None
    if call.went_wrong and not is_programs:
        return _quoted(clipped("\n".join(head), width))
    if action.kind == "plan":
        return f"{prompts.long_value(text)} {_quoted(clipped(head[0], width))}"
    if not action.effect and not call.went_wrong:
        return prompts.long_value(text)
    # A program says how it went at its end. A service may do so at either.
    lines = _verdicts(text, tail, call.went_wrong) or _last_lines(tail)
    lines = lines if is_programs else [clipped(head[0], width // 2), *lines]
    if not lines:
        return prompts.long_value(text)
    return f"{prompts.long_value(text)} {_quoted(' … '.join(dict.fromkeys(lines)))}"


def _verdicts(text: str, tail: list[str], went_wrong: bool) -> list[str]:
    """Return what a long output says of how its run went: the first error, all that failed, and the final counts."""
    verdicts = list(dict.fromkeys(line for line in tail if _VERDICT_LINE.match(line)))
    start = without_colour(text[:_SEARCHED])
    tests, files = _failed_tests(text), list(dict.fromkeys(_FILE_IN_ERROR.findall(start)))
    lists = []
    if len(tests) > 1:
        verdicts = [line for line in verdicts if not _FAILED_TEST.match(line)]
        lists.append(failing_tests(*_listed(tests)))
    if len(files) > 1:
        lists.append(files_in_error(*_listed(files)))
    # The last lines often only count the errors, or come from the script that ran it. A pipe hides the exit code.
    first = _DIAGNOSTIC.search(start) if went_wrong or files else None
    opening = [masked(first[0][:_ENDING]).rstrip()] if first else []
    opening, verdicts = ([clipped(each.strip("= "), _WIDTH) for each in some] for some in (opening, verdicts))
    return [*opening, *lists, *verdicts[-_MOST_VERDICTS:]]


def _failed_tests(text: str) -> list[str]:
    """Return those of the last run in an output. An earlier run may have been repeated, or be a test's own."""
    runs = _END_OF_A_RUN.split(without_colour(text[-_SEARCHED:]))
    last = "\n".join(runs[-2:])
    return list(dict.fromkeys(found[found.lastindex or 0] for found in _FAILED_TEST.finditer(last)))


def _listed(names: list[str]) -> tuple[str, list[str], int]:
    """Return the start that the first few names share, the rest of each, and how many more there are."""
    shown = [masked(name.strip()[:_WIDTH]) for name in names[:_MOST_NAMED]]
    shared = _TO_A_SEPARATOR.match(posixpath.commonprefix(shown))
    start = shared[0] if shared else ""
    return start, [name.removeprefix(start) for name in shown], len(names) - len(shown)


def _last_lines(tail: list[str]) -> list[str]:
    """Return the last two lines with words. The very last is often only a farewell."""
    worded = [line for line in tail if any(map(str.isalpha, line))]
    return [_end_of(line, _WIDTH // 2) for line in worded[-2:]]


def _deciding(record: dict[str, Any], given: set[str], width: int) -> str:
    """Return a record whole if it is short. Otherwise keep its verdicts first, then its own values, then the rest."""
    if len(whole := compact_json(record)) <= width:
        return masked(whole)
    found = []
    for path, value in members(record):
        if isinstance(value, list) and len(value) > 1 and len(compact_json(value)) > width // 3:
            path, value = f"{path}[-1]", value[-1]  # what a call adds to a list is at its end
        if value not in (None, "", [], {}):
            found.append((path, value, compact_json(value)))

    def rank(member: tuple[str, Any, str]) -> tuple[int, int]:
        path, value, text = member
        decides = is_verdict(path, value) or re.search("error|reason|message", path, re.I)
        return 0 if decides else 3 if text in given else 2 if "." in path else 1, len(text)

    kept: dict[str, str] = {}
    for member in sorted(found, key=rank):
        path, _, text = member
        entry = masked(f"{compact_json(path)}:{text[:_ENDING]}")
        entry = entry if rank(member)[0] else clipped(entry, _WIDTH)
        if len(entry) <= width:
            kept[path], width = entry, width - len(entry) - 1
    return "{" + ",".join([*(kept[path] for path, _, _ in found if path in kept), "…"]) + "}"


def _end_of(line: str, width: int) -> str:
    return line.strip() if len(line) <= width else f"…{line[-width:]}"


def _quoted(text: str) -> str:
    lines = itertools.groupby(one_line(line) for line in text.splitlines() if line.strip() and not _RULE.match(line))
    counted = ((line, sum(1 for _ in same)) for line, same in lines)
    return '"' + " / ".join(line + prompts.repeated(times) if times > 1 else line for line, times in counted) + '"'
