"""The user's words in a checkpoint: quoted, never reworded."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from clearhead import phrases, tokens
from clearhead.admit.shapers.logs import is_error, signature
from clearhead.admit.shapers.output import Output
from clearhead.admit.shapers.plain import head_and_tail
from clearhead.compose.section import Section, line_cost
from clearhead.conversation import Conversation, Piece
from clearhead.wire.harness import own_words

_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+(?=[^a-z])|(?<=[.!?])\s+|\n+|(?<=[\u3002\uff01\uff1f])")
_RULE = re.compile(
    r"\b(?:never|always|do not|don['\u2019]?t|must|mustn|should|shouldn|only|avoid|forbid\w*|not allowed|off.limits"
    r"|make sure|ensure|remember|keep|prefer|stop|no more|from now on|under no|important|rule|be sure|unless"
    r"|without|leave .{1,60} alone|stay (?:out|away)|at (?:most|least)|ask (?:me )?before)\b"
    r"|^\W*(?:please )?(?:use|no) ",
    re.I,
)
_LONGEST_RULE = 600
_GREETING_CHARACTERS = 20
_FOLLOW_UP_CHARACTERS = 60
_FRAMING = 65
_LEAST_ALLOWANCE = 120


def current_request(conversation: Conversation, cut: int) -> list[Piece]:
    """The user's latest words, if they are to be folded."""
    request = conversation.request_before(len(conversation.messages))
    return request if request and request[0].place < cut else []


