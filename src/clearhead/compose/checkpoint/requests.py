"""The user's words in a checkpoint: quoted, never reworded."""

from __future__ import annotations

from collections.abc import Iterable

from clearhead import phrases, tokens
from clearhead.compose.checkpoint.quoted import GAP_TOKENS, Quoted, attributed, ends_of, shortened
from clearhead.compose.section import Section, line_cost
from clearhead.conversation import Conversation, Piece
from clearhead.language.candidates import CONFIDENT
from clearhead.language.rules import LIKELY, POSSIBLE, Ranked, ranked
from clearhead.wire.harness import own_words

_GREETING_CHARACTERS = 20
_FOLLOW_UP_CHARACTERS = 60
_FRAMING = 65
_LEAST_ALLOWANCE = 120
# Likely rules may take this many times the share: by default, about half of the room.
_STRETCH, _LEAST_STRETCH = 2.5, 200
_LARGEST_STRETCH = 0.8
# Of the usual allowance, what is added for the rest when rules have used it up.
_BESIDE_RULES = 0.25
# Of what rules and tasks leave, the newest messages may take this much whole, before sentences compete for the rest.
_NEWEST_SHARE = 0.3
_MOST_MISSES = 40


def current_request(conversation: Conversation, cut: int) -> list[Piece]:
    """The user's latest words, if they are to be folded."""
    request = conversation.request_before(len(conversation.messages))
    return request if request and request[0].place < cut else []


