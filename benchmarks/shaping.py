"""CPU time of `Context.prepare` on one 10 MB result of each kind, beside counting that result's tokens.

uv run benchmarks/shaping.py [KIND ...]
"""

import base64
import json
import random
import sys
import time

from clearhead import Context
from clearhead.text import tokens

SIZE = 10_000_000
QUESTION = "The nightly import of orders broke. Find out why ORD-4711 was lost, and what its price is."
rng = random.Random(0)
WORDS = ["".join(rng.choices("etaoinshrdlucmfwyp", k=rng.randint(3, 9))) for _ in range(5000)]


def words(count):
    return " ".join(rng.choices(WORDS, k=count))


def name():
    return "_".join(rng.choices(WORDS, k=2))


def clock(n):
    return f"2026-01-05T{n // 3600 % 24:02}:{n // 60 % 60:02}:{n % 60:02}.{n % 1000:03}Z"


def order(n):
    return {"id": f"ORD-{n}", "status": "sent" if n % 9000 else "lost", "total": n / 4, "note": words(5)}


def failure(n):
    return f"_____ test_{name()} _____\n\n>   assert {name()}() == 3\nE   assert {n} == 3\n\ntests/a.py:{n}: Error\n"


def hunk(n):
    title = f"diff --git a/{n}.py b/{n}.py\n--- a/{n}.py\n+++ b/{n}.py\n" * (n % 5 == 0)
    return f"{title}@@ -{n},3 +{n},3 @@\n {words(6)}\n-{words(6)}\n+{words(6)}\n {words(6)}\n"


# The command, then what comes before, the piece that is repeated, and what comes after.
KINDS = {
    "log": ("make", "", lambda n: f"{clock(n)} {'INFO' if n % 999 else 'ERROR'} job {n} took {n % 97} ms\n", ""),
    "distinct errors": ("make", "", lambda n: f"{clock(n)} ERROR {name()} failed: {words(5)}\n", ""),
    "mild errors": ("make", "", lambda n: f"{clock(n)} WARN {words(5)} not found\n", ""),
    "coloured log": ("make", "", lambda n: f"\x1b[32m{clock(n)}\x1b[0m \x1b[1mINFO\x1b[0m ✓ {words(6)}\r\n", ""),
    "JSON log": ("make", "", lambda n: json.dumps({"at": clock(n), "level": "info", "msg": words(5)}) + "\n", ""),
    "passing tests": ("pytest", "", lambda n: f"tests/a.py::test_{name()} PASSED [ 50%]\n", "== 9 passed in 9s =="),
    "failing tests": ("pytest", "=== FAILURES ===\n", failure, "== 9 failed in 9s =="),
    "JSON": ("fetch", '{"orders": [', lambda n: json.dumps(order(n)) + ",", "{}]}"),
    "JSON numbers": ("fetch", "[", lambda n: f"{n % 997},", "0]"),
    "log in JSON": ("make", '{"exit": 1, "output": "', lambda n: f"{clock(n)} INFO {words(6)}\\n", '"}'),
    "article": ("fetch", "<html><body>", lambda n: f"<p>{words(40)} <b>{name()}</b>.</p>\n", "</body></html>"),
    "HTML table": ("fetch", "<html><table>", lambda n: f"<tr><td>ORD-{n}</td><td>{words(3)}</td></tr>\n", "</html>"),
    "diff": ("git diff", "", hunk, ""),
    "table": ("export", "id,status,total,note\n", lambda n: ",".join(map(str, order(n).values())) + "\n", ""),
    "hits": ("grep -rn a .", "", lambda n: f"src/{n // 9}.py:{n}:    {words(5)}\n", ""),
    "listing": ("find .", "", lambda n: f"./src/{n // 9}/{name()}.py\n", ""),
    "source": ("cat a.py", "", lambda n: f"def {name()}(order):\n    return {name()}(order, {n})\n\n", ""),
    "prose": ("fetch", "", lambda n: f"{words(14)}.\n", ""),
    "numbers": ("seq", "", lambda n: f"{n}\n", ""),
    "one line": ("fetch", "", lambda n: f"{words(14)}. ", ""),
    "base64": ("fetch", "", lambda n: base64.b64encode(rng.randbytes(300)).decode(), ""),
}


def result(kind, size):
    _, head, piece, tail = KINDS[kind]
    pieces, length = [head], 0
    while length < size:
        pieces.append(piece(len(pieces) - 1))
        length += len(pieces[-1])
    return "".join([*pieces, tail])


def request(kind, text):
    function = {"name": "bash", "arguments": json.dumps({"command": KINDS[kind][0]})}
    messages = [
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "a", "content": text},
    ]
    return {"model": "gpt-4o", "messages": messages}


def timed(function, argument):
    began = time.process_time()
    return function(argument), time.process_time() - began


def main():
    print(f"{'kind':16}{'rule':9}{'prepare':>9}{'counting':>10}")
    for kind in sys.argv[1:] or KINDS:
        Context().prepare(request(kind, result(kind, SIZE // 100)))  # loads what is imported lazily
        text = result(kind, SIZE)
        packet, shaping = timed(Context().prepare, request(kind, text))
        print(f"{kind:16}{packet.left_out[0].rule:9}{shaping:7.2f} s{timed(tokens.count, text)[1]:8.2f} s", flush=True)


if __name__ == "__main__":
    main()
