"""Which files gguf-bleu has put into the models folder. Only those are ever removed.

A receipt outlives its file, with what identifies that file's stored runs.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from gguf_bleu import storage
from gguf_bleu.events import Listener


class Receipt(msgspec.Struct):
    size: int
    modified: int
    is_temporary: bool = False
    """It was fetched under `--discard`."""
    origins: list[str] = msgspec.field(default_factory=list)
    """The names of what it was made from."""
    sha256: str | None = None
    facts: dict[str, Any] | None = None


def _path(file: Path) -> Path:
    return storage.beside(file, ".receipt")


def _read(file: Path) -> Receipt | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_path(file).read_bytes(), type=Receipt)
    return None


def _save(file: Path, receipt: Receipt) -> None:
    storage.write(_path(file), msgspec.json.encode(receipt))


def write(file: Path, draft: Path, is_temporary: bool, origins: Iterable[str] = ()) -> None:
    """Before the finished draft takes the file's name."""
    stat = draft.stat()
    _save(file, Receipt(stat.st_size, int(stat.st_mtime), is_temporary, list(origins)))


def of_present(file: Path) -> Receipt | None:
    """None if the user has put it there, or has replaced it since."""
    if not ((receipt := _read(file)) and file.is_file()) or file.is_symlink():
        return None
    stat = file.stat()
    return (
        receipt if (receipt.size, receipt.modified) == (stat.st_size, int(stat.st_mtime)) else None
    )


def of_removed(file: Path) -> Receipt | None:
    receipt = None if file.exists() else _read(file)
    return receipt if receipt and receipt.sha256 else None


def keep(file: Path) -> None:
    if (receipt := of_present(file)) and receipt.is_temporary:
        _save(file, msgspec.structs.replace(receipt, is_temporary=False))


def sha256(file: Path, emit: Listener) -> str:
    return str(receipt.sha256) if (receipt := of_removed(file)) else storage.sha256(file, emit)


def remove(file: Path, facts: dict[str, Any] | None, emit: Listener) -> int:
    """Gives the bytes that it has freed."""
    with storage.locked(file, emit):
        if not (receipt := of_present(file)):
            return 0
        _save(file, msgspec.structs.replace(receipt, sha256=sha256(file, emit), facts=facts))
        file.unlink()
    return receipt.size
