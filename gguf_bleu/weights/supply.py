"""Getting a candidate's GGUF file: downloading, then converting and quantizing, each only once."""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gguf_bleu import forecast, storage
from gguf_bleu.engine.builds import REQUIREMENT
from gguf_bleu.engine.footprint import Shape
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener, Stage
from gguf_bleu.weights import download, header, levels, model, receipts
from gguf_bleu.weights.candidates import Candidate, WeightOptions
from gguf_bleu.weights.hub import File

_CONVERTER = 2  # raise it when conversion gives other bytes
_CALIBRATOR = 1  # the same, for an importance matrix or a tuned level


def _made_path(
    candidate: Candidate, method: object, ending: str, options: WeightOptions, emit: Listener
) -> Path:
    """Its name follows from the content that it is made of."""
    origin = [receipts.sha256(file.path, emit) for file in candidate.files]
    name = re.sub(r"[:/]", "-", candidate.name)
    return options.models / f"{name}-{storage.digest([origin, method])[:8]}.{ending}"


def _quantizing_method(candidate: Candidate) -> list[object]:
    guide: object = None
    if path := candidate.quantization.imatrix_file:
        guide = [storage.sha256(path), path.name]
    elif candidate.is_calibrated:
        text = candidate.quantization.calibration
        guide = [_CALIBRATOR, text and text.digest]
    # A checkpoint's files do not tell whether it was converted to F16 or to BF16.
    converted = [candidate.made_from] if candidate.checkpoint else []
    return [_CONVERTER, REQUIREMENT, guide, *converted]


def steps(candidate: Candidate, options: WeightOptions, emit: Listener) -> dict[str, Path]:
    """The files to make, by level."""
    methods: dict[str, object] = {level: _CONVERTER} if (level := candidate.converted_level) else {}
    if candidate.made_from and candidate.level:
        methods[candidate.level] = _quantizing_method(candidate)
    return {
        level: _made_path(candidate, method, f"{level}.gguf", options, emit)
        for level, method in methods.items()
    }


def is_known(candidate: Candidate) -> bool:
    """Each of its files is here, or has left its receipt."""

    def was_removed(file: File) -> bool:
        receipt = receipts.of_removed(file.path)
        return receipt is not None and receipt.size == file.size

    return all(file.is_here or was_removed(file) for file in candidate.files)


def known(candidate: Candidate, options: WeightOptions, emit: Listener) -> model.ModelFile | None:
    """Its GGUF file, if it is here or gguf-bleu has removed it."""
    if not is_known(candidate):
        return None
    path = [candidate.files[0].path, *steps(candidate, options, emit).values()][-1]
    if (removed := model.as_removed(path)) or (candidate.is_made and not path.exists()):
        return removed
    return model.inspect(path) if path.exists() or candidate.is_here else None


def foreseen(candidate: Candidate, options: WeightOptions, emit: Listener) -> model.Outline | None:
    """The true size and shape of its file. None until what it is made from has been here."""
    if not (candidate.made_from and candidate.level and is_known(candidate)):
        return None
    *_, origin, target = candidate.files[0].path, *steps(candidate, options, emit).values()

    def measure() -> dict[str, Any] | None:
        from gguf_bleu.weights import quantize

        if not origin.exists():
            return None
        has_imatrix = candidate.quantization.imatrix is not None
        has_imatrix |= levels.needs_imatrix(str(candidate.level))
        types = quantize.tensor_types(origin, str(candidate.level), has_imatrix)
        return asdict(model.outline_with_types(origin, types))

    return _cached_outline(target.name, measure)


def _cached_outline(key: str, find: Callable[[], dict[str, Any] | None]) -> model.Outline | None:
    stored = storage.cached("outlines", key, find)
    return model.Outline(stored["size"], Shape(**stored["shape"])) if stored else None


def published_outline(
    candidate: Candidate, options: WeightOptions, emit: Listener
) -> model.Outline | None:
    """That of a file that is not made here. Of one on the Hub, only the header is read."""
    if not any(file.is_remote for file in candidate.files) or is_known(candidate):
        with suppress(InputError):  # a damaged file fails when its turn comes
            file = known(candidate, options, emit)
            return model.Outline(file.size, file.shape) if file else None
        return None

    def read() -> dict[str, Any]:
        emit(Stage("check", candidate.label))
        headers = [header.of_opening(f.path, download.opening(f), f.size) for f in candidate.files]
        return asdict(model.outline_of(candidate.files[0].path, headers, candidate.size))

    return _cached_outline(repr(candidate.files), read)


