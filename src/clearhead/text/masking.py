"""Replace the secrets in a text with a marker.

It runs over source code that a model must edit exactly, so a value is masked only where it is a literal, and its name
or its shape says that it is a secret. Each search starts at a fixed word: `re` finds a dozen of those, one by one,
faster than it finds one choice of words.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

MARKER = "[masked]"

_Span = tuple[int, int]

# Escapes and colour codes are blanked before a search, or their last letter would join the word after them.
_ESCAPE = re.compile(r"\\(?:\\{0,7}[nrt]|u001[bB]\[[0-9;]{0,20}m|u[\da-fA-F]{4})")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")

# Keys that are known by their shape. They are looked for in words as long as the shortest, which is AWS's.
_SHORTEST_SHAPE = 20
_AS_WORDS = bytes(ord("w" if re.match(r"[\w-]", chr(byte), re.A) else " ") for byte in range(256))
_LONG_WORD = re.compile(b"w" * _SHORTEST_SHAPE + b"w*")
_SHAPE = re.compile(
    r"""(?:[-_]{1,2}|(?<=%)\w\w)?(
        sk-(?:ant|proj|svcacct|admin|or|lf|live|test)-[\w-]+ | (?:sk|csk|xai|pplx)-[\w-]{0,40}?[^\W_]{16}[\w-]*
      | (?:gh[pousr]|hf|gsk|r8|npm|whsec|[sr]k_(?:live|test|prod)|shp(?:at|ss|ca|pa)|do[opr]_v1|lin_api|lsv2_(?:pt|sk)
          |rubygems|glsa|ntn|sbp)_[^\W_]{16}\w*
      | (?:github_pat_\d|glpat-|glrt-|xox[abeprs]-\d|xapp-\d|pypi-Ag|AIza|GOCSPX-|nvapi-|tvly-|dckr_pat_|ATATT3|PMAK-
          |AGE-SECRET-KEY-1)[\w-]+
      | (?:AKIA|ASIA)[A-Z\d]{16}\b | dapi[a-f\d]{32} | (?<=\d{8}:)AA[\w-]{30,}
      | eyJ[\w-]+\.eyJ[\w.-]+ | eyJ(?:hbGci|0eXAi|raWQi)[\w.-]+
      | (?:(?<=\bSG\.)|(?<=\bhv[sb]\.)|(?<=\bya29\.))(?![a-z_]+\b|[A-Z_]+\b)[\w.-]+
    )""",
    re.A | re.X,
)

_KEY_START = re.compile(r"-----BEGIN [A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
# Before a line of a key there may be its number, a quote, or the headers of an encrypted key. The last line is short.
_KEY_LINE = re.compile(
    r"(?:(?!-----).){0,160}?(?<![A-Za-z\d/])(?![a-f\d]{40})"
    r"([A-Za-z\d+/=]{40,}|[A-Za-z\d+/=]{4,39}(?=\W[\W\d]{0,16}-----END))",
    re.S,
)

# Each has its secret in a group of its own.
_IN_URL = re.compile(
    r"""://(?:[^\s/:@"'\\]{0,100}:(?!\d+[,;?\#])([^\s/"'\\]{1,200})@[\w\[${] | (?=[a-z]{0,40}\d)([\w-]{20,200})@
        | (?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{30,}))""",
    re.X,
)
_SIGNATURE = re.compile(r"sig(?<=[?&-]sig)(?:nature)?=([\w%+/=-]{20,})")
_NETRC = re.compile(r"machine \S{1,200}\s+login \S{1,200}\s+password (\S+)")
_IN_SQL = re.compile(r"D (?:(?<=PASSWORD )|(?<=IDENTIFIED )BY )'([^'\s]{4,200})'")
_BEARER = re.compile(r"bearer +([\w.~+/=|-]{8,})")

# An option of one letter gives a password only to some programs: their commands, and what comes before the password.
_OPTION = re.compile(r" -(?:[pabu]|-user|-proxy-user)")
_ARGUMENTS = r"(?:[^\n|;&]|\n(?=[\s-]))*"
_PROGRAMS = [
    (re.compile(command), re.compile(option))
    for command, option in (
        (rf"m(?:ysql|ariadb){_ARGUMENTS}", r" -p"),
        (rf"mongo(?:sh|dump|restore){_ARGUMENTS}", r" -p +"),
        (rf" login {_ARGUMENTS}", r" -p +"),
        (r"sshpass -p ?", r" -p ?"),
        (rf"redis-cli{_ARGUMENTS}", r" -a +"),
        (r"curl\s(?:[^\n|]|\n(?=[\s-]))*", r""" -(?:(?:u|-user|-proxy-user)[ =]?\S{0,100}?:|b \S{1,100}?=)"""),
    )
]

# A name ends in one of these words, or in a suffix such as _PROD after one.
# A sign or a tag gives it a value, and so may a comma, "is" or a space.
_ENDINGS = ("key", "token", "secret", "pass(?:word|wd|phrase)?", "pwd", "auth(?:orization)?", "cookie", "credentials?")
_JOINT = r"""(?P<suffix>(?:_[a-z\d]{1,12}){1,2})?(?P<joint>(?:\\{0,7}["'`]\]?|\*\*)?(?:
    (?P<sign>(?::\ ?[\w\[\]|.]{1,30}(?:\ \|\ none)?(?=\ =\ ))?[ \t]{0,40}(?::=|=>|=(?!=)|:(?!:))(?:\*\*\ )?[ \t]{0,40}
        | >(?=[^<\s]{1,200}</) | ,?\s{1,40}\\{0,7}"?value\\{0,7}"?:\ )
    | ,\ ?(?=\\{0,7}["']) | \ is:?\ | \ (?![a-z]{1,5}\b)))(?=\S)"""
_NAMED = [re.compile(ending + _JOINT, re.X) for ending in _ENDINGS]
_NAME_BACKWARDS = re.compile(r"[\w-]*(?: (?i:ipa|terces|ssecca)\b)?")  # "API key" is one name
_ABOUT_A_SECRET = re.compile(r"_(?:ids?|name|hash|sha\d*|digest|fingerprint|ur[il]|path|file|dir|arn|version|prefix)\b")
_LONGEST_NAME = 60
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")

# These three are tried on a name's pieces, in lower case and joined by underscores.
_PASSWORD_NAME = re.compile(
    r"""(?:pass(?:word|wd|phrase)|(?<!old)pwd|secret
        |(?:\b|_)(?:db|smtp|e?mail|user|admin|root|redis|mysql|pg|postgres|ftp|ssh|auth|proxy|default|store|key)_?pass)$""",
    re.X,
)
_CREDENTIAL_NAME = re.compile(
    r"""(?:(?:api|secret|access|private|account|master|encryption|signing|subscription|license|auth)_?key|authorization
        |(?:api|access|auth|authorization|bearer|refresh|session|security|secret|private|bot|id)_?token)$""",
    re.X,
)
_PUBLIC_NAME = re.compile(
    r"""(?:page|next|continuation|pagination|cursor|sync|idempotency|cache|pub|public|publishable|gpg|host|primary
        |foreign|site|socket|sort|partition|object|s_3)_?(?:key|token)$""",
    re.X,
)

_QUOTED = re.compile(r"""[bfru]?(\\{0,7})(["'`])([^\n]{0,4000}?(?<!\\)(?:\1\1\\\\){0,4})\1\2""")
_OPEN_QUOTE = re.compile(r"""\\{0,7}["'`]?""")
_BARE_CHARACTER = r"""(?:[^\s"'`\\<&;,…]|[&;,](?!amp;|[\w.%\[\]-]{1,40}[=:]))"""
# A value is judged by its start, so that a long line of names costs no more than a short one for each.
_BARE_START = re.compile(_BARE_CHARACTER + "{0,200}")
_BARE = re.compile(_BARE_CHARACTER + "*")
_CLOSERS = ",;)]}"
_SCHEME = re.compile(r"(?:bearer|basic|token|bot|api-?key|key|negotiate|ntlm) +", re.I)
_COOKIES = re.compile(r"""[\w.-]{1,100}=[\w%](?:[^\s"'`\\]|(?<=;) (?=\w))*""")

# What stands in for a secret: a variable, a template, a path, an example, or what is left after masking.
_STAND_IN = re.compile(
    r"""[\s)\]},;.+(\[{<*=>|?:\\] | \$[({A-Za-z_] | \$\d$ | %[s(v] | %\w+%$ | \#\{ | [!&@]\D*$ | -\D*$
      | ~/ | /[a-z]+(?:/|$) | .*(?:\$\{|\$\(|\{[\w.\[\]]*\}|\.\.\.|\*\*\*|\[masked\])
      | (?i:your[\W_]|x+$|(?:none|null|nil|true|false|undefined|empty|redacted|required|optional|string|include|omit
          |same-origin|password|pass|secret|token|credentials|basic|bearer)$) | \w{1,20}://
      | [A-Z]+(?:_[A-Z]+\d{0,2})+$""",
    re.X,
)
_EXPRESSION = re.compile(
    r"(?P<name>[A-Za-z_]\w*+(?:(?:\??\.|->|::)[A-Za-z_]\w*+)*+)(?:(?P<call>!?[(\[])|[!?:]?(?:$|[,;)\]}|]))"
)
_SECRET_WORDS = frozenset(("password", "passwd", "pass", "pw", "pwd", "secret", "key", "token", "auth", "credentials"))
_EXAMPLE_WORDS = frozenset(("x", "test", "dummy", "fake", "mock", "example", "sample", "placeholder"))
_TYPE = re.compile(r"number|boolean|object|unknown|integer|default|(?:u?int|float|bytes?|sha|base)\d*|[A-Z]\w*[a-z]")
_MIXED = re.compile(r"(?<![A-Za-z\d])(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z\d]{12}|(?:\d[A-Za-z]{1,9}){3}")
_DIGITS_FOR_LETTERS = re.compile(r"[A-Z][A-Za-z]*+\d[a-z][^\W_]*$")
_DESCRIPTION = re.compile(r"[A-Za-z][a-z]{0,20}-[a-z-]{1,20},? [A-Za-z]")
_TOKEN = re.compile(r"[\w.~+/=|:%-]+", re.A)
_HASH = re.compile(r"[a-f\d]{16}|[a-f\d]{8}(?:-[a-f\d]{4}){3}", re.I)
# The words of a name average five letters. A random string changes between capitals, letters and digits every two.
_RANDOM_PIECE_LENGTH = 3
_SHORTEST_RANDOM = 16
_SHORTEST_PASSWORD = 4
_SHORTEST_BARE_WORD = 6


def masked(text: str, known: Sequence[str] = ()) -> str:
    """The text with `MARKER` in place of each secret, and of each `known` one. Names and line breaks stay."""
    kept: list[str] = []
    end = 0
    for start, stop in sorted(_secrets(text)):
        if start >= end:
            kept += text[end:start], MARKER
        end = max(end, stop)
    text = "".join([*kept, text[end:]]) if kept else text
    for secret in known:
        text = text.replace(secret, MARKER)
    return text


def secrets_in(text: str) -> set[str]:
    """The values that `masked` replaces."""
    return {text[start:stop] for start, stop in _secrets(text)}


def masked_json(value: Any, name: str = "", known: Sequence[str] = ()) -> Any:
    """A copy of a JSON document with every string masked, by its own text and by the name of its member."""
    if isinstance(value, dict):
        return {
            masked(key, known) if len(str(key)) >= _SHORTEST_SHAPE else key: masked_json(each, str(key), known)
            for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [masked_json(each, name, known) for each in value]
    if not isinstance(value, str) or len(value) < _SHORTEST_PASSWORD:
        return value
    if name and '"' not in value and "\n" not in value and any(each.search(f"{name.lower()}=x") for each in _NAMED):
        before = f'{name}: "'
        if (member := masked(f'{before}{value}"', known)).startswith(before):
            return member[len(before) :].removesuffix('"')
    return masked(value, known)


def _mask_record(record: logging.LogRecord) -> bool:
    """Mask a log record's message and traceback. One that holds no secret keeps its arguments and its exception."""
    if (message := masked(said := record.getMessage())) != said:
        record.msg, record.args = message, ()
    if record.exc_info and (trace := masked(whole := logging.Formatter().formatException(record.exc_info))) != whole:
        record.exc_info, record.exc_text = None, trace
    return True


logging.getLogger("clearhead").addFilter(_mask_record)


def _secrets(text: str) -> Iterator[_Span]:
    """Yield the span of each secret, in no order. The patterns read a copy in ASCII, in which no character moves."""
    plain = _ESCAPE.sub(lambda found: "\n" * len(found[0]), text) if "\\" in text else text
    plain = _COLOUR.sub(lambda found: " " * len(found[0]), plain) if "\x1b" in text else plain
    encoded = plain.encode("ascii", "replace")
    plain, lower = encoded.decode(), encoded.lower().decode()
    yield from _shaped(plain, encoded)
    yield from _private_keys(plain)
    yield from _in_options(text, plain)
    for found in (
        *_IN_URL.finditer(lower),
        *_SIGNATURE.finditer(lower),
        *_NETRC.finditer(lower),
        *_IN_SQL.finditer(plain),
    ):
        if not _STAND_IN.match(text[slice(*(span := found.span(found.lastindex or 0)))]):
            yield span
    yield from (found.span(1) for found in _BEARER.finditer(lower) if _is_token(plain[slice(*found.span(1))]))
    for pattern in _NAMED:
        end = 0
        for found in pattern.finditer(lower):
            if found.start() >= end and (value := _named(text, plain, found)):
                yield value
                end = value[1]


def _shaped(plain: str, encoded: bytes) -> Iterator[_Span]:
    end = 0
    for word in _LONG_WORD.finditer(encoded.translate(_AS_WORDS)):
        if word.start() >= end and (found := _SHAPE.match(plain, word.start())):
            yield found.span(1)
            end = found.end()


def _private_keys(plain: str) -> Iterator[_Span]:
    """Yield the span of each line of a private key, so that a key that was cut short is masked too."""
    for start in _KEY_START.finditer(plain):
        at = start.end()
        while line := _KEY_LINE.match(plain, at):
            yield line.span(1)
            at = line.end()


def _in_options(text: str, plain: str) -> Iterator[_Span]:
    for program, option in _PROGRAMS if _OPTION.search(plain) else ():
        for command in program.finditer(plain):
            end = 0
            for found in option.finditer(plain, *command.span()):
                if found.end() >= end and (value := _value(text, found.end())).text and not _STAND_IN.match(value.text):
                    start, end = _span(text, value)
                    yield start, end


class _Value(NamedTuple):
    start: int
    text: str
    """Of a long one without quotes, only the start."""
    is_quoted: bool


def _value(text: str, at: int) -> _Value:
    """The value that starts at a place. A quote that is not closed counts as none: the text may have been cut."""
    if quoted := _QUOTED.match(text, at):
        return _Value(quoted.start(3), quoted[3], True)
    start = at + len(_matched(_OPEN_QUOTE, text, at))
    return _Value(start, _matched(_BARE_START, text, start), False)


def _span(text: str, value: _Value) -> _Span:
    whole = value.text if value.is_quoted else _matched(_BARE, text, value.start).rstrip(_CLOSERS)
    return value.start, value.start + (len(whole) or len(value.text))


def _named(text: str, plain: str, found: re.Match[str]) -> _Span | None:
    """The place of the value that follows a name, if the two together make a secret."""
    suffix, sign = found["suffix"] or "", found["sign"] or ""
    end = found.start("joint") - len(suffix)
    if suffix and (not sign or not plain[found.start() : end].isupper() or _ABOUT_A_SECRET.search(suffix)):
        return None
    name = _matched(_NAME_BACKWARDS, plain[max(end - _LONGEST_NAME, 0) : end][::-1], 0)[::-1]
    is_given = bool(sign) or (name.startswith("--") and found["joint"] == " ")
    value = _value(text, found.end())
    if found[0].startswith("cookie"):
        return cookies.span() if is_given and (cookies := _COOKIES.match(text, value.start)) else None
    if scheme := _matched(_SCHEME, text, value.start) if found[0].startswith("auth") else "":
        start = value.start + len(scheme)
        value = _Value(start, value.text[len(scheme) :], True) if value.is_quoted else _value(text, start)
    literal = value.text if value.is_quoted else value.text.rstrip(_CLOSERS)
    if len(literal) < _SHORTEST_PASSWORD or (_STAND_IN.match(literal) and not _is_random(literal)):
        return None
    if suffix and not _is_token(literal):
        return None
    # In a shell, a URL, a header or XML a bare word is a value. In source code it would be a variable.
    is_setting = name.startswith("-") or bool(scheme) or sign == ">"
    if sign == "=" and not value.text.endswith((",", ")")):
        is_setting |= name.isupper() or plain.endswith(("?", "&", ";"), 0, end - len(name))
    if not value.is_quoted and _is_code(value, plain, sign, is_setting):
        return None
    return _span(text, value) if _is_secret(name, literal, found["joint"], is_given, is_setting) else None


def _is_secret(name: str, literal: str, joint: str, is_given: bool, is_setting: bool) -> bool:
    """Whether a literal under this name is a secret.

    The less a name and what joins it to the literal say, the more the literal must look like a secret.
    """
    pieces = _pieces(name)
    words = "_".join(pieces)
    if _PUBLIC_NAME.search(words):
        return False
    if _PASSWORD_NAME.search(words) or _CREDENTIAL_NAME.search(words) or (is_setting and words.endswith("token")):
        if is_given:
            return not _is_label(literal, pieces)
        has_both = any(map(str.isdigit, literal)) and any(map(str.isalpha, literal))
        return has_both if " is" in joint else _is_token(literal)
    if words.endswith("pass") or (words.endswith("key") and not name.isupper()):
        return is_given and _is_random(literal) and not _HASH.search(literal) and not literal.islower()
    return (is_given or " is" in joint) and _is_token(literal)


def _is_code(value: _Value, plain: str, sign: str, is_setting: bool) -> bool:
    """Whether a value without quotes is a call, a variable, a type, or the start of a parameter's description."""
    if sign == ": " and not is_setting and _DESCRIPTION.match(plain, value.start):
        return True
    if not (found := _EXPRESSION.match(value.text)) or _is_random(word := found["name"]):
        return False
    if not found["call"] and _DIGITS_FOR_LETTERS.match(word):
        return False
    names_a_secret = not _SECRET_WORDS.isdisjoint(_pieces(word)) and not word[-2:].isdigit()
    if found["call"] or (names_a_secret and not (is_setting and word.isidentifier())):
        return True
    if is_setting:
        return False
    if not word.isalnum() or _TYPE.fullmatch(word):
        return "." in word or not _MIXED.search(word) or bool(_TYPE.fullmatch(word))
    if not word.isalpha():
        return len(word) < _SHORTEST_BARE_WORD
    ends_its_line = plain[(end := value.start + len(word)) : end + 1] in ("", "\n", "\r")
    is_in_a_file_of_settings = word == value.text and (sign == "=" or (sign == ": " and ends_its_line))
    return not (is_in_a_file_of_settings and word.islower() and len(word) >= _SHORTEST_BARE_WORD)


def _is_label(literal: str, name: list[str]) -> bool:
    """Whether it only spells the name again, says that it is an example, or is a sentence about a secret."""
    pieces = _pieces(literal)
    if " " in literal:
        return not _is_random(literal.split()[0]) and (literal[0].isupper() or not _SECRET_WORDS.isdisjoint(pieces))
    return {*pieces} <= {*name, *_SECRET_WORDS, *_EXAMPLE_WORDS}


def _is_token(literal: str) -> bool:
    return _is_random(literal) or bool(_TOKEN.fullmatch(literal) and _MIXED.search(literal))


def _is_random(literal: str) -> bool:
    if len(literal) < _SHORTEST_RANDOM or not _TOKEN.fullmatch(literal) or literal.lower() == literal.upper():
        return False
    pieces = _PIECE.findall(literal)
    return _SHORTEST_RANDOM <= sum(map(len, pieces)) < _RANDOM_PIECE_LENGTH * len(pieces)


def _pieces(name: str) -> list[str]:
    return [piece.lower() for piece in _PIECE.findall(name)]


def _matched(pattern: re.Pattern[str], text: str, at: int) -> str:
    return found[0] if (found := pattern.match(text, at)) else ""
