"""A model in a repo on the Hub, which is asked only about what is not on this machine."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gguf_bleu.errors import Error, InputError, RunError
from gguf_bleu.text import listed
from gguf_bleu.weights import catalogue, levels, on_disk, supply
from gguf_bleu.weights.candidates import Candidate, WeightOptions, stem, unless_here
from gguf_bleu.weights.hub import File, Remote, Repo, has_size
from gguf_bleu.weights.listing import Listing


@dataclass(frozen=True)
class OnHub:
    repo: Repo
    file: str | None
    options: WeightOptions
    folder: Path

    def _listing(self, sizes: dict[str, int]) -> Listing:
        repo, folder = self.repo, self.folder

        def part(name: str) -> Remote | Path:
            copies = [folder / name, *repo.copies(name)]
            found = next((path for path in copies if has_size(path, sizes[name])), None)
            return found or Remote(repo, name, sizes[name])

        def locate(name: str, names: list[str]) -> File:
            if self.options.refresh and (folder / name).is_file():
                return File(folder / name, tuple(Remote(repo, n, sizes[n]) for n in names))
            parts = tuple(map(part, names))
            if len(parts) == 1 and isinstance(parts[0], Path):
                return File(parts[0])
            return unless_here(File(folder / name, parts))

        return Listing(str(repo), sizes, locate, self.options, self.file)

    def _asked(self) -> Listing:
        answers = self.options.listings
        if self.repo not in answers:
            try:
                answers[self.repo] = self.repo.files()
            except Error as error:
                answers[self.repo] = error
        if isinstance(answer := answers[self.repo], Error):
            raise answer
        return self._listing(answer)

    def _at_hand(self, sizes: dict[str, int] | None, level: str | None) -> Candidate | None:
        with suppress(Error):
            if sizes and not self.options.refresh:
                candidate = self._listing(sizes).candidate(level)
                return candidate if supply.is_known(candidate) else None
        return None

    def published(self) -> list[str]:
        try:
            return self._asked().published()
        except RunError:
            if sizes := self.repo.remembered_files() or self.repo.local_files(self.options.models):
                return self._listing(sizes).published()
            raise

    def candidate(self, level: str | None) -> Candidate:
        remembered = self.repo.remembered_files()
        if candidate := self._at_hand(remembered, level):
            return candidate
        local = self.repo.local_files(self.options.models)
        # Without the repo's list, only a file that was asked for by name or level is surely the one.
        named = self._at_hand(local, level) if not remembered and (self.file or level) else None
        if named and not named.is_made:
            return named
        try:
            listing = self._asked()
        except Error as error:
            # LM Studio keeps a file of the user's own under a repo's name too.
            whole = self._at_hand(local, None)
            is_made_here = isinstance(error, RunError) and whole and whole.checkpoint
            if self._at_hand(local, level) or is_made_here:
                return self._listing(local).candidate(level)
            raise
        return listing.candidate(level)


@dataclass(frozen=True)
class InCatalogue:
    name: str
    usual_level: str
    options: WeightOptions
    own_file: Path | None = None
    """One of that name in the working folder, which stands for its level."""

    def published(self) -> list[str]:
        return list(catalogue.LEVELS)

    def candidate(self, level: str | None) -> Candidate:
        name, options, level = self.name, self.options, level or self.usual_level
        if self.own_file and level == self.usual_level:
            return on_disk.place(self.own_file, options).candidate(None)
        if levels.is_tuned(level):
            return self.candidate(levels.TUNING_ORIGIN).quantized(level, options)
        if level not in catalogue.LEVELS:
            if level not in levels.BITS and not levels.type_in(level):
                raise levels.unknown(level)
            raise InputError(
                f"{name} is not published as {level}.\nChoose from {listed(catalogue.LEVELS)}."
            )
        file = catalogue.file_name(name, level)
        here = {path.name.lower(): path for path in options.models.glob("*")}
        path = here.get(file.lower())
        if not path and all(f"{file.lower()}-split-{part}" in here for part in "ab"):
            path = here[f"{file.lower()}-split-a"]
        if path and not options.refresh:
            return replace(on_disk.place(path, options).candidate(None), name=name)
        repo = Repo(catalogue.MODELS[name].repo)
        return OnHub(repo, file, options, options.models).candidate(None)


def parse_url(url: str) -> tuple[Repo, str | None]:
    from huggingface_hub import parse_hf_uri
    from huggingface_hub.errors import HfUriError

    with suppress(HfUriError, ValueError):
        if (place := parse_hf_uri(url.replace("://www.", "://"))).type == "model":
            file = place.path_in_repo if ".gguf" in place.path_in_repo.lower() else None
            return Repo(place.id, place.revision or "main"), file
    raise InputError(
        "That URL is not a model or a file on huggingface.co.\n"
        "Download the file and give its path, or give a server as in http://localhost:8080/v1#NAME."
    )


_REPO = re.compile(r"(\w[\w.-]*/\w[\w.-]*?)(?:@((?:refs/\w+/)?\w[\w.+-]*))?(?:/(.+))?")


def parse_name(name: str) -> tuple[Repo, str | None] | None:
    """`owner/repo@branch/file.gguf`. A mistyped path is not worth asking the Hub about."""
    if not (match := _REPO.fullmatch(name)) or match[1].lower().endswith(".gguf"):
        return None
    repo, branch, rest = match.groups()
    if rest and ".gguf" not in rest.lower():
        return (Repo(repo, f"{branch}/{rest}"), None) if branch else None
    return None if rest and Path(name).parent.is_dir() else (Repo(repo, branch or "main"), rest)


def place(repo: Repo, file: str | None, options: WeightOptions) -> OnHub | InCatalogue:
    known_as = next((n for n, entry in catalogue.MODELS.items() if repo == Repo(entry.repo)), None)
    family, level_in_name = levels.split_name(stem(file)) if file else (known_as, None)
    if known_as and family == known_as:
        return InCatalogue(known_as, level_in_name or levels.USUAL, options)
    return OnHub(repo, file, options, repo.folder(options.models))
