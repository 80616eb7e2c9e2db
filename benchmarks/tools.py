"""How often the first packet declares every tool that a task needs, beside plain BM25 in the same tokens.

    uv run --with rank-bm25 benchmarks/tools.py TASKS.jsonl.gz [EMBEDDER]

Each line of the file has `messages`, and the needed names under `steps[0].tools`. The first also has the `tools`.
"""

import gzip
import json
import re
import statistics
import sys
import time

from rank_bm25 import BM25Okapi

from clearhead import Context
from clearhead.text import tokens
from clearhead.wire.formats import FORMATS
from clearhead.wire.formats.common import tool_name

BUDGET = 4_000


def clearhead(tools, embedder):
    def declare(messages):
        context = Context(budget=BUDGET, own_tools=True, embedder=embedder)
        return context.prepare({"model": "gpt-4o", "messages": messages, "tools": tools}).request["tools"]

    return declare


def bm25(tools):
    """It fills the whole budget, and leaves nothing for the conversation."""

    def words(text):
        return re.findall(r"[^\W_]+", text.lower())

    index = BM25Okapi([words(f"{tool_name(tool)} {tool['function'].get('description')}") for tool in tools])

    def declare(messages):
        room = BUDGET - sum(tokens.count(message["content"]) for message in messages)
        for tool in index.get_top_n(words(messages[-1]["content"]), tools, 100):
            if (size := tokens.count(FORMATS["chat"].tool_text(tool))) <= room:
                room -= size
                yield tool

    return declare


def main(path, embedder=None):
    with gzip.open(path, "rt", encoding="utf-8", newline="\n") as lines:
        tasks = list(map(json.loads, lines))
    tools = tasks[0]["tools"]
    methods = {"BM25": bm25(tools), "Clearhead": clearhead(tools, None)}
    for name, declare in (methods | ({embedder: clearhead(tools, embedder)} if embedder else {})).items():
        served, seconds = [], []
        for task in tasks:
            start = time.perf_counter()
            served.append(set(task["steps"][0]["tools"]) <= set(map(tool_name, declare(task["messages"]))))
            seconds.append(time.perf_counter() - start)
        shares = (f"{statistics.mean(part):.1%}" for part in (served, served[::2], served[1::2]))
        print("{}: all {}, tuning half {}, other half {}".format(name, *shares), end="; ")
        print(f"first task {seconds[0]:.1f} s, median {1000 * statistics.median(seconds):.0f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
