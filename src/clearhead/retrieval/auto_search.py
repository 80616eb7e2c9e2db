"""Search for the evidence that a new request or step calls for, without being asked."""

from __future__ import annotations

from typing import NamedTuple

from clearhead.budget import Budget
from clearhead.conversation import Conversation
from clearhead.journal.claims import Update
from clearhead.journal.events import Cause, Checkpoint, Passage, Search
from clearhead.journal.rules import ASKED, IN_VIEW, OUTRANKED, WEAK
from clearhead.policies import traits
from clearhead.prompts import retrieval as words
from clearhead.retrieval import history
from clearhead.retrieval.chat import Question, best_of, question_in, transcript
from clearhead.retrieval.findings import findings
from clearhead.retrieval.history import Quotes, quote_hits, rejection
from clearhead.retrieval.policy import RetrievalPolicy
from clearhead.retrieval.search_request import SearchRequest, mentioned, pending, requested
from clearhead.retrieval.sources import Answers, SourceSet
from clearhead.settings import CONVERSATION, Settings
from clearhead.text import tokens

# The journal keeps this many hits of a search, so that `why` can explain the near misses.
_LOGGED_HITS = 10
# Of the evidence share. By default that is about a sixth of the room between two compactions.
_RATION = 0.3
# Left of the free room for the notes of other kinds.
_SPARE = 50
# Of what a checkpoint has left for appending. With all of it, the next step would compact again.
_OF_THE_FREE = 0.7


class Evidence(NamedTuple):
    """The outcome of a search. Its text is empty if nothing is worth sending."""

    text: str = ""
    quoted: tuple[int, ...] = ()
    """Refs of the messages that the text draws on."""
    passages: tuple[Passage, ...] = ()
    search: Search | None = None
    """For the journal."""
    answers: Answers | None = None
    """What the sources gave, so that they need not be asked again after a compaction."""


