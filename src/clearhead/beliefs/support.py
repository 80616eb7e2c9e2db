"""Whether a sentence bears a claim out. It compares words, so it errs towards saying no."""

from __future__ import annotations

import re

from clearhead.language.hedges import qualifiers, unaccented
from clearhead.phrases import beliefs as phrases
from clearhead.text import words

_VALUE = re.compile(r"(?<![\w@.-])(?=[\w.-]*[\d@])[\w@.-]+")
_CLAUSE_END = re.compile(r";|,? (?:but|and|so|because|ale|dar|iar|oraz) ")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_BESIDE_A_FIGURE = re.compile(r"(?<=\d )[a-z]{3,9}\b|\b[a-z]{3,9}(?= \d)")
_FILLERS = frozenset(["date", "number", "name", "value", "user", "customer", "says", "said"])
_UNFINISHED = re.compile(
    r"\b(?:pending|queued|awaiting|denied|declined|rejected|refused|not (?:yet|found|allowed|approved|sent)"
    r"|could ?n.t|unable to|(?:ok|success)\W{1,3}false)\b|^error\b"
)
_STEM = 4


def doubt(claim: str, sentence: str, context: str) -> str:
    """Why the sentence does not prove the claim; nothing if it does. `context` says what both are about."""
    if sentence.endswith("?"):
        return phrases.IS_A_QUESTION
    theirs, ours = qualifiers(sentence), qualifiers(claim)
    if "doubt" in theirs:
        return phrases.is_hedged(theirs["doubt"])
    near = _nearest(claim, sentence)
    for kind, scope in (("negation", near), ("condition", theirs), ("intention", near)):
        if kind not in ours and (word := scope.get(kind)):
            return phrases.drops(kind, word)
    if "negation" in ours and "negation" not in near:
        return phrases.ADDS_NEGATION
    if missing := _values(claim) - _values(sentence):
        return phrases.not_in_sentence(sorted(missing))
    stems, known = _stems(claim), _stems(f"{sentence} {context}").keys()
    unknown = [word for stem, word in stems.items() if stem not in known]
    borne_out = len(stems) - len(unknown) + len(_VALUE.findall(claim))
    return phrases.not_in_sentence(unknown) if len(unknown) > borne_out else ""


def agree(first: str, second: str) -> bool:
    """Two statements about the same thing agree if they have the same figures, or else the same words."""
    if ("negation" in qualifiers(first)) != ("negation" in qualifiers(second)):
        return False
    if _values(first) or _values(second):
        return _values(first) == _values(second)
    return _stems(first).keys() == _stems(second).keys()


def _nearest(claim: str, sentence: str) -> dict[str, str]:
    """The qualifiers of the clauses that the claim draws on: in "I bought it but it won't start", not the second."""
    terms = _stems(claim).keys() | _values(claim)
    clauses = [each for each in _CLAUSE_END.split(sentence) if terms & (_stems(each).keys() | _values(each))]
    return qualifiers(" ".join(clauses) or sentence)


def _values(text: str) -> set[str]:
    """Figures, codes and addresses, in pieces, so that 2026-03-14 is found in "14 March 2026"."""
    plain = unaccented(text)
    found = {
        piece.lstrip("0") or "0" for value in _VALUE.findall(plain) for piece in re.findall(r"\d+|[^\W\d]+", value)
    }
    beside = _BESIDE_A_FIGURE.findall(plain)
    months = {str(number) for number, month in enumerate(_MONTHS, 1) if any(map(month.startswith, beside))}
    return (found - {"st", "nd", "rd", "th"}) | months


def _stems(text: str) -> dict[str, str]:
    found = words(_VALUE.sub(" ", unaccented(text)).replace("_", " "))
    return {word[:_STEM]: word for word in found if word not in _FILLERS}


def unfinished(outcome: str) -> str:
    """A word in a result which says that the thing asked for has not happened, or not yet."""
    return found[0] if (found := _UNFINISHED.search(unaccented(outcome))) else ""
