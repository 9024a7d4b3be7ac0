"""Fetching a file: resumable, verified, and joined on the way if it is published in byte splits.

`hf_hub_download` starts again from zero in a new process, which is too dear at 41 GB, and would
need the disk twice for a join. So the bytes go into a file that is kept here, and are hashed as they arrive.
"""

import hashlib
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from gguf_bleu import forecast, network, storage
from gguf_bleu.errors import RunError
from gguf_bleu.events import Listener, Stage
from gguf_bleu.weights import receipts, transfer
from gguf_bleu.weights.hub import OTHERWISE, File, Lent, Part, Remote, part_size

if TYPE_CHECKING:
    from hashlib import _Hash as Hasher

_LONGEST_HEADER = 32 << 20  # the largest vocabularies take about half of that


def opening(file: File) -> bytes:
    """Enough of its first bytes to hold its GGUF header."""
    part = file.parts[0] if file.parts else file.path
    if not isinstance(part, Remote):
        assert isinstance(part, Path)
        with part.open("rb") as local:
            return local.read(_LONGEST_HEADER)
    data = bytearray()
    arriving = transfer.chunks(part.url, 0, part.size, lambda count: None, uses_ranges=False)
    with network.reaching(f"{part.repo.id}/{part.name}", OTHERWISE), closing(arriving):
        for chunk in arriving:
            data += chunk
            if len(data) >= _LONGEST_HEADER:
                break
    return bytes(data)


def _draft(file: File) -> Path:
    return storage.beside(file.path, ".download")


def bytes_needed(file: File) -> int:
    had = _draft(file).stat().st_size if _draft(file).exists() else 0
    return 0 if file.is_here else max(0, file.size - had)


def _hasher(part: Remote, checksum: str) -> Hasher:
    """The Hub names large files by SHA-256, and small ones by their Git blob id."""
    return hashlib.sha1(b"blob %d\0" % part.size) if len(checksum) == 40 else hashlib.sha256()


def _hashing(chunks: Iterable[bytes], *hashers: Hasher) -> Iterator[bytes]:
    for chunk in chunks:
        for hasher in hashers:
            hasher.update(chunk)
        yield chunk


def _hash_stored(
    path: Path, start: int, length: int, part: Remote, emit: Listener, *hashers: Hasher
) -> None:
    chunks = storage.chunks(path, start, length, Stage("verify", part.name), emit)
    deque(_hashing(chunks, *hashers), maxlen=0)


def _matches(path: Path, start: int, part: Remote, checksum: str, emit: Listener) -> bool:
    _hash_stored(path, start, part.size, part, emit, hasher := _hasher(part, checksum))
    return hasher.hexdigest() == checksum


def _is_outdated(file: File, emit: Listener) -> bool:
    start = 0
    for part in file.parts:
        if isinstance(part, Remote) and not _matches(file.path, start, part, part.checksum(), emit):
            return True
        start += part_size(part)
    return False


def _receive(
    part: Remote,
    out: BinaryIO,
    start: int,
    checksum: str,
    whole: Hasher,
    emit: Listener,
    uses_ranges: bool,
) -> Hasher | None:
    """Like `_append`, but it tries only once. None if the part is not sound."""
    own = _hasher(part, checksum)
    whole = own if start == 0 and own.name == whole.name else whole.copy()
    hashers = {own, whole}
    had = min(out.seek(0, 2) - start, part.size)
    _hash_stored(Path(out.name), start, had, part, emit, *hashers)

    def report(count: int) -> None:
        emit(Stage("download", part.name, count / part.size))

    if had < part.size:
        report(had)
        began = time.monotonic()
        arriving = transfer.chunks(part.url, had, part.size, report, uses_ranges)
        with network.reaching(f"{part.repo.id}/{part.name}", OTHERWISE), closing(arriving):
            out.writelines(_hashing(arriving, *hashers))
        forecast.learn_download(part.size - had, time.monotonic() - began)
    return whole if own.hexdigest() == checksum else None


def _lent_chunks(part: Lent, emit: Listener) -> Iterator[bytes]:
    done = 0
    for chunk in part.chunks():
        emit(Stage("copy", part.name, done / max(1, part.size)))
        done += len(chunk)
        yield chunk
    if done != part.size:
        raise RunError(f"{part.name} changed while it was copied.\nRun the same command again.")


def _append(part: Part, draft: Path, start: int, whole: Hasher, emit: Listener) -> Hasher:
    """Complete the part that begins at byte `start` of the draft.

    `whole` has hashed the bytes before that. Gives a hasher that has had the part too.
    """
    size = part_size(part)
    with draft.open("rb+") as out:
        out.seek(start)
        if isinstance(part, Lent):
            out.writelines(_hashing(_lent_chunks(part, emit), whole))
            return whole
        if isinstance(part, Path):
            chunks = storage.chunks(part, 0, size, Stage("join", part.name), emit)
            out.writelines(_hashing(chunks, whole))
            return whole
        checksum = part.checksum()
        tries, uses_ranges = 0, True
        while tries < 2:  # the bytes kept from an earlier try may be of an older revision
            try:
                if received := _receive(part, out, start, checksum, whole, emit, uses_ranges):
                    return received
                tries += 1
            except transfer.RangesIgnoredError:
                if not uses_ranges:
                    tries += 1
                uses_ranges = False
            out.truncate(start)
    raise RunError(
        f"{part.name} arrived with the wrong checksum twice, and was discarded.\n"
        "Check any proxy or mirror (HF_ENDPOINT), then run the same command again."
    )


def fetch(file: File, emit: Listener, discarded_by: str | None = None) -> None:
    if file.is_here:
        return
    with storage.locked(file.path, emit):
        if not file.is_here:  # another command may have fetched it meanwhile
            _fetch(file, emit, discarded_by)


def refresh(file: File, emit: Listener) -> None:
    """Replace a file that is not what the Hub has. It stays until the new one is whole."""
    if not (file.is_remote and file.path.exists()):
        return
    with storage.locked(file.path, emit):
        if not file.is_here or _is_outdated(file, emit):
            _fetch(file, emit, None)


def _fetch(file: File, emit: Listener, discarded_by: str | None) -> None:
    receipts.require_replaceable(file.path)
    # The draft of a download is kept after a failure, so that the next command can resume it.
    drafting = nullcontext(_draft(file)) if file.is_remote else storage.draft_of(file.path)
    with drafting as draft:
        sha256 = _assemble(file, draft, emit)
        receipts.install(draft, file.path, discarded_by)
    storage.remember("sha256", storage.stamp([file.path]), sha256)


def _assemble(file: File, draft: Path, emit: Listener) -> str:
    """Gives the SHA-256 of the whole, so that it need not be read again."""
    draft.touch()
    start, whole = 0, hashlib.sha256()
    for part in file.parts:
        whole = _append(part, draft, start, whole, emit)
        start += part_size(part)
    with draft.open("rb+") as out:
        out.truncate(start)
    return whole.hexdigest()
