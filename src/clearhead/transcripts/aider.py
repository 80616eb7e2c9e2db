"""The file that Aider writes for `--llm-history-file`: each request and reply, with the role before every line."""

from __future__ import annotations

import re

from clearhead.errors import TranscriptError
from clearhead.transcripts.files import check_decoded
from clearhead.transcripts.transcript import Exchange, Transcript, located, seconds
from clearhead.wire.formats import FORMATS
from clearhead.wire.plain import Json

_HEADING = re.compile(r"^(TO LLM|LLM RESPONSE) (\d{4}-\d\d-\d\dT[\d:]{8})[ \t]*$", re.M)
_BETWEEN_MESSAGES = re.compile(r"^-------[ \t]*\n(?=(?:SYSTEM|USER|ASSISTANT)\b|\n|\Z)", re.M)
_ROLE = re.compile(r"(SYSTEM|USER|ASSISTANT)\b")


def aider(text: str) -> Transcript | None:
    """Read Aider's history of requests. Returns None for any other format."""
    if text.lstrip().startswith("# aider chat started at"):
        raise TranscriptError(
            "Aider's chat history lacks the prompt, the repository map and the files, which are most of each request: "
            "run aider with --llm-history-file FILE, and replay that file"
        )
    if not _HEADING.match(text.lstrip()):
        return None
    check_decoded(text)
    exchanges, warnings, line = list[Exchange](), list[str](), 1
    headings = list(_HEADING.finditer(text))
    for heading, end in zip(headings, [*(each.start() for each in headings[1:]), len(text)], strict=True):
        place, written = f"line {line}", text[heading.end() + 1 : end]
        line += text.count("\n", heading.start(), end)
        messages = [message for each in _BETWEEN_MESSAGES.split(written) if (message := _message(each))]
        if heading[1] == "LLM RESPONSE":
            if exchanges:
                exchanges[-1] = exchanges[-1]._replace(reply=messages)
        elif messages:
            with located(place):
                exchanges.append(Exchange({"messages": messages}, [], seconds(heading[2]), place))
        else:
            warnings.append(f"{place}: the request has no messages, so it was left out")
    if not exchanges:
        raise TranscriptError("there is no request to replay")
    return Transcript("Aider", FORMATS["chat"], None, len(exchanges), iter(exchanges), warnings=warnings)


def _message(written: str) -> Json | None:
    if not (found := _ROLE.match(written)):
        return None
    role = found[1]
    # A message with a cache marker is logged field by field, and only the first line of its text has the role.
    if written.startswith(start := f"{role} type: text\n{role} text: "):
        text = written.removeprefix(start).partition(f"\n{role} cache_control: ")[0]
    else:
        text = re.sub(rf"(?m)^{role} ?", "", written).removesuffix("\n")
    return {"role": role.lower(), "content": text}
