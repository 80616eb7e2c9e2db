"""A scripted model for `clearhead eval`. It knows only the prompt in hand, so it cannot answer what a packet lacks.

It asks for the facts that a transcript states as "the NAME is VALUE", answers by finding that sentence, takes notes by
copying the newest such sentences, and grades by looking for the key in the answer.
"""

import json
import re

from clearhead.prompts import evaluation as prompts
from support.script import Script, noise, strings_of

KINDS = ("task", "rule", "done", "finding", "detail")
FACT = re.compile(r"the (\w+ \w+) is ([\w-]+)")
_QUOTED = r"((?:\n\|.*)+)"


def history(seed, wire="chat", rounds=10, extra=""):
    """A request whose facts are in the user's words, and deep in results that no checkpoint has room for."""
    script = Script(
        wire, f"Move service {seed} to the new cluster. Note that the deadline day is friday-{seed}.{extra}"
    )
    for number in range(rounds):
        fact = f"the probe{number} reading is value-{seed}-{number}x"
        script.round(f"{noise(seed * 100 + number, 14)}\n{fact}\n{noise(-seed * 100 - number - 1, 14)}")
    return script.request()


class Examiner:
    """`notes` is how many facts it keeps in a brief or a summary. `asked` has the role and the text of each prompt."""

    def __init__(self, notes=99):
        self.most_notes, self.asked = notes, []

    def __call__(self, request):
        strings = list(strings_of(request))
        roles = {prompts.WRITE: "write", prompts.ANSWER: "answer", prompts.GRADE: "grade"}
        role = next((roles[each] for each in strings if each in roles), "notes")
        text = next(each for each in strings if "\n|" in each)
        self.asked.append((role, text))
        reply = getattr(self, role)(text)
        return json.dumps(reply) if isinstance(reply, dict) else reply

    def prompts(self, role):
        return [text for each, text in self.asked if each == role]

    def write(self, text):
        facts = dict(FACT.findall(text.partition("\n\nWhat the agent did next")[0]))
        return {
            "questions": [
                question(name, value, KINDS[number % len(KINDS)])
                for number, (name, value) in enumerate([*facts.items()][-10:])
            ]
        }

    def answer(self, text):
        facts = dict(FACT.findall(text))
        asked = re.findall(r"^Question (\d+):\n\|What is the (\w+ \w+)\?", text, re.M)
        return {number: f"It is {facts[name]}." if name in facts else "unknown" for number, name in asked}

    def grade(self, text):
        marks = {}
        for sheet in text.split("\n\n"):
            key = re.search(f"^Key:{_QUOTED}", sheet, re.M)[1].removeprefix("\n|")
            for label, said in re.findall(rf"^Answer (\w+):{_QUOTED}", sheet, re.M):
                marks[label] = self.mark(key, said)
        return marks

    def mark(self, key, said):
        return "right" if key in said else "wrong"

    def notes(self, text):
        facts = list(dict(FACT.findall(text)).items())
        kept = facts[max(len(facts) - self.most_notes, 0) :]
        return "\n".join(["## Found", "- Work goes on.", *(f"- the {name} is {value}" for name, value in kept)])


def question(name, value, kind="detail"):
    asked, quote = f"What is the {name}?", f"the {name} is {value}"
    return {"kind": kind, "question": asked, "answer": value, "decoy": "something-else", "quotes": [quote]}
