"""Arrays in the cache. As JSON, a large one would take as long to read as to compute."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gguf_bleu import storage


def recall(kind: str, key: object) -> NDArray[Any] | None:
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(storage.cache_file(kind, key, ".npy")))
    return None


def remember(kind: str, key: object, values: NDArray[Any]) -> None:
    np.save(content := io.BytesIO(), values)
    with suppress(OSError):
        storage.write(storage.cache_file(kind, key, ".npy"), content.getvalue())
