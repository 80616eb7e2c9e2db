"""The sources that can be searched beside the conversation: folders, memory and the user's functions.

A source is a callable from a search request and a policy to candidates, best first.
"""

from __future__ import annotations

import base64
import copy
import itertools
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clearhead.errors import SettingsError
from clearhead.journal.claims import Authority
from clearhead.journal.store import Entry, SearchIndex
from clearhead.prompts.beliefs import memory_status
from clearhead.retrieval import documents
from clearhead.retrieval.documents import metadata
from clearhead.retrieval.embedding import CLOSE, Embedder, fused
from clearhead.retrieval.policy import Candidate, Query, RetrievalPolicy
from clearhead.retrieval.search_request import SearchRequest
from clearhead.settings import MEMORY
from clearhead.text import clipped, mend, page
from clearhead.waiting import finished

if TYPE_CHECKING:
    from clearhead.retrieval.embedding import Vectors
from typing import NamedTuple

from clearhead.retrieval import embedding
from clearhead.settings import CONVERSATION, Settings, refuse_unknown
from clearhead.text.masking import masked
from clearhead.waiting import started, within

Results = Iterable[str | Mapping[str, Any]]
SearchFunction = Callable[[Query], Results | Awaitable[Results]]
Source = Callable[[SearchRequest, RetrievalPolicy], list[Candidate]]

# Several times the passages that are shown, since many prove weak or copies.
_CANDIDATES = 20
_DEPTHS = (_CANDIDATES, 200, 5_000)
# A user's function may return any amount, so its results are bounded, in number and in characters.
_MOST_RESULTS = 50
_LONGEST_RESULT = 50_000
# Embedding is slow, so only the newest memories are searched by meaning.
_MOST_EMBEDDED = 2_000

# A folder of more files than this is checked for changes only now and then, and a smaller one at each search.
_MANY_FILES = 200
_RECHECK_SECONDS = 30
# A collection is named after its path, and its embedder if it has one.
_FOLDER, _EMBEDDER = "folder:", " by "
# For `why`, which looks well beyond the passages that a search would show.
_MOST_LOOKED_UP = 50

Functions = Sequence[SearchFunction] | Mapping[str, SearchFunction]

# A search that hangs keeps its thread, so a source may have only this many under way.
_MOST_OVERDUE = 3


@dataclass(frozen=True)
class MemorySource:
    """A namespace's long-term memory as a source."""

    search_index: SearchIndex
    collection: str
    embedder: Embedder | None

    def __call__(self, search_request: SearchRequest, policy: RetrievalPolicy) -> list[Candidate]:
        close: list[tuple[Entry, float]] = []
        if self.embedder:
            entries = self.search_index.entries(self.collection)[-_MOST_EMBEDDED:]
            close += zip(
                entries, self.embedder.cosines(search_request.text, [entry.text for entry in entries]), strict=True
            )
        return _search_collection(self.search_index, self.collection, search_request, policy, close, _memory)


def _memory(entry: Entry) -> Candidate:
    status = memory_status(entry.fields.get("status", ""), entry.fields.get("by_user"))
    fields = metadata({key: entry.fields.get(key) for key in ("kind", "date")}) | {"status": [status]}
    authority: Authority = "evidence" if entry.fields.get("status") == "verified" else "metadata"
    return Candidate(MEMORY, entry.document, "", entry.text, fields, authority)


@dataclass(frozen=True)
class FunctionSource:
    """A user's search function as a source."""

    name: str
    search: SearchFunction
    embedder: Embedder | None
    authority: Authority

    def __call__(self, search_request: SearchRequest, policy: RetrievalPolicy) -> list[Candidate]:
        results = finished(self.search(copy.deepcopy(policy.query)))
        if isinstance(results, str | Mapping) or not isinstance(results, Iterable):
            raise TypeError(f"it must return a list of results, not a {type(results).__name__}")
        found = [self._candidate(*each) for each in enumerate(itertools.islice(results, _MOST_RESULTS), 1)]
        if not self.embedder:
            return found
        cosines = self.embedder.cosines(search_request.text, [each.text for each in found])
        return [each._replace(cosine=cosine) for each, cosine in zip(found, cosines, strict=True)]

    def _candidate(self, number: int, result: object) -> Candidate:
        fields = dict(result) if isinstance(result, Mapping) else {"text": result}
        if not isinstance(text := fields.pop("text", None), str):
            raise TypeError('each result must be a string, or a dict with a string under "text"')
        if page.is_page(text):
            text = "\n".join(page.text_lines(page.visible(text)))
        known = metadata(fields)
        document = known.get("url", [f"result {number}"])[0]
        return Candidate(self.name, document, "", mend(clipped(text, _LONGEST_RESULT)), known, self.authority)


