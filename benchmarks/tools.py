"""How often the first packet declares every tool that a task needs, beside plain BM25 in the same tokens.

    uv run --with rank-bm25 benchmarks/tools.py DATA [EMBEDDER]

The tools and tasks are LiveMCPBench's. Of two tools with one name the later is kept, and a task's label that names no
tool is ignored.
"""

import argparse
import json
import re
import statistics
from pathlib import Path

from rank_bm25 import BM25Okapi

from clearhead import Context
from clearhead.text import tokens
from clearhead.wire.formats import FORMATS
from clearhead.wire.formats.common import tool_name

BUDGET = 4_000
SYSTEM = {"role": "system", "content": "You are a helpful assistant."}
# The tasks, by the start of their ids. They are about half of those that were published.
TUNING = """
    99d7541a 2b96c022 88ccea26 230fb273 56d7fbdb 08644b1a 7bda47e8 37d72d03 f2b074b5 3819a831 b276e772 4d7582c4
    9a18862e a93169d7 5c19a347 04282571 b6281fad 71a7a42a c4d6c051 2293b5eb 665e1166 2e190c2a 0dafdf66 38c156c5
"""
OTHER = """
    629106a5 afd60e13 be3f2275 567c79c3 91cce869 860f7b99 10b5dbf7 e8f13600 5b2087e4 fa451c3f fab605cf 83da9f72
    cf1fca1e 17a4aef0 2f8db365 507f592a ea6e95fa b84fbf2e 31086c2d 84326f9f 49cdaab7 4cbd9682 ffd5f6fb
"""


def read(folder):
    """Returns the tools, and for each task's id its messages and the names that it needs."""
    tools, tasks = {}, {}
    for entry in json.loads((folder / "tools.json").read_bytes()):
        for tool in (tool for server in entry["tools"].values() for tool in server["tools"]):
            function = {
                "name": tool["name"],
                "description": tool["description"] or "",
                "parameters": tool["inputSchema"],
            }
            tools[tool["name"]] = {"type": "function", "function": function}
    for task in json.loads((folder / "all_annotations.json").read_bytes()):
        needed = tools.keys() & task["Annotator Metadata"]["Tools"].split()
        tasks[task["task_id"][:8]] = [SYSTEM, {"role": "user", "content": task["Question"]}], needed
    return list(tools.values()), tasks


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


def main(data, embedder):
    tools, tasks = read(data / "tools")
    halves = [[tasks[id] for id in half.split()] for half in (TUNING, OTHER)]
    size = sum(tokens.count(FORMATS["chat"].tool_text(tool)) for tool in tools)
    print(f"{len(tools)} tools in {size:,} tokens; {len(halves[0])} tasks for tuning and {len(halves[1])} others")
    methods = {"BM25": bm25(tools), "Clearhead": clearhead(tools, None)}
    for name, declare in (methods | ({embedder: clearhead(tools, embedder)} if embedder else {})).items():
        tuning, other = ([needed <= set(map(tool_name, declare(asked))) for asked, needed in half] for half in halves)
        shares = (statistics.mean(part) for part in (tuning + other, tuning, other))
        print("{}: all {:.1%}, tuning {:.1%}, other {:.1%}".format(name, *shares), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder that public_data.py filled")
    parser.add_argument("embedder", nargs="?")
    main(**vars(parser.parse_args()))
