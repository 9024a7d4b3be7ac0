"""The text that a file is calibrated on, and what a pass over it needs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from gguf_bleu.engine import tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.footprint import Shape
from gguf_bleu.engine.machine import Machine
from gguf_bleu.engine.work import CALIBRATION_LOGITS, MAX_PARALLEL, Block, Prompt, Request
from gguf_bleu.errors import InputError, TooLargeError
from gguf_bleu.text import size, size_up
from gguf_bleu.weights.model import ModelFile

TOKENS = 4096
"""The most that are used. A model with an encoder gets as many again for that."""
_PROCESS_MEMORY = 300_000_000


class Calibration(Protocol):
    """Prompts with their translations. Only the model's file tells how those are laid out."""

    @property
    def digest(self) -> str: ...

    @property
    def languages(self) -> str:
        """As in `en-de, en-fr`."""

    @property
    def sentences_id(self) -> str:
        """It goes into the file, and lets this machine tell which sentences must not be scored."""

    def by_pair(self, model: ModelFile) -> Iterator[tuple[Mapping[int, Prompt], Mapping[int, str]]]:
        """The prompts, and the text that follows each."""


def token_count(blocks: Sequence[Block]) -> int:
    return sum(len(b.prefix) + sum(r.length for r in b.requests.values()) for b in blocks)


def _most_tokens(shape: Shape) -> int:
    return 2 * TOKENS if shape.encoder else TOKENS


def _first_tokens(blocks: Sequence[Block], most: int) -> list[Block]:
    """The blocks take turns, so that each gets about as many sentences."""
    kept: list[dict[int, Request]] = [{} for _ in blocks]
    for key, n in sorted((key, n) for n, block in enumerate(blocks) for key in block.requests):
        request = blocks[n].requests[key]
        length = request.length + (0 if kept[n] else len(blocks[n].prefix))
        if length <= most and sum(map(len, kept)) < MAX_PARALLEL:
            kept[n][key], most = request, most - length
    return [replace(b, requests=some) for b, some in zip(blocks, kept, strict=True) if some]


def tokenized(calibration: Calibration, model: ModelFile, worker: Worker) -> list[Block]:
    """A block for each language pair."""
    path = model.files[0]
    whole = [worker.call(tasks.answer_block, path, *pair) for pair in calibration.by_pair(model)]
    blocks = _first_tokens(whole, _most_tokens(model.shape))
    if len(blocks) < len(whole):
        raise InputError(
            f"The prompts are too long to calibrate on: all of them must fit {TOKENS:,} tokens.\n"
            "Use fewer --shots, fewer pairs or shorter sentences."
        )
    return blocks


def require_memory(name: str, shape: Shape, is_for_tuning: bool) -> None:
    """For one layer's work and the KV cache. The weights are mapped, so they need none."""
    tokens = _most_tokens(shape)
    values = min(CALIBRATION_LOGITS, tokens * shape.vocabulary) + 4 * tokens * shape.hidden
    if shape.encoder:  # without flash attention, in each of its two stacks
        values += 3 * shape.heads * (tokens // 2) ** 2
    if is_for_tuning:  # a Hessian, and some copies of a matrix and of its inputs
        values += shape.hidden * (shape.hidden + 4 * shape.width + 2 * tokens)
    needed = _PROCESS_MEMORY + 4 * values + tokens * sum(shape.cache_per_token)
    if needed > (capacity := Machine.measure(()).capacity):
        raise TooLargeError(
            f"Calibrating {name} needs {size_up(needed)} of RAM, and this machine "
            f"can give {size(capacity)}.\nMake the file on a machine with more, and copy it here."
        )
