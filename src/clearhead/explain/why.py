"""Answer `why`: look a text up in a timeline, and word the answer.

`inspector/page/why.js` does the same in the page, with these words and patterns.
"""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from clearhead.errors import RequestError
from clearhead.explain import omissions, timeline
from clearhead.explain.omissions import OmissionReason, Outcome
from clearhead.explain.timeline import CANDIDATE, Change, Text, Timeline, blobs_of, unsent
from clearhead.journal import asides
from clearhead.journal.events import Search, Sent, Step
from clearhead.journal.journal import OBSERVED
from clearhead.journal.store import SearchIndex, Store
from clearhead.retrieval.sources import search_folders


def why(store: Store, tip: Step, text: str, step: int | None = None, *, with_forks: bool = False) -> Explanation:
    """Say whether the model saw a text at a step, by default the last, and if not, why.

    Another fork may be another customer's, so only `with_forks` reads more than the line of steps that ends in `tip`.
    """
    if not isinstance(text, str) or not normalised(text):
        raise RequestError("why needs some text to look for")
    number = tip.number if step is None else step
    if not isinstance(number, int) or not 0 < number <= tip.number:
        raise RequestError(f"{tip.conversation} has no step {number!r}: its steps are 1 to {tip.number}")
    line, timeline = store.lineage(tip), Timeline()
    blobs = blobs_of(store, line)
    changes = [timeline.take(each, events, blobs) for each, events in line]
    waiting = [event for aside in asides.read(store, tip.conversation, [tip]) for event in aside.events]
    changes.append(Change(tip.number + 1, [each for each, _ in unsent(waiting)], []))

    sent = next(event for event in line[number - 1][1] if isinstance(event, Sent))
    applying = caveats(tip.conversation, sent)
    found = answer(changes, text, number, applying)
    sources = {
        name for _, events in line[:number] for each in events if isinstance(each, Search) for name in each.sources
    }
    if found.outcome in ("never", "later") and (indexed := _indexed_matches(store.search_index, sources, text)):
        return answer(_with_indexed_text(indexed, changes, number), text, number, applying)
    if found.outcome != "never" or len(steps := store.steps(tip.conversation)) == len(line):
        return found
    if not with_forks:
        return answer(changes, text, number, applying, has_unread_forks=True)
    return answer(changes, text, number, applying, _on_another_fork(store, steps, normalised(text)))


def _on_another_fork(store: Store, steps: list[Step], wanted: str) -> _Hit | None:
    """Return the words' first copy in the oldest step that brought one. Each step of the tree is read once."""
    children = defaultdict(list)
    for step in steps:
        children[step.parent].append(step)
    found, pending = {}, [(step, Timeline()) for step in children[""]]
    while pending:
        step, timeline = pending.pop()
        if not (line := store.lineage(step, after=step.number - 1)):  # forgotten meanwhile
            continue
        if hits := _hits([timeline.take(*line[0], blobs_of(store, line))], wanted, 0):
            found[step.key] = _Hit(hits[0].text, step.number, hits[0].excerpt, [], step.key)
        else:
            pending += [(each, timeline.copy() if n else timeline) for n, each in enumerate(children[step.key])]
    return next((found[step.key] for step in steps if step.key in found), None)


def caveats(conversation: str, sent: Sent) -> list[str]:
    """Why a step's packet may not be what the model saw."""
    tenant, colon, _ = conversation.partition(":")
    applies = {"observed": colon and tenant.endswith(OBSERVED), "held": sent.unmanaged, "stopped": sent.handoff}
    return [key for key, holds in applies.items() if holds]


def _indexed_matches(search_index: SearchIndex, sources: set[str], text: str) -> dict[Text, str]:
    """The candidates that hold the text, in the folders that were searched, as these stand now."""
    found = {}
    for each in search_folders(search_index, sources, text):
        candidate = timeline.text_of_candidate(each.source, each.name)
        if excerpt_around(candidate._replace(text=each.text), normalised(text)):
            found[candidate] = each.text
    return found


def _with_indexed_text(indexed: dict[Text, str], changes: Sequence[Change], step: int) -> list[Change]:
    """The changes up to a step, with the candidates' words in place of their names."""
    filled = [
        change._replace(texts=[each._replace(text=indexed[each]) if each in indexed else each for each in change.texts])
        for change in changes[:step]
    ]
    if not any(each in indexed for change in changes[:step] for each in change.texts):
        candidate, words = next(iter(indexed.items()))
        number = sum(len(change.texts) for change in filled)
        filled.append(Change(step, [candidate._replace(text=words)], [(number, omissions.unsearched(candidate.name))]))
    return filled


# The answer

