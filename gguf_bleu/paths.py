"""Paths as callers give them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from gguf_bleu.errors import InputError

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]
_URL = re.compile(r"(?is)(\w+://|(?=(?:www\.)?(?:huggingface|hf)\.co/))(?:[^/?#]*@)?([^?#]*).*")
_SERVER = re.compile(
    r"(?is)https?://(?!(?:www\.)?(?:huggingface|hf)\.co/)[^?#]*/v\d+\w*(?:/\w+)?/?"
)


def is_server(text: str) -> bool:
    """The address of an OpenAI-compatible API ends in its version, and may add `#` and a model."""
    return bool(_SERVER.fullmatch(re.split("[?#]", text)[0]))


def as_path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise InputError(f"{repr(given)[:60]} is not a path.\nGive a str or a Path.")
    return Path(os.path.expanduser(given))


def without_credentials(text: str) -> str:
    """A URL without its user, password and query, which can hold a token. Other text stays as it is."""
    if not (match := _URL.fullmatch(text.strip())):
        return text
    _, mark, model = text.strip().partition("#")
    address = match[1] + match[2]
    return address + mark + model if is_server(address) else address


def impersonal(text: str) -> str:
    """A path without the user's name, for what is passed on. Other text stays as it is."""
    if not os.path.isabs(text):
        return text
    for folder, name in ((Path.cwd(), "."), (Path.home(), "~")):
        if folder != folder.parent and Path(text).is_relative_to(folder):
            return os.path.join(name, Path(text).relative_to(folder))
    return text


def as_paths(given: Paths) -> list[Path]:
    return list(map(as_path, [given] if isinstance(given, str | os.PathLike) else given))
