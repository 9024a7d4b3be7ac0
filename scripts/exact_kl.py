"""How near `--likelihood` comes to the KL divergence of full logits: python -m scripts.exact_kl MODEL"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from gguf_bleu import evaluate, events, storage
from gguf_bleu.engine import tasks
from gguf_bleu.engine.decoding import Measurer
from gguf_bleu.engine.work import Likelihood
from gguf_bleu.experiment.backends.blocks import Blocks
from gguf_bleu.experiment.backends.llama_cpp import LlamaCppBackend
from gguf_bleu.experiment.backends.loader import Loader
from gguf_bleu.experiment.backends.prepared import PreparedJob
from gguf_bleu.experiment.design import Experiment
from gguf_bleu.settings import EvalSettings
from gguf_bleu.weights.selection import find_candidates

NTREX = Path(__file__).parent.parent.parent / "shared/data/ntrex"
LEVELS = ["F16", "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M", "Q2_K"]


def _logarithms(logits):
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


class FullLogits(Measurer):
    """The first model leaves all its logits in the folder, and the others compare theirs."""

    def __init__(self, model, folder):
        super().__init__(model, None, False)
        self.folder, self.rows = folder, {}

    def consume(self, owners, logits):
        finished = []
        for s, row in zip(owners, logits, strict=True):
            self.rows.setdefault(s.index, []).append(row.copy())
            if len(self.rows[s.index]) == s.outputs:
                s.done, logits, path = (
                    True,
                    np.array(self.rows.pop(s.index)),
                    self.folder / f"{s.index}.npy",
                )
                if not path.exists():
                    np.save(path, logits)
                p, q = _logarithms(np.load(path)), _logarithms(logits)
                finished.append(Likelihood(s.index, 0, [], [], (np.exp(p) * (p - q)).sum(axis=1)))
        return finished


def _measure(emit, blocks, folder):
    progress = tasks._engine.run(FullLogits(tasks._engine.model, folder), blocks, ())
    return np.concatenate([output.kl for step in progress for output in step.finished])


def exact(model, levels, options):
    """For each level after the first, the divergence at every token."""
    from scripts import exact_kl  # by that name, a worker can find it

    asked, found = Experiment.of(EvalSettings(model, **options)), []
    with tempfile.TemporaryDirectory() as folder, Loader() as loader:
        for candidate in find_candidates(model, levels, asked.weights):
            ((job,),) = asked.jobs(candidate)
            backend = LlamaCppBackend(prepared := PreparedJob.obtain(job, events.ignore), loader)
            to_measure = partial(Blocks.to_measure, references=job.test_set.references[0])
            blocks = backend._open_blocks(to_measure, job.count, set())
            loader.load(prepared, prepared.setup(backend.sized))
            found.append(loader.worker(prepared).call(exact_kl._measure, blocks, Path(folder)))
    return found[1:]


def stored_bytes():
    return sum(file.stat().st_size for file in storage.home().glob("cache/distributions/*/*"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--limit", type=int, default=100)
    parser.add_argument("--levels", nargs="+", default=LEVELS)
    given = parser.parse_args()
    sides = {
        "source": NTREX / "newstest2019-src.eng.txt",
        "reference": NTREX / "newstest2019-ref.deu.txt",
    }
    options = sides | {"limit": given.limit, "max_tokens": 1}
    with tempfile.TemporaryDirectory() as os.environ["GGUF_BLEU_HOME"]:
        runs = evaluate(given.model, quants=given.levels, likelihood=True, **options).runs[1:]
        print(f"{stored_bytes() / given.limit / 1e3:.1f} MB for 1,000 sentences")
        for run, values in zip(runs, exact(given.model, given.levels, options), strict=True):
            truths = {
                "mean": values.mean(),
                "median": np.median(values),
                "p99": np.quantile(values, 0.99),
            }
            for name, true in truths.items():
                print(
                    f"{run.label} {name}: {true:.4g}, off by {getattr(run.kl, name) / true - 1:+.2%}"
                )


if __name__ == "__main__":
    main()
