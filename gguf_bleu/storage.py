"""Where files live, and how they appear whole or not at all."""

import hashlib
import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from gguf_bleu.errors import BusyError, InputError
from gguf_bleu.events import Listener, Note, Stage, ignore
from gguf_bleu.paths import PathLike, as_path
from gguf_bleu.text import size
from gguf_bleu.version import __version__

_UNFINISHED = ".unfinished"
_RESUMABLE = ".resumable"
_RESUMABLE_SECONDS = 7 * 24 * 3600
_CHUNK = 1 << 22
_WAIT_SECONDS = 0.5


def _folder(variable: str) -> Path | None:
    return Path(value).expanduser() if (value := os.environ.get(variable)) else None


def home() -> Path:
    return _folder("GGUF_BLEU_HOME") or platformdirs.user_data_path("gguf-bleu")


def runs_dir() -> Path:
    return home() / "runs"


def models_dir(given: PathLike | None = None) -> Path:
    if chosen := as_path(given) if given else _folder("GGUF_BLEU_MODELS"):
        return chosen
    local = Path("models")
    return local if local.is_dir() else platformdirs.user_cache_path("gguf-bleu") / "models"


def require_room(models: Path, needed: int) -> None:
    folder = models.absolute()
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if needed > free:
        raise InputError(
            f"{models} has {size(free)} free, and {size(needed)} are needed.\n"
            "Free some space, name another disk with --models-dir, or add --discard."
        )


def digest(value: object) -> str:
    """The SHA-256 of a value's canonical JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def stamp(paths: Iterable[Path]) -> list[object]:
    """A value that changes whenever one of the files is written or replaced."""
    stats = ((path.resolve(), path.stat()) for path in paths)
    return [(str(p), s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns) for p, s in stats]


def cache_file(kind: str, key: object, ending: str = ".json") -> Path:
    return home() / "cache" / kind / f"{digest([__version__, key])[:32]}{ending}"


def recall(kind: str, key: object) -> Any:
    try:
        return json.loads(cache_file(kind, key).read_bytes())
    except OSError, ValueError:
        return None


def remember(kind: str, key: object, value: object) -> None:
    # A cache that cannot be written costs only time.
    with suppress(OSError):
        write(cache_file(kind, key), json.dumps(value).encode())


def cached(kind: str, key: object, compute: Callable[[], Any]) -> Any:
    if (value := recall(kind, key)) is None:
        value = compute()
        remember(kind, key, value)
    return value


def chunks(path: Path, start: int, length: int, stage: Stage, emit: Listener) -> Iterator[bytes]:
    """Read part of a large file, and report how far that is."""
    with path.open("rb") as file:
        file.seek(start)
        for done in range(0, length, _CHUNK):
            if length > 50 * _CHUNK:
                emit(Stage(stage.name, stage.subject, done / length))
            yield file.read(min(_CHUNK, length - done))


def is_hashed(path: Path) -> bool:
    return recall("sha256", stamp([path])) is not None


def sha256(path: Path, emit: Listener = ignore) -> str:
    def compute() -> str:
        hasher = hashlib.sha256()
        with ThreadPoolExecutor(1) as background:  # it hashes one chunk while the next is read
            hashing = background.submit(hasher.update, b"")
            for chunk in chunks(path, 0, path.stat().st_size, Stage("verify", path.name), emit):
                hashing.result()
                hashing = background.submit(hasher.update, chunk)
        return hasher.hexdigest()

    return str(cached("sha256", stamp([path]), compute))


def beside(path: Path, ending: str) -> Path:
    return path.with_name(f".{path.name}{ending}")


def work_folder_of(path: Path) -> Path:
    """For the work towards a file that a later command can go on with."""
    return beside(path, _RESUMABLE)


def remove_work_folder_of(path: Path) -> None:
    shutil.rmtree(work_folder_of(path), ignore_errors=True)


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*"))


def receipt_of(model_file: Path) -> Path:
    return beside(model_file, ".receipt")


@contextmanager
def locked(
    path: Path,
    emit: Listener = ignore,
    wait: bool = True,
    while_waiting: Callable[[], None] = lambda: None,
) -> Iterator[None]:
    """Keep other commands away from a path. The system frees the lock if its holder dies."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(beside(path, ".lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise BusyError(
                f"Another gguf-bleu is working on {path.name}.\nStop it first."
            ) from None
        emit(Note(f"Waiting for another gguf-bleu that is working on {path.name}."))
    while not lock.is_locked:
        while_waiting()
        emit(Stage("wait", f"for {path.name}"))  # either may raise, to end the wait
        with suppress(Timeout):
            lock.acquire(timeout=_WAIT_SECONDS)
    try:
        yield
    finally:
        lock.release()


def sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def draft_of(path: Path, ending: str = _UNFINISHED) -> Iterator[Path]:
    """Give a hidden name beside `path` to write to. What is left under it afterwards is deleted."""
    draft = beside(path, ending)
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def drafting(path: Path, ending: str = _UNFINISHED) -> Iterator[Path]:
    """Give a draft that becomes `path` if all goes well. Model files go through `receipts`."""
    with draft_of(path, ending) as draft:
        yield draft
        sync(draft)
        draft.replace(path)


def standard_stream(path: Path) -> int | None:
    """1 or 2 if that is where standard output or error goes, as with /dev/stdout."""
    for number in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(number)) and str(path) != os.devnull:
                return number
    return None


def write(path: Path, content: bytes) -> None:
    # A pipe or a device must not be replaced, nor a file that the shell has open.
    if (stream := standard_stream(path)) or (path.exists() and not path.is_file()):
        with open(os.dup(stream) if stream else path, "wb") as out:
            out.write(content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = f".{threading.get_native_id()}"
    with drafting(path.resolve(), writer) as draft, draft.open("wb") as out:
        if path.exists():
            shutil.copymode(path, draft)  # first, since the content may be private
        out.write(content)


def sweep(folder: Path) -> None:
    """Delete the drafts of commands that were killed before they could, and work left for a week."""
    for work in folder.glob(f".*{_RESUMABLE}"):
        with suppress(BusyError, OSError):
            if time.time() - work.stat().st_mtime > _RESUMABLE_SECONDS:
                with locked(folder / work.stem[1:], wait=False):
                    shutil.rmtree(work)
    for draft in folder.glob(f".*{_UNFINISHED}"):
        with suppress(BusyError, OSError), locked(folder / draft.stem[1:], wait=False):
            draft.unlink()
