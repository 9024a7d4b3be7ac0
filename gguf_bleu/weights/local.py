"""Every model on this machine: in the models folder, and where other tools keep theirs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gguf_bleu import other_tools
from gguf_bleu.errors import Error
from gguf_bleu.weights import checkpoint_files, ollama, published

OURS, OLLAMA = "models folder", "Ollama"


@dataclass(frozen=True)
class LocalModel:
    store: str
    name: str
    """One that works as MODEL."""
    family: str
    """Its own, without a repo's."""
    level: str | None
    path: Path
    """Its first file, or a checkpoint's folder."""


def _in_folder(store: str, folder: Path, repo: str | None) -> Iterator[LocalModel]:
    paths = folder.rglob("[!.]*") if repo else folder.glob("[!.]*")
    names = [path.relative_to(folder).as_posix() for path in paths if path.is_file()]
    found = published.models(names) if repo else published.every_file(names)
    is_one_model = len({entry.name for entry in found}) == 1
    for entry in found:
        first = entry.files[min(entry.files)][0]
        name = (repo if is_one_model else f"{repo}/{entry.key}") if repo else entry.name
        yield LocalModel(store, name, entry.name, entry.level, folder / first)
    if repo and store == OURS and checkpoint_files.is_among(names):
        yield LocalModel(store, repo, folder.name, None, folder)


def _in_repo_folders(store: str, root: Path) -> Iterator[LocalModel]:
    for folder in sorted(root.glob("[!.]*/[!.]*/")):
        yield from _in_folder(store, folder, folder.relative_to(root).as_posix())


def _in_ollama() -> Iterator[LocalModel]:
    for installed in ollama.installed():
        try:
            yield LocalModel(OLLAMA, installed.full_name, installed.name, None, installed.blob)
        except Error:  # one in the cloud has no file
            continue


def in_models_folder(models: Path) -> Iterator[LocalModel]:
    for folder in (models, *sorted(models.glob("[!.]*/"))):
        yield from _in_folder(OURS, folder, None)
    yield from _in_repo_folders(OURS, models)


def everywhere(models: Path) -> Iterator[LocalModel]:
    yield from in_models_folder(models)
    yield from _in_ollama()
    for root in other_tools.lm_studio():
        yield from _in_repo_folders("LM Studio", root)
    yield from _in_folder("llama.cpp", other_tools.llama_cpp(), None)
    for cache in other_tools.hub_caches():
        for repo, snapshot in other_tools.cached_repos(cache):
            yield from _in_folder("Hugging Face cache", snapshot, repo)