def requests(conversation: Conversation, cut: int, share: int, most: int, total: int) -> Section:
    """The current request, whole up to `most` tokens; then, within `share`, what the user said before.

    Likely rules may go beyond `share`. The two together have `total` tokens at most, unless their markers alone need
    more.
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
    free = max(total - latest.tokens, total // 4)
    stretched = int(min(share * _STRETCH + _LEAST_STRETCH, most * _LARGEST_STRETCH))
    # Beside a request that is cut in any case, a rule is worth more than another part of it.
    for_rules = min(max(allowance, stretched), max(free, total // 2) if latest.warnings else free)
    earlier = _Earlier(conversation, before, standing).within(min(allowance, free), for_rules)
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
        cap = left // (len(pieces) - waiting) - line_cost(attributed(conversation, piece, "", whole=False))
        if len(text) > _FOLLOW_UP_CHARACTERS and not tokens.fits(text, cap):
            text = shortened(conversation, piece, cap)
            warnings.append(_was_cut(conversation, piece))
        shown[piece.number] = attributed(conversation, piece, text, text is piece.part.text)
        left -= line_cost(shown[piece.number])
    return Section("\n".join(lines + [shown[number] for number in sorted(shown)]), {pieces[0].place}, warnings)


class _Earlier:
    """All the earlier messages while they fit. Else likely rules, the tasks, the newest, then sentences best first."""

    def __init__(self, conversation: Conversation, pieces: list[Piece], standing: list[Piece]) -> None:
        self._conversation, self._standing = conversation, standing
        distinct = sorted({piece.part.text: piece for piece in pieces}.values(), key=lambda piece: piece[:2])
        self._theirs = list(filter(conversation.is_users, distinct))
        first = [piece for piece in self._theirs if len(piece.part.text) > _GREETING_CHARACTERS][:1]
        longest = sorted(self._theirs, key=lambda piece: -len(piece.part.text))[:1]
        self._tasks = list({piece[:2]: piece for piece in [*standing, *first, *longest]}.values())
        # A harness's first block often holds the project's own rules.
        self._inserted = [piece for piece in distinct if not conversation.is_users(piece)][:1]
        self._shown: dict[tuple[int, int], Quoted] = {}
        self._spent = 0

    def within(self, allowance: int, for_rules: int) -> Section:
        allowance, for_rules = allowance - _FRAMING, for_rules - _FRAMING
        if all(self._show_whole(piece, allowance) for piece in [*self._theirs, *self._inserted]):
            return self._section(lost=0)
        self._shown, self._spent = {}, 0
        texts = [own_words(piece.part.text).text for piece in self._theirs]
        sentences = ranked(texts)

        def show_from(least: float) -> None:
            self._show_sentences(self._theirs, texts, (each for each in sentences if each.score >= least), for_rules)

        show_from(CONFIDENT)
        for piece in self._standing:
            self._show_whole(piece, min(self._spent + allowance, for_rules))
        show_from(LIKELY)
        self._show_sentences(self._theirs, texts, (each for each in sentences if each.is_confident), for_rules)
        if self._is_mostly_talk():
            for piece in self._tasks:
                self._show_whole(piece, min(self._spent + int(allowance * _BESIDE_RULES), for_rules))
            show_from(POSSIBLE)
        allowance = min(max(allowance, self._spent + int(allowance * _BESIDE_RULES)), for_rules)
        blocks = [piece.part.text for piece in self._inserted]
        self._show_sentences(self._inserted, blocks, (each for each in ranked(blocks) if each.score >= 0), allowance)
        for piece in self._tasks:
            self._show_task(piece, allowance)
        for_newest = self._spent + int((allowance - self._spent) * _NEWEST_SHARE)
        for piece in self._theirs[::-1][:_MOST_MISSES]:
            self._show_whole(piece, for_newest)
        self._show_sentences(self._theirs, texts, sentences, allowance)
        for piece in [*self._theirs[::-1][:_MOST_MISSES], *self._inserted]:
            self._show_whole(piece, allowance)
        return self._section(sum(each.is_confident and not self._has(each) for each in sentences))

    def _is_mostly_talk(self) -> bool:
        """Then evidence has no use for its share, and a doubtful sentence takes room from nothing better."""
        results = (piece for piece in self._conversation.pieces() if piece.part.kind in ("result", "document"))
        return sum(len(piece.part.text) for piece in results) < sum(len(piece.part.text) for piece in self._theirs)

    def _section(self, lost: int) -> Section:
        conversation = self._conversation
        lines = [self._shown[key].line(conversation) for key in sorted(self._shown)]
        whole = {key for key, shown in self._shown.items() if shown.is_whole()}
        if cut_short := [piece for piece in self._theirs if piece[:2] not in whole]:
            lines.append(phrases.words_omitted(list(map(conversation.label, cut_short)), conversation.can_recall))
        warnings = [_was_cut(conversation, piece) for piece in self._standing if piece[:2] not in whole]
        if lost:
            warnings.append(
                f"{phrases.counted(lost, 'rule')} of the user's did not fit: raise the budget or shares.state"
            )
        text = "\n".join([phrases.EARLIER_REQUESTS, *lines]) if lines else ""
        return Section(text, {place for place, _ in self._shown}, warnings)

    def _show_sentences(self, pieces: list[Piece], texts: list[str], sentences: Iterable[Ranked], limit: int) -> None:
        misses = 0
        for sentence in sentences:
            piece, text = pieces[sentence.message], texts[sentence.message]
            shown = self._shown.get(piece[:2]) or Quoted(piece, text)
            if not (new := shown.missing(sentence.spans)):
                continue
            cost = shown.cost or line_cost(attributed(self._conversation, piece, "", whole=False))
            cost += sum(tokens.count(text[start:end]) + GAP_TOKENS for start, end in new)
            misses += not self._show(shown._replace(spans=shown.spans + new, cost=cost), limit)
            if misses >= _MOST_MISSES:
                return

    def _show_task(self, piece: Piece, limit: int) -> None:
        if not self._show_whole(piece, limit) and (left := limit - self._spent) > _FRAMING:
            shown = self._shown.get(piece[:2]) or Quoted(piece, own_words(piece.part.text).text)
            ends = Quoted(piece, shown.own, ends_of(self._conversation, piece, left // 2))
            shown = ends._replace(spans=ends.missing(shown.spans))
            self._show(shown._replace(cost=line_cost(shown.line(self._conversation))), limit)

    def _show_whole(self, piece: Piece, limit: int) -> bool:
        text, before = piece.part.text, self._shown.get(piece[:2])
        if not tokens.fits(text, limit - self._spent + (before.cost if before else 0)):
            return False
        return self._show(
            Quoted(piece, text, text, cost=line_cost(attributed(self._conversation, piece, text, True))), limit
        )

    def _show(self, shown: Quoted, limit: int) -> bool:
        before = self._shown.get(shown.piece[:2])
        if (spent := self._spent + shown.cost - (before.cost if before else 0)) > limit:
            return False
        self._shown[shown.piece[:2]], self._spent = shown, spent
        return True

    def _has(self, sentence: Ranked) -> bool:
        shown = self._shown.get(self._theirs[sentence.message][:2])
        return shown is not None and not shown.missing(sentence.spans)


def _was_cut(conversation: Conversation, piece: Piece) -> str:
    return f"the user's request {conversation.label(piece)} is too long for the budget and was cut"
