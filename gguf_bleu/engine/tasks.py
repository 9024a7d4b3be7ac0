"""What a worker process can be asked to do. Each task's first argument takes its events.

A command imports this module to name a task, so llama.cpp is imported only within them.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from gguf_bleu.engine.footprint import Footprint, Shape
from gguf_bleu.engine.machine import Device
from gguf_bleu.engine.tokenizing import Tokenizer
from gguf_bleu.engine.work import (
    Block,
    Completion,
    Ending,
    KernelSpeeds,
    Likelihood,
    Plan,
    ProbeKind,
    Progress,
    Prompt,
    Request,
    Setup,
)
from gguf_bleu.events import Listener, Stage

if TYPE_CHECKING:
    from gguf_bleu.engine.calibration.tensors import Metadata
    from gguf_bleu.engine.divergence import LogitSummaries
    from gguf_bleu.engine.lanes import Engine
    from gguf_bleu.engine.quantizing import Weights
    from gguf_bleu.engine.sampling import Sampling

_engine: Engine | None = None
"""What `load` has loaded."""


@cache
def tokenizer(model: Path) -> Tokenizer:
    from gguf_bleu.engine import native

    return Tokenizer(native.Model(model))


def devices(emit: Listener) -> tuple[Device, ...]:
    from gguf_bleu.engine import devices

    return devices.measure()


def kernel_speeds(emit: Listener, tensor_type: str) -> KernelSpeeds:
    from gguf_bleu.engine import probe

    return probe.kernel_speeds(tensor_type)


def simulate(emit: Listener, model: Path, shape: Shape, plan: Plan) -> Footprint:
    from gguf_bleu.engine import simulation

    return simulation.simulate(model, shape, plan)


def deviation(
    emit: Listener, folder: Path, device: str, tensor_type: str, kind: ProbeKind
) -> float:
    from gguf_bleu.engine import probe

    return probe.deviation(folder, device, tensor_type, kind)


def tokenize(emit: Listener, model: Path, prompts: Sequence[Prompt]) -> list[list[int]]:
    return [tokenizer(model)(prompt) for prompt in prompts]


def count_tokens(emit: Listener, model: Path, texts: Sequence[str]) -> list[int]:
    return [len(tokenizer(model).model.tokenize(text)) for text in texts]


def unknown_share(emit: Listener, model: Path, texts: Sequence[str]) -> float:
    return tokenizer(model).unknown_share(texts)


def prompt_block(emit: Listener, model: Path, prompts: Mapping[int, Prompt]) -> Block:
    encode = tokenizer(model)
    return encode.factor((n, Request(encode(prompt))) for n, prompt in prompts.items())


def answer_block(
    emit: Listener, model: Path, prompts: Mapping[int, Prompt], answers: Mapping[int, str]
) -> Block:
    encode = tokenizer(model)
    return encode.factor((n, encode.continued(prompts[n], answers[n])) for n in prompts)


def quantize(
    emit: Listener,
    source: Path,
    target: Path,
    file_type: int,
    imatrix: Mapping[str, Weights],
    metadata: Mapping[str, str],
    name: str,
) -> None:
    from gguf_bleu.engine import library, quantizing

    def watch(line: str) -> None:
        if match := re.match(r"\[ *(\d+)/ *(\d+)\]", line):
            emit(Stage("quantize", name, int(match[1]) / int(match[2])))

    with library.watching(watch):
        quantizing.quantize_file(source, target, file_type, imatrix, metadata)


def quantized_types(
    emit: Listener, source: Path, file_type: int, has_imatrix: bool
) -> dict[str, str]:
    from gguf_bleu.engine import quantizing

    return quantizing.tensor_types(source, file_type, has_imatrix)


def importance(
    emit: Listener, shards: Sequence[Path], blocks: Sequence[Block], threads: int, name: str
) -> tuple[dict[str, Weights], dict[str, Weights]]:
    """By tensor, the sums of its squared inputs, and the counts of their tokens."""
    from gguf_bleu.engine.calibration.importance import collect
    from gguf_bleu.engine.calibration.tensors import GgufFile

    model = GgufFile(shards)
    return collect(model, blocks, threads, lambda done: emit(Stage("calibrate", name, done)))


def tune(
    emit: Listener,
    origin: Sequence[Path],
    types: Mapping[str, int],
    metadata: Metadata,
    blocks: Sequence[Block],
    target: Path,
    threads: int,
    name: str,
) -> None:
    from gguf_bleu.engine.calibration.tuning import Tuning

    tuning = Tuning(origin, types, target.parent, threads)
    tuning.run(blocks, target, metadata, lambda done: emit(Stage("tune", name, done)))


def write_header(
    emit: Listener,
    origin: Sequence[Path],
    types: Mapping[str, int],
    metadata: Metadata,
    target: Path,
) -> None:
    """Over the one that `tune` has written. Only numbers in the metadata may differ."""
    from gguf_bleu.engine.calibration.tensors import GgufFile

    with target.open("rb+") as file:
        file.write(GgufFile(origin).header_with(types, metadata))


def load(emit: Listener, setup: Setup) -> None:
    """A second call keeps the weights, and must have the same."""
    from gguf_bleu.engine.lanes import Engine

    def report(fraction: float) -> None:
        emit(Stage("load", setup.model.name, fraction))

    global _engine
    if _engine:
        _engine.rearrange(setup)
    else:
        _engine = Engine(setup, report)


def generate(
    emit: Listener,
    blocks: Sequence[Block],
    done: Collection[int],
    sampling: Sampling,
    ending: Ending,
    checkpoint_folder: Path | None = None,
) -> Iterator[Progress[Completion]]:
    from gguf_bleu.engine.decoding import Generator

    assert _engine
    return _engine.run(Generator(_engine.model, sampling, ending), blocks, done, checkpoint_folder)


def measure(
    emit: Listener,
    blocks: Sequence[Block],
    done: Collection[int],
    summaries: LogitSummaries | None = None,
    is_baseline: bool = False,
) -> Iterator[Progress[Likelihood]]:
    from gguf_bleu.engine.decoding import Measurer

    assert _engine
    return _engine.run(Measurer(_engine.model, summaries, is_baseline), blocks, done)


def chat_speed(emit: Listener, prompt: Prompt) -> float:
    assert _engine
    return _engine.chat_speed(tokenizer(_engine.setup.model)(prompt))
