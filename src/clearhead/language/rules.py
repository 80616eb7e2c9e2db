"""Tell a user's standing rules from the rest of what they write."""

from __future__ import annotations

import re

from clearhead.language.sentences import spans

_RULE = re.compile(r"\b(?:never|always|do not|don['\u2019]?t|must|from now on|nigdy|zawsze|niciodată|mereu)\b", re.I)
_LONGEST_RULE = 600


def rules_in(text: str) -> list[str]:
    """The sentences of a user's message that are confidently standing rules."""
    sentences = dict.fromkeys(text[start:end] for start, end in spans(text))
    return [each for each in sentences if len(each) <= _LONGEST_RULE and _RULE.search(each)]
