"""How long a plan takes on hardware of typical speed. That ranks plans, and forecasts a run.

The speeds are fixed, so that the same machine and work always give the same plan. A forecast may
give a measured one for the processor.
"""

import math
from dataclasses import dataclass

from gguf_bleu.engine import backends, footprint
from gguf_bleu.engine.footprint import HOST, Footprint, Shape
from gguf_bleu.engine.machine import Machine
from gguf_bleu.engine.work import Lengths, Plan


@dataclass(frozen=True)
class _Speed:
    """For each second."""

    bytes_read: float
    operations: float


_DISCRETE_GPU = _Speed(500e9, 40e12)
_SHARED_GPU = _Speed(150e9, 4e12)
CORE_OPERATIONS = 150e9
_CORE = _Speed(15e9, CORE_OPERATIONS)
_HOST_BYTES_READ = 60e9
_PINNED_COPY, _MAPPED_COPY = 20e9, 10e9
_ATTENTION_PENALTY = 4  # its kernels reach a fraction of a matrix product's speed
_PASS_SECONDS = 0.001
_SAMPLING_SECONDS = 70e-6  # for each token


@dataclass(frozen=True)
class _Part:
    """The share of a model that one place holds, in bytes."""

    dense: float
    experts: float
    cache_per_token: float
    attention_layers: int


def _parts(shape: Shape, plan: Plan) -> dict[str, _Part]:
    dense = footprint.layer_weights(shape, host_experts=len(shape.weights))
    offloaded = [0 if n < plan.host_experts else size for n, size in enumerate(shape.experts)]
    parts = {}
    for place, layers in footprint.layers_of(shape, plan).items():
        kept = sum(shape.experts[: plan.host_experts]) if place == HOST else 0
        cells = shape.cache_per_token[layers]
        attending = sum(map(bool, cells))
        parts[place] = _Part(
            sum(dense[layers]), sum(offloaded[layers]) + kept, sum(cells), attending
        )
    return parts


class _Passes:
    def __init__(
        self,
        shape: Shape,
        plan: Plan,
        machine: Machine,
        pinned: bool,
        core_operations: float = CORE_OPERATIONS,
    ) -> None:
        self.product_cost = CORE_OPERATIONS / core_operations
        self.shape, self.parts = shape, _parts(shape, plan)
        cores = min(plan.threads * plan.lanes, machine.cores)
        host = _Speed(min(cores * _CORE.bytes_read, _HOST_BYTES_READ), cores * _CORE.operations)
        self.speeds = {HOST: host}
        for name in plan.layers:
            self.speeds[name] = _SHARED_GPU if machine.device(name).shared else _DISCRETE_GPU
        first = next(iter(plan.layers), None)
        self.helper = first if first and backends.of(first).takes_over else None
        self.copy_speed = _PINNED_COPY if pinned else _MAPPED_COPY

    def seconds(self, tokens: float, attended: float, cells_read: float) -> float:
        """One pass, in which each token attends to so many cells."""
        shape, total = self.shape, _PASS_SECONDS
        experts_touched = 1 - (1 - shape.expert_share) ** tokens
        for place, part in self.parts.items():
            weights_used = (part.dense + part.experts * shape.expert_share) * 8 / shape.bits
            attention = 4 * shape.width * attended * part.attention_layers * _ATTENTION_PENALTY
            operations = tokens * (2 * weights_used * self.product_cost + attention)
            read = part.dense + part.experts * experts_touched + part.cache_per_token * cells_read
            speed = self.speeds[place]
            if place == HOST and self.helper and tokens >= backends.takeover_batch():
                speed = _Speed(self.copy_speed, self.speeds[self.helper].operations)
            total += read / speed.bytes_read + operations / speed.operations
        return total


def chat_speed(shape: Shape, plan: Plan, machine: Machine) -> float:
    """Tokens a second for one sequence, at the start of a chat."""
    return 1 / _Passes(shape, plan, machine, pinned=False).seconds(1, 1, 1)


def seconds(
    shape: Shape,
    plan: Plan,
    used: Footprint,
    machine: Machine,
    lengths: Lengths,
    pinned: bool,
    core_operations: float,
) -> float:
    """`core_operations` is the speed of matrix products, for a plan that uses only the CPU."""
    passes = _Passes(shape, plan, machine, pinned, core_operations)
    sentence_tokens = lengths.prompt + lengths.output / 2

    def reading(tokens: float) -> float:
        others = 0 if used.per_sequence else plan.parallel * lengths.prompt / 2
        cells = lengths.prefix + tokens / 2 + others
        return passes.seconds(tokens, cells, cells)

    def generating(sequences: float) -> float:
        # A pass that mixes prompts in cannot attend per sequence.
        if used.per_sequence and not plan.mixes:
            cells = lengths.prefix + sentence_tokens
            return passes.seconds(sequences, cells, sequences * cells)
        cells = lengths.prefix + plan.parallel * sentence_tokens
        return passes.seconds(sequences, cells, cells)

    prompt_tokens = lengths.count * lengths.prompt
    batch = max(1, min(plan.batch, plan.parallel * lengths.prompt))
    full_passes = lengths.count * lengths.output / plan.parallel
    # A wave ends in thin passes for its longest outputs, which are longer the more there are.
    waves = math.ceil(lengths.count / (plan.wave * plan.lanes))
    thin_passes = waves * lengths.output * math.log2(plan.parallel) / 8
    is_sampling_hidden = plan.lanes > 1 and bool(plan.layers)  # behind the other lane's pass
    sampling = 0 if is_sampling_hidden else lengths.count * lengths.output * _SAMPLING_SECONDS
    return (
        sampling
        + prompt_tokens / batch * reading(batch)
        + full_passes * generating(plan.parallel)
        + thin_passes * generating(max(1, math.sqrt(plan.parallel) / 2))
    )
