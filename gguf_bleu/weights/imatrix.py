"""Importance matrices, in both formats that llama.cpp's llama-imatrix writes."""

import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gguf_bleu import storage
from gguf_bleu.engine import tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.machine import Machine
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener, Note, Stage
from gguf_bleu.weights import calibration, receipts
from gguf_bleu.weights.candidates import Candidate
from gguf_bleu.weights.model import ModelFile

Matrix = dict[str, NDArray[np.float32]]


def _from_gguf(path: Path) -> Matrix:
    from gguf import GGUFReader

    tensors = {tensor.name: tensor.data for tensor in GGUFReader(path).tensors}
    matrix = {}
    for name in (n.removesuffix(".in_sum2") for n in tensors if n.endswith(".in_sum2")):
        counts = np.asarray(tensors[f"{name}.counts"], np.float32).reshape(-1, 1)
        sums = np.asarray(tensors[f"{name}.in_sum2"], np.float32).reshape(len(counts), -1)
        # An expert that saw no token weighs all its columns alike.
        matrix[name] = np.where(counts > 0, sums / np.maximum(counts, 1), np.float32(1)).ravel()
    return matrix


def _from_dat(data: bytes) -> Matrix:
    matrix, at = {}, 4
    for _ in range(struct.unpack_from("<I", data)[0]):
        (length,) = struct.unpack_from("<I", data, at)
        name, calls, count = struct.unpack_from(f"<{length}sII", data, at + 4)
        sums = np.frombuffer(data, np.float32, count, at + 12 + length)
        matrix[name.decode()] = sums / np.float32(max(calls, 1))
        at += 12 + length + sums.nbytes
    return matrix


def read(path: Path) -> Matrix:
    with path.open("rb") as file:
        is_gguf = file.read(4) == b"GGUF"
    try:
        matrix = _from_gguf(path) if is_gguf else _from_dat(path.read_bytes())
    except ValueError, LookupError, struct.error:
        matrix = {}
    if not matrix:
        raise InputError(f"{path.name} is no importance matrix.\nUse --imatrix auto.")
    return matrix


def write(path: Path, sums: Matrix, counts: Matrix, dataset: str, tokens: int) -> None:
    from gguf import GGUFWriter

    writer = GGUFWriter(path, arch="")
    writer.kv_data[0].clear()  # it is no model, and has no architecture
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", [dataset])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", tokens)
    for name in sorted(sums):
        writer.add_tensor(f"{name}.in_sum2", sums[name])
        writer.add_tensor(f"{name}.counts", counts[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def make(
    path: Path, origin: ModelFile, candidate: Candidate, emit: Listener, verbose: bool
) -> None:
    """From the candidate's calibration text, unless it has been made already."""
    with storage.locked(path, emit):
        if path.exists():
            return
        calibration.require_memory(candidate.name, origin.shape, is_for_tuning=False)
        emit(Stage("calibrate", candidate.name))
        with Worker(emit, verbose) as worker:
            blocks = calibration.tokenized(candidate.calibration, origin, worker)
            threads = Machine.measure(()).cores
            found = worker.call(tasks.importance, origin.files, blocks, threads, candidate.name)
        with storage.draft_of(path) as draft:
            dataset = f"translations, {candidate.calibration.languages}"
            write(draft, *found, dataset, calibration.token_count(blocks))
            receipts.install(draft, path, origins=[candidate.name])
    emit(Note(f"The importance matrix is saved as {path}"))
