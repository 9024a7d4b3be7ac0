"""From a checkpoint to an F16 or BF16 file: by our own light converter if it can, and else by llama.cpp's."""

from collections.abc import Mapping
from pathlib import Path

from gguf_bleu.engine.client import Worker
from gguf_bleu.events import Listener
from gguf_bleu.weights.convert import architectures, dead_ends, official, writing
from gguf_bleu.weights.convert.checkpoint import Checkpoint, NotLightError


def check_config(name: str, config: Path, emit: Listener) -> None:
    """Refuse what its configuration alone rules out."""
    checkpoint = Checkpoint(name, {config.name: config})
    dead_ends.check_config(checkpoint)
    if not architectures.light(checkpoint):
        official.architecture(checkpoint, emit)


def to_gguf(
    name: str, files: Mapping[str, Path], level: str, draft: Path, emit: Listener, verbose: bool
) -> None:
    checkpoint = Checkpoint(name, files)
    dead_ends.check_config(checkpoint)
    dead_ends.check_tensors(checkpoint)
    try:
        with Worker(emit, verbose, [draft]) as worker:
            worker.call(writing.convert, name, files, level, draft)
    except NotLightError:
        official.convert_model(checkpoint, level, draft, emit)
