"""The machine that a run is made on, whether a model can run there, and what could if it cannot."""

import math
import platform
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from gguf_bleu.engine import builds, footprint, placement, tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.footprint import Shape
from gguf_bleu.engine.machine import Machine, Share, device_settings
from gguf_bleu.engine.placement import Simulate, SizedPlan
from gguf_bleu.engine.plan_space import PlacementOptions
from gguf_bleu.engine.processor import processor_name
from gguf_bleu.engine.work import PROTOCOL_LENGTHS, Lengths, Plan
from gguf_bleu.errors import InputError, TooLargeError
from gguf_bleu.text import size
from gguf_bleu.version import __version__
from gguf_bleu.weights import catalogue, levels
from gguf_bleu.weights.candidates import Candidate

_ENGINE = 4  # raise it with any change that can alter the translations of a recipe and a plan
_CHAT_BATCH = 512


def this_machine(share: Share | None = None) -> Machine:
    with Worker() as worker:
        return worker.machine(share)


def fingerprint() -> dict[str, Any]:
    """What can alter translations, as far as that is known without starting llama.cpp."""
    return {
        "version": _ENGINE,
        "llama.cpp": builds.REQUIREMENT,
        "libraries": builds.libraries(),
        "processor": processor_name(),
        "devices": device_settings(),
    }


def release() -> str:
    """Machines that work on one run must have the same."""
    return f"gguf-bleu {__version__} with engine {_ENGINE}"


def versions() -> dict[str, str]:
    from importlib.metadata import version

    packages = {name: version(name) for name in ("llama-cpp-python", "sacrebleu", "numpy")}
    return packages | {"gguf-bleu": __version__, "python": platform.python_version()}


def hardware(machine: Machine) -> dict[str, Any]:
    return asdict(machine) | {"processor": processor_name(), "system": platform.platform()}


def simulator(worker: Worker, path: Path, shape: Shape) -> Simulate:
    return lambda plan: worker.call(tasks.simulate, path, shape, plan)


def _guessed_shape(size: int, bits: float) -> Shape:
    """Llama 2 7B's proportions. A model with fewer weights is narrower, and has as many layers."""
    shape = replace(catalogue.SEVEN.shape(size), bits=bits)
    factor = min(1.0, size / bits / (catalogue.SEVEN.size("Q8_0") / levels.bits("Q8_0"))) ** 0.5
    return replace(shape.with_cache_scaled(factor), width=math.ceil(shape.width * factor))


def estimate_plan(
    candidate: Candidate, machine: Machine, options: PlacementOptions, sentences: int
) -> SizedPlan:
    """Plan before the file exists."""
    entry = catalogue.MODELS.get(candidate.name)
    # Nothing may be refused on a guess: a checkpoint may well have 32 bits a weight, and a count
    # of layers or sentences means little without the true shape.
    estimate = candidate.size // (2 if candidate.checkpoint else 1)
    shape = entry.family.shape(estimate) if entry else _guessed_shape(estimate, candidate.bits)
    shape = replace(shape, main_type=levels.main_type(candidate.level))
    if not entry:
        options = PlacementOptions(0 if options.gpu_layers == 0 else "auto", None, options.threads)
    return require_plan(
        candidate, shape, machine, replace(PROTOCOL_LENGTHS, count=sentences), options
    )


def chat_tokens(shape: Shape, context: int) -> int:
    return min(context, shape.context or context)


def chat_memory(shape: Shape, context: int) -> int:
    """Bytes for one person's chat: the weights, a KV cache of so many tokens, and the buffers."""
    cells = chat_tokens(shape, context)
    plan = Plan({}, 1, 1, cells=cells, batch=_CHAT_BATCH, threads=1, repack=False)
    return footprint.estimate(shape, plan).totals[footprint.HOST]


def chat_plan(
    candidate: Candidate,
    shape: Shape,
    machine: Machine,
    context: int,
    options: PlacementOptions,
    simulate: Simulate | None = None,
) -> SizedPlan:
    """For one sequence, with as much offloaded as that context allows."""
    tokens = chat_tokens(shape, context)
    lengths = Lengths(
        count=1,
        prefix=0,
        prompt=1,
        output=tokens,
        likely_cells=1,
        limit_cells=tokens,
        longest_cells=tokens,
    )
    return require_plan(candidate, shape, machine, lengths, replace(options, parallel=1), simulate)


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


def _alternatives(candidate: Candidate, shape: Shape) -> list[tuple[str, Shape]]:
    """Smaller choices, from the largest down."""
    if sizes := next((s for s in catalogue.SIZES_OF.values() if candidate.name in s), None):
        families = {name: catalogue.MODELS[name].family for name in reversed(sizes)}
        found = [
            (f"{name}:{level}", family.shape(family.size(level)))
            for name, family in families.items()
            for level in reversed(catalogue.LEVELS)
        ]
        return [(name, other) for name, other in found if sum(other.weights) < sum(shape.weights)]
    bits = candidate.bits
    lower = [level for level in reversed(catalogue.LEVELS) if levels.bits(level) < bits]
    return [(level, scaled(shape, levels.bits(level) / bits)) for level in lower]


def require_plan(
    candidate: Candidate,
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
            f"{candidate.label} does not fit into memory with these settings.\n"
            "Leave out --gpu-layers and --parallel, or lower them."
        )
    others = _alternatives(candidate, shape)
    fitting = next(
        (n for n, s in others if placement.best_plan(s, machine, lengths, free_hand)), None
    )
    memory = size(machine.capacity + sum(d.free for d in machine.devices if not d.shared))
    weights = size(sum(shape.weights) + shape.embedding + shape.output)
    raise TooLargeError(
        f"{candidate.label} is too large: it has {weights} of weights, and {memory} of memory can be had.\n"
        + (f"The largest that fits is {fitting}." if fitting else "Choose a smaller model.")
    )
