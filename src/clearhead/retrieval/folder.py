"""A folder of documents as a source. Its passages live in the store's search index, and follow the files."""

from __future__ import annotations

import base64
import os
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from clearhead.errors import SettingsError
from clearhead.journal.claims import Authority
from clearhead.journal.store import Entry, SearchIndex
from clearhead.retrieval import documents
from clearhead.retrieval.embedding import Embedder
from clearhead.retrieval.need import Need
from clearhead.retrieval.policy import Candidate, RetrievalPolicy
from clearhead.retrieval.sources import shelved
from clearhead.text import mend

if TYPE_CHECKING:
    from clearhead.retrieval.embedding import Vectors

# A folder of more files than this is checked for changes only now and then, and a smaller one at each search.
_MANY_FILES = 200
_RECHECK_SECONDS = 30
# A collection is named after its path, and its embedder if it has one.
_FOLDER, _EMBEDDER = "folder:", " by "
_MOST_LOOKED_UP = 50


class Folder:
    def __init__(self, path: str, search_index: SearchIndex, embedder: Embedder | None, authority: Authority) -> None:
        self._root, self.name = Path(path).expanduser().resolve(), name_of(path)
        self._search_index, self._embedder, self._authority = search_index, embedder, authority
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
        """The files that were left out since this was last called, and why."""
        problems, self._problems = self._problems, {}
        return [f"{name!r} in {self.name} is not searched: {problem}" for name, problem in problems.items()]

    def __call__(self, need: Need, policy: RetrievalPolicy) -> list[Candidate]:
        with self._lock:
            if len(self._versions) <= _MANY_FILES or time.monotonic() > self._checked + _RECHECK_SECONDS:
                self._refresh()
            close = self._cosines(need)
        return shelved(
            self._search_index, self._collection, need, policy, close, partial(_candidate, self.name, self._authority)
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
        """Neither hidden files, nor links that lead out of the folder."""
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

    def _cosines(self, need: Need) -> list[tuple[Entry, float]]:
        if not self._embedder:
            return []
        import numpy as np

        if self._dense is None:
            entries = self._search_index.entries(self._collection)
            packed = b"".join(base64.b64decode(entry.fields["vector"]) for entry in entries)
            self._dense = entries, np.frombuffer(packed, "<f2").astype(np.float32)
        (entries, vectors), wanted = self._dense, self._embedder([need.text])[0]
        return list(zip(entries, (vectors.reshape(-1, len(wanted)) @ wanted).tolist(), strict=True))


def name_of(path: str) -> str:
    return mend(Path(path).expanduser().resolve().name)


def looked_up(search_index: SearchIndex, names: set[str], text: str) -> Iterator[Candidate]:
    """The best matches in the folders with these names, as any context last indexed them, under no policy."""
    for collection in search_index.collections() if names else ():
        paths = (collection, collection.rpartition(_EMBEDDER)[0]) if collection.startswith(_FOLDER) else ()
        for name in names.intersection(Path(path).name for path in paths):
            for entry in search_index.search(collection, text, _MOST_LOOKED_UP):
                yield _candidate(name, "evidence", entry)


def _candidate(source: str, authority: Authority, entry: Entry) -> Candidate:
    _title, heading, text = entry.text.split("\n", 2)
    return Candidate(source, entry.document, heading, text, entry.fields["metadata"], authority)
