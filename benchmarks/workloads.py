"""The work that every side is given."""

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from gguf_bleu import events, prompts
from gguf_bleu.api import pull
from gguf_bleu.engine import tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.work import Block, Part, Setup
from gguf_bleu.experiment.backends.blocks import spans
from gguf_bleu.experiment.backends.llama_cpp import LlamaCppBackend
from gguf_bleu.experiment.backends.loader import Loader
from gguf_bleu.experiment.backends.prepared import PreparedJob
from gguf_bleu.experiment.design import Experiment
from gguf_bleu.settings import EvalSettings
from gguf_bleu.weights.selection import find_candidates
from tests.support import random_models

ROOT = Path(__file__).parent.parent
BUILD = Path(os.environ.get("PERF_BUILD", ROOT / "build/perf"))
DATA = Path(os.environ.get("PERF_DATA", ROOT.parent / "shared/data"))
SMOL, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"
MEDIUM_SMOL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE_SMOL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SMOL3 = "HuggingFaceTB/SmolLM3-3B"
NTREX = {
    "source": DATA / "ntrex/newstest2019-src.eng.txt",
    "reference": DATA / "ntrex/newstest2019-ref.deu.txt",
}
MLQE = {"data": str(DATA / "mlqe/test20.ende.tsv")}
WMT24 = {"source": DATA / "wmt24/source.en", "reference": DATA / "wmt24/refA.de"}


def isolate():
    """Benchmarks keep their runs apart from the user's."""
    if not DATA.is_dir():
        sys.exit(f"The test sets are not in {DATA}. See docs/performance.md.")
    BUILD.mkdir(parents=True, exist_ok=True)
    os.environ |= {"GGUF_BLEU_HOME": str(BUILD / "home"), "GGUF_BLEU_MODELS": str(BUILD / "models")}


def model_file(name):
    """A MODEL, or a number of layers of random Q4_K_M weights: 80 are Llama 2 70B, fewer 7B."""
    if isinstance(name, str):
        return pull(name)[0]
    if not (path := BUILD / f"llama-shape-{name}.Q4_K_M.gguf").exists():
        is_70b = name == random_models.LLAMA_70B.layers
        size = random_models.LLAMA_70B if is_70b else replace(random_models.LLAMA_7B, layers=name)
        draft = random_models.build(
            BUILD / "draft", size, vocab=DATA / "llama2-vocab.gguf", level="Q4_K_M"
        )
        draft.rename(path)
    return path


@dataclass(frozen=True)
class Task:
    setup: Setup
    blocks: list[Block]
    options: dict
    """The command's options."""
    texts: list[str]
    outputs: list[list[int]] | None = None
    """Tokens that a model with random weights is made to give."""

    @property
    def threads(self):
        return self.setup.plan.lanes * self.setup.plan.threads

    @property
    def tokens(self):
        return [
            [*b.prefix, *request.tokens] for b in self.blocks for request in b.requests.values()
        ]

    @property
    def limits(self):
        if self.outputs:
            return list(map(len, self.outputs))
        return [request.limit for block in self.blocks for request in block.requests.values()]


def tokenized(model, outputs):
    """The article's translations in that file, each with its line's end."""
    lines = (DATA / "llama2-outputs" / outputs).read_text("utf-8").removesuffix("\n").split("\n")
    with Worker() as worker:
        found = worker.call(tasks.tokenize, model, [(Part(f"{line}\n"),) for line in lines])
    return [tokens[1:] for tokens in found]


def task(name, data=MLQE, limit=200, shots=5, max_tokens=100, block=None, outputs=None, **more):
    path = model_file(name)
    options = data | {"limit": limit, "shots": shots, "preset": "greedy"} | more
    options |= {"max_tokens": max_tokens} if max_tokens else {}
    asked = Experiment.of(EvalSettings(path, **options))
    ((job,),) = asked.jobs(*find_candidates(path, [], asked.weights))
    with Loader() as loader:
        backend = LlamaCppBackend(prepared := PreparedJob.obtain(job, events.ignore), loader)
        plan = backend.sized.plan
        blocks = list(map(backend.blocks.to_translate, spans(job.count, block or plan.block)))
    filled = (prompts.fill(prepared.layout, source) for source in job.test_set.sources)
    texts = ["".join(part.text for part in prompt) for prompt in filled]
    forced = outputs and [tokens[:max_tokens] for tokens in tokenized(path, outputs)[:limit]]
    return Task(Setup(path, plan), blocks, options, texts, forced)
