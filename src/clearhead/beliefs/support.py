"""Whether a sentence bears a claim out. It compares words, so it errs towards saying no."""

from __future__ import annotations

import re

from clearhead.language import values
from clearhead.language.hedges import qualifiers, unaccented
from clearhead.phrases import beliefs as phrases
from clearhead.text import words

_CLAUSE_END = re.compile(r";|,? (?:but|and|so|because|ale|dar|iar|oraz) |, (?=(?:can|could|would|will|do) you\b)")
_NEGATED_REST = re.compile(r"(?:\bnot|n['\u2019]t|\bnever) (?!true|correct|so\b|the case)(\w.*)", re.I)
_CHANGE_OF_MIND = re.compile(
    r"\b(?:allowed|may|can|fine|ok(?:ay)?|now|instead|no longer|any ?more|after all|forget|ignore|lift|drop|actually"
    r"|mozesz|mozna|teraz|jednak|zamiast|poti|acum|totusi|in loc)\b"
)
# They name what kind of thing a value is, and claim nothing of their own.
_LABELS = frozenset(
    words(
        "user customer client says said date number name surname value id code serial address email phone total price"
        " amount order status is"
    )
)
_SYNONYMS = {"bought": "purchased", "buy": "purchased", "paid": "pay", "sent": "send", "ran": "run", "wrote": "write"}
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s|y|ono|lam|lem|ia|ul|ea|a|i|u)$")
_STEM = 6


def doubt(claim: str, sentence: str, context: str = "") -> str:
    """Why the sentence does not prove the claim; nothing if it does. `context` says what the source is about."""
    theirs, ours, near = qualifiers(sentence), qualifiers(claim), _nearest(claim, sentence)
    if near.rstrip("\"' ").endswith("?"):
        return phrases.IS_A_QUESTION
    if "doubt" in theirs:
        return phrases.is_hedged(theirs["doubt"])
    local = qualifiers(near)
    for kind, scope in (("negation", local), ("condition", theirs), ("intention", local), ("estimate", local)):
        if kind not in ours and (word := scope.get(kind)):
            return phrases.drops(kind, word)
    if "negation" in ours and "negation" not in local:
        return phrases.ADDS_NEGATION
    if missing := lacking(claim, f"{sentence}\n{context}"):
        return phrases.not_in_sentence(missing)
    return "" if shares_a_term(claim, sentence) or claim == sentence else phrases.not_in_sentence([claim[:40]])


def lacking(claim: str, source: str) -> list[str]:
    """The claim's values and words that the source does not have."""
    known = _terms(source)
    return [word for term, word in _terms(claim).items() if term not in known]


def shares_a_term(first: str, second: str) -> bool:
    return not _terms(first).keys().isdisjoint(_terms(second))


def agree(first: str, second: str) -> bool:
    """Two statements about the same thing agree if one says all that the other does."""
    if ("negation" in qualifiers(first)) != ("negation" in qualifiers(second)):
        return False
    return not lacking(first, second) or not lacking(second, first)


def revokes(sentence: str, rule: str) -> bool:
    """Whether the user's later words are about a rule, and change it."""
    turns = ("negation" in qualifiers(sentence)) and "negation" not in qualifiers(rule)
    return shares_a_term(sentence, rule) and bool(turns or _CHANGE_OF_MIND.search(unaccented(sentence)))


def _nearest(claim: str, sentence: str) -> str:
    """The part that the claim draws on: of "I bought it but it won't start", not the second clause."""
    clauses = [each for each in _CLAUSE_END.split(sentence) if shares_a_term(claim, each)] or [sentence]
    return " ".join(_without_other_denial(claim, clause) for clause in clauses)


def _without_other_denial(claim: str, clause: str) -> str:
    """In "the kettle I bought won't start", the negation is not of the buying."""
    denial = _NEGATED_REST.search(clause)
    if denial is None or shares_a_term(claim, denial[1]) or clause.endswith("?"):
        return clause
    return clause[: denial.start()].rpartition(" ")[0]


def _terms(text: str) -> dict[str, str]:
    """The values and the stems of the words, each with its spelling. Qualifiers are judged on their own."""
    found, rest = values.split(text)
    plain = (word for word in words(rest.replace("_", " ").replace("'s ", " ").replace("'", "")) if word not in _LABELS)
    stems = {
        _ENDING.sub("", _SYNONYMS.get(word, word))[:_STEM]: word for word in plain if "negation" not in qualifiers(word)
    }
    return {re.sub(r"(\w)\1$", r"\1", stem): word for stem, word in stems.items()} | {
        each: each for each in sorted(found)
    }
