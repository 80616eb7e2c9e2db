"""Find where the time of a call grows faster than its input, in loops as well as in patterns.

    uv run benchmarks/growth.py [PLACE ...]

Repetitive text goes into each place that a caller, a tool or a model can fill, at two lengths.
"""

import contextlib
import json
import sys
import time

from clearhead import ClearheadError, Context
from clearhead.wire.formats import FORMATS
from clearhead.wire.formats.streams import Decoder, encode
from clearhead.wire.message import HiddenTools

SHORT, LONG = 10_000, 80_000
# Linear time grows eightfold between the two, and quadratic time 64-fold.
MOST_GROWTH = 24
NOISE = 0.3
UNITS = [
    *("a", " ", "\n", "-", "1", "a ", "a.", "a\n", "1 ", "a@", "a/", '"', "[", "注", "\u0301", "🇵🇱", "\r", "\x1b["),
    *("Never do it. ", "```\n", "<b>", "<a ", "<system-reminder>", "[... ", "ERROR x\n", "--- FAIL: a\n", "a,b\n"),
    *("word_# ", "Always use x_#.\n", "a#@b.co ", "<p>#", "<b class=#>", "<table>", "_ t# _\n1 failed in 1s\n"),
    "<style>.a#{display:none}</style><p class=b>",
    "<p><b class=#></p>",
    "</x><div>",
]


def repeated(unit, length):
    return "".join(unit.replace("#", str(n)) for n in range(length // len(unit)))


def turn(result, arguments="{}", said=None, id="a", tool="bash"):
    call = {"id": id, "type": "function", "function": {"name": tool, "arguments": arguments}}
    return [
        {"role": "assistant", "content": said, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": result},
    ]


def one_turn(lines):
    calls, results = zip(*(turn(line, id=f"c{n}") for n, line in enumerate(lines)), strict=True)
    return [{"role": "assistant", "tool_calls": [each["tool_calls"][0] for each in calls]}, *results]


def played(messages, description="Run it.", budget=3000, **settings):
    """The messages, then enough more that they are folded into a checkpoint."""
    tools = [{"type": "function", "function": {"name": n, "description": description}} for n in ("bash", "send")]
    history = [{"role": "user", "content": "Find order_17."}]
    context = Context(own_tools=True, budget=budget, **settings)
    for more in (messages, [each for n in range(4) for each in turn(repeated(f"row_{n}_# is here\n", 2000))]):
        history = history + more
        with contextlib.suppress(ClearheadError):
            context.prepare({"model": "gpt-4o", "messages": history, "tools": tools})
    return context


def claimed(text):
    context = played(turn(text))
    for claim, quote in (("It is a.", text[:150] + "!"), (text[:300], text[:300]), (text, text)):
        with contextlib.suppress(ClearheadError):
            context.beliefs.add("fact", claim, quote=quote)


def recalled(text):
    context = played(turn(text))
    for arguments in ({"query": "a word_7"}, {"query": text}, {"ref": text}, {"ref": "e3", "query": text[:99]}):
        context.answer("context_recall", arguments)
    context.why(text[:99] + "!")


def checked(text):
    context = played(turn(text), tools={"bash": {"authority": "untrusted"}, "send": {"sensitive": True}})
    context.check("send", {"to": text})


def edited(text, tool, arguments):
    return played(turn(text, '{"command": "cat a.py"}') + turn("Done.", arguments, tool=tool))


def patched(text):
    hunks = "".join(f"@@\n-{line}\n+{line}!\n" for line in text.splitlines())
    return edited(text, "apply_patch", f"*** Begin Patch\n*** Update File: a.py\n{hunks}*** End Patch")


def replaced(text):
    edits = [{"old": line, "new": f"{line}!"} for line in text.splitlines()]
    return edited(text, "edit", json.dumps({"path": "a.py", "edits": edits}))


PLACES = {
    "result": lambda text: played(turn(text) * 3),
    "page": lambda text: played(turn(f"<html><body>{text}")),
    "user": lambda text: played([{"role": "assistant", "content": "Yes?"}, {"role": "user", "content": text}]),
    "assistant": lambda text: played(turn("ok", said=text)),
    "arguments": lambda text: played(turn("ok", json.dumps({"command": text})) * 2),
    "script": lambda text: played(turn("ok", f"await tools.exec_command({{cmd: 'ls'}}); {text}", tool="exec")),
    "description": lambda text: played([], text),
    "claim": claimed,
    "recall": recalled,
    "check": checked,
}


def streamed(deltas):
    joiner, decoder = FORMATS["chat"].joiner({}), Decoder()
    joiner.begin(HiddenTools(frozenset({"context_recall"})))
    for delta in deltas:
        for event in decoder.feed(encode({"id": "a", "choices": [{"delta": delta}]})):
            joiner.take(event)


def by_lines(messages):
    return lambda text: played(messages(text.splitlines()), budget=len(text) * 2)


# These grow in the number of their parts, so one unit is enough.
CROWDS = {
    "rounds": by_lines(lambda lines: [each for n, line in enumerate(lines) for each in turn(line, id=f"c{n}")]),
    "one turn": lambda text: played(one_turn(text.splitlines()) * 2),
    "folded rounds": lambda text: played([each for line in text.splitlines() for each in turn(line)]),
    "requests": lambda text: played(
        [{"role": role, "content": line} for line in text.splitlines() for role in ("assistant", "user")]
    ),
    "hunks": patched,
    "edits": replaced,
    "files": lambda text: played(
        turn("Done.", "".join(f"*** Add File: {n}.py\n+a\n" for n in range(text.count("\n"))), tool="patch")
    ),
    "stream": lambda text: streamed({"content": character} for character in text),
}
CROWDS_UNIT = "Always keep item_# in the cache, please.\n"


def seconds(place, unit, length):
    text, began = repeated(unit, length), time.process_time()
    (PLACES | CROWDS)[place](text)
    return time.process_time() - began


def main():
    faults = 0
    for place in sys.argv[1:] or PLACES | CROWDS:
        seconds(place, "a", SHORT)  # loads what is imported lazily
        for unit in UNITS if place in PLACES else [CROWDS_UNIT]:
            if (long := seconds(place, unit, LONG)) > NOISE and long > MOST_GROWTH * seconds(place, unit, SHORT):
                print(f"{place}: {long:.2f} s for {LONG:,} characters of {unit!r}", flush=True)
                faults += 1
    print(f"{faults} inputs take more than linear time.")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
