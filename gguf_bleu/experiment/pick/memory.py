"""`--fit`: the memory that a file must fit into, and the shape that it will have."""

from contextlib import suppress

from gguf_bleu.engine import placement
from gguf_bleu.engine.footprint import Shape
from gguf_bleu.engine.machine import Machine
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener
from gguf_bleu.experiment.executors import Executor
from gguf_bleu.experiment.machine import scaled
from gguf_bleu.results.verdict import MemoryBudget
from gguf_bleu.settings import PickSettings, amounts
from gguf_bleu.text import size, size_up
from gguf_bleu.weights import supply
from gguf_bleu.weights.candidates import Candidate, WeightOptions
from gguf_bleu.weights.model import Outline

_RAM_SHARE = 0.75  # the rest is for the user's other programs


def _of_machine(machine: Machine, settings: PickSettings) -> int:
    """Its GPUs or else its RAM. With `--min-speed`, a file may be divided between the two."""
    ram = min(machine.capacity, int(machine.total * _RAM_SHARE))
    if not machine.devices or settings.gpu_layers == 0:
        return ram
    on_gpus = sum(map(placement.room, machine.devices))
    if settings.min_speed is None:
        return on_gpus
    apart = sum(placement.room(device) for device in machine.devices if not device.shared)
    return max(on_gpus, ram + apart)


def budget(settings: PickSettings, executor: Executor) -> MemoryBudget:
    """That of `--fit`, or else this machine's."""
    if settings.fit is not None and str(settings.fit).lower() != "gpu":
        return MemoryBudget(amounts.size(settings.fit), settings.context)
    if settings.fit and not executor.machine.devices:
        raise InputError("--fit gpu: llama.cpp sees no GPU.\nGive a size, or run gguf-bleu doctor.")
    return MemoryBudget(_of_machine(executor.machine, settings), settings.context)


def nothing_fits(memory: MemoryBudget, smallest: str, need: int) -> InputError:
    return InputError(
        f"No level fits in {size(memory.size)} with a context of {memory.context:,} tokens: "
        f"the smallest, {smallest}, needs {size_up(need)}.\n"
        "Lower --context, or choose a smaller model."
    )


def exact_shape(candidate: Candidate, options: WeightOptions, emit: Listener) -> Shape | None:
    """None until its file, or the one that it is made from, has been here."""
    with suppress(InputError):  # a damaged file fails when its turn comes
        if known := supply.known(candidate, options, emit):
            return known.shape
    outline = supply.foreseen(candidate, options, emit)
    return outline.shape if outline else None


def scaled_shape(candidate: Candidate, other_level: Outline) -> Shape:
    """Another level of the same model, scaled to the candidate's size."""
    if candidate.is_made:
        return scaled(other_level.shape, candidate.bits / other_level.shape.bits)
    return scaled(other_level.shape, candidate.size / other_level.size)
