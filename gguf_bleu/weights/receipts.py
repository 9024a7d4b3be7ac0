"""The only code that puts a model file in place, replaces one or deletes one.

Each file that gguf-bleu puts into the models folder gets a receipt. A file with no receipt, or one
that has changed since, is the user's, and is never touched. A receipt stays when its file is
removed, and then holds what identifies that file's stored runs.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from gguf_bleu import storage
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener


class Receipt(msgspec.Struct):
    size: int
    modified: float
    discarded_by: str | None = None
    """The command that got the file under `--discard`. No other command discards it."""
    origins: list[str] = msgspec.field(default_factory=list)
    """The names of what it was made from."""
    sha256: str | None = None
    """Set when the file is removed."""
    facts: dict[str, Any] | None = None


def _read(file: Path) -> Receipt | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(storage.receipt_of(file).read_bytes(), type=Receipt)
    return None


def _save(file: Path, receipt: Receipt) -> None:
    storage.write(storage.receipt_of(file), msgspec.json.encode(receipt))


def of_present(file: Path) -> Receipt | None:
    """None if the user has put it there, or has changed it since."""
    receipt = _read(file)
    if not receipt or receipt.sha256 or not file.is_file() or file.is_symlink():
        return None
    stat = file.stat()
    # Some file systems keep only whole seconds, and so do the receipts of 0.2.0.
    is_same_time = receipt.modified in (stat.st_mtime, int(stat.st_mtime))
    return receipt if is_same_time and receipt.size == stat.st_size else None


def of_removed(file: Path) -> Receipt | None:
    receipt = None if file.exists() else _read(file)
    return receipt if receipt and receipt.sha256 else None


def sha256(file: Path, emit: Listener) -> str:
    return str(receipt.sha256) if (receipt := of_removed(file)) else storage.sha256(file, emit)


def are_hashed(files: Iterable[Path]) -> bool:
    """`sha256` would not have to read any of them."""
    return all(storage.is_hashed(file) if file.exists() else of_removed(file) for file in files)


def require_replaceable(file: Path) -> None:
    if os.path.lexists(file) and not of_present(file):
        raise InputError(
            f"{file} is in the way, and is left as it is: gguf-bleu did not put it there, or it has "
            "been changed since.\nMove or delete it to get the published file, or give its path as "
            "MODEL to use it."
        )


def install(
    draft: Path, file: Path, discarded_by: str | None = None, origins: Iterable[str] = ()
) -> None:
    """Give a finished draft the file's name. The caller holds the file's lock."""
    require_replaceable(file)
    if file.exists():
        discarded_by = None  # it takes the place of a file that an earlier command has kept
    storage.sync(draft)
    stat = draft.stat()
    _save(file, Receipt(stat.st_size, stat.st_mtime, discarded_by, list(origins)))
    draft.replace(file)


def keep(file: Path) -> None:
    """From now on, `--discard` does not remove it."""
    if (receipt := of_present(file)) and receipt.discarded_by:
        _save(file, msgspec.structs.replace(receipt, discarded_by=None))


def remove(file: Path, facts: dict[str, Any] | None, emit: Listener) -> int:
    """Gives the bytes that it has freed."""
    with storage.locked(file, emit):
        if not (receipt := of_present(file)):
            return 0
        _save(file, msgspec.structs.replace(receipt, sha256=sha256(file, emit), facts=facts))
        file.unlink()
    return receipt.size
