"""The sources of one context, asked all at once, so that a slow or broken one holds up nothing."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from clearhead.errors import SettingsError
from clearhead.journal.store import SearchIndex
from clearhead.retrieval import embedding
from clearhead.retrieval.folder import Folder, name_of
from clearhead.retrieval.need import Need
from clearhead.retrieval.policy import Candidate, RetrievalPolicy
from clearhead.retrieval.sources import FunctionSource, MemorySource, SearchFunction, Source
from clearhead.settings import CONVERSATION, MEMORY, Settings, refuse_unknown
from clearhead.text import clipped, mend
from clearhead.text.masking import masked
from clearhead.waiting import started, within

Functions = Sequence[SearchFunction] | Mapping[str, SearchFunction]

_MOST_OVERDUE = 3


class Answers(NamedTuple):
    candidates: dict[str, list[Candidate]]
    failures: dict[str, str]
    warnings: list[str]


class Library:
    def __init__(
        self, settings: Settings, search_index: SearchIndex, functions: Functions = (), memory: str | None = None
    ) -> None:
        """`memory` is the name of its collection."""
        self.settings = retrieval = settings.retrieval
        self.embedder = embedder = embedding.load(settings.embedder) if settings.embedder else None
        named = _named(functions)
        _check_names(settings, [CONVERSATION, MEMORY, *map(name_of, retrieval.folders), *(name for name, _ in named)])
        self._folders = [
            Folder(path, search_index, embedder, retrieval.for_source(name_of(path)).authority or "evidence")
            for path in retrieval.folders
            if retrieval.allows(name_of(path))
        ]
        self._sources: dict[str, Source] = {folder.name: folder for folder in self._folders}
        for name, function in named:
            authority = retrieval.for_source(name).authority or "untrusted"
            self._sources[name] = FunctionSource(name, function, embedder, authority)
        if memory:
            self._sources[MEMORY] = MemorySource(search_index, memory, embedder)
        self._slots = {name: threading.Semaphore(_MOST_OVERDUE) for name in self._sources}

    @property
    def names(self) -> list[str]:
        """Those that the model may choose among; none if there is only the conversation."""
        outside = list(filter(self.settings.allows, self._sources))
        return [CONVERSATION] * self.settings.allows(CONVERSATION) + outside if outside else []

    def policy(self, need: Need, now: float, unasked: bool = False) -> RetrievalPolicy:
        names = [
            name for name in (CONVERSATION, *self._sources) if not unasked or self.settings.for_source(name).unasked
        ]
        return RetrievalPolicy.of(self.settings, names, need.text, now)

    def ask(self, need: Need, policy: RetrievalPolicy) -> Answers:
        names = [name for name in policy.sources if name != CONVERSATION]
        asked = {name: started(partial(self._answer, name, need, policy)) for name in names}
        answers = {name: future.result() for name, future in asked.items()}
        failures = {name: answer for name, answer in answers.items() if isinstance(answer, str)}
        warnings = [f"the source {name} failed: {reason}" for name, reason in failures.items()]
        warnings += [problem for folder in self._folders for problem in folder.problems()]
        return Answers({name: each for name, each in answers.items() if isinstance(each, list)}, failures, warnings)

    def _answer(self, name: str, need: Need, policy: RetrievalPolicy) -> list[Candidate] | str:
        """The candidates, or why there are none. A source that hangs may hold only a few threads."""

        def search() -> list[Candidate]:
            try:
                return self._sources[name](need, policy)
            finally:
                self._slots[name].release()

        if not self._slots[name].acquire(blocking=False):
            return f"{_MOST_OVERDUE} earlier searches have still not ended"
        try:
            return within(self.settings.timeout, search)
        except Exception as error:  # a user's function may raise anything
            return mend(clipped(masked(f"{type(error).__name__}: {error}"), 200))


def _named(functions: Functions) -> list[tuple[str, SearchFunction]]:
    named: list[tuple[str, SearchFunction]] | None = None
    if isinstance(functions, Mapping):
        named = list(functions.items())
    elif isinstance(functions, Sequence):
        named = [(getattr(each, "__name__", type(each).__name__).strip("<>"), each) for each in functions]
    if named is None or not all(isinstance(name, str) and name and callable(each) for name, each in named):
        raise SettingsError("bad setting sources: expected a list of functions, or a dict of them by name")
    return named


def _check_names(settings: Settings, names: list[str]) -> None:
    """A misspelt name under `deny` would deny nothing."""
    for name in names:
        if names.count(name) > 1:
            raise SettingsError(f"two sources are named {name!r}: rename the folder, or pass sources as a dict by name")
    retrieval = settings.retrieval
    for key, used in (("allow", retrieval.allow or ()), ("deny", retrieval.deny), ("sources", retrieval.sources)):
        refuse_unknown(used, names, f" under retrieval.{key}", "source")