def requests(conversation: Conversation, cut: int, share: int, most: int, total: int) -> Section:
    """The current request, whole up to `most` tokens; then, within `share`, what the user said before.

    The two together have `total` tokens at most, unless their markers alone need more.
    """
    current = current_request(conversation, cut)
    said = [piece for piece in conversation.pieces() if conversation.is_in_users_turn(piece)]
    before = [piece for piece in said if piece.place < cut and piece not in current]
    # After "yes" or "continue", the message before is still the task, and has a request's claim to room.
    standing = [p for p in said if conversation.is_users(p) and len(p.part.text) > _FOLLOW_UP_CHARACTERS][-1:]
    standing = [piece for piece in standing if piece in before]
    latest = _current(conversation, current, most)
    # A long request may take the whole share, but must not push the standing rules out.
    allowance = max(share - latest.tokens, share // 2, _LEAST_ALLOWANCE)
    if standing and tokens.fits(standing[0].part.text, most - latest.tokens):
        allowance = max(allowance, tokens.count(standing[0].part.text) + share // 2 + _FRAMING)
    earlier = _Earlier(conversation, before, standing).within(min(allowance, max(total - latest.tokens, total // 4)))
    if earlier.tokens + latest.tokens > total:
        latest = _current(conversation, current, total - earlier.tokens)
    text = "\n\n".join(filter(None, [earlier.text, latest.text]))
    return Section(text, earlier.places | latest.places, earlier.warnings + latest.warnings)


def _current(conversation: Conversation, pieces: list[Piece], most: int) -> Section:
    if not pieces:
        return Section()
    lines, warnings = [phrases.CURRENT_REQUEST], []
    left = most - line_cost(lines[0]) - 2
    shown = {}
    for waiting, piece in enumerate(sorted(pieces, key=lambda piece: len(piece.part.text))):
        text = piece.part.text
        cap = left // (len(pieces) - waiting) - line_cost(_line(conversation, piece, "", whole=False))
        if len(text) > _FOLLOW_UP_CHARACTERS and not tokens.fits(text, cap):
            text = _shortened(conversation, piece, cap)
            warnings.append(_was_cut(conversation, piece))
        shown[piece.number] = _line(conversation, piece, text, text is piece.part.text)
        left -= line_cost(shown[piece.number])
    return Section("\n".join(lines + [shown[number] for number in sorted(shown)]), {pieces[0].place}, warnings)


class _Earlier:
    """All the earlier messages while they fit. Else the sentences that instruct, then the tasks, then the newest."""

    def __init__(self, conversation: Conversation, pieces: list[Piece], standing: list[Piece]) -> None:
        self._conversation, self._standing = conversation, standing
        distinct = sorted({piece.part.text: piece for piece in pieces}.values(), key=lambda piece: piece[:2])
        self._theirs = list(filter(conversation.is_users, distinct))
        first = [piece for piece in self._theirs if len(piece.part.text) > _GREETING_CHARACTERS][:1]
        longest = sorted(self._theirs, key=lambda piece: -len(piece.part.text))[:1]
        self._tasks = [*standing, *first, *longest]
        # A harness's first block often holds the project's own rules.
        inserted = [piece for piece in distinct if not conversation.is_users(piece)][:1]
        self._order = list({piece[:2]: piece for piece in [*self._tasks, *self._theirs[::-1], *inserted]}.values())
        self._shown: dict[tuple[int, int], tuple[str, bool]] = {}
        self._left = 0

    def within(self, allowance: int) -> Section:
        conversation, self._left = self._conversation, allowance - _FRAMING
        lost = sum(map(self._show_rules, self._order))
        for piece in self._order:
            if not self._show(piece, piece.part.text, whole=True) and piece in self._tasks and self._left > _FRAMING:
                self._show(piece, _shortened(conversation, piece, self._left // 2), whole=False)

        lines = [self._shown[key][0] for key in sorted(self._shown)]
        if cut_short := [piece for piece in self._theirs if not self._shown.get(piece[:2], ("", False))[1]]:
            lines.append(phrases.words_omitted(list(map(conversation.label, cut_short)), conversation.can_recall))
        warnings = [_was_cut(conversation, piece) for piece in self._standing if piece in cut_short]
        if lost:
            warnings.append(
                f"{phrases.counted(lost, 'rule')} of the user's did not fit: raise the budget or shares.state"
            )
        text = "\n".join([phrases.EARLIER_REQUESTS, *lines]) if lines else ""
        return Section(text, {place for place, _ in self._shown}, warnings)

    def _show_rules(self, piece: Piece) -> int:
        """Returns how many of the user's did not fit."""
        text, is_theirs = piece.part.text, self._conversation.is_users(piece)
        rules = list(_rules(own_words(text).text if is_theirs else text))
        wanted = len(rules)
        while rules and not self._show(piece, " … ".join(rules), whole=rules == [text.strip()]):
            rules = rules[: len(rules) * 3 // 4]
        return (wanted - len(rules)) * is_theirs

    def _show(self, piece: Piece, text: str, whole: bool) -> bool:
        left = self._left + (line_cost(self._shown[piece[:2]][0]) if piece[:2] in self._shown else 0)
        if not tokens.fits(text, left) or line_cost(line := _line(self._conversation, piece, text, whole)) > left:
            return False
        self._shown[piece[:2]], self._left = (line, whole), left - line_cost(line)
        return True


def _line(conversation: Conversation, piece: Piece, text: str, whole: bool) -> str:
    inserted = phrases.inserted(own_words(piece.part.text).tags, is_all=not conversation.is_users(piece))
    return phrases.said(conversation.label(piece), text, whole, inserted)


def _was_cut(conversation: Conversation, piece: Piece) -> str:
    return f"the user's request {conversation.label(piece)} is too long for the budget and was cut"


def _shortened(conversation: Conversation, piece: Piece, cap: int) -> str:
    """Both ends, and from the part between them the rules, and the errors of a pasted log."""
    text, source = piece.part.text, conversation.source(piece)
    ends, own = head_and_tail(Output(text, cap * 2 // 3, source)), own_words(text).text
    errors = {signature(line): line for line in own.splitlines() if len(line) <= _LONGEST_RULE and is_error(line)}
    between, left = [], cap // 3
    for sentence in itertools.chain(list(errors.values())[:5], _rules(own)):
        if sentence not in ends and (left := left - line_cost(sentence) - 2) >= 0:
            between.append(sentence)
        if left < 0:
            break
    return " … ".join([ends, *between]) if between else head_and_tail(Output(text, cap, source))


def _rules(text: str) -> Iterator[str]:
    """Whole sentences, so that each keeps its negation and its condition."""
    sentences = (sentence.strip() for sentence in _SENTENCE_END.split(text))
    yield from dict.fromkeys(each for each in sentences if len(each) <= _LONGEST_RULE and _RULE.search(each))