def _search_collection(
    search_index: SearchIndex,
    collection: str,
    search_request: SearchRequest,
    policy: RetrievalPolicy,
    cosines: Sequence[tuple[Entry, float]],
    candidate: Callable[[Entry], Candidate],
) -> list[Candidate]:
    """Return a collection's candidates by words and by meaning.

    The search goes deeper while the policy refuses them.
    """
    for depth in _DEPTHS:
        entries = search_index.search(collection, search_request.keywords, depth)
        by_words, admitted = _sifted(map(candidate, entries), policy)
        if admitted >= policy.query.limit or len(entries) < depth:
            break
    close = sorted((each for each in cosines if each[1] >= CLOSE), key=lambda each: -each[1])[: _DEPTHS[-1]]
    by_meaning, _ = _sifted((candidate(entry)._replace(cosine=cosine) for entry, cosine in close), policy)
    found = by_words | by_meaning
    return [found[key] for key in fused([list(by_words), list(by_meaning)])]


def _sifted(candidates: Iterable[Candidate], policy: RetrievalPolicy) -> tuple[dict[tuple[str, ...], Candidate], int]:
    """Return the first few that the policy admits, with their number, and for the log the first few that it refuses."""
    kept: dict[tuple[str, ...], Candidate] = {}
    admitted = refused = 0
    for each in candidates:
        is_refused = policy.refusal(each) is not None
        admitted, refused = admitted + (not is_refused), refused + is_refused
        if not is_refused or refused <= _CANDIDATES:
            kept[each.document, each.heading, each.text] = each
        if admitted == _CANDIDATES:
            break
    return kept, admitted


class Folder:
    """A folder of documents as a source. Its passages live in the store's search index, and follow the files."""

    def __init__(self, path: str, search_index: SearchIndex, embedder: Embedder | None, authority: Authority) -> None:
        self._root, self.name = Path(path).expanduser().resolve(), _folder_name(path)
        self._search_index = search_index
        self._embedder = embedder
        self._authority = authority
        self._collection = mend(f"{_FOLDER}{self._root}" + (_EMBEDDER + embedder.name if embedder else ""))
        self._lock = threading.Lock()
        self._versions: dict[str, str] = {}
        self._checked = 0.0
        self._dense: tuple[list[Entry], Vectors] | None = None
        self._problems: dict[str, str] = {}
        try:
            self._refresh()
        except OSError as error:
            raise SettingsError(f"bad setting retrieval.folders: {error}") from None

    def problems(self) -> list[str]:
        """Return the files that were left out since this was last called, and why."""
        problems, self._problems = self._problems, {}
        return [f"{name!r} in {self.name} is not searched: {problem}" for name, problem in problems.items()]

    def __call__(self, search_request: SearchRequest, policy: RetrievalPolicy) -> list[Candidate]:
        with self._lock:
            if len(self._versions) <= _MANY_FILES or time.monotonic() > self._checked + _RECHECK_SECONDS:
                self._refresh()
            close = self._cosines(search_request)
        return _search_collection(
            self._search_index,
            self._collection,
            search_request,
            policy,
            close,
            partial(_folder_candidate, self.name, self._authority),
        )

    def _refresh(self) -> None:
        files = {mend(file.relative_to(self._root).as_posix()): file for file in self._files()}
        versions = {name: f"{(stat := file.stat()).st_size} {stat.st_mtime_ns}" for name, file in files.items()}
        if versions != self._versions or not self._checked:
            stored = self._search_index.versions(self._collection)
            gone = stored.keys() - versions.keys()
            for name, file in files.items():
                try:
                    if stored.get(name) != versions[name]:
                        self._search_index.put(self._collection, name, versions[name], self._entries(name, file))
                except (OSError, ValueError) as error:
                    self._problems[name] = str(error)
                    gone |= {name} & stored.keys()
            if gone:
                self._search_index.remove(self._collection, sorted(gone))
            self._versions, self._dense = versions, None
        self._checked = time.monotonic()

    def _files(self) -> Iterator[Path]:
        """Yield the documents, but neither hidden files nor links that lead out of the folder."""
        if not self._root.is_dir():
            raise NotADirectoryError(f"{self._root} is not a folder")
        for folder, inner, names in os.walk(self._root):
            inner[:] = sorted(name for name in inner if not name.startswith("."))
            for name in sorted(names):
                file = Path(folder, name)
                is_document = name.lower().endswith(documents.SUFFIXES) and not name.startswith(".") and file.is_file()
                if is_document and (not file.is_symlink() or file.resolve().is_relative_to(self._root)):
                    yield file

    def _entries(self, name: str, file: Path) -> list[Entry]:
        metadata, passages = documents.read(file)
        texts = [f"{metadata.get('title', [''])[0]}\n{heading}\n{text}" for heading, text in passages]
        if not self._embedder:
            return [Entry(name, text, {"metadata": metadata}) for text in texts]
        vectors = (base64.b64encode(vector.astype("<f2").tobytes()).decode() for vector in self._embedder(texts))
        return [
            Entry(name, text, {"metadata": metadata, "vector": vector})
            for text, vector in zip(texts, vectors, strict=True)
        ]

    def _cosines(self, search_request: SearchRequest) -> list[tuple[Entry, float]]:
        if not self._embedder:
            return []
        import numpy as np

        if self._dense is None:
            entries = self._search_index.entries(self._collection)
            packed = b"".join(base64.b64decode(entry.fields["vector"]) for entry in entries)
            self._dense = entries, np.frombuffer(packed, "<f2").astype(np.float32)
        (entries, vectors), wanted = self._dense, self._embedder([search_request.text])[0]
        return list(zip(entries, (vectors.reshape(-1, len(wanted)) @ wanted).tolist(), strict=True))


