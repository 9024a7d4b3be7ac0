"""The command that makes a result again, here or elsewhere."""

import os
from collections.abc import Iterable
from pathlib import Path

from gguf_bleu.engine import builds
from gguf_bleu.settings import ScoringSettings
from gguf_bleu.settings.declaration import Settings

_SCORING = {name for name, _, _ in ScoringSettings.options()}
_INCIDENTAL = {"output", "dry_run", "verbose", "fresh", "discard", "models_dir"}


def _private(word: str) -> str:
    """A report is passed on, and the user's name with it if a path has that."""
    if not os.path.isabs(word):
        return word
    for folder, name in ((Path.cwd(), "."), (Path.home(), "~")):
        if folder != folder.parent and Path(word).is_relative_to(folder):
            return os.path.join(name, Path(word).relative_to(folder))
    return word


def _all_private(words: Iterable[str]) -> list[str]:
    return [",".join(map(_private, word.split(","))) for word in words]


def work_words(command: str, subjects: Iterable[object], settings: Settings) -> list[str] | None:
    """Without the options for scoring, which can change afterwards. None if sentences were given."""
    names = [os.fspath(own) if isinstance(own, str | os.PathLike) else None for own in subjects]
    options = settings.arguments(lambda name: name not in _SCORING | _INCIDENTAL)
    if options is None or None in names:
        return None
    return _all_private([command, *map(str, names), *options])


def scoring_words(settings: ScoringSettings) -> list[str]:
    """A function as the metric has no words, and neither has its margin."""
    return _all_private(settings.arguments(_SCORING.__contains__) or [])


def command(work: Iterable[str], scoring: Iterable[str]) -> str:
    return builds.typed(["gguf-bleu", *work, *scoring])
