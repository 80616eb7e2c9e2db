"""The words that weaken a statement, in English, Polish and Romanian. Finding none proves nothing."""

from __future__ import annotations

import re
import unicodedata

_WORDS = {
    "doubt": r"""maybe|perhaps|probabl[ey]|possibl[ey]|(?:un)?likely|might|(?:may|could|must|should) have
        |(?:may|could) be|seems?|seemed|apparently|appears to|looks? like|presumably|supposedly|allegedly|reportedly
        |hopefully|guess
        |(?:i|we) (?:think|thought|believe|assume|suspect|reckon|doubt|hope|wonder|imagine|expect|heard)|suppos(?:e|ing)
        |(?:not|pretty|fairly|almost|quite) (?:sure|certain)|unsure|unconfirmed|unverified|tentative(?:ly)?|as far as
        |(?:check|confirm|verify) (?:that|if|whether)|iirc|afaik|chyba|byc moze|prawdopodobnie|pewnie|podobno|wydaje
        |mysle|raczej|nie jestem pew\w+|poate|probabil|posibil|cred|se pare|parca|nu sunt sigur\w?""",
    "estimate": r"(?:about|around|circa|okolo|vreo) \W?\d+|roughly|approximately|estimated|aproximativ",
    "negation": r"""no(?!\.? ?#?\d)|not|never|none|neither|nor|without|cannot|\w+n't|used to|false|null|denied|rejected
        |(?:do|does|did|is|are|was|were|has|have|had|ca|wo|could|would|should)nt|refused|failed
        |nie|nigdy|bez|zad(?:en|na|ne)|brak|nu|niciodata|fara|nici\w*""",
    "condition": r"""if|unless|provided that|providing|except|only (?:when|after|for|with|within|to|in|on)|until|whether
        |subject to|as long as|assuming|pending|depending|(?:after|upon|once|with) (?:\w+ ){0,3}approv\w+
        |jesli|jezeli|gdyby|o ile|pod warunkiem|tylko|oprocz|dopoki|daca|doar|numai|exceptia|cu conditia""",
    "intention": r"""will|shall|would|should|may|going to|plans? to|planned|wants?|intends?|\w+'ll|bedzie|bede
        |zamierza\w*|chce|powin\w+|voi|vom|va fi|vreau|ar trebui""",
}
_PATTERNS = {
    kind: re.compile(rf"(?<![\w'])(?:{re.sub(chr(10) + ' *', '', words)})(?![\w'])") for kind, words in _WORDS.items()
}
_A_NAME = re.compile(r"(?<=\d )[Mm]ay\b|\b[Mm]ay(?= \d)|(?<=\w )(?:May|Will)\b")
# The Greek question mark is a semicolon, and the question mark in an address is followed by its query.
_QUESTION = re.compile(
    r"\?(?!\w+=)|[\u00bf\u037e\u055e\u061f\u1367\u203d\u2047-\u2049\u2753\u2754\u2e2e\ufe56\uff1f]|[\u0386-\u03ce];$"
)


def is_question(text: str) -> bool:
    """Whether a text has a question mark of any script."""
    return bool(_QUESTION.search(text))


def qualifiers(text: str) -> dict[str, str]:
    """For each kind of qualifier in the text, its first word."""
    plain = unaccented(_A_NAME.sub("", text))
    return {kind: found[0] for kind, pattern in _PATTERNS.items() if (found := pattern.search(plain))}


def unaccented(text: str) -> str:
    """Return a text in lower case and without accents, as people type it on a keyboard that lacks their letters."""
    letters = unicodedata.normalize("NFKD", text.casefold().replace("\u0142", "l").replace("\u2019", "'"))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
