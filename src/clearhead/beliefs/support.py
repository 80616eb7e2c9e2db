"""Judge from wording whether a sentence bears a claim out, reports a call's success, or lifts a rule.

Any word, ending or sign may negate or weaken a sentence in some language, so no list of them could be complete. The
lists here are of the opposite kind: the few differences that are known to be harmless. Any other is a doubt.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import regex

from clearhead.beliefs.citations import Excerpt
from clearhead.prompts import beliefs as prompts
from clearhead.text import as_json, compact_json, values, word_set, words
from clearhead.text.hedges import is_question, qualifiers
from clearhead.text.sentences import ITEM
from clearhead.wire.message import Part

_TOKEN = regex.compile(r"\w+(?:[.,:/@'-]\w+)*|\S")
_MEMBER = re.compile(r'"([^"]+)": "?(.*?)"?')
_KEY_BREAK = re.compile(r"_|(?<=[a-z])(?=[A-Z])")
_GREETING = re.compile(r"^(?:(?:hi|hello|thanks|sorry|also|by the way), )+", re.I)
_CLAUSE_END = re.compile(r"; |,? (?:but|and|so|because) ")
_REQUEST = re.compile(r", (?:can|could|would|will) you [^?]{1,300}+\?$")
_SPELLED_OUT = {"i'm": ["i", "am"], "it's": ["it", "is"], "i've": ["i", "have"], ":": ["is"]}
_STOPS = (".", "!", "\u3002", "\uff01", "\u0964")

_AUXILIARIES = frozenset(["is", "are", "am", "was", "were", "has", "have", "been"])
_OPENINGS = (["i", "am"], ["it", "is"], ["it", "was"], ["i"])
# These say what kind of thing a value is.
_KINDS = frozenset(["number", "id", "code", "status"])
_LABELS = _KINDS | set(words("user customer client says said date name value serial address email phone order"))
_SMALL_WORDS = _AUXILIARIES | _KINDS | {"a", "an", "it", "i", "we", "*", "`", "$", "\u20ac", "\u00a3"}
_WRAPPERS = frozenset(["data", "result", "output"])
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s|y)$")
# Words that begin alike for this many letters count as one.
_STEM = 6

_PREAMBLE = re.compile(r"^(?:(?:actually|ok|okay|please|now|from now on|on second thoughts?),? )+")
_RULE_CLAUSE_END = re.compile(r"; |, (?:and|so) ")
_WITHDRAWAL = re.compile(r"(?:forget|ignore|drop|lift) (?:what i said|(?:the|my|that) rule) (?:about|on) (.+)")
_PERMISSION = re.compile(r"\b(?:you (?:may|can)|(?:is|are|it's) (?:now )?(?:allowed|fine|ok|okay)|go ahead and)\b")
_RELEASE = re.compile(r"^(?:you )?(?:no longer|don't|do not|never|stop)(?: (?:need|have) to)?\b")
_FILLERS = frozenset(["the", "to", "use", "now", "again", "after", "all", "any", "more", "anymore", "too"])

_SUCCESS = word_set(
    """ok done success successful successfully succeeded complete completed confirmed created sent saved written wrote
    updated applied processed issued passed true"""
)
_NEUTRAL = word_set(
    """the your is was were has have been to for of in at on with and id number status state result message
    reference ticket order amount file bytes lines"""
)
_OUTCOME_KEYS = word_set("status state result outcome ok success")
# A code such as R-7 says nothing. Signs other than punctuation may: a cross, for one.
_WORD = regex.compile(r"[A-Za-z#.-]*[0-9][A-Za-z0-9.:-]*|([\p{L}\p{M}]+|[\p{So}?\uff1f\u061f])")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
# The news in a longer result is in the sentence that was quoted for it, and the rest is content.
_SHORT_RESULT = 600


class Subject(NamedTuple):
    """What a result is about, which its sentences need not repeat."""

    tool: str = ""
    code: str = ""


class Support(NamedTuple):
    """How far a source bears a claim out."""

    text: str
    """The words to hold: the writer's, or all of the source's where the writer's might be read in another way."""
    doubt: str = ""
    """Why they are not verified; nothing if they are."""


def judged(claim: str, excerpt: Excerpt, subject: Subject) -> Support:
    """Return the words to hold for a claim, and why the excerpt does not verify them, if it does not."""
    sentence = excerpt.sentence
    if is_question(_REQUEST.sub("", sentence)):
        return Support(claim, prompts.IS_A_QUESTION)
    if hedge := qualifiers(sentence).get("doubt"):
        return Support(claim, prompts.is_hedged(hedge))
    if _tokens(claim) == _tokens(excerpt.whole):
        return Support(claim)
    ours = _without_subject(_tokens(claim), sentence, subject)
    is_same = _restates(ours, sentence)
    if not (is_same or _opens(ours, sentence)):
        return Support(claim, _difference(claim, sentence, subject))
    if doubt := _dropped_qualifier(claim, excerpt.before):
        return Support(claim, doubt)
    keeps_the_rest = _WRAPPERS.issuperset(lacking(excerpt.before, claim)) and not excerpt.after
    return Support(claim if is_same and keeps_the_rest else excerpt.whole)


