"""The models and levels that a command names."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gguf_bleu import storage
from gguf_bleu.errors import Error, InputError
from gguf_bleu.paths import Paths, as_path
from gguf_bleu.settings import ModelSettings
from gguf_bleu.weights import ladder, levels, model, names
from gguf_bleu.weights.candidates import AUTO, Candidate, Imatrix, Quantization, WeightOptions


def _imatrix(name: str) -> Imatrix:
    if name.lower() in ("none", AUTO):
        return AUTO if name.lower() == AUTO else None
    if not (path := as_path(name)).is_file():
        raise InputError(f"--imatrix {path} is not a file.\nTo have one made, give --imatrix auto.")
    return path


def weight_options(settings: ModelSettings, discarded_by: str | None = None) -> WeightOptions:
    given = settings.imatrix
    if isinstance(given, str | os.PathLike) and os.path.isfile(given):
        imatrices: list[Imatrix] = [Path(given)]  # whatever its name has in it
    else:
        imatrices = settings.grid("imatrix", _imatrix) if given else [None]
    folder = storage.models_dir(settings.models_dir)
    return WeightOptions(folder, tuple(imatrices), settings.requantize, discarded_by)


def named_levels(settings: ModelSettings) -> list[str]:
    return [] if settings.quants is None else settings.grid("quants", levels.canonical)


def model_names(models: Paths) -> list[str]:
    given = [models] if isinstance(models, str | os.PathLike) else list(models)
    if not given or not all(isinstance(name, str | os.PathLike) for name in given):
        raise InputError("Give at least one MODEL.\nFor those on this machine: gguf-bleu models")
    return [os.fspath(name) for name in given]


def for_levels(wanted: list[str], options: WeightOptions) -> WeightOptions:
    """Levels are made from the unquantized level that they are compared with."""
    is_from_bf16 = options.prefers_bf16 or ("BF16" in wanted and "F16" not in wanted)
    return replace(options, prefers_bf16=is_from_bf16)


def find_candidates(models: Paths, quants: list[str], options: WeightOptions) -> list[Candidate]:
    """Each model at each level, from the most precise level down."""
    candidates = []
    for text in model_names(models):
        name, level = names.split_level(text, options.models)
        wanted = sorted({*quants, level} if level else quants)
        place = names.locate(name, for_levels(wanted, options), level)
        of_model = ladder.everything(place) if levels.ALL in wanted else []
        of_model += [place.candidate(level) for level in wanted if level != levels.ALL]
        candidates += [
            replace(one, given=text)
            for one in ladder.by_precision(of_model) or [place.candidate(None)]
        ]
    ordered = _by_precision(list(dict.fromkeys(candidates)))
    return [variant for candidate in ordered for variant in candidate.with_each_imatrix(options)]


def _with_level(candidate: Candidate) -> Candidate:
    """A file's own level, where its name has none."""
    if candidate.level is None and candidate.files and candidate.is_here:
        with suppress(Error):  # a damaged file fails later, as its own job
            level = model.inspect(candidate.files[0].path).level
            return replace(candidate, quantization=Quantization(level))
    return candidate


def _bits(candidate: Candidate) -> float:
    return candidate.bits if candidate.level else 0


def _by_precision(candidates: list[Candidate]) -> list[Candidate]:
    """A shell gives the files of one model by alphabet, which would make Q2_K the baseline."""
    families: dict[str, list[Candidate]] = {}
    for candidate in candidates:
        families.setdefault(candidate.name.lower(), []).append(candidate)
    ordered = []
    for family in families.values():
        ordered += (
            sorted(map(_with_level, family), key=_bits, reverse=True) if family[1:] else family
        )
    return ordered
