"""Folders of documents, and what a context retrieves from them."""

from datetime import UTC, datetime
from pathlib import Path

from clearhead import Context
from clearhead.hosting import last_prepared
from clearhead.journal.events import Search
from clearhead.prompts.fence import NOTE
from support.script import Script, text_of

TODAY = datetime(2025, 6, 1, tzinfo=UTC).timestamp()
QUESTION = "How long is the refund window?"


def write(name, text, folder="docs", **fields):
    front = "".join(f"{key}: {value}\n" for key, value in fields.items())
    Path(folder).mkdir(exist_ok=True)
    Path(folder, name).write_text(f"---\n{front}---\n{text}" if front else text, "utf-8")


def opened(*sources, settings=None, **retrieval):
    folders = ["docs"] if Path("docs").exists() else []
    retrieval = {"folders": folders, **retrieval}
    return Context(retrieval=retrieval, sources=sources, own_tools=True, clock=lambda: TODAY, **settings or {})


def note_of(packet):
    return text_of(packet.request).rpartition(NOTE)[2].strip() if NOTE in text_of(packet.request) else ""


def asked(context, question=QUESTION):
    """What is appended to a conversation's first question."""
    return note_of(context.prepare(Script("chat", question).request()))


def searches(context):
    return last_prepared(context).branch.of(Search)


def reasons(context):
    return {each.candidate: each.reason for each in searches(context)[-1].rejected}