WORDS = {
    "seen": "Yes, the model saw this at step {step}.",
    "unseen": "No, the model did not see this at step {step}.",
    "unknown": "Clearhead cannot tell whether the model saw this at step {step}.",
    "would": "Yes, the model would have seen this at step {step}.",
    "would not": "No, the model would not have seen this at step {step}.",
    "control": "It is among the model's instructions and tools, in {origin}.",
    "state": "It is in Clearhead's short record of the work so far, in {origin}.",
    "evidence": "It is among the passages that Clearhead quoted for the model, in {origin}.",
    "history": "It is among the conversation's messages, in {origin}.",
    "labelled": "{origin} (labelled {ref} in the inspector)",
    "came": "It came at step {step}, in {origin}.",
    "kept": "It is in {origin}.",
    "repeated": "From step {step}, it was repeated in {origin}.",
    "last": "It was last in view at step {step}.",
    "not once": "It had not been in view at any step before.",
    "omission": "At step {step}, {story}",
    "later": "It had not arrived yet: it comes at step {step}, in {origin}.",
    "never": "This conversation never received these words: no prompt, message, result or passage in it holds them.",
    "other fork": "It is only on another fork, made by a retry or an edit. It came at step {step}, in {origin}.",
    "not here": "No prompt, message, result or passage on this fork of the conversation holds these words.",
    "forks": "A retry or an edit made other forks, which were not read. clearhead why and the inspector read them too.",
    "inside": "What you typed occurs only inside a longer word or number, in {origin}.",
    "fewer": "The search is for whole words in the order given, in any case and spacing. Try fewer of them.",
    "refusals": "Searches left other documents out, and only their names were kept. Try a name or an address.",
    "held": "It is not in this request, but the provider holds the rest of the history, which Clearhead cannot read.",
    "observed": "This conversation was only observed: the model got your program's own request, unchanged.",
    "stopped": "Clearhead said to stop at this step, so the request may not have been sent.",
}
MOST_PLACES = 3


@dataclass(frozen=True)
class Explanation:
    """Whether the model saw a text at a step, and why. `str()` of it is the answer in plain words."""

    outcome: Outcome
    step: int
    lines: tuple[str, ...] = field(repr=False)
    excerpt: str = field(default="", repr=False)
    layer: str = ""
    """Where it was seen."""
    ref: str = ""
    rule: str = ""
    """What took it out of view, or kept it out."""
    setting: str = ""
    advice: str = field(default="", repr=False)
    fork: str = field(default="", repr=False)
    """For the outcome "other fork", the key of the step there that brought the text."""

    @property
    def seen(self) -> bool:
        return self.outcome == "seen"

    def __str__(self) -> str:
        quoted = [f"    {self.excerpt}"] if self.excerpt else []
        return "\n".join([*self.lines, *quoted, *filter(None, [self.advice])])


@dataclass
class _Hit:
    text: Text
    step: int
    excerpt: str
    omissions: list[tuple[int, OmissionReason]]
    fork: str = ""

    @property
    def origin(self) -> str:
        return _say("labelled", origin=self.text.origin, ref=self.text.ref) if self.text.ref else self.text.origin


def answer(
    changes: Sequence[Change],
    text: str,
    step: int,
    caveats: Sequence[str] = (),
    elsewhere: _Hit | None = None,
    has_unread_forks: bool = False,
) -> Explanation:
    """Look a text up in a timeline's changes, and word the result.

    `caveats` are keys of `WORDS` that apply. `elsewhere` is the text's copy on another fork.
    """
    hits = _hits(changes, normalised(text), step)
    past = [hit for hit in hits if hit.step <= step]
    yes, no = ("would", "would not") if "observed" in caveats else ("seen", "unseen")
    notes = [WORDS[each] for each in caveats if each != "held"]

    def lines(verdict: str, *rest: str) -> tuple[str, ...]:
        return (_say(verdict, step=step), *rest, *notes)

    if in_view := [hit for hit in past if hit.text.is_sent and not hit.omissions]:
        places = list(dict.fromkeys(_say(hit.text.layer, origin=hit.origin) for hit in in_view))
        first, source = _source(in_view), _source(past)
        came = [_came(source)] if source.text.ref and not first.text.ref else []
        told = lines(yes, *places[:MOST_PLACES], *came)
        return Explanation("seen", step, told, first.excerpt, first.text.layer, first.text.ref or source.text.ref)
    if "held" in caveats:
        return Explanation("unknown", step, lines("unknown", WORDS["held"]))
    if past:
        # Of several copies, the one that left the view last, or was kept out of it last, gives the deciding reason.
        latest = max(each.omissions[0][0] for each in past)
        hit = _source([each for each in past if each.omissions[0][0] == latest])
        source, omission = hit if hit.text.ref or not hit.text.is_sent else _source(past), hit.omissions[0][1]
        last = max((each.omissions[0][0] - 1 for each in past if each.text.is_sent), default=0)
        stories = [_say("omission", step=at, story=each.story) for at, each in hit.omissions]
        repeated = [] if source is hit else [_say("repeated", step=hit.step, origin=hit.origin)]
        told = lines(no, _came(source), *repeated, *stories, _say("last", step=last) if last else WORDS["not once"])
        ref = source.text.ref
        return Explanation(
            omission.outcome, step, told, source.excerpt, "", ref, omission.rule, omission.setting, omission.advice
        )
    if hits:
        told = lines(no, _say("later", step=hits[0].step, origin=hits[0].origin))
        return Explanation("later", step, told, hits[0].excerpt, ref=hits[0].text.ref)
    if elsewhere:  # its ref would name another text on this fork
        told = lines(no, _say("other fork", step=elsewhere.step, origin=elsewhere.text.origin))
        return Explanation("other fork", step, told, elsewhere.excerpt, fork=elsewhere.fork)
    unread = [WORDS["forks"]] if has_unread_forks else []
    if inside := _hits(changes, normalised(text), step, is_whole=False):
        told = lines(no, _say("inside", origin=inside[0].origin), *unread)
        return Explanation("never", step, told, inside[0].excerpt, advice=WORDS["fewer"])
    has_refusals = any(each.kind == CANDIDATE for change in changes[:step] for each in change.texts)
    refusals = [WORDS["refusals"]] if has_refusals else []
    told = lines(no, WORDS["not here" if unread else "never"], *unread, *refusals)
    return Explanation("never", step, told, advice=WORDS["fewer"])


