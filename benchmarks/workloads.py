"""The work that every side is given."""

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from gguf_bleu import prompts
from gguf_bleu.api import plans
from gguf_bleu.api.cell import Cell, Loaded
from gguf_bleu.api.settings import PRESETS
from gguf_bleu.api.weights import pull
from gguf_bleu.data.loading import DataOptions, load
from gguf_bleu.engine import placement
from gguf_bleu.engine.candidates import PlacementOptions
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.work import Job, Lengths
from gguf_bleu.weights import model
from gguf_bleu.weights.sources import Source
from tests.support import random_models

ROOT = Path(__file__).parent.parent
BUILD = Path(os.environ.get("PERF_BUILD", ROOT / "build/perf"))
DATA = Path(os.environ.get("PERF_DATA", ROOT.parent / "shared/data"))
SMOL, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"
MLQE = {"data": str(DATA / "mlqe/test20.ende.tsv")}
WMT24 = {"source": DATA / "wmt24/source.en", "reference": DATA / "wmt24/refA.de"}


def isolate():
    """Benchmarks keep their runs apart from the user's."""
    if not DATA.is_dir():
        sys.exit(f"The test sets are not in {DATA}. See docs/performance.md.")
    BUILD.mkdir(parents=True, exist_ok=True)
    os.environ |= {"GGUF_BLEU_HOME": str(BUILD / "home"), "GGUF_BLEU_MODELS": str(BUILD / "models")}


def model_file(name):
    """A MODEL, or a number of layers in the shape of Llama 2 7B with random Q4_K_M weights."""
    if isinstance(name, str):
        return pull(name)[0]
    if not (path := BUILD / f"7b-shape-{name}.Q4_K_M.gguf").exists():
        size = replace(random_models.LLAMA_7B, layers=name)
        draft = random_models.build(
            BUILD / "draft", size, vocab=DATA / "llama2-vocab.gguf", level="Q4_K_M"
        )
        draft.rename(path)
    return path


@dataclass(frozen=True)
class Task:
    job: Job
    options: dict
    """The command's options."""
    texts: list[str]

    @property
    def threads(self):
        return self.job.plan.lanes * self.job.plan.threads

    @property
    def tokens(self):
        return [[*self.job.workload.prefix, *r.tokens] for r in self.job.workload.requests]

    @property
    def limits(self):
        return [request.limit for request in self.job.workload.requests]


def task(name, data=MLQE, limit=200, shots=5, max_tokens=100):
    path = model_file(name)
    references = [data["reference"]] if "reference" in data else []
    whole = load(DataOptions(data.get("data"), source=data.get("source"), references=references))
    examples = list(zip(whole.sources[:shots], whole.references[0], strict=False))
    cell = Cell(
        Source(path.stem, None, ()), prompts.Style("auto"), examples, "greedy", PRESETS["greedy"],
        0, max_tokens, None, PlacementOptions(), whole.part(shots, limit),
    )  # fmt: skip
    loaded = Loaded(cell, model.inspect(path))
    with Worker() as worker:
        workload = loaded.translation_work(worker)
        shape = loaded.shape
        lengths, simulate = (
            Lengths.of(workload, shape.encoder),
            plans.simulator(worker, path, shape),
        )
        plan = placement.best_plan(shape, worker.machine(), lengths, cell.placement, simulate).plan
    options = data | {"limit": limit, "shots": shots, "preset": "greedy"}
    options |= {"max-tokens": max_tokens} if max_tokens else {}
    texts = ["".join(p.text for p in prompts.fill(loaded.layout, s)) for s in cell.test_set.sources]
    return Task(Job(path, None, plan, workload), options, texts)
