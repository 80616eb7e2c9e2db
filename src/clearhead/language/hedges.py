"""The words that weaken a statement, in English, Polish and Romanian."""

from __future__ import annotations

import re
import unicodedata

_WORDS = {
    "doubt": r"""maybe|perhaps|probabl[ey]|possibl[ey]|(?:un)?likely|might|may (?:be|have)|could (?:be|have)|seems?
        |seemed|apparently|appears to|presumably|supposedly|allegedly|reportedly|(?:i|we) (?:think|guess|believe|assume
        |suppose|suspect)|not (?:sure|certain)|unsure|unconfirmed|unverified|tentative(?:ly)?|roughly|approximately
        |estimated|as far as|iirc|afaik|chyba|byc moze|prawdopodobnie|pewnie|podobno|wydaje|mysle|raczej|okolo
        |nie jestem pew\w+|poate|probabil|posibil|cred|se pare|parca|aproximativ|nu sunt sigur\w?""",
    "negation": r"""no|not|never|none|neither|nor|without|cannot|\w+n't|false|null|denied|rejected|refused|failed
        |nie|nigdy|bez|zad(?:en|na|ne)|brak|nu|niciodata|fara|nici\w*""",
    "condition": r"""if|unless|provided|providing|except|only|until|once|whether|subject to|as long as|assuming|pending
        |depending|jesli|jezeli|gdyby|o ile|pod warunkiem|tylko|oprocz|dopoki|daca|doar|numai|exceptia|cu conditia""",
    "intention": r"""will|shall|would|should|may|going to|plans?|planned|wants?|intends?|\w+'ll|bedzie|bede|zamierza\w*
        |chce|powin\w+|voi|vom|va|vreau|ar trebui""",
}
_PATTERNS = {
    kind: re.compile(rf"(?<![\w'])(?:{re.sub(chr(10) + ' *', '', words)})(?![\w'])") for kind, words in _WORDS.items()
}
_MAY_THE_MONTH = re.compile(r"(?<=\d )may\b|\bmay(?= \d)|(?<=\bin )may\b")


def qualifiers(text: str) -> dict[str, str]:
    """For each kind of qualifier in the text, its first word."""
    plain = _MAY_THE_MONTH.sub("", unaccented(text))
    return {kind: found[0] for kind, pattern in _PATTERNS.items() if (found := pattern.search(plain))}


def unaccented(text: str) -> str:
    """In lower case, as people type it on a keyboard that lacks their letters."""
    letters = unicodedata.normalize("NFKD", text.casefold().replace("\u0142", "l").replace("\u2019", "'"))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
