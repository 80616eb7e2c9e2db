"""Make long chats with standing rules planted among everything else that users write."""

import random
import re
import textwrap
from pathlib import Path

from clearhead.text.rule_model import folded

DATA = Path(__file__).parent / "rules_data"
FILLERS = ("templated", "talk", "pastes", "mixed")
POSITIONS = ("alone", "first", "last", "middle", "list", "wrapped", "hurried", "in a log", "in a document")
NOUNS = ["order", "cache", "queue", "user", "invoice", "index", "batch", "session", "report", "token", "shard"]
LOG_LINES = [
    "INFO {a} {n} handed to the {b} worker",
    "WARN {a} {n} must be retried, the {b} never answered",
    "ERROR do not reuse {a} {n}: the {b} should always be closed first",
    "DEBUG {a}_id={n} {b}_ms={n}",
]
CODE_LINES = [
    "def load_{a}_{n}({b}):",
    "    # never call this without a {b}; the {a} must exist",
    "    {a} = fetch_{b}({n})",
    '    assert {a}, "the {b} should not be empty"',
    "    return {a}.{b}",
]


def sections(path):
    found = {}
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("# "):
            lines = found.setdefault(line[2:], [])
        elif line:
            lines.append(line)
    return found


class Chat:
    """`turn()` writes the next message. The rules are planted in the first ones, so that each has long to survive."""

    def __init__(self, path, filler, seed, rules, borrowed=()):
        self.rng, self.text, self.filler = random.Random(f"{path.stem} {filler} {seed}"), sections(path), filler
        self.waiting = self.rng.sample(self.text["rule"], rules)
        self.unsaid = {kind: self.rng.sample(self.text[kind], len(self.text[kind])) for kind in ("request", "chat")}
        self.borrowed = self.rng.sample(borrowed, len(borrowed)) if borrowed else []
        """Messages from elsewhere that are still to be sent, between the chat's own."""
        self.planted = []
        """Each rule as it was typed, and its position."""

    def turn(self):
        if not self.waiting or self.rng.random() < 0.4:
            return self._filler()
        position = self.rng.choice(POSITIONS)
        rules = [self.waiting.pop() for _ in range(min(3 if position == "list" else 1, len(self.waiting)))]
        rule, before, after = rules[0], self._talk(), self._talk()
        if position == "hurried":
            rules = [rule := re.sub(r"[.,?!:;]", "", folded(rule))]
        message = {
            "alone": rule,
            "first": f"{rule} {after}",
            "last": f"{before} {self._pick('request')} {rule}",
            "middle": f"{before} {rule} {after}",
            "list": "\n".join([before, *(f"- {each}" for each in rules)]),
            "wrapped": textwrap.fill(f"{before} {rule} {after}", 60, break_on_hyphens=False, break_long_words=False),
            "hurried": f"{re.sub(r'[.,?!:;]', '', folded(self._pick('request')))} {rule}",
            "in a log": f"{self._pick('request')}\n{self._log()}\n{rule}\n{self._log()}",
            "in a document": f"{self._pick('request')}\n\n{self._document()} {rule} {self._document()}",
        }[position]
        self.planted += [(each, position) for each in rules]
        return message

    def _filler(self):
        if self.borrowed and self.rng.random() < 0.5:
            return self.borrowed.pop()
        kind = self.rng.choice(FILLERS[:3]) if self.filler == "mixed" else self.filler
        if kind == "pastes":
            return f"{self._pick('request')}\n\n{self.rng.choice([self._log, self._code, self._document])()}"
        return self._talk(kind)

    def _talk(self, kind=None):
        count = self.rng.randint(2, 5)
        if (kind or self.filler) == "templated":
            return " ".join(self._pick("template") for _ in range(count))
        return " ".join(self._pick(self.rng.choice(["request", "chat"])) for _ in range(count))

    def _pick(self, kind):
        """Talk never repeats, which would give it away. When it has all been said, templates take over."""
        unsaid = self.unsaid.get(kind)
        return unsaid.pop() if unsaid else self._filled(self.rng.choice(self.text["template"]))

    def _filled(self, template):
        slots = {"a": self.rng.choice(NOUNS), "b": self.rng.choice(NOUNS), "n": self.rng.randrange(2, 9000)}
        return template.format(**slots)

    def _log(self):
        stamps = (f"2026-03-02 10:{self.rng.randrange(10, 60)}:{self.rng.randrange(10, 60)}" for _ in range(12))
        return "\n".join(f"{stamp} {self._filled(self.rng.choice(LOG_LINES))}" for stamp in stamps)

    def _code(self):
        return "\n".join(["```python", *map(self._filled, CODE_LINES * 3), "```"])

    def _document(self):
        start = self.rng.randrange(len(self.text["document"]))
        return " ".join((self.text["document"] * 2)[start : start + 10])
