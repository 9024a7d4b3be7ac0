"""Running a model on all the calibration text in one batch, and stopping at each node of its graph.

With one batch, a matrix meets all of its inputs at once, before any later matrix has been used.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np

from gguf_bleu.engine import native
from gguf_bleu.engine.calibration.tensors import F32, Tensor
from gguf_bleu.engine.decoding import decoder_prompt
from gguf_bleu.engine.library import llama
from gguf_bleu.engine.native import BatchToken
from gguf_bleu.engine.quantizing import Weights
from gguf_bleu.engine.work import CALIBRATION_LOGITS, Block, Plan, Request
from gguf_bleu.errors import RunError

_NO_OPERATION = 0
_OUTPUT_MATRICES = ("output.weight", "token_embd.weight")


class Product:
    """A node that multiplies its inputs by one of the layers' tensors."""

    def __init__(self, node: Tensor) -> None:
        self.node, self.weights, self.inputs = node, node.operand(0), node.operand(1)
        self.has_experts = node.operation == "MUL_MAT_ID"

    @classmethod
    def of(cls, node: Tensor) -> Product | None:
        if not node.operation.startswith("MUL_MAT"):
            return None
        product = cls(node)
        is_stored = "blk." in product.weights.name and product.weights.op == _NO_OPERATION
        return product if is_stored and product.inputs.type == F32 else None

    def inputs_by_matrix(self) -> Iterator[Weights]:
        """The rows that each of its matrices multiplies. An expert gets those routed to it."""
        count, inputs = math.prod(self.weights.shape[:2]), self.inputs.values()
        if not np.isfinite(inputs.sum()):
            raise RunError(
                f"The inputs of {self.weights.name} overflow on this text.\n"
                "Make the level from BF16 weights, by adding BF16 to --quants."
            )
        if self.has_experts:
            experts = self.node.operand(2).values()[0, 0]
            routed = np.broadcast_to(inputs[0], (*experts.shape, inputs.shape[-1]))
            return (routed[experts == n] for n in range(count))
        return (inputs[:, n::count].reshape(-1, inputs.shape[-1]) for n in range(count))


class Observer:
    """It is shown every node in turn, and all earlier ones have then been computed."""

    def __init__(self) -> None:
        self.nodes: list[Tensor] = []
        """Those of the present graph so far."""

    def begin_graph(self) -> None:
        self.nodes = []

    def before(self, product: Product) -> None:
        return

    def after(self, node: Tensor) -> None:
        return


def _as_one_sequence(blocks: Sequence[Block]) -> Block:
    """llama.cpp would split the batch of a recurrent model into several graphs."""
    tokens: list[int] = []
    for block in blocks:
        requests = block.requests.values()
        tokens += chain(block.prefix, *(chain(r.tokens, r.target) for r in requests))
    return Block([], {0: Request(tokens)})


class _Batch:
    def __init__(self, model: native.Model, blocks: Sequence[Block]) -> None:
        self.encoded: list[BatchToken] = []
        self.decoded: list[BatchToken] = []
        self.sharers: dict[int, range] = {}
        """By its place in the batch, the further sequences that a prefix's token belongs to."""
        self.sequences = 0
        for block in blocks if model.can_forget else [_as_one_sequence(blocks)]:
            self._add(model, block)
        # The last layer computes only the tokens whose logits are wanted, and those take memory.
        step = math.ceil(len(self.decoded) * model.vocabulary / CALIBRATION_LOGITS)
        self.decoded = [(*entry[:3], n % step == 0) for n, entry in enumerate(self.decoded)]
        self.outputs = math.ceil(len(self.decoded) / step)

    def _add(self, model: native.Model, block: Block) -> None:
        first = self.sequences
        self.sequences += len(block.requests)
        for position, token in enumerate(block.prefix):
            self.sharers[len(self.decoded)] = range(first + 1, self.sequences)
            self.decoded.append((token, position, first, False))
        for sequence, request in enumerate(block.requests.values(), first):
            if model.has_encoder:
                self.encoded += [(t, n, sequence, True) for n, t in enumerate(request.tokens)]
            tokens = enumerate(
                [*decoder_prompt(model, request), *request.target], len(block.prefix)
            )
            self.decoded += [(token, position, sequence, False) for position, token in tokens]


def observe(path: Path, blocks: Sequence[Block], observer: Observer, threads: int) -> None:
    """On the CPU, with the file mapped, so that only the layer in use needs to be in memory."""
    failures: list[BaseException] = []

    def on_node(address: int, is_before: bool, _: object) -> bool:
        node = Tensor.from_address(address)
        try:
            if not is_before:
                observer.after(node)
                observer.nodes.append(node)
            elif product := Product.of(node):
                observer.before(product)
            elif node.operation == "MUL_MAT" and node.operand(0).name in _OUTPUT_MATRICES:
                node.op = _NO_OPERATION  # nobody reads the logits
        except BaseException as error:  # it cannot pass through llama.cpp
            failures.append(error)
        return is_before or not failures

    on_cpu = Plan({}, 1, 1, cells=2, batch=2, threads=threads, repack=False)
    with closing(native.Model(path, on_cpu)) as model:
        batch = _Batch(model, blocks)
        size = max(len(batch.encoded), len(batch.decoded), batch.sequences + 1)
        plan = Plan({}, batch.sequences, 1, size, size, threads, repack=False)
        callback = llama.ggml_backend_sched_eval_callback(on_node)
        outputs = max(batch.outputs, batch.sequences + 1)
        with closing(native.Context(model, plan, on_node=callback, outputs=outputs)) as context:
            if batch.encoded:
                context.encode(batch.encoded)
                observer.begin_graph()
            if not failures:
                context.decode(batch.decoded, sharers=batch.sharers)
    if failures:
        raise failures[0]
