"""How much memory a plan takes, and formulas that estimate it before llama.cpp can be asked."""

from dataclasses import dataclass, replace
from typing import Self

from gguf_bleu.engine import backends
from gguf_bleu.engine.work import CACHE_BITS, MAX_OUTPUTS, USUAL_CACHE, Plan

HOST = "host"
_PROCESS = 90_000_000  # Python, numpy, llama.cpp and a vocabulary


@dataclass(frozen=True)
class Shape:
    """What placement needs to know of a model. Lists have one entry for each layer."""

    weights: list[int]
    experts: list[int]
    """The part of `weights` from which a mixture of experts uses only some for each token."""
    cache_per_token: list[int]
    state: list[int]
    """Bytes for each sequence, in recurrent layers."""
    embedding: int
    output: int
    tied: bool
    width: int
    hidden: int
    heads: int
    vocabulary: int
    context: int
    bits: float
    expert_share: float = 0.0
    """The share of the experts that one token uses."""
    encoder: bool = False
    main_type: str = ""
    """The tensor type that has most of its bytes, if that is known."""

    @property
    def layer_count(self) -> int:
        """The output layer counts as one."""
        return len(self.weights) + 1

    def with_adapter(self, size: int) -> Self:
        share = size // len(self.weights)
        return replace(self, weights=[count + share for count in self.weights])

    def with_cache_type(self, kv_cache: str) -> Self:
        factor = CACHE_BITS[kv_cache] / CACHE_BITS[USUAL_CACHE]
        return replace(self, cache_per_token=[round(n * factor) for n in self.cache_per_token])

    def with_cache_scaled(self, factor: float) -> Self:
        cache = [round(size * factor) for size in self.cache_per_token]
        state = [round(size * factor) for size in self.state]
        return replace(self, cache_per_token=cache, state=state)


@dataclass(frozen=True)
class Footprint:
    """Bytes on the host and on each device of a plan, by name."""

    weights: dict[str, int]
    cache: dict[str, int]
    compute: dict[str, int]
    flash_attention: bool
    per_sequence: bool
    """A token attends to its own sequence's cells, and not over the whole cache."""

    def buffers(self, place: str) -> int:
        """What llama.cpp reserves there."""
        return self.weights[place] + self.cache[place] + self.compute[place]

    @property
    def totals(self) -> dict[str, int]:
        totals = {place: self.buffers(place) for place in self.weights}
        return totals | {HOST: totals[HOST] + _PROCESS}


def layers_of(shape: Shape, plan: Plan) -> dict[str, slice]:
    """Each place's layers. llama.cpp offloads the last ones."""
    start = host_layers(shape, plan)
    places = {HOST: slice(0, start)}
    for name, count in plan.layers.items():
        places[name] = slice(start, start + count)
        start += count
    return places


def host_layers(shape: Shape, plan: Plan) -> int:
    return shape.layer_count - sum(plan.layers.values())


def layer_weights(shape: Shape, host_experts: int) -> list[int]:
    """What goes with each layer to its place, the output layer last."""
    pairs = enumerate(zip(shape.weights, shape.experts, strict=True))
    layers = [weights - (experts if n < host_experts else 0) for n, (weights, experts) in pairs]
    return [*layers, shape.output]


def layer_caches(shape: Shape, plan: Plan) -> list[int]:
    pairs = zip(shape.cache_per_token, shape.state, strict=True)
    of_one_lane = (cache * plan.cells + state * (plan.parallel + 1) for cache, state in pairs)
    return [*(plan.lanes * size for size in of_one_lane), 0]


def placed_weights(shape: Shape, plan: Plan) -> dict[str, int]:
    """Exact, if the shape is from a file's table of tensors."""
    layers = layer_weights(shape, plan.host_experts)
    weights = {place: sum(layers[span]) for place, span in layers_of(shape, plan).items()}
    is_output_too = shape.tied and not any(plan.layers.values())
    weights[HOST] += sum(shape.experts[: plan.host_experts])
    weights[HOST] += 0 if is_output_too else shape.embedding
    return weights


def logits(shape: Shape, plan: Plan) -> int:
    """The host's buffer for a pass's results."""
    rows = plan.batch if shape.encoder else min(plan.batch, MAX_OUTPUTS)
    return 4 * rows * shape.vocabulary


def _mask(plan: Plan) -> int:
    return 2 * plan.cells * plan.batch


def pass_buffer(shape: Shape, plan: Plan) -> int:
    """The intermediate results of one pass."""
    layer = 4 * plan.batch * (3 * shape.hidden + 4 * shape.width)
    output = 4 * min(plan.batch, MAX_OUTPUTS) * shape.vocabulary + 4 * plan.batch * 3 * shape.width
    # Without flash attention, scores and position biases are held for every pair of tokens.
    scores = 12 * shape.heads * plan.batch * max(plan.batch, plan.cells) if shape.encoder else 0
    return max(layer, output) + _mask(plan) + scores


def copy_buffer(shape: Shape) -> int:
    """A device that computes with the host's weights holds a copy of one matrix at a time."""
    return max(shape.weights) // 4


def in_all_lanes(sizes: dict[str, int], plan: Plan) -> dict[str, int]:
    return {place: plan.lanes * size for place, size in sizes.items()}


def estimate(shape: Shape, plan: Plan) -> Footprint:
    caches = layer_caches(shape, plan)
    cache = {place: sum(caches[layers]) for place, layers in layers_of(shape, plan).items()}
    compute = dict.fromkeys(cache, pass_buffer(shape, plan))
    rules = [backends.of(name) for name in plan.layers]
    has_host_layers = host_layers(shape, plan) > 0
    takes_over = bool(rules) and rules[0].takes_over and (has_host_layers or plan.host_experts > 0)
    if takes_over:
        compute[next(iter(plan.layers))] += copy_buffer(shape)
    if takes_over or not has_host_layers:
        compute[HOST] = _mask(plan) + 16 * plan.batch * shape.width
    compute[HOST] += logits(shape, plan)
    compute = in_all_lanes(compute, plan)
    # llama.cpp gives up attending per sequence when a GPU takes over a host layer's attention.
    moves_attention = takes_over and has_host_layers
    per_sequence = all(rule.per_sequence for rule in rules) and not moves_attention
    flash = not shape.encoder
    return Footprint(placed_weights(shape, plan), cache, compute, flash, flash and per_sequence)
