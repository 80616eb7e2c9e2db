"""Read signs of progress in the wording of a call and its result: jobs, waits, errors, and what is only noise.

The guard goes by these. They are looser than a call's `outcome`, and each pattern reads a bounded part of the text.
"""

from __future__ import annotations

import re

from clearhead.text import file_names, without_colour
from clearhead.toolcalls.action import Effect
from clearhead.toolcalls.call import ToolCall
from clearhead.toolcalls.shapes import words_of

SHORT = 400
"""Characters. Many different calls rightly get the same short answer, such as `ok`."""

# In characters. A result tells how it went at its start or its end.
_EDGE = 200
# Finding noise is slow, so a longer text only loses its digits, but for its first lines.
_LONGEST_MASKED = 200_000
_LINES_OF_A_HUGE_TEXT = 50
# In characters. The rest of a longer command is mostly the text that it writes.
_READ_OF_COMMAND = 2_000
_UNIT = r"(?:[nuµm]?s|(?:milli)?sec(?:ond)?s?|min(?:ute)?s?|h(?:ou)?rs?)"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_LABELLED = (
    r"(?i:(?:duration|elapsed|took|latency|(?:wall[ _]?)?time(?:stamp)?|pid|(?:random_?)?seed"
    r"|(?:request|trace|chunk)[ _-]?id)(?:_?(?:ms|s|seconds))?)\"?[:= ] {0,4}\"?[\w.:+-]{0,40}\d[\w.:+-]{0,40}"
)
_NOISE = re.compile(
    rf"\b(?:{_UUID}"
    r"|\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d(?::\d\d(?:[.,]\d{1,9})?)?"
    r"|\d{1,2}:\d\d:\d\d(?:[.,]\d{1,9})?|\d\d:\d\d(?:\.\d{1,9})?(?= ?[AP]M|[]<,])"
    rf"|(?:\d{{1,3}}[hm] ?){{0,2}}\d{{1,9}}(?:\.\d{{1,20}})? ?{_UNIT}\b"
    r"|1[6-9]\d{8}(?:\d{3}|\.\d{1,9})?\b|0x[0-9a-f]{8,16}\b|tmp[a-z0-9_]{8}\b|pytest-\d{1,9}\b|req_\w{8,40}"
    r"|(?:subagent|ref) s\d{1,9}\b|s\d{1,9}:(?=[eps]\d)"
    r"|\d{2,7}(?= {1,4}(?:Segmentation fault|Killed|Abort|Bus error|Illegal instruction|Floating point ex|Terminated)"
    r"|== |==ERROR|\]: | (?:exited|died|crashed|was killed)\b)|(?:node:|core\.)\d{2,7}\b"
    rf"|{_LABELLED})"
)
_VALUE = re.compile(rf"\b(?:{_LABELLED}|({_UUID}|\d{{4}}[-/]\d\d[-/]\d\d))")
# With more words around it, an id or a date is not what the result is about.
_MOST_WORDS_BESIDE_A_VALUE = 3
# Values that would be noise, but for what stands beside them: the id of a thing, a position, or what is left to do.
_PROGRESS = re.compile(
    r"\b(?:message|msg|job|item|task|order|record|event|ticket|entry|document|row)(?:[ _-]?id)?\W{1,5}"
    rf"{_UUID}|\"(?:id|uuid|key)\": ?\"{_UUID}"
    r"|(?<![a-z])(?:eta|remaining|behind|lag|up to|until|cursor|checkpoint|watermark|offset)(?![a-z])"
    rf"[^\d\n]{{1,20}}\d[\w:.-]{{0,40}}|\b\d[\d:.hm]{{0,12}} ?{_UNIT}? (?:left|remaining|behind)\b"
)
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
# A cursor or an id comes early in a result. Later ones belong to its content.
_READ_FOR_PROGRESS, _MOST_MARKS = 2_000, 3
_DRAINED = re.compile(
    r"(?:deleted?|purged|archived|dequeued)\W{1,4}(?![01]\b)\d"
    r"|\b(?![01]\b)\d{1,12} \w{1,12} (?:deleted|purged|archived)\b",
    re.I,
)
_BATCH = re.compile(r"\b(?:limit|top) \(?\d", re.I)
_ROWS_CHANGED = re.compile(r"\b(?:UPDATE|INSERT 0) [1-9]|\b[1-9]\d{0,12} rows? (?:affected|updated)")
_LINE_END = re.compile(r"\n|\\n")

