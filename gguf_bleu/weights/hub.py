"""A model repo on the Hub: its list of files, and which of them are on this machine."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from gguf_bleu import network, storage
from gguf_bleu.errors import InputError
from gguf_bleu.weights import other_tools, receipts

OTHERWISE = "give a local file"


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
            other_tools.snapshot(own, self.id, self.revision) for own in other_tools.hub_caches()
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

    def files(self) -> dict[str, int]:
        """Ask the Hub for each file's size."""
        from huggingface_hub import HfApi, RepoFile

        with network.reaching(self.id, OTHERWISE):
            tree = HfApi().list_repo_tree(self.id, revision=self.revision, recursive=True)
            listing = {entry.path: entry.size for entry in tree if isinstance(entry, RepoFile)}
        for name in listing:
            if name.startswith("/") or "\\" in name or ".." in PurePosixPath(name).parts:
                raise InputError(f"{self.id} lists the unsafe path {name!r}.\nUse another repo.")
        storage.remember("repos", [self.id, self.revision], listing)
        return listing


@dataclass(frozen=True)
class Remote:
    repo: Repo
    name: str
    size: int


@dataclass(frozen=True)
class Lent:
    """A file that the caller has, as a node of its cluster sees it."""

    name: str
    size: int
    read: Callable[[int], bytes] = field(compare=False)
    """Some of its bytes, from an offset on."""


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


def part_size(part: Part) -> int:
    if not isinstance(part, Path):
        return part.size
    return removed.size if (removed := receipts.of_removed(part)) else part.stat().st_size
