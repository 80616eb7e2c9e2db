"""The user's words in a checkpoint: quoted, never reworded, and each reply with what it answers."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from clearhead.checkpoint.section import Section
from clearhead.checkpoint.story import Line, Story
from clearhead.conversation import Conversation, Piece
from clearhead.prompts import RecallAddress, counted
from clearhead.prompts import checkpoint as prompts
from clearhead.retrieval.chat import Question
from clearhead.retrieval.history import speaker
from clearhead.shapers.logs import is_error, signature
from clearhead.shapers.output import Output
from clearhead.shapers.plain import head_and_tail
from clearhead.text import tokens
from clearhead.text.masking import masked
from clearhead.text.rules import CONFIDENT, LIKELY, POSSIBLE, Ranked, quote, ranked
from clearhead.text.sentences import Span
from clearhead.text.tokens import line_cost
from clearhead.turns import latest_requests
from clearhead.wire.harness import own_words

# In characters. Up to the first, a message means little without what it answers. Up to the second it sets no new task.
_BARE, _FOLLOW_UP = 30, 60
# Sentences of a message this short lean on each other: "I moved. It is now 12 Mill Lane."
_SHORT = 200
# A longer one is mostly a paste.
_TYPED = 2_000
_FRAMING = 65
_LEAST_ALLOWANCE = 120
# Likely rules may take this many times the share: by default, about half of the room.
_STRETCH, _LEAST_STRETCH = 2.5, 200
_LARGEST_STRETCH = 0.88
# Of the usual allowance, what is added for the rest when rules have used it up.
_BESIDE_RULES = 0.25
# Of what rules and tasks leave, the newest messages may take this much whole, before sentences compete for the rest.
_NEWEST_SHARE = 0.3
# Of the allowance, the most for what one reply answers: enough for a list of offers.
_ANSWERED_SHARE, _LEAST_ANSWERED, _MOST_ANSWERED = 0.3, 60, 400
_MOST_MISSES = 40

GAP_TOKENS = 2
_LONGEST_ERROR = 600
_MOST_ERRORS = 5


class Requests(NamedTuple):
    """What a checkpoint quotes of the user's own words."""

    current: Section
    earlier: list[Line]
    omitted: str
    """A marker for the earlier ones that are not whole."""
    tokens: int
    warnings: list[str]


def current_request(conversation: Conversation, cut: int) -> list[Piece]:
    """Return the user's latest words, if they are to be folded, and not sent as they are."""
    request = conversation.request_before(len(conversation.messages))
    return request if request and request[0].place < cut and not _is_pinned(conversation, request[0]) else []