_COMMENT = re.compile(r"^#.*| # [^'\"\n]{0,200}$", re.M)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")

# A pause of a few seconds after an action lets it take effect, and is no wait for a job.
_SLEEP_FIRST = re.compile(r"(?:^(?:cd \S+ && )?|-l?c ['\"]?|\bdo )(?:(?:Start-)?[Ss]leep |wait\b)")
_LONG_SLEEP = re.compile(r"\b[Ss]leep(?: -[Ss]\w{0,6} | |\()(?:[5-9]|\d\d|\d[mh]|\$)")
_WAITING_COMMAND = re.compile(r"\b(?:kubectl (?:wait|rollout status)|gh run watch|docker wait)\b")
_WAITING_WORDS = frozenset(("wait", "sleep"))
_WAIT_OVER = re.compile(r"timed.out", re.I)
_WATCHING = re.compile(
    r"(?<![a-z])(?:(?<!git )status|poll|jobs?|progress|output|logs?|ps|pgrep|(?<!\| )(?<!\|)tail|squeue"
    r"|pods?|checks|run view|health|capture-pane|stdin|task|operation|deployment|build)(?![a-z])"
)
_WRITTEN_BY_JOBS = (".log", ".out", ".err", ".txt", ".json", ".jsonl", ".status", ".output")
_STARTS_JOB = re.compile(r"(?<![&>])&(?![&>\d])|\b(?:nohup|sbatch|tmux)\b")
_JOB_STARTED = re.compile(r"(?:started|running) in (?:the )?background|background \w{1,12} started", re.I)
_UNDER_WAY = (
    r"(?:running|pending|queued|in[ _-]?progress|processing|building|starting|provisioning|waiting|deploying"
    r"|initiali[sz]ing|(?:container)?creating)"
)
_STILL_RUNNING = re.compile(
    rf"\b(?:still|is|currently) {_UNDER_WAY}\b(?! as\b)|\bprocess running\b"
    r"|\bnot (?:yet (?:ready|done|finished|complete)|(?:ready|done|finished|completed?) yet)|\bno new output",
    re.I,
)
_STATE = re.compile(
    rf"(?:\b|_|(?-i:(?=[A-Z])))(?:status|state|phase)\W{{1,12}}(?:[a-z]{{1,12}}_){{0,4}}(?<!not_){_UNDER_WAY}\b"
    r"|\b(?:done|finished|ready)\W{1,4}false",
    re.I,
)
_STAGE_UNDER_WAY = re.compile(r"[A-Z]_IN_PROGRESS\b")
# A service that runs has arrived, where a job that runs has not.
_SERVICE_UP = re.compile(
    r"\b(?:server|service|daemon|app|application|database|site|api) is (?:\w{1,9} )?running"
    r"|\brunning (?:on|at) (?:port|http|localhost)|\bup and running",
    re.I,
)
_UNIT_UP = "active (running)"
_BUSY = re.compile(rf"\b(?<!not )(?<!longer ){_UNDER_WAY}\b|\bnot ready|\b\d\d?(?:\.\d{{1,3}})? ?%", re.I)
_ONLY_BUSY = re.compile(rf"\W*(?:\w+\W+){{0,3}}(?<!not ){_UNDER_WAY}(?:\W|for|elapsed)*", re.I)
_ENDED = re.compile(r"\(exit code -?\d|\b(?:status|state)\W{1,12}(?:completed?|failed|succeeded|done|finished)\b", re.I)

