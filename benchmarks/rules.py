"""How many standing rules survive five compactions word for word, beside keeping the newest messages that fit.

    uv run benchmarks/rules.py [--set held_out] [--seeds 2] [--budgets 4000] [--misses]
    uv run benchmarks/rules.py --among DATA
    uv run benchmarks/rules.py --speed

A rule survives if it is in every packet from the one after it was said until five compactions after the last rule,
line breaks aside. The baseline may spend the whole budget on the user's messages, and nothing on anything else.
"""

import argparse
import itertools
import random
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from rules_chats import DATA, FILLERS, Chat, sections

from clearhead import Context, transcripts
from clearhead.text import tokens
from clearhead.text.rule_model import odds, read
from clearhead.text.rules import rules_in

BUDGETS = {2000: 10, 4000: 20, 8000: 30}
"""And how many rules are planted under each."""
COMPACTIONS = 5
LONGEST_BORROWED = 1000
"""In tokens. A longer message would not fit the smallest budget."""
REPLY = "Here is what I found, with the details that you asked for and a few remarks on each of them. " * 4


class Outcome(NamedTuple):
    rule: str
    position: str
    survived: bool
    in_baseline: bool


def run(path, filler, budget, seed, borrowed=()):
    chat, context = Chat(path, filler, seed, BUDGETS[budget], borrowed), Context(budget=budget)
    messages, said, lost, compactions, written = [], [], set(), 0, 0
    while compactions < COMPACTIONS or written < 2 * budget or chat.borrowed:
        said.append(chat.turn())
        written += tokens.count(said[-1])
        messages.append({"role": "user", "content": said[-1]})
        packet = context.prepare({"model": "gpt-4o", "messages": messages})
        if packet.compaction:
            compactions += not chat.waiting
            seen = flat(" ".join(message["content"] for message in packet.request["messages"]))
            lost |= {rule for rule, _ in chat.planted if rule not in seen}
        messages.append({"role": "assistant", "content": REPLY})
    sizes = itertools.accumulate(map(tokens.count, reversed(said)))
    newest = flat(" ".join(text for text, size in zip(reversed(said), sizes, strict=True) if size <= budget))
    return [Outcome(rule, position, rule not in lost, rule in newest) for rule, position in chat.planted]


def flat(text):
    return " ".join(text.split())


def survival(folder, budgets, seeds, show_misses):
    groups = defaultdict(list)
    for path, filler, budget, seed in itertools.product(sorted(folder.glob("*.txt")), FILLERS, budgets, range(seeds)):
        for outcome in run(path, filler, budget, seed):
            groups["language", path.stem].append(outcome)
            if (filler, budget) == ("talk", min(BUDGETS)):
                groups["crowded", path.stem].append(outcome)
            if (DATA / "fit" / path.name).exists():
                for group in (("filler", filler), ("budget", str(budget)), ("position", outcome.position)):
                    groups[group].append(outcome)
                if show_misses and not outcome.survived:
                    print(f"lost ({filler}, {budget}, {outcome.position}): {outcome.rule}")
    print(f"{'':24}{'rules':>6}{'survive':>9}{'newest first':>14}")
    for (kind, name), outcomes in sorted(groups.items()):
        _, _, ours, theirs = zip(*outcomes, strict=True)
        print(f"{kind:9}{name:15}{len(ours):6}{sum(ours) / len(ours):9.1%}{sum(theirs) / len(ours):14.1%}")


def among_public_talk(data, budgets, seeds):
    """Prints how many English rules survive among what people typed to coding agents, and then a pasted policy too."""
    folder = data / "transcripts"

    def messages(file):
        transcript = transcripts.read(file)
        *_, last = transcript.exchanges
        return [transcript.wire.parse(raw) for raw in transcript.wire.history(last.request)]

    typed = (each.remarks for file in sorted(folder.glob("*.jsonl")) for each in messages(file) if each.role == "user")
    talk = [text for text in dict.fromkeys(typed) if 0 < tokens.count(text) <= LONGEST_BORROWED]
    policy = messages(folder / "openai-chat-support.json")[0].remarks.split("\n## ")
    for name, borrowed in ((f"{len(talk)} real messages", talk), ("and a support policy", talk + policy)):
        for budget in budgets:
            runs = (run(DATA / "held_out" / "en.txt", "talk", budget, seed, borrowed) for seed in range(seeds))
            _, _, ours, theirs = zip(*itertools.chain(*runs), strict=True)
            print(
                f"{name}, budget {budget}: {sum(ours)} of {len(ours)} survive; newest first {sum(theirs)}", flush=True
            )


def wording_alone(folder):
    """Survival also depends on how much talk there is. This does not."""
    for path in sorted(folder.glob("*.txt")):
        text = sections(path)
        rules, talk = ([odds(read(each)) for each in lines] for lines in (text["rule"], text["request"] + text["chat"]))
        wins = sum((rule > other) + (rule == other) / 2 for rule in rules for other in talk) / len(rules) / len(talk)
        listed, wrongly = (
            sum(map(bool, map(rules_in, each))) for each in (text["rule"], text["request"] + text["chat"])
        )
        print(
            f"{path.stem}: a rule outranks a sentence of talk {wins:.0%} of the time; "
            f"confident of {listed} of {len(rules)} rules and {wrongly} of {len(talk)} other sentences"
        )


def speed():
    rng, text = random.Random(0), sections(DATA / "fit" / "en.txt")
    words = " ".join(text["chat"] + text["document"]).replace(".", "").split()

    def prose(sentences):
        return " ".join(" ".join(rng.choices(words, k=14)).capitalize() + "." for _ in range(sentences))

    def request(said):
        pairs = [({"role": "user", "content": each}, {"role": "assistant", "content": "OK."}) for each in said]
        return {"model": "gpt-4o", "messages": [*itertools.chain(*pairs), {"role": "user", "content": "Go on."}]}

    log = "\n".join(f"2026-03-02 10:00:00 INFO {' '.join(rng.choices(words, k=8))} {n}" for n in range(68_000))
    cases = {"2,000 turns": [prose(3) for _ in range(2000)], "5 MB of prose": [prose(66_000)], "5 MB of log": [log]}
    Context(budget=500).prepare(request([prose(99)]))  # loads the vocabulary and the weights
    for name, said in cases.items():
        times = []
        for _ in range(2):
            start = time.process_time()
            Context(budget=16_000).prepare(request(said))
            times.append(time.process_time() - start)
        start = time.process_time()
        sum(map(tokens.count, said))
        counting = time.process_time() - start
        print(f"{name}: first {times[0]:.2f} s, again {times[1]:.2f} s; counting its tokens once {counting:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--set", default="held_out", help="a folder of rules_data")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--budgets", type=int, nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--misses", action="store_true")
    parser.add_argument("--among", type=Path, metavar="DATA", help="the folder that public_data.py filled")
    parser.add_argument("--speed", action="store_true")
    options = parser.parse_args()
    if options.speed:
        speed()
    elif options.among:
        among_public_talk(options.among, options.budgets, options.seeds)
    else:
        survival(DATA / options.set, options.budgets, options.seeds, options.misses)
        wording_alone(DATA / options.set)
