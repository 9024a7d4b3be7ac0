"""From three models' names to the file to use: `pick`, against all that fits through llama-server."""

import time

from benchmarks import verdict
from benchmarks.llama_server import SPLIT, UNPACKED
from benchmarks.targets import show
from benchmarks.workloads import LARGE_SMOL, MEDIUM_SMOL, SMOL
from gguf_bleu.api import pull
from gguf_bleu.experiment.machine import chat_memory
from gguf_bleu.weights.model import inspect

MODELS = [SMOL, MEDIUM_SMOL, LARGE_SMOL]
MEMORY, CONTEXT = 2 * 10**9, 4096
LIMIT = 200  # the two best files are so close that telling them apart would take hours
# Each of a dozen files gets few sentences, so the start of the server would weigh too much.
TRIAL = verdict.ServerTrial(48, ((16, UNPACKED), (16, SPLIT)), is_warm=True)


def fitting_levels(model):
    """From the smallest up, each with the seconds that it still took to get its file."""
    for level in reversed(verdict.LEVELS):
        began = time.perf_counter()
        (file,) = pull(f"{model}:{level}")
        if chat_memory(inspect(file).shape, CONTEXT) > MEMORY:
            return
        yield level, time.perf_counter() - began


def compare():
    result, seconds = verdict.search(MODELS, fit=MEMORY, context=CONTEXT, limit=LIMIT)
    files, paces = sum(seconds[stage] for stage in verdict.OBTAINING), []
    for model in MODELS:
        levels = dict(fitting_levels(model))
        files += sum(levels.values())
        paces += verdict.server_paces(result, model, levels, TRIAL).values()
    count = result.answer.n
    theirs = files + count * sum(paces)
    show(f"The server, {len(paces)} files, scaled to {count:,} sentences", f"{theirs:.0f} s")
    show("Of that, getting the files", f"{files:.0f} s")
    show("Sooner, from the names", f"{theirs / seconds.total():.1f}x")


def main():
    with verdict.empty_store():
        compare()
