"""Making a tuned level: the checks beforehand, its metadata, and its cost on general text."""

import math
import time
from collections.abc import Callable, Mapping
from importlib import resources
from pathlib import Path
from statistics import fmean

from gguf_bleu import forecast, storage
from gguf_bleu.engine import tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.divergence import LogitSummaries
from gguf_bleu.engine.machine import Machine
from gguf_bleu.engine.work import Part, Plan, Setup
from gguf_bleu.events import Listener, Stage, ignore
from gguf_bleu.weights import calibration, header, levels, model, quantize
from gguf_bleu.weights.candidates import Candidate
from gguf_bleu.weights.header import TensorInfo
from gguf_bleu.weights.model import ModelFile

_QUANTIZATION_VERSION = 2


def _general_text() -> tuple[dict[int, tuple[Part]], dict[int, str]]:
    """Each model-written passage's first line as a prompt, and the rest of it."""
    text = resources.files("gguf_bleu.weights").joinpath("general_text.txt").read_text("utf-8")
    passages = list(enumerate(passage.partition("\n") for passage in text.strip().split("\n\n")))
    openings = {n: (Part(opening),) for n, (opening, _, _) in passages}
    return openings, {n: f"\n{rest}" for n, (_, _, rest) in passages}


def _general_kl(path: Path, origin: ModelFile, folder: Path, threads: int) -> float:
    """From the origin, which must be measured first."""
    plan = Plan({}, parallel=2, wave=2, cells=1024, batch=256, threads=threads, repack=False)
    summaries, is_origin = LogitSummaries(folder), path == origin.files[0]
    with Worker(ignore) as worker:
        block = worker.call(tasks.answer_block, path, *_general_text())
        worker.call(tasks.load, Setup(path, plan, logit_scale=origin.logit_scale))
        updates = worker.stream(tasks.measure, [block], (), summaries, is_origin)
        by_token = [kl for update in updates for passage in update.finished for kl in passage.kl]
    return fmean(by_token or [0])


def _require_room(folder: Path, file_size: int, tuned: list[TensorInfo], tokens: int) -> None:
    """The records of the original model are gone before a stock file is made for comparison."""
    records = sum(2 * tokens * min(tensor.shape[:2]) for tensor in tuned)
    present = storage.bytes_in(folder)
    storage.require_room(folder.parent, file_size + max(records, file_size) - present)


def _metadata(candidate: Candidate, tokens: int) -> dict[str, str | int | float]:
    """None of it is the user's text, or names the user's files."""
    return {
        "general.file_type": levels.file_type(str(candidate.level)),
        "general.quantization_version": _QUANTIZATION_VERSION,
        model.TUNED_FOR_KEY: candidate.calibration.languages,
        model.TUNING_TOKENS_KEY: tokens,
        model.GENERAL_KL_KEY: math.nan,
        model.STOCK_GENERAL_KL_KEY: math.nan,
        **quantize.history(candidate),
    }


def _type_numbers(types: Mapping[str, str]) -> dict[str, int]:
    from gguf import GGMLQuantizationType

    return {name: int(GGMLQuantizationType[kind]) for name, kind in types.items()}


def to_gguf(
    path: Path,
    candidate: Candidate,
    draft: Path,
    folder: Path,
    stock_file: Callable[[Path], Path],
    emit: Listener,
    verbose: bool,
) -> None:
    """It works in `folder`, and goes on from what a stopped command has left there.

    `stock_file` gives the stock level's file, which it makes at the given path if there is none.
    """
    emit(Stage("tune", candidate.label))
    origin, level, began = model.inspect(path), str(candidate.level), time.monotonic()
    calibration.require_memory(candidate.name, origin.shape, is_for_tuning=True)
    types = quantize.tensor_types(origin.files[0], level, levels.needs_imatrix(level))
    tensors = (tensor for shard in origin.files for tensor in header.read(shard).tensors)
    tuned = [tensor for tensor in tensors if tensor.name in types and "blk." in tensor.name]
    new, threads = folder / "tuned.gguf", Machine.measure(()).cores
    is_resumed = new.exists()
    with Worker(emit, verbose, blas_threads=threads) as worker:
        blocks = calibration.tokenized(candidate.calibration, origin, worker)
        tokens = calibration.token_count(blocks)
        _require_room(folder, model.outline_with_types(path, types).size, tuned, tokens)
        folder.mkdir(mode=0o700, exist_ok=True)  # the records are computed from the user's text
        metadata, numbers = _metadata(candidate, tokens), _type_numbers(types)
        worker.call(
            tasks.tune, origin.files, numbers, metadata, blocks, new, threads, candidate.label
        )
    stock = stock_file(folder / "stock.gguf")
    emit(Stage("measure", f"{candidate.label} on general text"))
    _, metadata[model.STOCK_GENERAL_KL_KEY], metadata[model.GENERAL_KL_KEY] = (
        _general_kl(file, origin, folder, threads) for file in (origin.files[0], stock, new)
    )
    with Worker(emit, verbose) as worker:
        worker.call(tasks.write_header, origin.files, numbers, metadata, new)
    if not is_resumed:
        forecast.learn_tuning(candidate.weight_count, threads, time.monotonic() - began)
    new.replace(draft)
