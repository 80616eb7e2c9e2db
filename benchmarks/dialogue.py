"""How often the turns that answer a question about a long chat are in view, beside BM25 and keeping the latest turns.

    uv run benchmarks/dialogue.py FILE [--budgets 2000 4000 8000] [--tools] [--grown] [--every 5]

FILE is in the format of LoCoMo (github.com/snap-research/locomo, `locomo10.json`) or of LongMemEval
(github.com/xiaowu0162/LongMemEval). A session's date is put on a line above its first turn, and in LoCoMo each turn
begins with its speaker's name. A question is served if every turn that is labelled as its evidence is in the request,
whole but for white space. Questions without such a turn are skipped.

The history is sent at once with one question at its end. With --grown it is sent turn by turn, and its questions
follow one another. The baselines may spend the whole budget on turns, at one token of framing each.
"""

import argparse
import itertools
import json
import math
import re
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from clearhead import Context
from clearhead.text import tokens

SYSTEM = {"role": "system", "content": "You are a helpful assistant."}
REPLY = {"role": "assistant", "content": "That is as much as I can tell from our conversation."}
TOOL = {"type": "function", "function": {"name": "clock", "parameters": {"type": "object", "properties": {}}}}
SATURATION, LENGTH_WEIGHT = 1.5, 0.75


class Dialogue(NamedTuple):
    messages: list[dict]
    questions: list[tuple[str, list[str]]]
    """Each with the texts of its evidence."""


def from_locomo(sample):
    conversation, messages, texts = sample["conversation"], [], {}
    for session in itertools.takewhile(conversation.__contains__, (f"session_{n}" for n in itertools.count(1))):
        for number, turn in enumerate(conversation[session]):
            date = "" if number else f"[{conversation[f'{session}_date_time']}]\n"
            role = "user" if turn["speaker"] == conversation["speaker_a"] else "assistant"
            messages.append({"role": role, "content": f"{date}{turn['speaker']}: {turn['text']}"})
            texts[turn["dia_id"]] = turn["text"]
    questions = [(each["question"], [texts[id] for id in each["evidence"] if id in texts]) for each in sample["qa"]]
    return Dialogue(messages, questions)


def from_longmemeval(sample):
    messages, evidence = [], []
    for date, session in zip(sample["haystack_dates"], sample["haystack_sessions"], strict=True):
        for number, turn in enumerate(session):
            messages.append({"role": turn["role"], "content": ("" if number else f"[{date}]\n") + turn["content"]})
            evidence += [turn["content"]] * bool(turn.get("has_answer"))
    return Dialogue(messages, [(sample["question"], evidence)])


def dialogues(path, every):
    """Questions about the same history come together."""
    found = []
    for sample in json.loads(path.read_text(encoding="utf-8")):
        messages, questions = from_locomo(sample) if "conversation" in sample else from_longmemeval(sample)
        if not found or found[-1].messages != messages:
            found.append(Dialogue(messages, []))
        found[-1].questions.extend(each for each in questions if each[1])
    counter = itertools.count()
    sampled = ([each for each in questions if next(counter) % every == 0] for _, questions in found)
    return [Dialogue(each.messages, questions) for each, questions in zip(found, sampled, strict=True) if questions]


def by_bm25(turns, question):
    counts = [Counter(re.findall(r"\w+", turn.lower())) for turn in turns]
    average, scores = sum(each.total() for each in counts) / len(turns), [0.0] * len(turns)
    for word in re.findall(r"\w+", question.lower()):
        holders = [number for number, each in enumerate(counts) if word in each]
        weight = math.log(1 + (len(turns) - len(holders) + 0.5) / (len(holders) + 0.5))
        for number in holders:
            damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * counts[number].total() / average)
            scores[number] += weight * counts[number][word] / (counts[number][word] + damping)
    return [turns[number] for number in sorted(range(len(turns)), key=lambda number: -scores[number])]


def within(turns, room):
    kept = []
    for turn in turns:
        if (cost := tokens.count(turn) + 1) <= room:
            kept.append(turn)
            room -= cost
    return "\n".join(kept)


def packets(dialogue, budget, has_tools, is_grown):
    """For each question, the packet and the CPU seconds that it took."""
    context, messages = Context(budget=budget), [SYSTEM]
    fields = {"model": "gpt-4o"} | ({"tools": [TOOL]} if has_tools else {})
    for message in dialogue.messages:
        messages.append(message)
        if is_grown and message["role"] == "user":
            context.prepare(fields | {"messages": messages})
    for question, _ in dialogue.questions:
        asked = [*messages, *[REPLY] * (messages[-1]["role"] == "user"), {"role": "user", "content": question}]
        start = time.process_time()
        packet = (context if is_grown else Context(budget=budget)).prepare(fields | {"messages": asked})
        yield packet, time.process_time() - start
        messages = asked if is_grown else messages


def flat(text):
    return " ".join(text.split())


def measure(found, budget, has_tools, is_grown):
    served, used, seconds = defaultdict(list), [], []
    for dialogue in found:
        turns = [message["content"] for message in dialogue.messages]
        made = packets(dialogue, budget, has_tools, is_grown)
        for (question, evidence), (packet, took) in zip(dialogue.questions, made, strict=True):
            room = budget - tokens.count(f"{SYSTEM['content']} {question} {json.dumps(TOOL) * has_tools}")
            views = {
                "Clearhead": "\n".join(message["content"] for message in packet.request["messages"]),
                "BM25": within(by_bm25(turns, question), room),
                "latest": within(reversed(turns), room),
            }
            for name, view in views.items():
                served[name].append(all(flat(text) in flat(view) for text in evidence))
            used.append(packet.tokens / budget)
            seconds.append(took)
    shares = "".join(f"{sum(each) / len(each):11.1%}" for each in served.values())
    print(f"{budget:6}{len(used):11}{shares}{sum(used) / len(used):13.0%}{1000 * sum(seconds) / len(used):8.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--budgets", type=int, nargs="+", default=[2000, 4000, 8000])
    parser.add_argument("--tools", action="store_true", help="declare a tool, so that Clearhead adds its own")
    parser.add_argument("--grown", action="store_true", help="send the history turn by turn")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth question")
    options = parser.parse_args()
    if not (chosen := dialogues(options.file, options.every)):
        parser.error(f"no question in {options.file} has a turn that is labelled as its evidence")
    print(f"budget  questions{'Clearhead':>11}{'BM25':>11}{'latest':>11}  budget used  CPU ms")
    for each in options.budgets:
        measure(chosen, each, options.tools, options.grown)
