"""Whether the user's later words are known to lift a rule. In doubt the rule stands, with those words beside it."""

from __future__ import annotations

import re

from clearhead.beliefs.support import lacking, shares_a_term
from clearhead.text.hedges import is_question, qualifiers

_OPENING = re.compile(r"^(?:(?:actually|ok|okay|please|now|from now on|on second thoughts?),? )+")
_CLAUSE_END = re.compile(r"; |, (?:and|so) ")
_WITHDRAWAL = re.compile(r"(?:forget|ignore|drop|lift) (?:what i said|(?:the|my|that) rule) (?:about|on) (.+)")
_PERMISSION = re.compile(r"\b(?:you (?:may|can)|(?:is|are|it's) (?:now )?(?:allowed|fine|ok|okay)|go ahead and)\b")
_RELEASE = re.compile(r"^(?:you )?(?:no longer|don't|do not|never|stop)(?: (?:need|have) to)?\b")
_FILLERS = frozenset(["the", "to", "use", "now", "again", "after", "all", "any", "more", "anymore", "too"])


def revokes(sentence: str, rule: str) -> bool:
    if is_question(sentence) or qualifiers(sentence).keys() & {"doubt", "condition"}:
        return False
    clause = _CLAUSE_END.split(_OPENING.sub("", sentence.lower().replace("\u2019", "'")))[0]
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
