"""What llama.cpp would reserve for a plan, found without loading weights. This runs in a worker.

llama.cpp's C interface gives these figures only in its log, whose wording the pinned version fixes.
"""

import math
import re
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from gguf_bleu.engine import footprint, library, native
from gguf_bleu.engine.footprint import HOST, Footprint, Shape
from gguf_bleu.engine.work import Plan

_CACHE_LAYER = re.compile(r"layer +\d+: dev = (\S+)")
_CACHE_SIZE = re.compile(r"(?<!buffer) size = +([\d.]+) MiB")
_COMPUTE_SIZE = re.compile(r"(\S+) compute buffer size = +([\d.]+) MiB")
_PER_SEQUENCE = "Flash Attention over K/V rows enabled"
_PADDING = 1 << 20  # for the tensors' alignment, and the log's rounding


def _bytes(mebibytes: str) -> int:
    return math.ceil(float(mebibytes) * (1 << 20))


def _caches(log: Iterable[str], plan: Plan) -> dict[str, int]:
    """A model can have several caches. Each logs its layers' devices, and then its size."""
    sizes = dict.fromkeys([HOST, *plan.layers], 0)
    places: list[str] = []
    for line in log:
        if match := _CACHE_LAYER.search(line):
            places.append(match[1] if match[1] in plan.layers else HOST)
        elif places and (match := _CACHE_SIZE.search(line)):
            for place in places:
                sizes[place] += _bytes(match[1]) // len(places)
            places = []
    return sizes


def _compute_buffers(log: Iterable[str], plan: Plan) -> dict[str, int]:
    """They are logged in the order of the plan's devices, not always under the devices' names."""
    sizes = dict.fromkeys([HOST, *plan.layers], _PADDING)
    devices = iter(plan.layers)
    for match in filter(None, map(_COMPUTE_SIZE.search, log)):
        is_host = match[1] == "CPU" or match[1].endswith("_Host")
        sizes[HOST if is_host else next(devices, HOST)] += _bytes(match[2])
    return sizes


def simulate(path: Path, shape: Shape, plan: Plan) -> Footprint:
    log: list[str] = []
    with closing(native.Model(path, plan, simulated=True)) as model:
        flash_attention = model.has_flash_attention  # first, as its probe logs figures of its own
        with library.watching(log.append):
            native.Context(model, plan).close()
    cache, compute = _caches(log, plan), _compute_buffers(log, plan)
    for name in plan.layers:
        # A real buffer is laid out a little differently, and can hold one more layer's input.
        compute[name] += 4 * plan.batch * shape.width
    if shape.encoder:  # llama.cpp reserves the encoder's buffer only when it first runs
        estimated = footprint.pass_buffer(shape, plan)
        compute = {place: max(size, estimated) for place, size in compute.items()}
    compute[HOST] += footprint.logits(shape, plan)
    cache, compute = footprint.in_all_lanes(cache, plan), footprint.in_all_lanes(compute, plan)
    per_sequence = any(_PER_SEQUENCE in line for line in log)
    weights = footprint.placed_weights(shape, plan)
    return Footprint(weights, cache, compute, flash_attention, per_sequence)
