"""The user's words in a checkpoint: quoted, never reworded."""

from __future__ import annotations

import re
from collections.abc import Iterator

from clearhead import phrases, tokens
from clearhead.admit.shapers.output import Output
from clearhead.admit.shapers.plain import head_and_tail
from clearhead.compose.section import Section, line_cost
from clearhead.conversation import Conversation, Piece

_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+(?=[^a-z])|(?<=[.!?])\s+|\n+|(?<=[\u3002\uff01\uff1f])")
_RULE = re.compile(
    r"\b(?:never|always|do not|don['\u2019]?t|must|mustn|should|shouldn|only|avoid|forbid\w*|not allowed|off.limits"
    r"|make sure|ensure|remember|keep|prefer|stop|no more|from now on|under no|important|rule|be sure|unless"
    r"|without|leave .{1,60} alone|stay (?:out|away)|at (?:most|least)|ask (?:me )?before)\b"
    r"|^\W*(?:please )?(?:use|no) ",
    re.I,
)
_LONGEST_RULE = 600
_TASK_CHARACTERS = 20
_FRAMING = 110


def current_request(conversation: Conversation, cut: int) -> list[Piece]:
    """The user's latest words, if they are to be folded."""
    request = conversation.request_before(len(conversation.messages))
    return request if request and request[0].place < cut else []


def requests(conversation: Conversation, cut: int, share: int, most: int, total: int) -> Section:
    """The current request, whole up to `most` tokens; then, within `share`, what the user said before.

    The two together have `total` tokens at most, unless their markers alone need more.
    """
    current = current_request(conversation, cut)
    latest = _current(conversation, current, most)
    before = [piece for piece in conversation.pieces(0, cut) if conversation.is_in_users_turn(piece)]
    # A long request may take the whole share, but must not push the standing rules out.
    allowance = min(max(share - latest.tokens, share // 2), total - latest.tokens - 2)
    earlier = _earlier(conversation, [piece for piece in before if piece not in current], allowance)
    text = "\n\n".join(filter(None, [earlier.text, latest.text]))
    return Section(text, earlier.places | latest.places, earlier.warnings + latest.warnings, not latest.warnings)


def _current(conversation: Conversation, pieces: list[Piece], most: int) -> Section:
    if not pieces:
        return Section()
    lines, warnings = [phrases.CURRENT_REQUEST], []
    left = most - line_cost(lines[0]) - 2
    shown = {}
    for waiting, piece in enumerate(sorted(pieces, key=lambda piece: len(piece.part.text))):
        cap, text = left // (len(pieces) - waiting) - 12, piece.part.text
        if not tokens.fits(text, cap):
            text = _shortened(conversation, piece, cap)
            warnings.append(f"the user's request {conversation.label(piece)} is too long for the budget and was cut")
        shown[piece.number] = phrases.said(conversation.label(piece), text, text is piece.part.text)
        left -= line_cost(shown[piece.number])
    return Section("\n".join(lines + [shown[number] for number in sorted(shown)]), {pieces[0].place}, warnings)


def _shortened(conversation: Conversation, piece: Piece, cap: int) -> str:
    """Both ends, and then the rules from the part between them."""
    text, source = piece.part.text, conversation.source(piece)
    ends = head_and_tail(Output(text, cap * 2 // 3, source))
    rules, left = [], cap // 3
    for rule in _rules(text):
        if rule not in ends and (left := left - line_cost(rule) - 2) >= 0:
            rules.append(rule)
        if left < 0:
            break
    return " … ".join([ends, *rules]) if rules else head_and_tail(Output(text, cap, source))


def _earlier(conversation: Conversation, pieces: list[Piece], allowance: int) -> Section:
    """All of them while they fit. Else the sentences that instruct, then the first task, then the newest."""
    pieces = sorted({piece.part.text: piece for piece in pieces}.values(), key=lambda piece: piece[:2])
    if not pieces:
        return Section()
    theirs = [place for place, piece in enumerate(pieces) if conversation.is_users(piece)]
    inserted = sorted(set(range(len(pieces))) - set(theirs))
    task = [place for place in theirs if len(pieces[place].part.text) > _TASK_CHARACTERS][:1]
    shown: dict[int, tuple[str, bool]] = {}
    left = allowance - _FRAMING

    def show(place: int, text: str, whole: bool) -> bool:
        nonlocal left
        freed = line_cost(shown[place][0]) if place in shown else 0
        if not tokens.fits(text, left + freed):
            return False
        line = phrases.said(conversation.label(pieces[place]), text, whole, inserted=place not in by_user)
        if (cost := line_cost(line) - freed) > left:
            return False
        shown[place], left = (line, whole), left - cost
        return True

    by_user, lost = set(theirs), 0
    for place in [*task, *reversed(theirs), *inserted[:1]]:
        text, rules = pieces[place].part.text, list(_rules(pieces[place].part.text))
        if rules and place not in shown:
            wanted = len(rules)
            while rules and not show(place, " … ".join(rules), whole=rules == [text.strip()]):
                rules = rules[: len(rules) * 3 // 4]
            lost += (wanted - len(rules)) * (place in by_user)
    for place in [*task, *reversed(theirs), *inserted[:1]]:
        piece = pieces[place]
        if not show(place, piece.part.text, whole=True) and place in task and left > _FRAMING:
            show(place, _shortened(conversation, piece, left // 2), whole=False)

    lines = [phrases.EARLIER_REQUESTS, *(shown[place][0] for place in sorted(shown))]
    if cut_short := [conversation.label(pieces[place]) for place in theirs if not shown.get(place, ("", False))[1]]:
        lines.append(phrases.words_omitted(cut_short, conversation.can_recall))
    warnings = [f"{phrases.counted(lost, 'rule')} of the user's did not fit: raise the budget or shares.state"]
    return Section(
        "\n".join(lines) if lines[1:] else "", {pieces[place].place for place in shown}, warnings * bool(lost)
    )


def _rules(text: str) -> Iterator[str]:
    """Whole sentences, so that each keeps its negation and its condition."""
    sentences = (sentence.strip() for sentence in _SENTENCE_END.split(text))
    yield from dict.fromkeys(each for each in sentences if len(each) <= _LONGEST_RULE and _RULE.search(each))