def agree(first: str, second: str) -> bool:
    """Whether two statements are known to say the same."""
    return _restates(_tokens(first), second) or _restates(_tokens(second), first)


def may_agree(first: str, second: str) -> bool:
    """Whether one is the other, or how the other opens, but for small words."""
    return _opens(_tokens(first), second) or _opens(_tokens(second), first)


def lacking(claim: str, source: str) -> list[str]:
    """Return the claim's values and words that the source does not have in any form. An empty list proves nothing."""
    known = _terms(source)
    return [word for term, word in _terms(claim).items() if term not in known]


def shares_a_term(first: str, second: str) -> bool:
    """Whether two texts have a value or a word's stem in common."""
    return not _terms(first).keys().isdisjoint(_terms(second))


def shares_a_topic(first: str, second: str) -> bool:
    """Whether they share a term, or a label such as "address"."""
    return shares_a_term(first, second) or not set(words(first)).isdisjoint(words(second))


def _restates(ours: list[str], sentence: str) -> bool:
    """Whether the claim is the sentence, word for word and in order, but for differences that change nothing."""
    theirs, ours = _tokens(sentence), [each for each in ours if each != "the"]
    if _MEMBER.fullmatch(sentence):  # a record has no grammar to keep
        ours = [each for each in ours if each not in _AUXILIARIES]
        theirs = [each for each in (theirs[:-1] if sentence.endswith(": true") else theirs) if each != "is"]

    def is_spare(tokens: Sequence[str], at: int) -> bool:
        following = "".join(tokens[at + 1 : at + 2])
        is_before_value = tokens[at] == "is" and any(map(str.isdigit, following))
        return tokens[at] in ("the", "its", "my", "number", "status") or is_before_value

    endings = [theirs[len(opening) :] for opening in _OPENINGS if theirs[: len(opening)] == opening]
    if theirs[:1] == ["i"] and theirs[1:]:  # "I live at" gives "Lives at"
        endings.append([f"{theirs[1]}s", *theirs[2:]])
    return any(_is_shortened(ours, each, is_spare) for each in (theirs, *endings))


def _opens(ours: list[str], sentence: str) -> bool:
    """Whether the claim is the sentence or its first clause, but for small English words and labels.

    That is likely to be true, but "Ann paid" is not "Ann was paid", and a later clause may take the first back.
    """
    if "condition" in qualifiers(sentence) and "condition" not in qualifiers(" ".join(ours)):
        return False
    sentence = _REQUEST.sub("", sentence[item.end() :] if (item := ITEM.match(sentence)) else sentence)
    for clause in (sentence, *(sentence[: end.start()] for end in _CLAUSE_END.finditer(sentence))):
        theirs = [values.amount(each) for each in _tokens(clause)]
        added = {"the", "a", "an", *_LABELS, "user's", "customer's"}.difference(theirs)
        plain = [values.amount(each) for each in ours if each not in added and each != "the"]
        is_inverted = theirs[:1] != plain[:1] and not _AUXILIARIES.isdisjoint(theirs[:1])
        if not is_inverted and (_is_shortened(plain, theirs, _is_small) or _restates(plain, clause)):
            return True
    return False


def _is_small(tokens: Sequence[str], at: int) -> bool:
    return tokens[at] in _SMALL_WORDS or tokens[at] in ("the", "its", "my", "our")


def _is_shortened(ours: Sequence[str], theirs: Sequence[str], is_spare: Callable[[Sequence[str], int], bool]) -> bool:
    """Whether leaving out only spare tokens turns theirs into ours."""
    matched = 0
    for at, token in enumerate(theirs):
        if matched < len(ours) and ours[matched] == token:
            matched += 1
        elif not is_spare(theirs, at):
            return False
    return matched == len(ours) > 0


def _tokens(text: str) -> list[str]:
    """Return every word and sign but the last stop, with accents. Case, spacing and the form of a date are lost."""
    if member := _MEMBER.fullmatch(text):
        text = f"{_KEY_BREAK.sub(' ', member[1])}: {member[2]}"
    plain = unicodedata.normalize("NFC", _GREETING.sub("", text)).lower().replace("\u2019", "'")
    plain = re.sub(r"\b(is|are|was|were|has|have|do|does|did)n't", r"\1 not", values.with_iso_dates(plain))
    found = [each for token in _TOKEN.findall(plain) for each in _SPELLED_OUT.get(token, [token])]
    return found[:-1] if found and found[-1] in _STOPS else found


def _without_subject(ours: list[str], sentence: str, subject: Subject) -> list[str]:
    """Return a claim without the subject that its call gives: "Order A17 has shipped" from `get_order(A17)`."""
    code, theirs = subject.code.lower(), _tokens(sentence)
    if code not in ours or code in theirs or not _MEMBER.fullmatch(sentence):
        return ours
    at, nouns = ours.index(code), {*_KEY_BREAK.sub(" ", subject.tool).lower().split(), "order"}
    start = at - 1 if at and ours[at - 1] in nouns else at
    start -= start > 0 and ours[start - 1] in ("of", "for")
    return ours[:start] + ours[at + 1 :]


