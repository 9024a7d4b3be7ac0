"""A model repo on the Hub: its list of files, and which of them are on this machine."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gguf_bleu import network, storage
from gguf_bleu.errors import InputError

OTHERWISE = "give a local file"


@dataclass(frozen=True)
class Repo:
    id: str
    revision: str = "main"

    def folder(self, models: Path) -> Path:
        branch = "" if self.revision == "main" else "@" + self.revision.replace("/", "--")
        return models / f"{self.id}{branch}"

    def in_hub_cache(self, name: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(self.id, name, revision=self.revision)
        return Path(found) if isinstance(found, str) else None

    def _snapshot(self) -> Path | None:
        """Its folder in the Hub's cache, however few of its files are there."""
        from huggingface_hub import snapshot_download
        from huggingface_hub.errors import LocalEntryNotFoundError

        try:
            folder = snapshot_download(
                self.id, revision=self.revision, local_files_only=True, allow_patterns=[]
            )
        except (LocalEntryNotFoundError, ValueError):
            return None
        return Path(folder)

    def remembered_files(self) -> dict[str, int] | None:
        listing: dict[str, int] | None = storage.recall("repos", [self.id, self.revision])
        return listing

    def local_files(self, models: Path) -> dict[str, int]:
        folders = filter(None, [self._snapshot(), self.folder(models)])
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
class File:
    """A file that a model needs. Its parts, one after another, are its bytes."""

    path: Path
    parts: tuple[Remote | Path, ...] = ()
    """Empty if the file is there already."""

    @property
    def size(self) -> int:
        return sum(part_size(part) for part in self.parts or [self.path])


def part_size(part: Remote | Path) -> int:
    return part.size if isinstance(part, Remote) else part.stat().st_size