class AutoSearch:
    """One search of the conversation and the sources. `framing` is what an empty note takes, in the model's tokens."""

    def __init__(self, conversation: Conversation, source_set: SourceSet, settings: Settings, framing: int) -> None:
        self._conversation = conversation
        self._source_set = source_set
        self._settings = settings
        self._framing = framing

    def find(self, budget: Budget, asked: Answers | None) -> Evidence:
        """Return what to append. `asked` is what the sources have already answered at this step."""
        conversation, cause = self._conversation, self._cause()
        wanted = (requested(conversation) if cause == "request" else []) + (pending(conversation) if cause else [])
        names = [] if wanted else self._lost_names()
        if not (wanted or names) or not (search_request := SearchRequest(wanted or names)).terms:
            return Evidence(answers=asked)
        policy = self._source_set.policy(search_request, conversation.now, unasked=True)
        policy = policy.for_a_reminder() if names else policy
        is_searched = cause == "request" and CONVERSATION in policy.sources
        question = question_in(conversation, conversation.branch.start, self._settings) if is_searched else None
        hits = [
            hit
            for hit in ([] if question else self._hits(search_request, policy, cause))
            if wanted or any(name in hit.paragraph.text for name in names)
        ]
        answers = Answers({}, {}, [])
        if set(policy.sources) - {CONVERSATION}:
            answers = asked = asked or self._source_set.ask(search_request, policy)
        elif not (hits or question):
            return Evidence(answers=asked)
        return self._written(cause or "step", search_request, policy, hits, question, answers, budget)._replace(
            answers=asked
        )

    def _written(
        self,
        cause: Cause,
        search_request: SearchRequest,
        policy: RetrievalPolicy,
        hits: list[history.Hit],
        question: Question | None,
        answers: Answers,
        budget: Budget,
    ) -> Evidence:
        conversation = self._conversation
        allowance = self._allowance(budget, is_rationed=cause == "step", may_compact=cause == "request")
        visible = history.visible_text(conversation, conversation.branch.start)
        visible += "".join(f"\n{conversation.branch.claims[each].text}" for each in conversation.branch.untold)
        best = history.best_hits(hits, search_request, policy.query.limit)
        found = findings(
            conversation, search_request, policy, answers, visible, allowance // (2 if best or question else 1), False
        )
        taken = tokens.count(f"{found.text}\n{words.RECOLLECTED}\n")
        if question:
            earlier = self._answering(question, budget, taken, visible)
        else:
            left = self._allowance(
                budget, is_rationed=True, may_compact=cause == "request" and search_request.is_question
            )
            earlier = quote_hits(conversation, best, conversation.branch.start, left - taken, visible)
        others = [hit for hit in hits[:_LOGGED_HITS] if hit not in best]
        found.rejected += earlier.rejected
        found.rejected += [rejection(conversation, hit, OUTRANKED if hit.is_strong else WEAK) for hit in others]
        text = "\n".join(filter(None, [earlier.text and words.RECOLLECTED, earlier.text, found.text]))
        quoted = tuple(sorted(map(conversation.ref, earlier.places)))
        return Evidence(text, quoted, tuple(found.passages), found.logged(cause, policy, answers, earlier.refs))

    def _answering(self, question: Question, budget: Budget, taken: int, visible: str) -> Quotes:
        """Quote the best turns that are not in view, even if that takes a compaction. After one, add the next best."""
        conversation, most = self._conversation, question.for_the_best
        ranking = question.dialogue.ranked(self._source_set.embedder)
        if not conversation.has_new_checkpoint:
            return transcript(conversation, best_of(ranking, most), most - taken, visible)
        free = self._for_text(self._free(budget)) - taken
        if not question.takes_the_room:
            ranking, free = best_of(ranking, most), int(free * _OF_THE_FREE)
        return transcript(conversation, ranking, free, visible)

    def _cause(self) -> Cause | None:
        """Return why this step calls for a search, or None if it does not.

        A checkpoint drops the notes, so what was found for the request in hand is then looked for again.
        """
        conversation = self._conversation
        may_be_asked = (
            any(map(conversation.is_users, conversation.pieces(conversation.first_new)))
            or conversation.has_new_checkpoint
        )
        request = conversation.request_before(len(conversation.messages)) if may_be_asked else []
        if request and request[0].place >= conversation.first_new:
            return "request"
        if conversation.has_new_checkpoint:
            last = [each for each in conversation.branch.of(Search) if each.cause == "request"][-1:]
            was_found = last and (last[0].shown or any(each.reason == IN_VIEW for each in last[0].rejected))
            if was_found and last[0].query.startswith(SearchRequest(requested(conversation)).text):
                return "request"
            if request and any(
                _answered(each, conversation.ref(request[0].place)) for each in conversation.branch.of(Checkpoint)
            ):
                return "request"
        updates = (each for each in conversation.events if isinstance(each, Update) and each.writer != "brief")
        claims = [revision.claim for each in updates for revision in each.revisions]
        is_changed = any(claim.current and claim.kind in ("next", "question") for claim in claims)
        return "step" if is_changed or conversation.has_new_checkpoint else None

    def _lost_names(self) -> list[str]:
        """Return the names that the agent has just used, and that only its own remark still shows."""
        conversation, start = self._conversation, self._conversation.branch.start
        first = max(conversation.first_new, start)
        if not start or not (used := mentioned(conversation, first)):
            return []
        # Most are settled by the newest messages alone, without reading all that is in view.
        newest = "\n".join(part.written for message in conversation.shown_from(first) for part in message.parts)
        if not (used := [name for name in used if newest.count(name) <= 1]):
            return []
        visible, folded = history.visible_text(conversation, start), conversation.messages[:start]
        lost = [name for name in used if visible.count(name) == 1]
        results = [part.text for message in folded for part in message.parts if part.kind == "result"] if lost else []
        return [name for name in lost if any(name in text for text in results)]

    def _hits(self, search_request: SearchRequest, policy: RetrievalPolicy, cause: Cause | None) -> list[history.Hit]:
        conversation, embedder = self._conversation, self._source_set.embedder
        if not traits(self._settings).tracks_the_work or CONVERSATION not in policy.sources:
            return []
        request = conversation.request_before(len(conversation.messages)) if cause == "request" else []
        stop = request[0].place if request else len(conversation.messages)
        if stop == len(conversation.messages) - 1 and conversation.has_new_checkpoint and not embedder:
            return []  # the checkpoint has just made the same search
        # A request cannot call for what came after it.
        hits = history.ranked(conversation, search_request, conversation.branch.start, embedder)
        return [hit for hit in hits if hit.piece.place < stop]

    def _allowance(self, budget: Budget, is_rationed: bool, may_compact: bool) -> int:
        """Return the tokens for the note. Notes hasten a compaction, so all but a checkpoint's first are rationed.

        Passages for a request are not rationed: without them, the agent would answer with no sources at all.
        """
        conversation = self._conversation
        most = int(budget.room.tokens * self._settings.shares.evidence)
        if is_rationed:
            notes = (note for each in conversation.branch.notes.values() for note in each)
            if spent := sum(note.tokens for note in notes if note.kind == "evidence"):
                most = int(most * _RATION) - spent
        if not may_compact or conversation.has_new_checkpoint or not traits(self._settings).leaves_out:
            most = min(most, self._free(budget))
        return self._for_text(most)

    def _free(self, budget: Budget) -> int:
        return budget.room.tokens - self._conversation.view_size.tokens - _SPARE

    def _for_text(self, most: int) -> int:
        """Return what a note of `most` tokens in the model's count leaves for its text, in our count."""
        conversation = self._conversation
        return conversation.meter.unscale(most - self._framing)


def _answered(checkpoint: Checkpoint, request: int) -> bool:
    return checkpoint.newest == request and ASKED in checkpoint.promoted.values()
