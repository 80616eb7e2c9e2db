"""A scripted search for where a setting is loaded, which a parent makes itself or hands to a subagent.

The steps are the same either way: list the tree, grep for the name, read the 100 lines around the first match in each
file that has one, grep for where settings are read, read that, and answer with the line that was found.
"""

import re
from pathlib import Path
from typing import NamedTuple

import clearhead
from clearhead.agent import Workspace
from clearhead.prompts.agent import SUBAGENT
from support.agents import Model, all_text, last_text
from support.replies import call

TREE = Path(clearhead.__file__).parent
_HIT = re.compile(r"^([\w/]+\.py):(\d+):", re.M)


class Measured(NamedTuple):
    answer: str
    context: int
    """The parent's last packet, with its prompt and tools."""
    history: int
    """The same without them."""
    sent: int
    """All the parent's packets."""
    billed: int
    """Input and output, with the subagent's."""


def measure(setting, delegated):
    searching, packets = _search(setting), []
    next(searching)

    def script(request):
        if not delegated or SUBAGENT in all_text(request):
            return searching.send(last_text(request))
        if len(packets) == 1:
            return call("delegate", task=f"Find where the setting {setting} is loaded.")
        return last_text(request).partition("[Report")[2].splitlines()[1]

    def watch(progress):
        if progress.packet and not progress.subagent:
            packets.append(progress.packet)

    with Model(script).agent(tools=Workspace(TREE).tools, delegate=True, watch=watch, limits={"steps": None}) as agent:
        result = agent.run(f"Find where the setting {setting} is loaded.")
    last = packets[-1]
    sent = sum(packet.tokens for packet in packets)
    return Measured(result.text, last.tokens, last.tokens - last.layers.control, sent, result.usage.tokens)


def _search(setting):
    yield
    yield call("list")
    for pattern in (rf"\b{setting}\b", r"^def load\("):
        hits = yield call("grep", pattern=pattern, glob="*.py")
        first = dict(reversed(_HIT.findall(hits)))
        for path in sorted(first):
            yield call("read", path=path, start=max(int(first[path]) - 50, 1))
    path = next(path for path in first if path.startswith("settings"))
    yield f"{setting} is loaded by def load in {path}:{first[path]}, from arguments, variables and clearhead.toml."
