"""What a worker process can be asked to do. Each task's first argument sends progress back."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from gguf_bleu.engine import devices as hardware
from gguf_bleu.engine import library, native, quantizing, simulation
from gguf_bleu.engine.decoding import Generator, Measurer
from gguf_bleu.engine.footprint import Footprint, Shape
from gguf_bleu.engine.lanes import drive
from gguf_bleu.engine.machine import Device
from gguf_bleu.engine.tokenizing import Tokenizer
from gguf_bleu.engine.work import Ending, Job, Plan, Prompt, Request, Sampling, Usage, Workload
from gguf_bleu.events import Log, Stage

Send = Callable[[Any], None]


@contextmanager
def logging_to(send: Send) -> Iterator[None]:
    with library.watching(lambda line: send(Log(line))):
        yield


@cache
def tokenizer(model: Path) -> Tokenizer:
    return Tokenizer(native.Model(model))


def devices(send: Send) -> tuple[Device, ...]:
    return hardware.measure()


def simulate(send: Send, model: Path, shape: Shape, plan: Plan) -> Footprint:
    return simulation.simulate(model, shape, plan)


def tokenize(send: Send, model: Path, prompts: Sequence[Prompt]) -> list[list[int]]:
    return [tokenizer(model)(prompt) for prompt in prompts]


def count_tokens(send: Send, model: Path, texts: Sequence[str]) -> list[int]:
    return [len(tokenizer(model).model.tokenize(text)) for text in texts]


def unknown_share(send: Send, model: Path, texts: Sequence[str]) -> float:
    return tokenizer(model).unknown_share(texts)


def workload(
    send: Send, model: Path, prompts: Sequence[Prompt], continuations: Sequence[str] = ()
) -> Workload:
    encode = tokenizer(model)
    if continuations:
        return encode.factor(map(encode.continued, prompts, continuations))
    return encode.factor(Request(encode(prompt)) for prompt in prompts)


def quantize(
    send: Send,
    source: Path,
    target: Path,
    file_type: int,
    imatrix: Mapping[str, Any],
    metadata: Mapping[str, str],
    name: str,
) -> None:
    def watch(line: str) -> None:
        if match := re.match(r"\[ *(\d+)/ *(\d+)\]", line):
            send(Stage("quantize", name, int(match[1]) / int(match[2])))

    with library.watching(watch):
        quantizing.quantize_file(source, target, file_type, imatrix, metadata)


def generate(
    send: Send, job: Job, sampling: Sampling, ending: Ending, done: Collection[int]
) -> Usage:
    return drive(send, job, lambda model: Generator(model, job.workload, sampling, ending), done)


def measure(send: Send, job: Job) -> Usage:
    return drive(send, job, lambda model: Measurer(model, job.workload))
