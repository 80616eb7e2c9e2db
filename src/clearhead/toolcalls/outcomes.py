"""Tell how a call ended."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from clearhead.toolcalls.action import Action, Effect
from clearhead.toolcalls.results import Result

Outcome = Literal["succeeded", "failed", "denied", "pending", "unknown"]

# How a call ended is told at the start of its result. Further on, such words are content.
_OPENING = 200
_SHORT = 600
# Words that begin alike for this many letters are forms of one: reject and rejected, verify and verified.
_STEM = 5
_REFUSED_BY_A_PERSON = re.compile(
    r"\buser (?:has )?(?:doesn.t want to (?:proceed|take)|declined|denied|rejected|refused|cancell?ed|did not allow"
    r"|dismissed|specified a rule)"
    r"|\b(?:declined|denied|rejected|cancell?ed|aborted|interrupted) by (?:the )?user|\[operation cancelled\]"
    r"|\bpermission (?:to use|for this)[^\n]{0,150} denied|^plan rejected|^tool execution [^\n]{0,80}denied"
    r"|^\w{1,20} failed[^\n]{0,80}\bRejected\(|^(?:patch|exec command) rejected",
    re.I,
)
_REFUSED = re.compile(
    r"\b(?:denied|declined|rejected|(?<!connection )refused|forbidden|unauthori[sz]ed|not (?:allowed|permitted))\b",
    re.I,
)
_PROGRAMS_ERROR = re.compile(r"(?!error)[\w./-]{1,80}: ", re.I)
_ERROR_OPENING = re.compile(
    r"\W{0,3}(?:tool_use_error|\w{0,30}(?:error|exception)\b(?!_| ?=)|fatal:|traceback \()", re.I
)
# The harness did not get as far as running the tool.
_NOT_RUN = re.compile(
    r"unsupported (?:custom tool )?call|\w{1,40} (?:is unavailable|(?:verification )?failed:)"
    r"|\[?Tool execution (?:aborted|was interrupted)|The \w{1,40} tool was called with invalid|aborted$"
)
_FAILED = re.compile(
    r"(?<!\b0 )(?<!\bno )\bfail(?:ed|ure)\b|\b(?:not found|no such|does not exist|could ?n.t|can ?not|unable to|invalid"
    r"|timed out|unsuccessful|insufficient|has not been read|must (?:read|be|not)|no changes|no replacement"
    r"|found (?:\d+|multiple) (?:matches|occurrences)|refusing|modified since|connection refused|can.t (?:read|open)"
    r"|is a directory|(?:http|status(?:_code)?)\W{1,4}[45]\d\d)\b",
    re.I,
)
_UNFINISHED = re.compile(
    r"\b(?:pending|queued|awaiting|scheduled|draft|dry.run|would|will be|requires?.\w{1,20}|not (?:yet|been)"
    r"|(?:running in|moved to) (?:the )?background|process running)\b",
    re.I,
)
_NEGATED = re.compile(r"\b(?:not|no|never|nothing)\b|n't\b", re.I)
_SUCCEEDED = re.compile(
    r"\b(?:ok|true|done|success\w{0,6}|complete|sent|paid|made|set|written|active|open|20\d|[a-z]{2,20}ed)\b", re.I
)
_PATH = re.compile(r"(?<!\S)(?=\S{0,300}?(?:/|\w\.[a-z]))\S++")
_WORD = re.compile(r"[a-z]+", re.I)


def _keys(words: str) -> frozenset[str]:
    return frozenset(words.split())


_STATUS_KEYS = _keys(
    "status state result outcome decision estado resultado statut etat resultat stato esito ergebnis статус 状态"
)
_ERROR_KEYS = _keys("error errors iserror is_error error_code error_message erro erreur errore fehler ошибка 错误")
# Whatever the tool, these say whether the call worked. Another flag, such as `shipped`, may describe the thing.
_VERDICT_KEYS = _keys(
    """ok success successful succeeded valid done applied accepted approved allowed authorized authorised authenticated
    verified confirmed processed completed executed created updated changed saved sent"""
)


def outcome_of(action: Action, result: Result, is_flagged: bool = False, name: Sequence[str] = ()) -> Outcome:
    """`is_flagged` is the format's own mark on a result that is an error, and `name` the words of the tool's name."""
    opening, is_short = result.output[:_OPENING].lstrip(), len(result.output) <= _SHORT
    first, has_failed = opening.partition("\n")[0], is_flagged or result.is_error or bool(result.exit_code)
    is_content = result.record is not None or (action.view and not has_failed and not is_short)
    if result.exit_code != 0 and not is_content and _REFUSED_BY_A_PERSON.search(first):
        return "denied"
    if result.record is not None and not action.view:
        return _of_record(result.record, bool(action.effect), has_failed, name)
    if has_failed:
        is_refusable = is_short and action.effect and not action.command and result.exit_code is None
        return "denied" if is_refusable and _REFUSED.search(_without_paths(opening)) else "failed"
    if result.session:
        return "pending"
    if result.exit_code == 0:
        return "succeeded"
    if _NOT_RUN.match(first):
        return "failed"
    if action.kind == "question":
        return "failed" if re.match(r"\W?(?:tool_use_error|Error:)", first) else "succeeded"
    if not action.effect or action.kind == "delegation":
        is_news = is_short and action.view and ("\n" not in opening.strip() or first.startswith("File not found"))
        has_failed = bool((is_news and _FAILED.search(first)) or (is_short and _ERROR_OPENING.match(opening)))
        return "failed" if has_failed else "succeeded"
    # An editing tool goes on to quote the file.
    news = _without_paths(first if action.effect is Effect.FILES or not is_short else result.output)
    if action.kind == "run" and not action.command:
        news = _without_forms_of(name, news)
    if _REFUSED.search(news):
        is_programs = action.command and (_PROGRAMS_ERROR.match(first) or not _REFUSED.search(first))
        return "failed" if is_programs else "denied"
    if _ERROR_OPENING.match(opening) or _FAILED.search(news):
        return "failed"
    if action.effect is not Effect.FILES and _UNFINISHED.search(news):
        return "pending"
    if action.command or action.kind != "run":
        return "succeeded"
    return "succeeded" if _SUCCEEDED.search(news) and not _NEGATED.search(news) else "unknown"


def members(record: Any, prefix: str = "", depth: int = 2) -> Iterator[tuple[str, Any]]:
    """The members of a JSON object and of those within it, each under its dotted path."""
    for key, value in record.items() if isinstance(record, dict) else ():
        if isinstance(value, dict) and value and depth > 1:
            yield from members(value, f"{prefix}{key}.", depth - 1)
        else:
            yield prefix + key, value


def is_verdict(path: str, value: object) -> bool:
    """Whether a member of a record may tell how the call ended, or why."""
    key = path.rpartition(".")[2].lower()
    if "address" in path:  # it has a state too
        return False
    return isinstance(value, bool) or key in _STATUS_KEYS or key in _ERROR_KEYS or key.endswith(("status", "state"))


def _without_paths(text: str) -> str:
    """A file may well be named `invalid.py`."""
    return _PATH.sub("", text)


def _is_form_of(name: Sequence[str], word: str) -> bool:
    return any(len(each) >= _STEM - 1 and word.lower().startswith(each[:_STEM]) for each in name)


def _without_forms_of(name: Sequence[str], text: str) -> str:
    """From `reject_claim`, "rejected" is success, and so is "pending" from `modify_pending_order`."""

    def plain(word: re.Match[str]) -> str:
        is_asked_for = _is_form_of(name, word[0]) and (_REFUSED.match(word[0]) or _UNFINISHED.match(word[0]))
        return "done" if is_asked_for else word[0]

    return _WORD.sub(plain, text)


def _of_record(record: Any, acts: bool, has_failed: bool, name: Sequence[str]) -> Outcome:
    """A looked-up order may well be pending or rejected, and the lookup has still worked."""
    fields = {key.lower(): value for key, value in record.items()} if isinstance(record, dict) else {}
    error = next((fields[key] for key in fields.keys() & _ERROR_KEYS if fields[key]), "")
    has_error = has_failed or bool(error) or False in (fields.get("success"), fields.get("ok"))
    if not acts:
        return "failed" if has_error else "succeeded"
    named = [(path.rpartition(".")[2].lower(), value) for path, value in members(fields) if "address" not in path]
    status = " ".join(str(value) for key, value in named if key in _STATUS_KEYS and isinstance(value, str | int))
    status = _without_forms_of(name, status[:_OPENING].replace("_", " "))
    if _REFUSED.search(f"{status} {str(fields.get('error', ''))[:_OPENING]}"):
        return "denied"
    if has_error or _FAILED.search(f"status {status}") or "error" in status.lower():
        return "failed"
    flags = {key: value for key, value in named if isinstance(value, bool)}
    if _UNFINISHED.search(status) or any(flags[key] and _UNFINISHED.match(key.replace("_", " ")) for key in flags):
        return "pending"
    bare = {re.sub("^(?:is|was)_?(?!sue)", "", key): flags[key] for key in flags if key in fields}
    verdicts = [
        value
        for key, value in bare.items()
        if key in _VERDICT_KEYS or (key.isalpha() and key.endswith(("ed", "paid")) and _is_form_of(name, key))
    ]
    if verdicts:
        return "succeeded" if all(verdicts) else "failed"
    if status:
        return "succeeded" if _SUCCEEDED.search(status) and not _NEGATED.search(status) else "unknown"
    return "succeeded" if all(bare.values()) else "unknown"