def _folder_name(path: str) -> str:
    return mend(Path(path).expanduser().resolve().name)


def search_folders(search_index: SearchIndex, names: set[str], text: str) -> Iterator[Candidate]:
    """Return the best matches in the folders with these names, as any context last indexed them, under no policy."""
    for collection in search_index.collections() if names else ():
        paths = (collection, collection.rpartition(_EMBEDDER)[0]) if collection.startswith(_FOLDER) else ()
        for name in names.intersection(Path(path).name for path in paths):
            for entry in search_index.search(collection, text, _MOST_LOOKED_UP):
                yield _folder_candidate(name, "evidence", entry)


def _folder_candidate(source: str, authority: Authority, entry: Entry) -> Candidate:
    _title, heading, text = entry.text.split("\n", 2)
    return Candidate(source, entry.document, heading, text, entry.fields["metadata"], authority)


class Answers(NamedTuple):
    """What the sources gave for one search: each one's candidates, or why it failed."""

    candidates: dict[str, list[Candidate]]
    failures: dict[str, str]
    warnings: list[str]


class SourceSet:
    """The sources of one context. They are asked all at once, so that a slow or broken one holds up nothing."""

    def __init__(
        self, settings: Settings, search_index: SearchIndex, functions: Functions = (), memory: str | None = None
    ) -> None:
        """Open the sources. `memory` is the name of the namespace's collection, if there is one."""
        self.settings = retrieval = settings.retrieval
        self.embedder = embedder = embedding.load(settings.embedder) if settings.embedder else None
        named = _named(functions)
        _check_names(
            settings, [CONVERSATION, MEMORY, *map(_folder_name, retrieval.folders), *(name for name, _ in named)]
        )
        self._folders = [
            Folder(path, search_index, embedder, retrieval.for_source(_folder_name(path)).authority or "evidence")
            for path in retrieval.folders
            if retrieval.allows(_folder_name(path))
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
        """The sources that the model may choose among; none if there is only the conversation."""
        outside = list(filter(self.settings.allows, self._sources))
        return [CONVERSATION, *outside] if outside and self.settings.allows(CONVERSATION) else outside

    def policy(self, search_request: SearchRequest, now: float, unasked: bool = False) -> RetrievalPolicy:
        """Return the policy for a search. With `unasked`, only the sources that allow automatic search are in it."""
        names = [
            name for name in (CONVERSATION, *self._sources) if not unasked or self.settings.for_source(name).unasked
        ]
        return RetrievalPolicy.of(self.settings, names, search_request.text, now)

    def ask(self, search_request: SearchRequest, policy: RetrievalPolicy) -> Answers:
        """Search the policy's sources, other than the conversation, and return their answers."""
        names = [name for name in policy.sources if name != CONVERSATION]
        asked = {name: started(partial(self._answer, name, search_request, policy)) for name in names}
        answers = {name: future.result() for name, future in asked.items()}
        failures = {name: answer for name, answer in answers.items() if isinstance(answer, str)}
        warnings = [f"the source {name} failed: {reason}" for name, reason in failures.items()]
        warnings += [problem for folder in self._folders for problem in folder.problems()]
        return Answers({name: each for name, each in answers.items() if isinstance(each, list)}, failures, warnings)

    def _answer(self, name: str, search_request: SearchRequest, policy: RetrievalPolicy) -> list[Candidate] | str:
        """Return the candidates, or why there are none. A source that hangs may hold only a few threads."""

        def search() -> list[Candidate]:
            try:
                return self._sources[name](search_request, policy)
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
    """Raise `SettingsError` if a source's name is used twice or unknown. A misspelt `deny` would deny nothing."""
    for name in names:
        if names.count(name) > 1:
            raise SettingsError(f"two sources are named {name!r}: rename the folder, or pass sources as a dict by name")
    retrieval = settings.retrieval
    for key, used in (("allow", retrieval.allow or ()), ("deny", retrieval.deny), ("sources", retrieval.sources)):
        refuse_unknown(used, names, f" under retrieval.{key}", "source")
