"""Whether a model can run on this machine, and what could if it cannot."""

from dataclasses import replace
from pathlib import Path

from gguf_bleu.engine import placement, tasks
from gguf_bleu.engine.candidates import PlacementOptions
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.footprint import Shape
from gguf_bleu.engine.machine import Machine
from gguf_bleu.engine.placement import Simulate, SizedPlan
from gguf_bleu.engine.work import PROTOCOL_LENGTHS, Lengths
from gguf_bleu.errors import InputError, TooLargeError
from gguf_bleu.text import size
from gguf_bleu.weights import catalogue, levels
from gguf_bleu.weights.sources import Source


def simulator(worker: Worker, path: Path, shape: Shape) -> Simulate:
    return lambda plan: worker.call(tasks.simulate, path, shape, plan)


def estimate_plan(
    source: Source, machine: Machine, options: PlacementOptions, sentences: int
) -> SizedPlan:
    """Plan before the file exists. An unknown model is given Llama 2 7B's proportions."""
    entry = catalogue.MODELS.get(source.name)
    # Nothing may be refused on a guess: a checkpoint may well have 32 bits a weight, and a count
    # of layers or sentences means little without the true shape.
    estimate = source.size // (2 if source.checkpoint else 1)
    shape = (entry.family if entry else catalogue.SEVEN).shape(estimate)
    if not entry:
        # At its own bits, so that it has as much to compute as its size suggests.
        shape = replace(shape, bits=source.bits)
        options = PlacementOptions(0 if options.gpu_layers == 0 else "auto", None, options.threads)
    return require_plan(source, shape, machine, replace(PROTOCOL_LENGTHS, count=sentences), options)


def scaled(shape: Shape, factor: float) -> Shape:
    weights = [int(count * factor) for count in shape.weights]
    experts = [int(count * factor) for count in shape.experts]
    return replace(
        shape,
        weights=weights,
        experts=experts,
        bits=shape.bits * factor,
        embedding=int(shape.embedding * factor),
        output=int(shape.output * factor),
    )


def _alternatives(source: Source, shape: Shape) -> list[tuple[str, Shape]]:
    """Smaller choices, from the largest down."""
    if source.name in catalogue.MODELS:
        chat = source.name.endswith("chat")
        found = [
            (f"{name}:{level}", entry.family.shape(entry.family.size(level)))
            for name, entry in reversed(catalogue.MODELS.items())
            if name.endswith("chat") == chat
            for level in reversed(catalogue.LEVELS)
        ]
        return [(name, other) for name, other in found if sum(other.weights) < sum(shape.weights)]
    own = source.bits
    lower = [level for level in reversed(catalogue.LEVELS) if levels.bits(level) < own]
    return [(level, scaled(shape, levels.bits(level) / own)) for level in lower]


def require_plan(
    source: Source,
    shape: Shape,
    machine: Machine,
    lengths: Lengths,
    options: PlacementOptions,
    simulate: Simulate | None = None,
) -> SizedPlan:
    if options.gpu_layers not in ("auto", 0) and not machine.devices:
        raise InputError(
            f"--gpu-layers {options.gpu_layers}: llama.cpp sees no GPU.\nRun gguf-bleu doctor."
        )
    if sized := placement.best_plan(shape, machine, lengths, options, simulate):
        return sized
    free_hand = PlacementOptions(kv_cache=options.kv_cache)
    if placement.best_plan(shape, machine, lengths, free_hand, simulate):
        raise TooLargeError(
            f"{source.label} does not fit into memory with these settings.\n"
            "Leave out --gpu-layers and --parallel, or lower them."
        )
    others = _alternatives(source, shape)
    fitting = next(
        (n for n, s in others if placement.best_plan(s, machine, lengths, free_hand)), None
    )
    memory = size(machine.capacity + sum(d.free for d in machine.devices if not d.shared))
    weights = size(sum(shape.weights) + shape.embedding + shape.output)
    raise TooLargeError(
        f"{source.label} is too large: it has {weights} of weights, and {memory} of memory can be had.\n"
        + (f"The largest that fits is {fitting}." if fitting else "Choose a smaller model.")
    )