_ERROR = re.compile(
    r"(?<!no )(?<!\b0 )(?:error|exception|failed)\b(?!\W{1,3}(?:null|none|false|0\b))|traceback|fatal:|denied|refused"
    r"|not found|no such|does not exist|\binvalid\b|timed out|\bcannot\b|\bunable to\b",
    re.I,
)
# One of these is in every match, and is far quicker to look for.
_ERROR_HINTS = ("err", "exce", "fail", "trace", "fatal", "deni", "refus", "not", "no su", "inval", "timed", "unable")
_PASSING_FAULT = re.compile(r"time(?:d )?out|\b(?:429|50[234])\b|rate.?limit|temporar|try again|connection", re.I)
_NOTHING = re.compile(r"\bno (?:\w{1,12} )?(?:match|result|file|output|hit)|\bnothing\b|\b0 (?:match|result)", re.I)
_ABSENT = re.compile(r"\b(?:404|410)\b|(?<!command )not[ _]found|no such|does not exist", re.I)
_CHECKING_WORDS = frozenset(("check", "verify", "validate", "exists", "probe", "ping"))
_ENVELOPE = re.compile(r"</?\w{1,20}>|\"\w{1,20}\":|\b(?:exit code|0|null)\b|\W", re.I)


def fingerprint(text: str) -> int:
    """Return a hash that ignores times, durations, throwaway ids and the order of lines."""
    if len(text) > _LONGEST_MASKED:
        start = "\n".join(text[: _LONGEST_MASKED // 10].split("\n")[:-1][:_LINES_OF_A_HUGE_TEXT])
        return hash((text.encode(errors="replace").translate(None, b"0123456789"), fingerprint(start)))
    lines = _LINE_END.split(_NOISE.sub("", without_colour(text)))
    return hash(tuple(sorted(" ".join(line.strip("=-").split()) for line in lines)))


def significant_values(text: str, is_of_an_action: bool) -> tuple[str, ...]:
    """Return the ids and days that are no noise.

    Those of what an action dealt with, or in a result that says little else.
    """
    if len(text) > (SHORT if is_of_an_action else _EDGE):
        return ()
    if not is_of_an_action and len(re.findall(r"[^\W\d]{2,}", _NOISE.sub("", text))) > _MOST_WORDS_BESIDE_A_VALUE:
        return ()
    return tuple(filter(None, _VALUE.findall(text)))


def marks_of_progress(text: str, failed: bool) -> tuple[str, ...]:
    """Return what tells one item, page or stage from the next, where `fingerprint` would take it for noise."""
    start = text[:_READ_FOR_PROGRESS].lower()
    marks = _PROGRESS.findall(start)
    if failed:  # an error has an id of its own, and counts down to the next try
        return tuple(each for each in marks if each[0] != '"' and re.search(_UUID, each))[:_MOST_MARKS]
    # A clock passes midnight once in a run, where data that is paged through goes from day to day.
    return *marks[:_MOST_MARKS], *_DAY.findall(start)[:1]


def drains(call: ToolCall, result: str) -> bool:
    """Whether the call has used up a batch, so that the same answer again is of another."""
    if len(result) > _EDGE or call.action.effect < Effect.UNKNOWN:
        return False
    return bool(_DRAINED.search(result) or (_ROWS_CHANGED.search(result) and _BATCH.search(_command(call))))


def bare(command: str) -> str:
    """Return a shell line without its comments. In a here-document they are content."""
    return command if "<<" in command else _COMMENT.sub("", command).strip()


def starts_job(call: ToolCall, result: str) -> bool:
    """Whether the call has started something in the background."""
    asked = _QUOTED.sub("", _command(call)).partition("<<")[0]
    in_background = any("background" in key and value is True for key, value in call.part.arguments.items())
    return in_background or bool(_STARTS_JOB.search(asked) or _JOB_STARTED.search(result[:_EDGE]))


def watches(call: ToolCall) -> bool:
    """Whether the call asks how something is getting on."""
    asked = f"{' '.join(sorted(_name(call)))} {_command(call)[:_EDGE].lower()}"
    return bool(_WATCHING.search(asked)) and not _reads_code(call)


def has_ended(result: str) -> bool:
    """Whether a result says that a job is over."""
    return bool(_ENDED.search(edges_of(result)))


def waits(call: ToolCall, result: str, failed: bool) -> bool:
    """Whether the call lets time pass, or its result says that a job is under way."""
    command = _command(call).partition("<<")[0]
    if call.result.session or _LONG_SLEEP.search(command) or _WAITING_COMMAND.search(command):
        return True
    if _SLEEP_FIRST.search(command) and (not failed or may_pass(result) or is_negative(result) or watches(call)):
        return True
    if _name(call) & _WAITING_WORDS:
        is_over = has_ended(result) or call.result.exit_code is not None
        return (not failed or bool(_WAIT_OVER.search(result[:_EDGE]))) and not is_over
    if _UNIT_UP in result[:SHORT]:
        return False
    if len(result) <= 10 * SHORT:
        result = _SERVICE_UP.sub("up", result)
    edges = edges_of(result)
    is_watching = watches(call)
    is_short = len(result) <= SHORT
    if _reads_code(call) or (not is_watching and not is_short and call.action.paths):
        return False
    if _STAGE_UNDER_WAY.search(result[: 10 * SHORT]) and not failed and not (command and call.only_looks):
        return True
    if _STILL_RUNNING.search(edges) and (is_watching or not failed or _STILL_RUNNING.search(result[: _EDGE // 4])):
        return True
    if is_watching:
        return bool(
            _STATE.search(result[: 10 * SHORT]) or (_BUSY.search(edges) and not failed and not has_ended(result))
        )
    return is_short and not failed and bool(_STATE.search(result) or _ONLY_BUSY.fullmatch(_NOISE.sub("", result)))


def reads_as_error(call: ToolCall, result: str) -> bool:
    """Whether a result's wording reports an error. An error in a file that was read is only the file's content."""
    edges = edges_of(result)
    says_so = any(map(edges.lower().__contains__, _ERROR_HINTS)) and _ERROR.search(edges)
    return bool(says_so) and (len(result) <= SHORT or not call.only_looks)


def may_pass(result: str) -> bool:
    """Whether a failure is of a kind that a second try can get past."""
    return bool(_PASSING_FAULT.search(edges_of(result)))


def found_nothing(result: str) -> bool:
    """Whether a result is empty, or says only that there are no matches."""
    return len(result) <= _EDGE and bool(_NOTHING.search(result) or not _ENVELOPE.sub("", result))


def is_negative(result: str) -> bool:
    """Whether it says that what was asked for is not there."""
    return found_nothing(result) or bool(_ABSENT.search(result[:_EDGE]))


def checks(call: ToolCall) -> bool:
    """Whether "no" is as good an answer from this tool as "yes"."""
    return bool(_name(call) & _CHECKING_WORDS)


def _reads_code(call: ToolCall) -> bool:
    named = file_names(call.part.written[:SHORT])
    return bool(named) and call.only_looks and not any(name.endswith(_WRITTEN_BY_JOBS) for name in named)


def edges_of(text: str) -> str:
    """Return the start and the end of a long text, where a status is likely to stand."""
    return text if len(text) <= 2 * _EDGE else f"{text[:_EDGE]}\n{text[-_EDGE:]}"


def _name(call: ToolCall) -> set[str]:
    return set(words_of(call.name))


def _command(call: ToolCall) -> str:
    """Return the start of what a shell is asked to run."""
    return call.action.command[:_READ_OF_COMMAND]
