"""Follow markers and pages as a model would."""

import json
import re

MARKER = re.compile(r"\[\.\.\. ([^\[\]]+?) (?:omitted|left): context_recall\((.*?)\)\]")


def arguments_of(call):
    return {key: json.loads(value) for key, value in re.findall(r'(\w+)=("(?:[^"\\]|\\.)*"|\d+)', call)}


def pages(context, **arguments):
    while True:
        page = context.answer("context_recall", arguments)
        assert not page.startswith("Cannot recall"), page
        body = page.partition("\n")[2]
        text, _, last = body.rpartition("\n")
        if not ((rest := MARKER.fullmatch(last)) and " left: " in last):
            yield body
            return
        yield text
        arguments = arguments_of(rest[2])


def recalled(context, **arguments):
    return "".join(pages(context, **arguments))
