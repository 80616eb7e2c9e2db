"""Look a text up in a line's changes, and word the answer. `inspector/page/why.js` does the same in the page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from clearhead.explain import matching
from clearhead.explain.omissions import OmissionReason, Outcome
from clearhead.explain.texts import CANDIDATE, Text
from clearhead.explain.timeline import Change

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
    "last": "It was last in view at step {step}.",
    "not once": "It had not been in view at any step before.",
    "omission": "At step {step}, {story}",
    "later": "It had not arrived yet: it comes at step {step}, in {origin}.",
    "never": "This conversation never received these words: no prompt, message, result or passage in it holds them.",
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
    """`str()` of it is the answer in plain words."""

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

    @property
    def origin(self) -> str:
        return _say("labelled", origin=self.text.origin, ref=self.text.ref) if self.text.ref else self.text.origin


def answer(changes: Sequence[Change], text: str, step: int, caveats: Sequence[str] = ()) -> Explanation:
    """`caveats` are keys of `WORDS` that apply to the step."""
    hits = _hits(changes, matching.normalised(text), step)
    past = [hit for hit in hits if hit.step <= step]
    yes, no = ("would", "would not") if "observed" in caveats else ("seen", "unseen")
    notes = [WORDS[each] for each in caveats if each != "held"]

    def lines(verdict: str, *rest: str) -> tuple[str, ...]:
        return (_say(verdict, step=step), *rest, *notes)

    if in_view := [hit for hit in past if hit.text.is_sent and not hit.omissions]:
        places = list(dict.fromkeys(_say(hit.text.layer, origin=hit.origin) for hit in in_view))
        first, source = in_view[0], past[0]
        came = [_came(source)] if source.text.ref and not first.text.ref else []
        told = lines(yes, *places[:MOST_PLACES], *came)
        return Explanation("seen", step, told, first.excerpt, first.text.layer, first.text.ref or source.text.ref)
    if "held" in caveats:
        return Explanation("unknown", step, lines("unknown", WORDS["held"]))
    if past:
        # Of several copies, the one that left the view last, or was kept out of it last, has the deciding fate.
        hit = max(past, key=lambda hit: hit.omissions[0][0])
        source, omission = hit if hit.text.ref or not hit.text.is_sent else past[0], hit.omissions[0][1]
        last = max((each.omissions[0][0] - 1 for each in past if each.text.is_sent), default=0)
        stories = [_say("omission", step=at, story=each.story) for at, each in hit.omissions]
        told = lines(no, _came(source), *stories, _say("last", step=last) if last else WORDS["not once"])
        ref = source.text.ref
        return Explanation(
            omission.outcome, step, told, source.excerpt, "", ref, omission.rule, omission.setting, omission.advice
        )
    if hits:
        told = lines(no, _say("later", step=hits[0].step, origin=hits[0].origin))
        return Explanation("later", step, told, hits[0].excerpt, ref=hits[0].text.ref)
    if inside := _hits(changes, matching.normalised(text), step, is_whole=False):
        told = lines(no, _say("inside", origin=inside[0].origin))
        return Explanation("never", step, told, inside[0].excerpt, advice=WORDS["fewer"])
    has_refusals = any(each.kind == CANDIDATE for change in changes[:step] for each in change.texts)
    told = lines(no, WORDS["never"], *[WORDS["refusals"]] * has_refusals)
    return Explanation("never", step, told, advice=WORDS["fewer"])


def _hits(changes: Sequence[Change], wanted: str, step: int, is_whole: bool = True) -> list[_Hit]:
    """Oldest first, each with the fates that it has met by the step."""
    hits: dict[int, _Hit] = {}
    count = 0
    for change in changes:
        for number, text in enumerate(change.texts, count):
            if found := matching.excerpt_around(text, wanted, is_whole):
                hits[number] = _Hit(text, change.step, found, [])
        count += len(change.texts)
        for number, omission in change.omissions if change.step <= step else ():
            if number in hits:
                hits[number].omissions.append((change.step, omission))
    return list(hits.values())


def _came(hit: _Hit) -> str:
    return _say("kept" if hit.text.kind == CANDIDATE else "came", step=hit.step, origin=hit.origin)


def _say(key: str, **values: object) -> str:
    return WORDS[key].format(**values)
