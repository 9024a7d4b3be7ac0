"""Paths as callers give them."""

import os
from collections.abc import Iterable
from pathlib import Path

from gguf_bleu.errors import InputError

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


def as_path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise InputError(f"{repr(given)[:60]} is not a path.\nGive a str or a Path.")
    return Path(os.path.expanduser(given))


def as_paths(given: Paths) -> list[Path]:
    return list(map(as_path, [given] if isinstance(given, str | os.PathLike) else given))