def requests(
    conversation: Conversation, story: Story, cut: int, share: int, most: int, total: int, question: Question | None
) -> Requests:
    """Return the current request, whole up to `most` tokens; then, within `share`, what the user said before.

    Likely rules may go beyond `share`. The two together have `total` tokens at most, unless their markers alone need
    more.
    """
    current, newest = current_request(conversation, cut), conversation.request_before(len(conversation.messages))
    said = list(filter(conversation.is_users, conversation.pieces()))
    before = [each for each in said if each.place < cut and each not in current and not _is_pinned(conversation, each)]
    # A request may come in several messages, and after "yes" or "continue" the message before is still the task.
    turn, tasks = latest_requests(conversation, 1), [each for each in said if len(each.part.text) > _FOLLOW_UP]
    standing = [each for each in tasks if (each.place in turn or each is tasks[-1]) and each in before]
    latest = _current(conversation, current, most)
    if newest and newest[0].place < cut and not current:
        latest = Section(prompts.REQUEST_ABOVE, {newest[0].place})
    # A long request may take the whole share, but must not push the standing rules out.
    allowance = max(share - latest.tokens, share // 2, _LEAST_ALLOWANCE)
    if standing and tokens.fits(task := "\n".join(each.part.text for each in standing), most - latest.tokens):
        allowance = max(allowance, tokens.count(task) + share // 2 + _FRAMING * len(standing))
    free = max(total - latest.tokens, total // 4 if conversation.can_recall and latest.warnings else 0)
    stretched = int(min(share * _STRETCH + _LEAST_STRETCH, most * _LARGEST_STRETCH))
    # Beside a request that is cut in any case, a rule is worth more than another part of it.
    for_rules = min(max(allowance, stretched), max(free, total // 2) if latest.warnings else free)
    if question and question.for_rules is not None:
        for_rules = min(for_rules, max(question.for_rules, allowance))
    for_answered = int(min(max(allowance * _ANSWERED_SHARE, _LEAST_ANSWERED), _MOST_ANSWERED))
    answered = []
    if newest and newest[0].place <= cut and for_rules > 2 * _LEAST_ANSWERED:
        answered = story.answered_by(
            newest[0], min(2 * for_answered, for_rules // 2), len(newest[-1].part.text) <= _SHORT
        )
    taken = sum(map(story.cost, answered))
    earlier = _Earlier(conversation, story, before, standing, for_answered)
    lines, omitted, warnings = earlier.within(min(allowance, free - taken), for_rules - taken, bool(question))
    taken += earlier.spent + line_cost(omitted)
    if lines or answered:
        taken += line_cost(prompts.BEFORE)
    if taken + latest.tokens > total and conversation.can_recall and current:
        latest = _current(conversation, current, total - taken)
    elif taken + latest.tokens > total:  # a request that cannot be recalled needs the room
        omitted = (
            prompts.words_omitted(list(map(conversation.label, before)), conversation.can_recall) if before else ""
        )
        return Requests(latest, [], omitted, line_cost(omitted) + latest.tokens, warnings + latest.warnings)
    return Requests(latest, lines + answered, omitted, taken + latest.tokens, warnings + latest.warnings)


def _is_pinned(conversation: Conversation, piece: Piece) -> bool:
    return not piece.part.path and piece.part.kind == "text"


def _current(conversation: Conversation, pieces: list[Piece], most: int) -> Section:
    """Return the section with the current request. It is not masked: a key that was just given is there to be used."""
    if not pieces:
        return Section()
    lines, warnings = [prompts.CURRENT_REQUEST], []
    left = most - line_cost(lines[0]) - 2
    shown = {}
    for waiting, piece in enumerate(sorted(pieces, key=lambda piece: len(piece.part.text))):
        text = piece.part.text
        ref = conversation.label(piece)
        tags = own_words(piece.part.text).tags
        cap = left // (len(pieces) - waiting) - line_cost(prompts.said(ref, prompts.USER, "", False, tags))
        if len(text) > _FOLLOW_UP and piece.part.tokens > cap:
            text = shortened(text, cap, conversation.source(piece))
            warnings.append(_was_cut(conversation, piece))
        shown[piece.number] = prompts.said(ref, prompts.USER, text, text is piece.part.text, tags)
        left -= line_cost(shown[piece.number])
    return Section("\n".join(lines + [shown[number] for number in sorted(shown)]), {pieces[0].place}, warnings)


class _Earlier:
    """Chooses among the user's earlier messages: all if they fit, or else likely rules, the tasks and the newest."""

    def __init__(
        self, conversation: Conversation, story: Story, pieces: list[Piece], standing: list[Piece], for_answered: int
    ) -> None:
        self._conversation = conversation
        self._story = story
        self._standing = standing
        self._for_answered = for_answered
        # Each "yes" answers something else. Any longer message that is said again stands where it was last said.
        distinct = {each[:2] if len(each.part.text) <= _BARE else each.part.text: each for each in pieces}
        self._theirs = sorted(distinct.values(), key=lambda piece: piece[:2])
        self._texts = {piece[:2]: own_words(piece.part.text).text.strip("\n") for piece in self._theirs}
        first = [piece for piece in self._theirs if len(self._texts[piece[:2]]) > _BARE][:1]
        longest = sorted(self._theirs, key=lambda piece: -len(self._texts[piece[:2]]))[:1]
        self._tasks = list({piece[:2]: piece for piece in [*standing, *first, *longest]}.values())
        self._shown: dict[tuple[int, int], Quoted] = {}
        self.spent = 0

    def within(self, allowance: int, for_rules: int, only_rules: bool) -> tuple[list[Line], str, list[str]]:
        """Choose the lines. `only_rules` leaves the rest of the allowance to the turns that answer a question."""
        allowance, for_rules = allowance - _FRAMING, for_rules - _FRAMING
        if all(self._show_whole(piece, allowance) for piece in self._theirs):
            return self._lines(lost=0)
        self._shown, self.spent = {}, 0
        sentences = ranked(list(self._texts.values()))

        def show_from(least: float) -> None:
            self._show_sentences((each for each in sentences if each.score >= least), for_rules)

        for piece in self._tasks[len(self._standing) :][:1]:
            self._show_whole(piece, int(allowance * _BESIDE_RULES))
        show_from(CONFIDENT)
        for piece in self._standing:
            self._show_whole(piece, min(self.spent + allowance, for_rules))
        show_from(LIKELY)
        self._show_sentences((each for each in sentences if each.is_confident), for_rules)
        if self._is_mostly_talk():
            for piece in self._tasks:
                self._show_whole(piece, min(self.spent + int(allowance * _BESIDE_RULES), for_rules))
            show_from(POSSIBLE)
        if not only_rules:
            self._show_the_rest(sentences, min(max(allowance, self.spent + int(allowance * _BESIDE_RULES)), for_rules))
        return self._lines(sum(each.is_confident and not self._has(each) for each in sentences))

    def _show_the_rest(self, sentences: list[Ranked], allowance: int) -> None:
        recent = set(latest_requests(self._conversation))
        for piece in (each for each in reversed(self._theirs) if each.place in recent):
            self._show_whole(piece, allowance)
        for_newest = self.spent + int((allowance - self.spent) * _NEWEST_SHARE)
        for piece in (each for each in self._theirs[::-1] if len(self._texts[each[:2]]) <= _SHORT):
            if not self._show_whole(piece, for_newest):
                break
        for piece in self._tasks:
            self._show_task(piece, allowance)
        for piece in self._theirs[::-1][:_MOST_MISSES]:
            if len(self._texts[piece[:2]]) <= _TYPED:
                self._show_whole(piece, allowance)
        self._show_sentences(sentences, allowance)

    def _is_mostly_talk(self) -> bool:
        """Whether talk outweighs the tools' results, so that a doubtful rule takes room from nothing better."""
        results = (piece for piece in self._conversation.pieces() if piece.part.kind in ("result", "document"))
        return sum(len(piece.part.text) for piece in results) < sum(map(len, self._texts.values()))

    def _lines(self, lost: int) -> tuple[list[Line], str, list[str]]:
        conversation = self._conversation
        lines = [Line((*key, 0), text=shown.line(conversation)) for key, shown in self._shown.items()]
        lines += [line for shown in self._shown.values() for line in shown.answers]
        whole = {key for key, shown in self._shown.items() if shown.is_whole()}
        cut_short = [conversation.label(piece) for piece in self._theirs if piece[:2] not in whole]
        warnings = [_was_cut(conversation, piece) for piece in self._standing if piece[:2] not in whole]
        if lost:
            warnings.append(f"{counted(lost, 'rule')} of the user's did not fit: raise the budget or shares.state")
        return lines, prompts.words_omitted(cut_short, conversation.can_recall) if cut_short else "", warnings

    def _show_sentences(self, sentences: Iterable[Ranked], limit: int) -> None:
        misses = 0
        for sentence in sentences:
            piece = self._theirs[sentence.message]
            text = self._texts[piece[:2]]
            shown = self._shown.get(piece[:2]) or Quoted(piece, text)
            if not (new := shown.missing(sentence.spans)):
                continue
            if len(text) <= _SHORT and self._show_whole(piece, limit, is_rule=sentence.score >= LIKELY):
                continue
            if len(text) <= _SHORT and not sentence.is_confident:
                misses += 1
            else:
                cost = shown.cost or line_cost(shown.line(self._conversation))
                cost += sum(tokens.count(text[start:end]) + GAP_TOKENS for start, end in new)
                misses += not self._show(shown._replace(spans=shown.spans + new, cost=cost), limit)
            if misses >= _MOST_MISSES:
                return

    def _show_task(self, piece: Piece, limit: int) -> None:
        if not self._show_whole(piece, limit) and (left := limit - self.spent) > _FRAMING:
            shown = self._shown.get(piece[:2]) or Quoted(piece, self._texts[piece[:2]])
            ends = Quoted(piece, shown.own, ends_of(shown.own, left // 2, self._conversation.source(piece)))
            shown = ends._replace(spans=ends.missing(shown.spans))
            self._show(shown._replace(cost=line_cost(shown.line(self._conversation))), limit)

    def _show_whole(self, piece: Piece, limit: int, is_rule: bool = False) -> bool:
        """Show a whole message with what it answers, if that fits."""
        text, before = self._texts[piece[:2]], self._shown.get(piece[:2])
        if before and before.body == text:
            return True
        if not tokens.fits(text, limit - self.spent + (before.cost if before else 0)):
            return False
        leans = len(text) <= (_BARE if is_rule else _SHORT)
        answers = self._story.answered_by(piece, self._for_answered, len(text) <= _BARE) if leans else []
        shown = Quoted(piece, text, text, answers=tuple(answers))
        cost = line_cost(shown.line(self._conversation)) + sum(map(self._story.cost, answers))
        return self._show(shown._replace(cost=cost), limit)

    def _show(self, shown: Quoted, limit: int) -> bool:
        before = self._shown.get(shown.piece[:2])
        if (spent := self.spent + shown.cost - (before.cost if before else 0)) > limit:
            return False
        self._shown[shown.piece[:2]], self.spent = shown, spent
        return True

    def _has(self, sentence: Ranked) -> bool:
        shown = self._shown.get(self._theirs[sentence.message][:2])
        return shown is not None and not shown.missing(sentence.spans)


def _was_cut(conversation: Conversation, piece: Piece) -> str:
    return f"the user's request {conversation.label(piece)} is too long for the budget and was cut"


class Quoted(NamedTuple):
    """What is quoted of one message: a body, which is all of it or its ends, and single sentences."""

    piece: Piece
    own: str
    """The text that the spans point into."""
    body: str = ""
    spans: tuple[Span, ...] = ()
    cost: int = 0
    answers: tuple[Line, ...] = ()
    """What it replies to. Their tokens are part of the cost."""

    def missing(self, spans: Iterable[Span]) -> tuple[Span, ...]:
        if self.body == self.own:
            return ()
        return tuple(span for span in spans if span not in self.spans and self.own[slice(*span)] not in self.body)

    def text(self) -> str:
        return " … ".join(filter(None, [self.body, quote(self.own, self.spans)]))

    def is_whole(self) -> bool:
        return self.text().strip() == self.own.strip()

    def line(self, conversation: Conversation) -> str:
        return prompts.said(
            conversation.label(self.piece),
            speaker(conversation.messages[self.piece.place], prompts.USER),
            masked(self.text()),
            self.is_whole(),
        )


def ends_of(text: str, cap: int, source: RecallAddress) -> str:
    """Return a text's start and end within `cap` tokens, with a marker between them."""
    return head_and_tail(Output(text, cap, source))


def shortened(text: str, cap: int, source: RecallAddress) -> str:
    """Return a text's two ends, and from the part between them the errors of a pasted log and what may be rules."""
    ends = ends_of(text, cap * 2 // 3, source)
    chosen = dict[Span, None]()
    left = cap // 3
    rules = (each.spans for each in ranked([text]) if each.score >= POSSIBLE or each.is_confident)
    for spans in itertools.islice(itertools.chain(_errors(text), rules), max(left, 0)):
        new = [span for span in spans if span not in chosen and text[slice(*span)] not in ends]
        if (cost := sum(tokens.count(text[start:end]) + GAP_TOKENS for start, end in new)) <= left:
            chosen, left = chosen | dict.fromkeys(new), left - cost
    return f"{ends} … {quote(text, list(chosen))}" if chosen else ends_of(text, cap, source)


def _errors(text: str) -> Iterator[tuple[Span]]:
    """Yield the first line of each of the first few kinds."""
    seen, start = set[str](), 0
    for line in text.split("\n"):
        if len(line) <= _LONGEST_ERROR and is_error(line) and signature(line) not in seen:
            seen.add(signature(line))
            yield ((start + len(line) - len(line.lstrip()), start + len(line.rstrip())),)
        if len(seen) == _MOST_ERRORS:
            return
        start += len(line) + 1
