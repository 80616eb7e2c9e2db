"""A task for real coding agents, and a scripted model that can finish it only from what the proxy sends."""

import itertools
import json
import random
import re
from pathlib import Path

from support.script import as_read, extends, history_of, strings_of
from support.upstream import Raw, Reply, prompt_tokens

TASK = "Read the ledgers, then write the seal of an early parcel to answer.txt."
LEDGERS = 40
WANTED = "parcel_0_55"
SEAL = re.compile(rf"{WANTED} [a-z0-9 ]+ seal (\d+)")


def ledger(number):
    """No line stands out, or a checkpoint would keep it."""
    seals = random.Random(number).sample(range(10**5, 10**6), 90)
    return "".join(f"parcel_{number}_{line} left bay {line % 7} under seal {seal}\n" for line, seal in enumerate(seals))


ANSWER = SEAL.search(ledger(0))[1]


def workspace():
    (work := Path("work").resolve()).mkdir()
    for number in range(LEDGERS):
        (work / f"ledger{number}.txt").write_text(ledger(number))
    return work


def compactions(requests):
    """Each request that rewrote the one before it, which must have been larger."""
    pairs = [(old, new) for old, new in itertools.pairwise(requests) if not extends(new, old, as_read)]
    assert all(prompt_tokens(new) < prompt_tokens(old) and "[Checkpoint" in json.dumps(new) for old, new in pairs)
    return [new for _, new in pairs]


def tool_call(name, arguments):
    return Reply(calls=[(name, arguments)], thinking=True)


class Model:
    """It reads ledgers until the history has been compacted twice, recalls a seal, and writes it down.

    `shell` makes the reply that runs a command, and `recall` the one that calls one of Clearhead's tools.
    """

    def __init__(self, shell, last="Written.", recall=tool_call):
        self.requests = []
        """Those of the task. An agent also makes others, as for a title."""
        self._replies = self._script(shell, last, recall)

    def __call__(self, request):
        if "context_recall" not in json.dumps(request):
            return "Ledgers"
        self.requests.append(request)
        try:
            return next(self._replies)
        except Exception as error:  # agents would retry a 500 for minutes
            return Raw(400, {"error": {"message": f"the script cannot go on: {error!r:.300}"}})

    def _script(self, shell, last, recall):
        for number in range(LEDGERS):
            if len(compactions(self.requests)) == 2:
                break
            yield shell(f"cat ledger{number}.txt")
        assert not SEAL.search("".join(strings_of(self.requests[-1]))), "the seal is still in view"
        yield recall("context_recall", {"query": WANTED})
        seal = SEAL.search("".join(strings_of(history_of(self.requests[-1])[-2:])))[1]
        yield shell(f"echo {seal} > answer.txt")
        yield last

    def check(self, work):
        assert (work / "answer.txt").read_text() == f"{ANSWER}\n"
        assert len(compactions(self.requests)) >= 2
        assert all(TASK in "".join(strings_of(request)) for request in self.requests)
