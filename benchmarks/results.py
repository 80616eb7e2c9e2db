"""How much of what a question needs is left of one large result, beside keeping its head and tail in the same budget.

    uv run benchmarks/results.py DATA

A CI log needs the signals that its authors call critical, in any of their wordings, apart from the bare exit code. A
product page needs its labelled price and SKU, where the HTML has them as labelled. Each must stand in the packet as a
whole word or phrase. Whether a reader could tell what it is for is not checked.
"""

import argparse
import gzip
import json
import re
from pathlib import Path

from clearhead import Context
from clearhead.text import tokens

SHORTEST = 4
"""A shorter price, such as 25, is in most packets by chance."""
TOOL = {"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}


def logs(data):
    """Yields each log with its needs. A need is a list of texts, of which any one will do."""
    for file in sorted((data / "logs").rglob("raw.log")):
        signals = json.loads(file.with_name("ground_truth.json").read_bytes())["required_signals"]
        critical = [each for each in signals if each["importance"] == "critical" and each["type"] != "exit_code"]
        needs = [[each.get("value") or each["file"], *each.get("aliases", [])] for each in critical]
        yield file.read_text(encoding="utf-8"), needs


def products(data):
    labels = json.loads((data / "products" / "ground-truth.json").read_bytes())
    for file in sorted((data / "products").glob("*.html.gz")):
        html, label = gzip.decompress(file.read_bytes()).decode(), labels[file.name.removesuffix(".html.gz")]
        values = ([value.strip() for value in label.get(field, [])] for field in ("price", "sku"))
        needs = ([value for value in each if len(value) >= SHORTEST and value in html] for each in values)
        yield html, [need for need in needs if need]


def shaped(result, question, command, budget):
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    messages = [
        {"role": "user", "content": question},
        {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "a", "content": result},
    ]
    packet = Context(budget=budget, own_tools=True).prepare({"model": "gpt-4o", "messages": messages, "tools": [TOOL]})
    return "\n".join(message.get("content") or "" for message in packet.request["messages"])


def ends(result, budget):
    """Returns as much of the start and the end as fits the budget, in equal parts."""
    size = min(len(result), 10 * budget) // 2 + 1
    while tokens.count(text := f"{result[:size]}\n{result[-size:]}") > budget:
        size -= size // 50 + 1
    return text


def is_met(need, view):
    return any(re.search(rf"(?<!\w){re.escape(text)}(?!\w)", view) for text in need)


def main(data):
    for name, cases, question, command, budget in (
        ("CI logs", logs, "Why did this job fail?", "cat ci.log", 2000),
        ("product pages", products, "What is the price of this product, and its SKU?", "cat page.html", 1000),
    ):
        found, met = list(cases(data)), []
        for result, needs in found:
            views = shaped(result, question, command, budget), ends(result, budget)
            met += [[is_met(need, view) for view in views] for need in needs]
        ours, theirs = map(sum, zip(*met, strict=True))
        print(
            f"{len(found)} {name} at {budget:,} tokens: of {len(met)} needs, Clearhead {ours}, head and tail {theirs}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder that public_data.py filled")
    main(parser.parse_args().data)
