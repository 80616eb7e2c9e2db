"""Write an agent's log, and read it back as `clearhead replay` does."""

import contextlib
import json
import random
from pathlib import Path

from clearhead import ClearheadError, transcripts
from support.mutation import mutated
from support.validators import validate

MUTATIONS = 30


def text(words):
    return {"type": "text", "text": words}


def write(path, *values):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(value)}\n" for value in values))
    return path


def opened(path, session=None):
    """Return a transcript and its exchanges, each of which a provider would accept."""
    transcript = transcripts.read(Path(path), session)
    exchanges = list(transcript.exchanges)
    assert len(exchanges) == transcript.steps
    for exchange in exchanges:
        validate(transcript.wire.name, exchange.request)
    return transcript, exchanges


def read(*values):
    """Each sample is also read as Windows and `jq` save it, with a broken line, and with faults that must be named."""
    for seed in range(MUTATIONS):
        with contextlib.suppress(ClearheadError):
            list(transcripts.read(write("log", *mutated(list(values), random.Random(seed)))).exchanges)
    transcript, exchanges = opened(write("log", *values))
    assert transcript.warnings == []
    lines = [json.dumps(value) for value in values]
    for saved in (
        "\r\n".join(lines).encode("utf-16"),
        "\r".join(lines).encode(),
        json.dumps(values, indent=2).encode(),
        "\n".join([lines[0], '{"cut": "sho', *lines[1:]]).encode(),
    ):
        Path("log").write_bytes(saved)
        assert [each.request for each in opened("log")[1]] == [each.request for each in exchanges]
    return transcript, exchanges


def said(transcript, exchanges):
    """Return each request as the texts of its history, with a tool's name for each call."""
    wire = transcript.wire
    return [
        [
            part.name if part.kind == "call" else part.text or f"<{part.kind}>"
            for item in wire.history(exchange.request)
            for part in wire.parse(item).parts
            if part.text or part.kind != "thinking"
        ]
        for exchange in exchanges
    ]
