"""Fetching a file: resumable, verified, and joined on the way if it is published in byte splits.

`hf_hub_download` starts again from zero in a new process, which is too dear at 41 GB, and would
need the disk twice for a join. So the bytes go into a file that is kept here, and are hashed as they arrive.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

from gguf_bleu import forecast, network, storage
from gguf_bleu.errors import RunError
from gguf_bleu.events import Listener, Stage
from gguf_bleu.weights import receipts, transfer
from gguf_bleu.weights.hub import OTHERWISE, File, Lent, Part, Remote, part_size


def _draft(file: File) -> Path:
    return storage.beside(file.path, ".download")


def bytes_needed(file: File) -> int:
    had = _draft(file).stat().st_size if _draft(file).exists() else 0
    return max(0, file.size - had) if file.parts else 0


def _url(part: Remote) -> str:
    from huggingface_hub import hf_hub_url

    return hf_hub_url(part.repo.id, part.name, revision=part.repo.revision)


def _checksum(part: Remote) -> str:
    from huggingface_hub import get_hf_file_metadata

    with network.reaching(f"{part.repo.id}/{part.name}", OTHERWISE):
        return get_hf_file_metadata(_url(part), retry_on_errors=True).etag or ""


def _hashed(
    path: Path, start: int, length: int, part: Remote, checksum: str, emit: Listener
) -> Any:
    """The Hub names large files by SHA-256, and small ones by their Git blob id."""
    hasher = hashlib.sha1(b"blob %d\0" % part.size) if len(checksum) == 40 else hashlib.sha256()
    for chunk in storage.chunks(path, start, length, Stage("verify", part.name), emit):
        hasher.update(chunk)
    return hasher


def _matches(path: Path, start: int, part: Remote, checksum: str, emit: Listener) -> bool:
    return bool(_hashed(path, start, part.size, part, checksum, emit).hexdigest() == checksum)


def discard_if_outdated(file: File, emit: Listener) -> None:
    """Delete the file on disk unless it is what the Hub has."""
    start = 0
    for part in file.parts if file.path.exists() else ():
        if isinstance(part, Remote) and not _matches(file.path, start, part, _checksum(part), emit):
            file.path.unlink()
            return
        start += part_size(part)


def _receive(
    part: Remote, out: BinaryIO, start: int, checksum: str, emit: Listener, uses_ranges: bool
) -> bool:
    """Complete the part that begins at byte `start`, and tell whether it is sound."""
    had = min(out.seek(0, 2) - start, part.size)
    hasher = _hashed(Path(out.name), start, had, part, checksum, emit)

    def report(count: int) -> None:
        emit(Stage("download", part.name, count / part.size))

    if had < part.size:
        report(had)
        began = time.monotonic()
        arriving = transfer.chunks(_url(part), had, part.size, report, uses_ranges)
        with network.reaching(f"{part.repo.id}/{part.name}", OTHERWISE), closing(arriving):
            for chunk in arriving:
                out.write(chunk)
                hasher.update(chunk)
        forecast.learn_download(part.size - had, time.monotonic() - began)
    return bool(hasher.hexdigest() == checksum)


def _lent_chunks(part: Lent, emit: Listener) -> Iterator[bytes]:
    done = 0
    while done < part.size:
        emit(Stage("copy", part.name, done / part.size))
        if not (chunk := part.read(done)):
            raise RunError(f"{part.name} changed while it was copied.\nRun the same command again.")
        done += len(chunk)
        yield chunk


def _append(part: Part, draft: Path, start: int, emit: Listener) -> str | None:
    """Complete the part that begins at byte `start` of the draft. Gives its checksum, if any."""
    size = part_size(part)
    with draft.open("rb+") as out:
        out.seek(start)
        if isinstance(part, Lent):
            out.writelines(_lent_chunks(part, emit))
            return None
        if isinstance(part, Path):
            out.writelines(storage.chunks(part, 0, size, Stage("join", part.name), emit))
            return None
        checksum = _checksum(part)
        tries, uses_ranges = 0, True
        while tries < 2:  # the bytes kept from an earlier try may be of an older revision
            try:
                if _receive(part, out, start, checksum, emit, uses_ranges):
                    return checksum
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


def fetch(file: File, emit: Listener, is_temporary: bool = False) -> None:
    before = storage.stamp(filter(Path.exists, [file.path]))
    if not file.parts or (before and file.path.stat().st_size == file.size):
        return
    with storage.locked(file.path, emit):
        if storage.stamp(filter(Path.exists, [file.path])) != before:
            return  # another command fetched it meanwhile
        if any(isinstance(part, Remote) for part in file.parts):
            checksums = _assemble(file, _draft(file), emit)
            receipts.write(file.path, _draft(file), is_temporary)
            storage.publish(_draft(file), file.path)
        else:
            with storage.drafting(file.path) as draft:
                checksums = _assemble(file, draft, emit)
                receipts.write(file.path, draft, is_temporary)
        if len(checksums) == 1 and len(checksums[0] or "") == 64:
            storage.remember("sha256", storage.stamp([file.path]), checksums[0])


def _assemble(file: File, draft: Path, emit: Listener) -> list[str | None]:
    draft.touch()
    start, checksums = 0, []
    for part in file.parts:
        checksums.append(_append(part, draft, start, emit))
        start += part_size(part)
    with draft.open("rb+") as out:
        out.truncate(start)
    return checksums
