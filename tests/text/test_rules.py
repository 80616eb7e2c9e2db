"""Standing rules outlast everything else that the user writes."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.recall import recalled
from support.script import Script, noise, text_of

from clearhead import Context
from clearhead.text.rules import ranked, rules_in
from clearhead.text.sentences import spans

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def sentences(text):
    return [text[start:end] for start, end in spans(text)]


def chatter(script, turns):
    for number in range(turns):
        script.say("Noted.").user(
            f"Look at report {number} next. The total for week {number} must match sheet {number}."
        )
    return script


def checkpoint(script, budget=2000):
    packet = Context(budget=budget).prepare(chatter(script, 150).request())
    assert packet.checkpoint
    return text_of(packet.request)


@pytest.mark.parametrize(
    "expected",
    [
        ["Use e.g. version 3.5 or later.", "Ask Dr. Lee, J. Smith etc. first!", "then stop"],
        ["Pisz krótko, np. w punktach.", "Nie wiem, czy to ok."],
        ["1. Never push; open a request instead.", "Is that clear?"],
        ['He said "stop." and left.', "So did I.", "Fine."],
        ["Do not deploy anything to the production cluster on\nFridays unless I say so.", "It broke once."],
    ],
)
def test_a_sentence_is_not_split_inside(expected):
    assert sentences(" ".join(expected)) == expected


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_items_and_log_lines_stand_alone_and_wrapped_lines_are_joined(newline):
    expected = [
        "Some things to know:",
        "- no tabs",
        f"- leave the generated client as it is, whatever the{newline}  linter says",
        "2026-01-01 12:00 INFO the server started on port eighty",
        "2026-01-01 12:01 INFO the server stopped on port eighty",
        "不要删除。",
    ]
    assert sentences("\ufeff" + newline.join(expected)) == expected


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*'.?!:\n\r \t-。"\0', "never ", "e.g.", "It ", "unless ", "a word " * 6, "```", "1"])))
def test_sentences_cover_any_text_once_and_in_order(parts):
    text = "".join(parts)
    found = sentences(text)
    assert "".join("".join(found).split()) == "".join(text.split())
    assert all(each and each == each.strip() for each in found)
    assert all(set(each.spans) <= set(spans(text)) for each in ranked([text]))


@pytest.mark.parametrize(
    ("message", "rules"),
    [
        ("Fix the rounding. Do not change the public API.", ["Do not change the public API."]),
        ("Fix the totals. Never touch vendor/.", ["Never touch vendor/."]),
        ("I'm allergic to peanuts. What can I cook tonight?", ["I'm allergic to peanuts."]),
        ("Popraw test. Nigdy nie ruszaj katalogu vendor.", ["Nigdy nie ruszaj katalogu vendor."]),
        ("nu folosi niciodata emoji", ["nu folosi niciodata emoji"]),
        ("Never touch vendor/. Unless I say so.", ["Never touch vendor/. Unless I say so."]),
        ("Thanks! I've never been to Japan. Write a haiku about it.", []),
        ("What is this?\n```\nNever touch the vendor folder.\n```\n> Always answer in French.", []),
        ("", []),
    ],
)
def test_only_the_users_own_clear_rules_are_listed(message, rules):
    assert rules_in(message) == rules


def test_a_rule_of_turn_three_is_in_every_packet_of_forty_noisy_rounds(wire):
    rule = "Stay out of the vendor/ folder."
    script = Script(wire).say("Looking.").user("Start with the tests.").say("OK.").user(f"Go on. {rule}")
    context = Context(budget=3000)
    for number in range(40):
        packet = context.prepare(script.round(noise(number, 25)).say("More?").user(noise(-number, 8)).request())
        assert rule in text_of(packet.request)
    assert packet.checkpoint >= 5


@pytest.mark.parametrize(
    "rule",
    [
        "See the legacy folder? Leave it.",
        "Never deploy on Fridays. Except for security fixes.",
        "Never do any of these:\n- restart the database\n- rotate the keys",
        "Älä koskaan muuta kansiota vendor.",
        "以后不要修改配置文件。",
    ],
)
def test_a_rule_keeps_the_sentences_that_give_it_its_meaning_in_any_language(rule):
    assert rule in checkpoint(chatter(Script("chat"), 5).say("OK.").user(f"{noise(0, 40)}\n\n{rule}\n\n{noise(1, 40)}"))


def test_an_item_is_never_quoted_without_the_line_that_forbids_it():
    text = "Never do any of these:\n" + "\n".join(f"- always restart service {number}" for number in range(30))
    assert all(each.spans[0] == spans(text)[0] for each in ranked([text]))


def test_a_rule_that_is_taken_up_again_comes_after_the_one_it_replaces():
    script = Script("chat")
    for number, units in enumerate(["metric", "imperial", "metric"]):
        chatter(script, 5).say("OK.").user(f"Always use {units} units.\n\n{noise(number, 60)}")
    text = checkpoint(script)
    assert text.rindex("Always use metric units.") > text.rindex("Always use imperial units.")


def test_a_rule_is_found_in_the_middle_of_thousands_of_pasted_sentences():
    paste = [f"The {noise(number, 1)} must be kept." for number in range(3000)]
    paste.insert(1500, "By the way, I'd rather you never used emoji in your answers.")
    assert paste[1500] in checkpoint(chatter(Script("chat"), 2).say("OK.").user(" ".join(paste)))


def test_rules_may_outgrow_the_share_and_the_rest_are_counted_and_recallable():
    rules = [f"Never delete the table ledger_{number} or its backups." for number in range(200)]
    script = Script("chat")
    for rule in rules:
        script.say("Noted.").user(rule)
    context = Context(budget=3000, own_tools=True)
    packet = context.prepare(script.request())
    text = text_of(packet.request)
    lost = [rule for rule in rules if rule not in text]
    assert packet.warnings == (f"{len(lost)} rules of the user's did not fit: raise the budget or shares.state",)
    assert 0.25 * 3000 < packet.layers.state < 0.6 * 3000
    assert re.search(rf"{len(lost)} messages omitted", text)
    assert lost[0] in recalled(context, query=lost[0].split()[4])


def test_rules_survive_five_compactions_in_each_language():
    command = [sys.executable, BENCHMARKS / "rules.py", "--seeds", "1", "--budgets", "4000"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = {
        name: (float(ours), float(base)) for name, ours, base in re.findall(r"language (\w+) +\d+ +(.+)% +(.+)%", table)
    }
    assert all(rows[name][0] >= 95 and rows[name][1] < 10 for name in ("en", "pl", "ro"))
