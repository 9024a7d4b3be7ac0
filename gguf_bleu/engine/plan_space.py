"""Plans that are worth considering: for each number of sentences at once, each way to offload."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gguf_bleu.engine import backends, footprint
from gguf_bleu.engine.footprint import Shape
from gguf_bleu.engine.machine import Device, Machine
from gguf_bleu.engine.work import BLOCK, MAX_PARALLEL, USUAL_CACHE, Lengths, Plan

_PARALLEL = (MAX_PARALLEL, 192, 128, 96, 64, 48, 32, 24, 16, 8, 4, 2, 1)
_CPU_PARALLEL = 128  # more gains nothing on a CPU, and a resumed run repeats more
# T5 attends over the tokens of all sequences, so narrow waves are faster.
_CPU_ENCODER_PARALLEL, _GPU_ENCODER_PARALLEL = 8, 32
_BATCH = 512
_STREAMING_BATCHES = (2048, _BATCH, 256)  # a large one saves copies, and a small one memory
_NARROW = 1024
_SLACK = 1.15  # so that most waves of longer sentences still fill every slot
_CHEAP_CACHE = 500_000_000
_CELL_STEP = 256


@dataclass(frozen=True)
class PlacementOptions:
    """The choices that the user made."""

    gpu_layers: int | Literal["auto", "all"] = "auto"
    parallel: int | None = None
    threads: int | None = None
    kv_cache: str = USUAL_CACHE


def _rounded(cells: float) -> int:
    return math.ceil(cells / _CELL_STEP) * _CELL_STEP


def _sized(
    shape: Shape, lengths: Lengths, most: int, asked: int | None, threads: int, lanes: int = 1
) -> Iterator[Plan]:
    """A plan for each number of sentences at once, with nothing offloaded yet."""
    counts = [asked] if asked else [count for count in _PARALLEL if count <= most]
    for_each_lane = math.ceil(lengths.count / lanes)
    batch = max(_BATCH, lengths.longest_source)
    affordable = (
        _CHEAP_CACHE // max(1, lanes * sum(shape.cache_per_token)) // _CELL_STEP * _CELL_STEP
    )
    for parallel in sorted({min(count, for_each_lane) for count in counts}, reverse=True):
        likely = max(parallel * lengths.likely_cells * _SLACK, lengths.longest_cells)
        # Outputs that outgrow the KV cache cost time, so it allows for the worst while that is cheap.
        worst = min(_rounded(lengths.prefix + parallel * lengths.limit_cells), affordable)
        cells = max(_rounded(lengths.prefix + likely), worst, _rounded(batch))
        yield Plan({}, parallel, parallel, cells, batch, max(1, threads // lanes), False, lanes)


def on_cpu(
    shape: Shape, machine: Machine, lengths: Lengths, options: PlacementOptions
) -> Iterator[Plan]:
    most = _CPU_ENCODER_PARALLEL if shape.encoder else _CPU_PARALLEL
    threads = options.threads or machine.cores
    # A narrow model's operations are so short that threads spend much of their time waiting for
    # each other. Two waves on half the threads each wait less, and save about a tenth.
    divides = shape.width <= _NARROW and threads % 2 == 0 and lengths.count > most // 2
    lanes = 2 if divides and not options.parallel else 1
    most //= 1 if shape.encoder else lanes
    for plan in _sized(shape, lengths, most, options.parallel, threads, lanes):
        # An encoder takes all of a wave's sources at once, so nothing can join it later.
        refilled = plan.parallel if shape.encoder else min(2 * plan.parallel, BLOCK // lanes)
        wave = max(plan.parallel, refilled)
        yield replace(plan, wave=wave, repack=machine.repacks, kv_cache=options.kv_cache)


@dataclass(frozen=True)
class Ladder:
    """Plans that differ only in their offload."""

    plan: Plan
    steps: Sequence[tuple[int, int]]
    """Counts of offloaded layers and of layers whose experts stay, from the most offload down."""


def _steps(shape: Shape, options: PlacementOptions) -> list[tuple[int, int]]:
    """Experts stay on the host before any layer does: a pass needs all the rest, and few of them."""
    most = shape.layer_count
    if isinstance(options.gpu_layers, int):
        most = min(most, options.gpu_layers)
    with_experts = len(shape.experts) if any(shape.experts) else 0
    fewer = range(most - 1, -1, -1) if options.gpu_layers == "auto" else []
    return [(most, n) for n in range(with_experts + 1)] + [(n, with_experts) for n in fewer]


def on_devices(
    shape: Shape, machine: Machine, first: Device, lengths: Lengths, options: PlacementOptions
) -> Iterator[Ladder]:
    most = _GPU_ENCODER_PARALLEL if shape.encoder else MAX_PARALLEL
    steps = _steps(shape, options)
    whole = [step for step in steps if step == (shape.layer_count, 0)]
    partial = steps[len(whole) :]
    threads = options.threads or machine.cores
    for sized in _sized(shape, lengths, most, options.parallel, threads):
        plan = replace(sized, kv_cache=options.kv_cache)
        if shape.encoder or first.shared:
            yield Ladder(plan, steps)
            continue
        yield Ladder(plan, whole)
        # Each pass pays for the host's weights, so prompts join the passes as slots free up.
        for batch in _STREAMING_BATCHES:
            if plan.parallel < batch <= plan.cells:
                yield Ladder(replace(plan, wave=2 * plan.parallel, batch=batch), partial)
    # While one lane samples, the GPU runs the other's pass.
    divides = len(machine.devices) == 1 and backends.of(first.name).runs_lanes
    if divides and lengths.count >= BLOCK and not (shape.encoder or options.parallel):
        for sized in _sized(shape, lengths, most, None, threads, lanes=2):
            yield Ladder(replace(sized, kv_cache=options.kv_cache), whole)


def dealt(shape: Shape, ladder: Ladder, rooms: Mapping[str, int]) -> Iterator[Plan]:
    """The steps that devices with this much room hold, by the formulas. They fill in turn."""
    caches = footprint.layer_caches(shape, ladder.plan)
    working = ladder.plan.lanes * footprint.pass_buffer(shape, ladder.plan)
    first = next(iter(rooms))
    for count, host_experts in ladder.steps:
        weights = footprint.layer_weights(shape, host_experts)
        left = [w + c for w, c in zip(weights, caches, strict=True)][shape.layer_count - count :]
        is_whole = count == shape.layer_count and not host_experts
        helps = not is_whole and backends.of(first).takes_over
        layers = {}
        for name, room in rooms.items():
            is_helper = helps and name == first
            room -= working + (footprint.copy_buffer(shape) if is_helper else 0)
            taken = 0
            while taken < len(left) and left[taken] <= room:
                room -= left[taken]
                taken += 1
            # A GPU with no room for a layer can still compute with the host's weights.
            if taken or (is_helper and room >= 0):
                layers[name], left = taken, left[taken:]
        if layers and not left:
            yield replace(ladder.plan, layers=layers, host_experts=host_experts)
