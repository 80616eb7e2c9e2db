"""What a result says of its call: that it was done, has failed, or has not happened yet."""

from __future__ import annotations

import re

from clearhead.beliefs import calls
from clearhead.journal.claims import Progress
from clearhead.language.hedges import unaccented
from clearhead.wire.message import Part

_REFUSED = re.compile(
    r"\b(?:denied|declined|rejected|refused|forbidden|unauthori[sz]ed|not (?:found|allowed|permitted)|could ?n.t"
    r"|unable to|failed to|(?:http|status(?:_code)?)\W{1,4}[45]\d\d|(?:ok|success)\W{1,3}false)\b|^\W{0,3}error\b"
)
_UNFINISHED = re.compile(
    r"\b(?:pending|queued|awaiting|scheduled|draft|dry.run|would|will be|requires?.\w{1,20}"
    r"|not (?:yet|been|sent|approved)|[a-z]{2,20}ed\W{1,3}false)\b"
)
# In a longer result such words are content, and no news of the call.
_SHORT = 600


def outcome(call: Part, result: Part, sentence: str = "") -> tuple[Progress, str]:
    """With the word that says so. `sentence` is the part of the result that was quoted for it."""
    if calls.has_failed(result):
        return "failed", ""
    is_news = len(result.text) <= _SHORT and (bool(sentence) or not calls.only_looks(call))
    text = unaccented(result.text if is_news else sentence or result.text[: len("error: ")])
    if refusal := _REFUSED.search(text):
        return "failed", refusal[0]
    if unfinished := _UNFINISHED.search(text):
        return "proposed", unfinished[0]
    return "done", ""