def _hits(changes: Sequence[Change], wanted: str, step: int, is_whole: bool = True) -> list[_Hit]:
    """Return the texts that hold the words, oldest first, each with the reasons for its omission up to the step."""
    hits: dict[int, _Hit] = {}
    count = 0
    for change in changes:
        for number, text in enumerate(change.texts, count):
            if found := excerpt_around(text, wanted, is_whole):
                hits[number] = _Hit(text, change.step, found, [])
        count += len(change.texts)
        for number, omission in change.omissions if change.step <= step else ():
            if number in hits:
                hits[number].omissions.append((change.step, omission))
    return list(hits.values())


def _source(hits: Sequence[_Hit]) -> _Hit:
    """Return the copy to cite: the first, unless that is a search's hit and a message holds the text itself."""
    others = (each for each in hits if each.text.ref and not each.text.is_search)
    return next(others, hits[0]) if hits[0].text.is_search else hits[0]


def _came(hit: _Hit) -> str:
    return _say("kept" if hit.text.kind == CANDIDATE else "came", step=hit.step, origin=hit.origin)


def _say(key: str, **values: object) -> str:
    return WORDS[key].format(**values)


# Finding a person's words in a text, whatever its case, spacing, JSON escapes, colour codes or quoting bars

PATTERNS = {
    "escapes": r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/nrt]))+',
    "decoration": r"\x1b\[[0-9;]{0,40}m|\n[0-9]{0,9}\|",
    "space": r"[\s\x1c-\x1f\x85\ufeff]+",
    # Of the scripts that put spaces between words.
    "letter": r"[0-9a-z\xdf-\xf6\xf8-\u024f\u0370-\u052f]",
}
EXCERPT_SIDE = 60

_ESCAPES, _DECORATION, _SPACE, _LETTER = map(re.compile, PATTERNS.values())


def normalised(text: str) -> str:
    """Return a text in lower case and with single spaces, as it is searched for."""
    return _spaced(text).strip().lower()


def excerpt_around(text: Text, wanted: str, is_whole: bool = True) -> str:
    """Return the words around the first match of `wanted`, or an empty string. `is_whole` keeps to word edges."""
    pattern, longest = _pattern(wanted, is_whole)
    tool = text.name if text.kind == "call" else ""
    head = "" if text.kind == CANDIDATE else f"{tool} {text.call}"
    for form in map(_spaced, dict.fromkeys([text.text, _bare(text.text), head])):
        if longest in (lowered := form.lower()) and (found := pattern.search(lowered)):
            start, end = max(found.start() - EXCERPT_SIDE, 0), found.end() + EXCERPT_SIDE
            before = "…" if start else ""
            after = "…" if end < len(form) else ""
            return before + form[start:end].strip() + after
    return ""


@functools.lru_cache(maxsize=2)
def _pattern(wanted: str, is_whole: bool) -> tuple[re.Pattern[str], str]:
    """Return the pattern for some words, and the longest of them, which rules most texts out quickly.

    In the pattern, only two words need a space between them. Around punctuation it is optional.
    """
    tokens = re.findall(f"{_LETTER.pattern}+|[^ ]", wanted)
    are_words = [bool(_LETTER.match(each)) for each in tokens]
    gaps = [" " if first and second else " ?" for first, second in itertools.pairwise(are_words)]
    body = "".join(re.escape(token) + gap for token, gap in zip(tokens, [*gaps, ""], strict=True))
    before = f"(?<!{_LETTER.pattern})" if is_whole and are_words[0] else ""
    after = f"(?!{_LETTER.pattern})" if is_whole and are_words[-1] else ""
    return re.compile(before + body + after), max(tokens, key=len)


def _spaced(text: str) -> str:
    return _SPACE.sub(" ", text)


def _bare(text: str) -> str:
    undecorated = _DECORATION.sub(lambda match: "\n" if match[0].startswith("\n") else "", text)
    return _ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), undecorated)
