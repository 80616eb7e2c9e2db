"""Two short lists: the files that the agent has changed, and what else it can recall."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from clearhead.checkpoint.section import Section
from clearhead.prompts import checkpoint as prompts
from clearhead.text.masking import masked
from clearhead.text.tokens import line_cost
from clearhead.toolcalls import PlacedCall, subject
from clearhead.toolcalls.files import File, Files

_MARKER_TOKENS = 12
# What is set aside for each file that may only be named, and the most of the allowance for all of those.
_NAME_TOKENS, _NAMES_SHARE = 12, 0.7
# A shorter result is as quickly had by running its call again.
_WORTH_RECALLING = 1_000


def changed_files(files: Files, allowance: int) -> Section:
    """Return the list of changed files, the latest first. If room is short, the older are only named or counted."""
    changed = sorted((each for each in files if each.changed_by), key=lambda each: -each.changed_by[-1].piece.place)
    lines, left = list[str](), allowance - line_cost(prompts.LEDGER) - _MARKER_TOKENS
    for file in changed:
        line = prompts.changed(shown_path(file), _how(file), [each.ref for each in file.changed_by])
        if left - line_cost(line) < min(_NAME_TOKENS * (len(changed) - len(lines) - 1), allowance * _NAMES_SHARE):
            break
        lines.append(line)
        left -= line_cost(line)
    folders, shown = dict[str, list[str]](), len(lines)
    for file in changed[shown:]:
        folder, name = posixpath.split(shown_path(file))
        name = prompts.briefly_changed(name, _how(file))
        if (left := left - line_cost(name if folder in folders else prompts.also_changed(folder, [name]))) < 0:
            break
        folders.setdefault(folder, []).append(name)
        shown += 1
    lines += [prompts.also_changed(*each) for each in folders.items()]
    if shown < len(changed):
        lines.append(prompts.changes_omitted(len(changed) - shown))
    places = {place for file in changed[:shown] for place in file.changed_by[-1].places}
    return Section("\n".join([prompts.LEDGER, *lines]), places) if lines else Section()


def index(files: Files, calls: list[PlacedCall], named: str, can_recall: bool, allowance: int) -> Section:
    """Return the section that names the files and long results which the rest of the checkpoint does not show."""
    names = []
    places = set[int]()
    left = allowance - line_cost(prompts.index([], can_recall))
    for name, made in recallable(files, calls, named):
        if (left := left - line_cost(name)) < 0:
            break
        names.append(name)
        places |= made.places
    return Section(prompts.index(names, can_recall), places) if names else Section()


def recallable(files: Files, calls: list[PlacedCall], named: str) -> Iterator[tuple[str, PlacedCall]]:
    """Yield the files and long results that the rest of the checkpoint, `named`, does not mention, latest first."""
    yield from ((shown_path(file), file.calls[-1]) for file in files if file.known and file.path not in named)
    long = (each for each in calls if len(each.call.result.output) > _WORTH_RECALLING and not each.call.action.view)
    latest = {each.call.identity: each for each in long if each.call.action.kind not in ("edit", "write")}
    for each in reversed(latest.values()):
        if f"{each.ref}]" not in named and f"{each.ref} " not in named:
            yield f"{each.ref} {subject(each.call)}", each


def shown_path(file: File) -> str:
    """Return a file's path on one line, without secrets."""
    return " ".join(masked(file.path[:300]).split())


def _how(file: File) -> str:
    if file.is_removed:
        return prompts.REMOVED
    return prompts.WRITTEN if file.is_new else prompts.EDITED
