"""The forms of English verbs that no stemming brings together: a question says "did buy", and its answer "bought"."""

from __future__ import annotations

from clearhead.text.terms import terms

_IRREGULAR = """become became, begin began begun, bite bitten, blow blew blown, break broke broken, bring brought,
    build built, buy bought, catch caught, choose chose chosen, come came, deal dealt, dig dug, draw drew drawn,
    drink drank drunk, drive drove driven, eat ate eaten, fall fell fallen, feed fed, feel felt, fight fought,
    find found, fly flew flown, forget forgot forgotten, freeze froze frozen, give gave given, grow grew grown,
    hang hung, hear heard, hide hid hidden, hold held, keep kept, lead led, leave left, lend lent, lose lost, make made,
    mean meant, meet met, pay paid, ride rode ridden, rise risen, run ran, seek sought, sell sold, send sent,
    shoot shot, sing sang sung, sit sat, sleep slept, speak spoke spoken, spend spent, stand stood, steal stole stolen,
    swim swam swum, take took taken, teach taught, throw threw thrown, understand understood, wake woke woken,
    wear wore worn, win won, write wrote written"""
_FORMS = {form: forms for verb in _IRREGULAR.split(",") for forms in [tuple(terms(verb))] for form in forms}


def forms_of(term: str) -> tuple[str, ...]:
    """The search terms for the same verb, this one included."""
    return _FORMS.get(term, (term,))
