"""The checkpoint of a COMET model, from a path or from the Hub."""

from pathlib import Path
from typing import Any

import yaml

from gguf_bleu.errors import Error, InputError
from gguf_bleu.events import Listener
from gguf_bleu.weights import download
from gguf_bleu.weights.candidates import Candidate, Quantization, WeightOptions
from gguf_bleu.weights.hub import File, Remote, Repo
from gguf_bleu.weights.requirements import Requirements

_SETTINGS, _WEIGHTS = "hparams.yaml", "checkpoints/model.ckpt"
_CONFIG, _ENCODER = "config.json", "pretrained_model"
_VOCABULARIES = ("tokenizer.json", "sentencepiece.bpe.model", "sentencepiece.model", "vocab.txt")
_ENCODER_FILES = (*_VOCABULARIES, "tokenizer_config.json", "special_tokens_map.json", _CONFIG)


def _not_comet(name: str) -> InputError:
    return InputError(
        f"{name} is not a COMET model.\n"
        f"Give a Hub repo or a folder that has {_SETTINGS} and {_WEIGHTS}."
    )


def _is_whole(weights: Path) -> bool:
    return weights.is_file() and (weights.parent.parent / _SETTINGS).is_file()


def obtain(name: str, models: Path, emit: Listener, with_weights: bool = True) -> Path:
    """The path of its weights, which has its settings two folders up."""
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
    files = [
        File(folder / file_name, (Remote(repo, file_name, sizes[file_name]),))
        for file_name in ((_SETTINGS, _WEIGHTS) if with_weights else (_SETTINGS,))
    ]
    wanted = Candidate(name, Quantization(None), tuple(files))
    Requirements([wanted], WeightOptions(models), emit).announce()
    for file in files:
        download.fetch(file, emit)
    return folder / _WEIGHTS


def _settings(weights: Path) -> dict[str, Any]:
    try:
        settings = yaml.load((weights.parent.parent / _SETTINGS).read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError:
        settings = None
    if not (isinstance(settings, dict) and _ENCODER in settings):
        raise _not_comet(str(weights.parent.parent))
    return settings


def is_reference_free(name: str, models: Path, emit: Listener) -> bool:
    """It can judge a translation by its source alone. Only its settings are downloaded for this."""
    settings = _settings(obtain(name, models, emit, with_weights=False))
    kind = settings.get("class_identifier")
    reads_source = "src" in settings.get("input_segments", ["src"])
    return kind == "referenceless_regression_metric" or (kind == "unified_metric" and reads_source)


def _has_encoder(folder: Path) -> bool:
    return (folder / _CONFIG).is_file() and any((folder / name).is_file() for name in _VOCABULARIES)


def _encoder_files(repo: Repo, target: Path) -> list[File]:
    """The configuration comes last, so a folder that has it is whole."""
    cached = (path.parent for path in repo.copies(_CONFIG))
    if folder := next(filter(_has_encoder, cached), None):
        names = (name for name in _ENCODER_FILES if (folder / name).is_file())
        return [File(target / name, (folder / name,)) for name in names]
    sizes = repo.files()
    names = (name for name in _ENCODER_FILES if name in sizes)
    return [File(target / name, (Remote(repo, name, sizes[name]),)) for name in names]


def obtain_encoder(weights: Path, models: Path, emit: Listener) -> Path:
    """A folder in which the encoder's tokenizer and configuration are, under the encoder's name."""
    name = str(_settings(weights)[_ENCODER])
    beside, ours = weights.parent.parent, models / "comet-encoders"
    if found := next((folder for folder in (beside, ours) if _has_encoder(folder / name)), None):
        return found
    try:
        for file in _encoder_files(Repo(name), ours / name):
            download.fetch(file, emit)
    except Error as error:
        cause = str(error).partition("\n")[0]
        raise type(error)(
            f"COMET needs the tokenizer of {name}. {cause}\nRun it once with a connection, or put "
            f"that model's {_CONFIG} and {_VOCABULARIES[0]} into {beside / name}"
        ) from None
    return ours
