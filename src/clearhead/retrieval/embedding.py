"""Turn texts into vectors with a sentence model in ONNX form. It needs the `embed` extra."""

from __future__ import annotations

import functools
import threading
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from clearhead.errors import SettingsError
from clearhead.text import mend

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vectors = NDArray[np.float32]

CLOSE = 0.35
"""The cosine from which a text counts as being about a query. It suits the MiniLM models."""

_T = TypeVar("_T")
# The k of reciprocal rank fusion. It is below the usual 60, so that the top of each ranking counts for more.
_RANK_OFFSET = 10
_TOKENIZER, _MODEL = "tokenizer.json", "onnx/model.onnx"
# The MiniLM models read no further, so the rest of a long text is not even tokenised.
_MOST_TOKENS = 256
_MOST_CHARACTERS = 2_000
# These bound memory: the kept vectors take about 15 MB with a MiniLM model.
_MOST_CACHED = 10_000
_BATCH = 16


@functools.cache
def load(name_or_folder: str) -> Embedder:
    """Return the embedder from a folder on this machine, else from the Hugging Face hub, which is downloaded once."""
    try:
        return Embedder(name_or_folder)
    except ImportError as error:
        raise SettingsError(
            f'the setting embedder needs the extra embed ({error}): in a clone of Clearhead, pip install ".[embed]"'
        ) from None
    except Exception as error:  # the three libraries share no base class of errors
        raise SettingsError(
            f"cannot load the embedder {name_or_folder!r}, which must have {_TOKENIZER} and {_MODEL}: {error}"
        ) from error


class Embedder:
    """A sentence model that turns texts into vectors. Threads may share one."""

    def __init__(self, name: str) -> None:
        import onnxruntime
        from tokenizers import Padding, Tokenizer, Truncation

        self.name = name
        tokenizer = Tokenizer.from_file(_file(name, _TOKENIZER))
        tokenizer.truncation, tokenizer.padding = Truncation(_MOST_TOKENS), Padding()
        self._tokenizer = tokenizer.compile()
        self._session = onnxruntime.InferenceSession(_file(name, _MODEL), providers=["CPUExecutionProvider"])
        self._cache: OrderedDict[str, Vectors] = OrderedDict()
        self._lock = threading.Lock()
        self._width = self._embed([""]).shape[1]

    def __call__(self, texts: Sequence[str]) -> Vectors:
        """Return a row of length 1 for each text, so that a dot product is a cosine.

        A long text counts by its start.
        """
        import numpy as np

        keys = [mend(text[:_MOST_CHARACTERS]) for text in texts]
        with self._lock:
            vectors = {key: self._cache[key] for key in keys if key in self._cache}
        # Texts of like length share a batch, since each is padded to the longest.
        new = sorted(set(keys) - vectors.keys(), key=lambda key: (len(key), key))
        for start in range(0, len(new), _BATCH):
            batch = new[start : start + _BATCH]
            vectors.update(zip(batch, self._embed(batch), strict=True))
        with self._lock:
            for key, vector in vectors.items():
                self._cache[key] = vector
                self._cache.move_to_end(key)
            while len(self._cache) > _MOST_CACHED:
                self._cache.popitem(last=False)
        return np.array([vectors[key] for key in keys], np.float32).reshape(len(keys), self._width)

    def cosines(self, query: str, texts: Sequence[str]) -> list[float]:
        """Return how close in meaning each text is to the query."""
        return [float(cosine) for cosine in self(texts) @ self([query])[0]]

    def _embed(self, texts: list[str]) -> Vectors:
        import numpy as np

        encoded = self._tokenizer.encode_batch(texts)
        ids = np.array([each.ids for each in encoded], np.int64)
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {each.name: inputs[each.name] for each in self._session.get_inputs()})[0]
        sums = (states * mask[:, :, None].astype(np.float32)).sum(axis=1)
        vectors: Vectors = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-9)
        return vectors


def fused(rankings: Sequence[Sequence[_T]]) -> list[_T]:
    """Return one order from several whose scores cannot be compared, by the sum of reciprocal ranks."""
    scores: dict[_T, float] = {}
    for ranking in rankings:
        for rank, item in enumerate(ranking):
            scores[item] = scores.get(item, 0) + 1 / (_RANK_OFFSET + rank)
    return sorted(scores, key=lambda item: -scores[item])


def _file(name: str, file: str) -> str:
    if (folder := Path(name).expanduser()).is_dir():
        return str(folder / file)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, file)
    return cached if isinstance(cached, str) else hf_hub_download(name, file)
