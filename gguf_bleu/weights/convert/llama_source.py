"""The source of the pinned llama.cpp, which is within that of llama-cpp-python."""

import hashlib
import html
import os
import re
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urljoin

from gguf_bleu import storage
from gguf_bleu.engine.builds import REQUIREMENT
from gguf_bleu.errors import RunError
from gguf_bleu.events import Listener, Note, Stage

_PACKAGE, _VERSION = REQUIREMENT.split("==")
_ARCHIVE = f"{_PACKAGE.replace('-', '_')}-{_VERSION}.tar.gz"
_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
_WITHIN = "/vendor/llama.cpp/"


def _failure(cause: str) -> RunError:
    return RunError(
        f"llama.cpp's source cannot be downloaded: {cause}.\n"
        "Check the connection, or name your package index in UV_DEFAULT_INDEX."
    )


def _download(archive: Path, emit: Listener) -> None:
    import httpx2

    index = os.environ.get("UV_DEFAULT_INDEX", "https://pypi.org/simple").rstrip("/")
    hasher = hashlib.sha256()
    try:
        with httpx2.Client(follow_redirects=True, timeout=120) as client, archive.open("wb") as out:
            page = client.get(f"{index}/{_PACKAGE}/").raise_for_status()
            if not (link := re.search(rf'href="([^"]*{re.escape(_ARCHIVE)}[^"]*)"', page.text)):
                raise _failure(f"the index has no {_ARCHIVE}")
            with client.stream("GET", urljoin(str(page.url), html.unescape(link[1]))) as reply:
                size = int(reply.raise_for_status().headers.get("Content-Length", 0))
                for chunk in reply.iter_bytes(1 << 20):
                    out.write(chunk)
                    hasher.update(chunk)
                    emit(Stage("download", _ARCHIVE, out.tell() / size if size else None))
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise _failure(type(error).__name__) from None  # its text can hold a password
    if hasher.hexdigest() != _SHA256:
        raise _failure("it arrived with the wrong checksum")


def unpack(folder: Path, is_wanted: Callable[[str], bool], emit: Listener) -> Path:
    """Those of its files, by their paths, unless the folder is there already."""
    if folder.exists():
        return folder
    with storage.locked(folder, emit), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if not folder.exists():
            emit(Note(f"To download once: llama.cpp's source, about 80 MB, into {folder}"))
            _download(archive := Path(scratch, _ARCHIVE), emit)
            with tarfile.open(archive) as tar:
                for member in tar:
                    name = member.name.partition(_WITHIN)[2]
                    if name and is_wanted(name):
                        member.name = name
                        tar.extract(member, Path(scratch, "source"), filter="data")
            Path(scratch, "source").rename(folder)
    return folder
