"""Every form of MODEL: a path, a catalogue name, a Hub repo or file, or a URL."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gguf_bleu import storage
from gguf_bleu.errors import Error, InputError, RunError
from gguf_bleu.text import listed, nearest
from gguf_bleu.weights import catalogue, levels, model
from gguf_bleu.weights.hub import File, Remote, Repo
from gguf_bleu.weights.listing import source_among
from gguf_bleu.weights.sources import BYTE_SPLIT, Source, WeightOptions, stem

_REPO = re.compile(r"(\w[\w.-]*/\w[\w.-]*?)(?:/(.+))?")


def split_level(text: str, models: Path) -> tuple[str, str | None]:
    name, _, level = text.rpartition(":")
    if not name or re.search(r"[/\\]", level) or _on_disk(text, models):
        return text, None
    return name, levels.canonical(level)


def _on_disk(name: str, models: Path) -> Path | None:
    path = Path(os.path.expanduser(name))
    if name and os.path.exists(path):
        return path
    # A folder of that name in the models folder is a repo's, and may hold only some of its files.
    inside = models / path
    return inside if os.path.isfile(inside) or ("/" not in name and os.path.isdir(inside)) else None


def _from_disk(path: Path, level: str | None, options: WeightOptions) -> Source:
    if path.suffix == ".safetensors" or path.name == "config.json":
        path = path.parent
    if path.is_dir() or BYTE_SPLIT.search(path.name):
        folder, file = (path, None) if path.is_dir() else (path.parent, path.name)

        def locate(name: str, parts: list[str]) -> File:
            if parts == [name]:
                return File(folder / name)
            paths = tuple(folder / part for part in parts)
            # Other splits can have the same name and size, so each set is joined apart.
            apart = f"joined-{storage.digest(storage.stamp(paths))[:8]}"
            place = folder if folder == options.models else options.models / apart
            return _unless_here(File(place / name, paths))

        return source_among(folder.resolve().name, os.listdir(folder), file, level, locate, options)
    files, name = tuple(map(File, model.shards(path))), levels.split_name(stem(path.name))[0]
    if level is None:
        return Source(name, levels.split_name(stem(path.name))[1], files)
    source = Source(name, model.inspect(path).level, files)
    if level != source.level:
        for sibling in sorted(path.parent.glob("*.gguf")):
            if levels.split_name(stem(sibling.name)) == (name, level):
                return _from_disk(sibling, None, options)
    return source.quantized(level, options)


def _has_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size


def _unless_here(file: File) -> File:
    return File(file.path) if _has_size(file.path, file.size) else file


def _listing(repo: Repo, options: WeightOptions) -> dict[str, int]:
    if repo not in options.listings:
        try:
            options.listings[repo] = repo.files()
        except Error as error:
            options.listings[repo] = error
    if isinstance(answer := options.listings[repo], Error):
        raise answer
    return answer


def _from_hub(
    repo: Repo, file: str | None, level: str | None, options: WeightOptions, folder: Path
) -> Source:
    def among(listing: dict[str, int], level: str | None = level) -> Source:
        def part(name: str) -> Remote | Path:
            if _has_size(folder / name, listing[name]):
                return folder / name
            if (cached := repo.in_hub_cache(name)) and _has_size(cached, listing[name]):
                return cached
            return Remote(repo, name, listing[name])

        def locate(name: str, names: list[str]) -> File:
            if options.refresh and (folder / name).is_file():
                return File(folder / name, tuple(Remote(repo, n, listing[n]) for n in names))
            parts = tuple(map(part, names))
            if len(parts) == 1 and isinstance(parts[0], Path):
                return File(parts[0])
            return _unless_here(File(folder / name, parts))

        return source_among(repo.id, listing, file, level, locate, options)

    def at_hand(listing: dict[str, int] | None, level: str | None = level) -> Source | None:
        with suppress(Error):
            if listing and not options.refresh and (source := among(listing, level)).is_here:
                return source
        return None

    remembered = repo.remembered_files()
    if source := at_hand(remembered):
        return source
    local = repo.local_files(options.models)
    # Without the repo's list, only a file that was asked for by name or level is surely the one.
    is_named = bool(file or level)
    if not remembered and is_named and (source := at_hand(local)) and not source.is_made:
        return source
    try:
        listing = _listing(repo, options)
    except RunError:
        if at_hand(local) or ((whole := at_hand(local, None)) and whole.checkpoint):
            return among(local)
        raise
    return among(listing)


def _from_catalogue(name: str, level: str, options: WeightOptions) -> Source:
    if level not in catalogue.LEVELS:
        raise InputError(
            f"{name} is not published as {level}.\nChoose from {listed(catalogue.LEVELS)}."
        )
    file = catalogue.file_name(name, level)
    here = {path.name.lower(): path for path in options.models.glob("*")}
    path = here.get(file.lower())
    if not path and all(f"{file.lower()}-split-{part}" in here for part in "ab"):
        path = here[f"{file.lower()}-split-a"]
    if path and not options.refresh:
        return replace(_from_disk(path, None, options), name=name)
    return _from_hub(Repo(catalogue.MODELS[name].repo), file, None, options, options.models)


def _parse_url(url: str) -> tuple[Repo, str | None]:
    from huggingface_hub import parse_hf_uri
    from huggingface_hub.errors import HfUriError

    with suppress(HfUriError, ValueError):
        if (place := parse_hf_uri(url.replace("://www.", "://"))).type == "model":
            file = place.path_in_repo if ".gguf" in place.path_in_repo.lower() else None
            return Repo(place.id, place.revision or "main"), file
    raise InputError(
        "That URL is not a model or a file on huggingface.co.\n"
        "Download the file yourself, and give its path."
    )


def resolve(name: str, level: str | None, options: WeightOptions) -> Source:
    base, own = levels.split_name(stem(name))
    in_catalogue = base.lower() in catalogue.MODELS and not re.search(r"[/\\]", name)
    path = _on_disk(name, options.models)
    if in_catalogue and not (os.path.exists(name) and (own is None or level in (None, own))):
        return _from_catalogue(base.lower(), level or own or levels.USUAL, options)
    match = _REPO.fullmatch(name)
    if path and not (options.refresh and match and not os.path.exists(name)):
        return _from_disk(path, level, options)
    if re.match(r"(https?|hf)://|(huggingface|hf)\.co/", name):
        repo, file = _parse_url(name)
    elif match and not match[1].lower().endswith(".gguf") and not _is_folder_path(name, match[2]):
        repo, file = Repo(match[1]), match[2]
    else:
        known = [catalogue.file_name(m, q) for m in catalogue.MODELS for q in catalogue.LEVELS]
        known += [*catalogue.MODELS, *(p.name for p in options.models.glob("*.gguf"))]
        known += [str(p) for p in Path(name).parent.glob("*.gguf")]
        advice = nearest(name, known) or "Give a path, owner/repo, or a name from: gguf-bleu models"
        raise InputError(f"{name} is neither a file nor a known model.\n{advice}")
    known_as = next((n for n, entry in catalogue.MODELS.items() if repo == Repo(entry.repo)), None)
    family, own = levels.split_name(stem(file)) if file else (known_as, None)
    if known_as and family == known_as:
        return _from_catalogue(known_as, level or own or levels.USUAL, options)
    return _from_hub(repo, file, level, options, repo.folder(options.models))


def _is_folder_path(name: str, rest: str | None) -> bool:
    """A mistyped path is not worth asking the Hub about."""
    return rest is not None and (".gguf" not in rest.lower() or Path(name).parent.is_dir())
