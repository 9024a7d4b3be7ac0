"""Making a level from a GGUF file, and telling beforehand what that level will be."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from gguf_bleu import storage
from gguf_bleu.engine import tasks
from gguf_bleu.engine.builds import REQUIREMENT
from gguf_bleu.engine.client import Worker
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener, Note, Stage
from gguf_bleu.text import counted
from gguf_bleu.weights import header, imatrix, levels, model
from gguf_bleu.weights.candidates import Candidate

_NEEDS_IMATRIX = re.compile(r"IQ[12]_\w+|IQ3_XXS")


def tensor_types(origin: Path, level: str, has_imatrix: bool) -> dict[str, str]:
    """The new type of each tensor that changes, from a dry run of llama.cpp's quantizer."""

    def ask() -> dict[str, str]:
        with Worker() as worker:
            return worker.call(tasks.quantized_types, origin, levels.file_type(level), has_imatrix)

    key = [storage.stamp(model.shards(origin)), REQUIREMENT, level, has_imatrix]
    return dict(storage.cached("tensor types", key, ask))


def _uncovered(types: Mapping[str, str], covered: Collection[str]) -> dict[str, str]:
    """llama-imatrix leaves out the embeddings and the output, so only the layers count."""
    return {
        name: kind
        for name, kind in types.items()
        if "blk." in name and name not in covered and kind not in levels.IGNORE_IMATRIX
    }


def _checked_imatrix(
    path: Path, origin: Path, candidate: Candidate, emit: Listener
) -> tuple[imatrix.Matrix, str]:
    """The matrix, and what the new file is to call it."""
    matrix, level = imatrix.read(path), str(candidate.level)
    called = str(candidate.quantization.imatrix_name)
    tensors = (tensor for shard in model.shards(origin) for tensor in header.read(shard).tensors)
    if not any(tensor.name in matrix for tensor in tensors):
        raise InputError(f"{path} is not for {candidate.name}.\nGive that model's own.")
    if not (uncovered := _uncovered(tensor_types(origin, level, has_imatrix=True), matrix)):
        return matrix, called
    for name, kind in uncovered.items():
        if _NEEDS_IMATRIX.fullmatch(kind) or (level, kind) == ("Q2_K_S", "Q2_K"):
            raise InputError(
                f"{path} has no entry for {name}, and {level} cannot be made without one.\n"
                "Make the matrix again from more text, or choose a larger level."
            )
    emit(
        Note(
            f"{path.name} has no entry for {counted(len(uncovered), 'tensor')}, such as "
            f"{next(iter(uncovered))}. {level} quantizes those without an importance matrix."
        )
    )
    return matrix, f"{called} (incomplete)"


def history(candidate: Candidate) -> dict[str, str]:
    """The metadata that says what a file was made from."""
    found = {}
    if candidate.made_from not in levels.UNQUANTIZED:
        found[model.REQUANTIZED_KEY] = str(candidate.made_from)
    if candidate.is_calibrated:
        found[model.CALIBRATION_KEY] = candidate.calibration.sentences_id
    return found


def to_gguf(
    path: Path,
    candidate: Candidate,
    draft: Path,
    own_imatrix: Path,
    emit: Listener,
    verbose: bool,
) -> None:
    """`own_imatrix` is where the importance matrix is kept if it is made here."""
    origin = model.inspect(path)
    source, matrix_file = origin.files[0], candidate.quantization.imatrix_file
    if candidate.is_calibrated:
        imatrix.make(matrix_file := own_imatrix, origin, candidate, emit, verbose)
    emit(Stage("quantize", candidate.label))
    matrix: imatrix.Matrix = {}
    metadata = {}
    if matrix_file:
        matrix, metadata[model.IMATRIX_KEY] = _checked_imatrix(matrix_file, source, candidate, emit)
    metadata |= history(candidate)
    file_type = levels.file_type(str(candidate.level))
    with Worker(emit, verbose, [draft]) as worker:
        worker.call(tasks.quantize, source, draft, file_type, matrix, metadata, candidate.label)