def made_so_far(candidate: Candidate, options: WeightOptions, emit: Listener) -> list[str]:
    """The levels up to the last that is here. What they were made from is not needed again."""
    paths = steps(candidate, options, emit) if is_known(candidate) else {}
    present = [n for n, path in enumerate(paths.values(), 1) if path.exists()]
    return list(paths)[: max(present, default=0)]


def discard(
    candidates: Iterable[Candidate],
    needed: Iterable[Candidate],
    options: WeightOptions,
    emit: Listener,
) -> None:
    """Remove what this command has fetched or made for them, unless those others need it."""

    assert options.discarded_by

    def paths(subject: Candidate) -> list[Path]:
        made = steps(subject, options, emit).values() if is_known(subject) else ()
        return [*(file.path for file in subject.files), *made]

    def still_needed(subject: Candidate) -> list[Path]:
        done = len(made_so_far(subject, options, emit))
        return paths(subject)[len(subject.files) + done - 1 :] if done else paths(subject)

    kept = {path for other in needed for path in still_needed(other)}
    for path in [path for candidate in dict.fromkeys(candidates) for path in paths(candidate)]:
        receipt = receipts.of_present(path)
        if path not in kept and receipt and receipt.discarded_by == options.discarded_by:
            model.remove(path, emit)


def keep(file: model.ModelFile) -> None:
    for shard in file.files:
        receipts.keep(shard)


def fetch(candidate: Candidate, options: WeightOptions, emit: Listener) -> None:
    for file in candidate.files:
        download.fetch(file, emit, options.discarded_by)
        if candidate.checkpoint and file == candidate.files[0] and not candidate.is_here:
            from gguf_bleu.weights import convert

            # It comes first, so what cannot be converted is refused before its weights are fetched.
            convert.check_config(candidate.name, file.path, emit)


def obtain(
    candidate: Candidate, options: WeightOptions, emit: Listener, verbose: bool = False
) -> model.ModelFile:
    if not made_so_far(candidate, options, emit):
        fetch(candidate, options, emit)
    path, done = candidate.files[0].path, made_so_far(candidate, options, emit)
    for level, target in steps(candidate, options, emit).items():
        if level not in done:
            with storage.locked(target, emit):
                if not target.exists():
                    _make(candidate, level, path, target, options, emit, verbose)
        path = target
    try:
        file = model.inspect(path)
    except InputError as error:
        if candidate.is_made or not candidate.files[0].is_remote:
            raise
        cause = str(error).partition("\n")[0]
        raise InputError(f"{cause}\nIt is like that on the Hub. Choose another file.") from None
    if not options.discarded_by:
        keep(file)
    return file


def _make(
    candidate: Candidate,
    level: str,
    origin: Path,
    target: Path,
    options: WeightOptions,
    emit: Listener,
    verbose: bool,
) -> None:
    def quantize_to(draft: Path, subject: Candidate) -> None:
        from gguf_bleu.weights import quantize

        own_imatrix = _made_path(subject, _quantizing_method(subject), "imatrix", options, emit)
        quantize.to_gguf(origin, subject, draft, own_imatrix, emit, verbose)

    def stock_file(spare: Path) -> Path:
        *_, path = steps(candidate.untuned, options, emit).values()
        if not path.exists():
            quantize_to(path := spare, candidate.untuned)
        return path

    began = time.monotonic()
    with storage.draft_of(target) as draft:
        if level == candidate.converted_level:
            from gguf_bleu.weights import convert

            emit(Stage("convert", candidate.name))
            files = {file.path.name: file.path for file in candidate.files}
            convert.to_gguf(candidate.name, files, level, draft, emit, verbose)
            forecast.learn_converting(candidate.weight_count, time.monotonic() - began)
        elif levels.is_tuned(level):
            from gguf_bleu.weights import tuning

            folder = storage.work_folder_of(target)
            tuning.to_gguf(origin, candidate, draft, folder, stock_file, emit, verbose)
        else:
            quantize_to(draft, candidate)
            if not candidate.is_calibrated:
                forecast.learn_quantizing(candidate.weight_count, time.monotonic() - began)
        origins = filter(None, [candidate.name, candidate.repository])
        receipts.install(draft, target, options.discarded_by, origins)
    storage.remove_work_folder_of(target)