def _difference(claim: str, sentence: str, subject: Subject) -> str:
    """Return the plainest reason why a claim is not its sentence."""
    if dropped := _dropped_qualifier(claim, sentence):
        return dropped
    if "negation" in qualifiers(claim) and "negation" not in qualifiers(sentence):
        return prompts.ADDS_NEGATION
    missing = lacking(claim, " ".join([sentence, *subject]))
    return prompts.not_in_sentence(missing) if missing else prompts.NOT_ITS_SENTENCE


def _dropped_qualifier(claim: str, source: str) -> str:
    ours = qualifiers(claim)
    return next((prompts.drops(kind, word) for kind, word in qualifiers(source).items() if kind not in ours), "")


def _terms(text: str) -> dict[str, str]:
    """Return the values and the rough stems of the words, each with its spelling.

    They tell only what a text is about.
    """
    found, rest = values.split(_KEY_BREAK.sub(" ", text))
    plain = (word for word in words(rest.replace("'s ", " ").replace("'", "")) if word not in _LABELS)
    stems = {_ENDING.sub("", word)[:_STEM]: word for word in plain if "negation" not in qualifiers(word)}
    return {re.sub(r"(\w)\1$", r"\1", stem): word for stem, word in stems.items()} | {
        each: each for each in sorted(found)
    }


def reports_success(call: Part, result: Part, sentence: str) -> bool:
    """Whether the result says that the call succeeded, in words that are all known or the call's own."""
    name = _words(call.name)
    done = _SUCCESS | {word + ending for word in name for ending in ("d", "ed", f"{word[-1]}ed")}
    known = done | _NEUTRAL | name | _words(compact_json(call.arguments))
    if (record := as_json(result.text)) is None:
        said = result.text if len(result.text) <= _SHORT_RESULT or not sentence else sentence
        return _words(said) <= known and not done.isdisjoint(_words(said)) and not qualifiers(said)
    members = list(_members(record))
    outcomes = [value for key, value in members if key.lower() in _OUTCOME_KEYS or key.lower() in done]
    if not all(_words(value) & (done | name) or value in ("200", "201") for value in outcomes):
        return False
    # Beside a plain outcome, other fields are details, unless they are prose or are named after the call.
    significant = [value for key, value in members if " " in value or not value.isascii() or _words(key) & name]
    said = " ".join([sentence, *outcomes, *significant]) if outcomes else compact_json(record)
    has_news = bool(outcomes) or any(re.search("[1-9]", value) or _words(value) & done for _, value in members)
    return has_news and _words(said) <= known and not qualifiers(said)


def states_a_deed(sentence: str) -> bool:
    """Whether a sentence tells in English of something that has happened, with no qualifier that we know."""
    is_past = any(word in _SUCCESS or re.fullmatch("[a-z]{3,}ed", word) for word in _words(sentence))
    return is_past and not qualifiers(sentence)


def _words(text: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(_CAMEL.sub(" ", text)) if word}


def _members(record: object) -> Iterator[tuple[str, str]]:
    """Yield each plain value at any depth, as text, with its key."""
    pending = [("", record)]
    while pending:
        key, node = pending.pop()
        if isinstance(node, dict):
            pending += node.items()
        elif isinstance(node, list):
            pending += [(key, each) for each in node]
        else:
            yield key, node if isinstance(node, str) else compact_json(node)


def revokes(sentence: str, rule: str) -> bool:
    """Whether the user's later words are known to lift a rule. In doubt the rule stands."""
    if is_question(sentence) or qualifiers(sentence).keys() & {"doubt", "condition"}:
        return False
    clause = _RULE_CLAUSE_END.split(_PREAMBLE.sub("", sentence.lower().replace("\u2019", "'")))[0]
    if withdrawal := _WITHDRAWAL.fullmatch(clause):
        return shares_a_term(withdrawal[1], rule) and _adds_nothing(withdrawal[1], rule)
    forbids = "negation" in qualifiers(rule)
    wanted, instead, _ = clause.partition(" instead")
    if instead and not forbids:  # "Use tabs instead" changes "Use spaces", and "Use spaces instead" repeats it
        verb, _, others = wanted.partition(" ")
        is_same_verb = verb in rule.lower().split()[:2] and not qualifiers(wanted)
        return is_same_verb and bool(lacking(rule, f"always {wanted}")) and bool(lacking(others, rule))
    rest, turns = (_PERMISSION if forbids else _RELEASE).subn(" ", clause, 1)
    covers_it = not lacking(rule, f"{rest} always must")
    return bool(turns) and covers_it and "negation" not in qualifiers(rest) and _adds_nothing(rest, rule)


def _adds_nothing(text: str, rule: str) -> bool:
    own = set(re.findall(r"\w+", rule.lower()))
    return all(word in own or word in _FILLERS for word in re.findall(r"\w+|[^\s.,!/`'-]", text))
