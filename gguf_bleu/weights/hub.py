"""A model repo on the Hub: its list of files, and which of them are on this machine."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from gguf_bleu import network, other_tools, storage
from gguf_bleu.errors import InputError, RunError
from gguf_bleu.events import Listener, Note
from gguf_bleu.weights import receipts

if TYPE_CHECKING:
    from huggingface_hub import RepoFile

OTHERWISE = "give a local file"
_CHECKSUM = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")


@dataclass(frozen=True)
class Repo:
    id: str
    revision: str = "main"

    def __str__(self) -> str:
        return self.id if self.revision == "main" else f"{self.id}@{self.revision}"

    def folder(self, models: Path) -> Path:
        branch = "" if self.revision == "main" else "@" + self.revision.replace("/", "--")
        return models / f"{self.id}{branch}"

    def _other_folders(self) -> list[Path]:
        """Those in which other tools keep its files."""
        snapshots = (
            other_tools.snapshot(cache, self.id, self.revision)
            for cache in other_tools.hub_caches()
        )
        studios = other_tools.lm_studio() if self.revision == "main" else []
        return [*filter(None, snapshots), *(folder / self.id for folder in studios)]

    def copies(self, name: str) -> list[Path]:
        """Where another tool may have put that file."""
        flat = other_tools.llama_cpp() / f"{self.id}/{name}".replace("/", "_")
        is_main = self.revision == "main"
        return [*(folder / name for folder in self._other_folders()), *([flat] if is_main else [])]

    def remembered_files(self) -> dict[str, int] | None:
        listing: dict[str, int] | None = storage.recall("repos", [self.id, self.revision])
        return listing

    def local_files(self, models: Path) -> dict[str, int]:
        folders = [*self._other_folders(), self.folder(models)]
        files = ((path.relative_to(f), path) for f in folders for path in f.rglob("[!.]*"))
        return {name.as_posix(): path.stat().st_size for name, path in files if path.is_file()}

    def entries(self) -> dict[str, RepoFile]:
        """Ask the Hub what it has now."""
        from huggingface_hub import HfApi, RepoFile

        with network.reaching(self.id, OTHERWISE):
            tree = HfApi().list_repo_tree(self.id, revision=self.revision, recursive=True)
            entries = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}
        for name in entries:
            if name.startswith("/") or "\\" in name or ".." in PurePosixPath(name).parts:
                raise InputError(f"{self.id} lists the unsafe path {name!r}.\nUse another repo.")
        return entries

    def files(self) -> dict[str, int]:
        """Ask the Hub for each file's size, and remember the answer."""
        listing = {name: entry.size for name, entry in self.entries().items()}
        storage.remember("repos", [self.id, self.revision], listing)
        return listing


class ModelChangedError(RunError):
    """A model is no longer what it was when the command looked it up."""

    def __init__(self, name: str, repo: Repo | None = None) -> None:
        super().__init__(name, repo)
        self.name, self.repo = name, repo

    def __str__(self) -> str:
        return f"{self.name} has changed since it was looked up.\nRun the same command again."


def following_changes[R](work: Callable[[], R], emit: Listener) -> R:
    """Begin the work again for each model that has changed. What it has finished is stored."""
    changed = set()
    while True:
        try:
            return work()
        except ModelChangedError as error:
            if error.name in changed:
                raise
            changed.add(error.name)
            emit(Note(f"{error.name} has changed since it was last used. The new one is taken."))
            if error.repo:
                error.repo.files()


@dataclass(frozen=True)
class Remote:
    repo: Repo
    name: str
    size: int

    @property
    def url(self) -> str:
        from huggingface_hub import hf_hub_url

        return hf_hub_url(self.repo.id, self.name, revision=self.repo.revision)

    def checksum(self) -> str:
        """The SHA-256 of a large file, or the Git blob id of a small one."""
        from huggingface_hub import constants, get_hf_file_metadata

        entry = self.repo.entries().get(self.name)
        if not entry or entry.size != self.size:
            raise ModelChangedError(f"{self.repo}/{self.name}", self.repo)
        if entry.lfs:
            return entry.lfs.sha256
        # A mirror can list a large file as a small one, or give an ETag of its own.
        with network.reaching(f"{self.repo.id}/{self.name}", OTHERWISE):
            timeout = constants.HF_HUB_ETAG_TIMEOUT
            etag = get_hf_file_metadata(self.url, timeout=timeout, retry_on_errors=True).etag or ""
        return etag if _CHECKSUM.fullmatch(etag) else entry.blob_id


@dataclass(frozen=True)
class Lent:
    """A file that the caller has, as a node of its cluster sees it."""

    name: str
    size: int
    chunks: Callable[[], Iterable[bytes]] = field(compare=False)


Part = Remote | Lent | Path


@dataclass(frozen=True)
class File:
    """A file that a model needs. Its parts, one after another, are its bytes."""

    path: Path
    parts: tuple[Part, ...] = ()
    """Empty if the file is there already."""

    @property
    def size(self) -> int:
        return sum(part_size(part) for part in self.parts or [self.path])

    @property
    def is_here(self) -> bool:
        """It was there from the start, or has been fetched since."""
        return not self.parts or has_size(self.path, self.size)

    @property
    def is_remote(self) -> bool:
        return any(isinstance(part, Remote) for part in self.parts)


def has_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size


def part_size(part: Part) -> int:
    if not isinstance(part, Path):
        return part.size
    return removed.size if (removed := receipts.of_removed(part)) else part.stat().st_size
