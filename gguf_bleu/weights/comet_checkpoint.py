"""The checkpoint of a COMET model, from a path or from the Hub."""

from pathlib import Path

from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener
from gguf_bleu.weights import download, supply
from gguf_bleu.weights.hub import File, Remote, Repo
from gguf_bleu.weights.sources import Source, WeightOptions

_SETTINGS, _WEIGHTS = "hparams.yaml", "checkpoints/model.ckpt"


def _not_comet(name: str) -> InputError:
    return InputError(
        f"{name} is not a COMET model.\n"
        f"Give a Hub repo or a folder that has {_SETTINGS} and {_WEIGHTS}."
    )


def _is_whole(weights: Path) -> bool:
    return weights.is_file() and (weights.parent.parent / _SETTINGS).is_file()


def obtain(name: str, models: Path, emit: Listener) -> Path:
    if (path := Path(name).expanduser().absolute()).exists() or name.endswith(".ckpt"):
        if not _is_whole(weights := path / _WEIGHTS if path.is_dir() else path):
            raise _not_comet(name)
        return weights
    if name.count("/") != 1 or not name[0].isalnum():
        raise _not_comet(name)
    repo = Repo(name)
    folder = repo.folder(models)
    if _is_whole(folder / _WEIGHTS):
        return folder / _WEIGHTS
    if cached := next(filter(_is_whole, repo.copies(_WEIGHTS)), None):
        return cached
    sizes = repo.files()
    if not {_SETTINGS, _WEIGHTS} <= sizes.keys():
        raise _not_comet(name)
    files = [File(folder / own, (Remote(repo, own, sizes[own]),)) for own in (_SETTINGS, _WEIGHTS)]
    supply.announce([Source(name, None, tuple(files))], WeightOptions(models), emit)
    for file in files:
        download.fetch(file, emit)
    return folder / _WEIGHTS
