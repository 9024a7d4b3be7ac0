"""From three models' names to the file to use: `pick`, against all that fits through llama-server."""

import time

from benchmarks import llama_server, verdict
from benchmarks.llama_server import SPLIT, UNPACKED
from benchmarks.targets import show
from benchmarks.workloads import BUILD, LARGE_SMOL, MEDIUM_SMOL, SMOL
from gguf_bleu.api import pull
from gguf_bleu.experiment.machine import chat_memory
from gguf_bleu.weights.model import inspect

MODELS = [SMOL, MEDIUM_SMOL, LARGE_SMOL]
MEMORY, CONTEXT = 2 * 10**9, 4096
SLOTS = 16


def fitting_levels(model):
    """From the smallest up, each with the seconds that it still took to get its file."""
    for level in reversed(verdict.LEVELS):
        began = time.perf_counter()
        (file,) = pull(f"{model}:{level}")
        if chat_memory(inspect(file).shape, CONTEXT) > MEMORY:
            return
        yield level, time.perf_counter() - began


def server_pace(result, model, level):
    """Seconds a sentence."""
    task = verdict.sample_task(result, model, level)
    setting = SLOTS, UNPACKED if "_K" in level else SPLIT
    seconds, tokens = llama_server.translate(llama_server.build(BUILD), task, setting)
    show(f"{model} {level}, {verdict.SAMPLE} sentences", f"{seconds:.0f} s, {tokens:,} tokens")
    return seconds / verdict.SAMPLE


def compare():
    result, seconds = verdict.search(MODELS, fit=MEMORY, context=CONTEXT)
    files, paces = sum(seconds[stage] for stage in verdict.OBTAINING), []
    for model in MODELS:
        for level, getting in fitting_levels(model):
            files += getting
            paces.append(server_pace(result, model, level))
    count = result.answer.n
    theirs = files + count * sum(paces)
    show(f"The server, {len(paces)} files, scaled to {count:,} sentences", f"{theirs:.0f} s")
    show("Of that, getting the files", f"{files:.0f} s")
    show("Sooner, from the names", f"{theirs / seconds.total():.1f}x")


def main():
    with verdict.empty_store():
        compare()
