"""Getting a source's GGUF file: downloading, then converting and quantizing, each only once."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from gguf_bleu import forecast, storage
from gguf_bleu.engine import tasks
from gguf_bleu.engine.builds import REQUIREMENT
from gguf_bleu.engine.client import Worker
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener, Note, Stage
from gguf_bleu.text import listed, roughly, size
from gguf_bleu.weights import download, header, levels, model
from gguf_bleu.weights.hub import Remote
from gguf_bleu.weights.sources import Source, WeightOptions

_CONVERTER = 2  # raise it when conversion gives other bytes


def _steps(source: Source, options: WeightOptions, emit: Listener) -> dict[str, Path]:
    """The files to make, by level. Their names follow from the content they are made of."""
    origin = [storage.sha256(file.path, emit) for file in source.files] if source.is_made else []
    methods: dict[str, object] = {"F16": _CONVERTER} if source.checkpoint else {}
    if source.made_from and source.level:
        imatrix = options.imatrix and storage.sha256(options.imatrix)
        methods[source.level] = [_CONVERTER, REQUIREMENT, imatrix]
    return {
        level: options.models / f"{source.name}-{storage.digest([origin, how])[:8]}.{level}.gguf"
        for level, how in methods.items()
    }


def ready(source: Source, options: WeightOptions, emit: Listener) -> Path | None:
    """The source's GGUF file, if nothing is left to do for it."""
    if not source.is_here:
        return None
    path = [source.files[0].path, *_steps(source, options, emit).values()][-1]
    return path if path.exists() or not source.is_made else None


def download_size(sources: Iterable[Source]) -> int:
    files = {file for source in sources for file in source.files}
    remote = (file for file in files if any(isinstance(part, Remote) for part in file.parts))
    return sum(map(download.bytes_needed, remote))


def announce(sources: list[Source], options: WeightOptions, emit: Listener) -> None:
    """Check that the disk has room for all of them, and say what will be downloaded."""
    needs: dict[object, int] = {f: download.bytes_needed(f) for s in sources for f in s.files}
    for source in sources:
        steps = _steps(source, options, emit) if source.is_here else {}
        for level in source.levels_to_make:
            if not (level in steps and steps[level].exists()):
                needs[source.name, level] = source.size_at(level)
    folder = options.models.absolute()
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if sum(needs.values()) > free:
        raise InputError(
            f"{options.models} has {size(free)} free, and {size(sum(needs.values()))} are needed.\n"
            "Free some space, or name another disk with --models-dir."
        )
    if total := download_size(sources):
        labels = dict.fromkeys(s.name if s.is_made else s.label for s in sources if not s.is_here)
        emit(Note(f"To download: {listed(labels)}; {size(total)} in all, into {options.models}"))
        speed = forecast.download_speed()
        if total / speed > forecast.WORTH_SAYING:
            emit(Note(f"That will take {roughly(total / speed)} at {size(speed)} a second."))


def _quantize(
    worker: Worker, origin: Path, draft: Path, source: Source, options: WeightOptions
) -> None:
    from gguf_bleu.weights import imatrix

    files = model.inspect(origin).files
    matrix = imatrix.read(options.imatrix) if options.imatrix else {}
    if matrix and not any(t.name in matrix for f in files for t in header.read(f).tensors):
        raise InputError(f"{options.imatrix} is not for {source.name}.\nGive that model's own.")
    file_type = levels.file_type(str(source.level))
    history = {model.IMATRIX_KEY: options.imatrix.name} if options.imatrix else {}
    if source.made_from not in levels.UNQUANTIZED:
        history[model.REQUANTIZED_KEY] = str(source.made_from)
    worker.call(tasks.quantize, files[0], draft, file_type, matrix, history, source.label)


def obtain(
    source: Source, options: WeightOptions, emit: Listener, verbose: bool = False
) -> model.ModelFile:
    for file in source.files:
        download.fetch(file, emit)
        if file.path.name == "config.json" and not source.is_here:
            from gguf_bleu.weights.convert import architectures, checkpoint

            # It comes first, so what cannot be converted is refused before its weights are fetched.
            architectures.identify(checkpoint.Checkpoint(source.name, {file.path.name: file.path}))
    path = source.files[0].path
    for level, target in _steps(source, options, emit).items():
        if not target.exists():
            with storage.locked(target, emit):
                if not target.exists():
                    _make(source, level, path, target, options, emit, verbose)
        path = target
    try:
        return model.inspect(path)
    except InputError as error:
        if source.is_here or source.is_made or not download_size([source]):
            raise
        cause = str(error).partition("\n")[0]
        raise InputError(f"{cause}\nIt is like that on the Hub. Choose another file.") from None


def _make(
    source: Source,
    level: str,
    origin: Path,
    target: Path,
    options: WeightOptions,
    emit: Listener,
    verbose: bool,
) -> None:
    with storage.drafting(target) as draft, Worker(emit, verbose, [draft]) as worker:
        if source.checkpoint and level == "F16":
            from gguf_bleu.weights.convert.writing import convert

            emit(Stage("convert", source.name))
            files = {file.path.name: file.path for file in source.files}
            worker.call(convert, source.name, files, draft)
        else:
            emit(Stage("quantize", source.label))
            _quantize(worker, origin, draft, source, options)
