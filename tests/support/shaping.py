"""Shape one result, and follow its markers back."""

from pathlib import Path

from clearhead import Context
from clearhead.text import tokens
from support.recall import MARKER, arguments_of, recalled
from support.script import Script, results_of

RUNNERS = Path(__file__).parents[1] / "fixtures" / "runners"


def shaped(result, cap=600, command="run", question="What happened?", **settings):
    context = Context(own_tools=True, **{"tools": {"bash": {"cap": cap}}} | settings)
    packet = context.prepare(Script("chat", question).round(result, command=command).request())
    text = results_of(packet.request)["call_0"]
    assert tokens.count(text) <= cap
    return text, packet.left_out[0].rule if packet.left_out else None, context


def restored(text, context):
    """Put back what each marker for whole lines stands for."""
    markers = (MARKER.fullmatch(line) for line in text.split("\n"))
    pairs = zip(text.split("\n"), markers, strict=True)
    return "\n".join(recalled(context, **arguments_of(m[2])) if m and "lines=" in m[2] else line for line, m in pairs)
