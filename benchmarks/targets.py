"""The figures that need no peer: passes, Python's share, start-up, and growth with the input."""

import os
import random
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
from msgspec import structs

from benchmarks import peers, workloads
from benchmarks.workloads import BUILD, DATA, NTREX, SMOL, T5
from gguf_bleu import prompts
from gguf_bleu.data.loading import DataOptions, load
from gguf_bleu.engine import placement, sampling, tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.machine import Device, Machine
from gguf_bleu.engine.plan_space import PlacementOptions
from gguf_bleu.engine.presets import PRESETS
from gguf_bleu.engine.work import LARGE_BLOCK, Lengths, Plan, Setup
from gguf_bleu.runs import codec, store
from gguf_bleu.runs.schema import End, Translation
from gguf_bleu.weights import catalogue
from tests.support import engine as helpers
from tests.support import random_models


def show(name, value):
    print(f"| {name} | {value} |", flush=True)


def seconds(*arguments, before=lambda: None):
    times = []
    for _ in range(5):
        before()
        times.append(peers.command(*arguments)[0])
    return f"{median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"


def read_lines(path):
    return path.read_text("utf-8").removesuffix("\n").split("\n")


def ten_thousand(path):
    """Numbered, since the repeats of a pair would be resampled as one."""
    return [f"{n} {line}" for n, line in enumerate((read_lines(path) * 11)[:10000])]


def _python_seconds(send, setup, blocks):
    """All of the worker's time but the passes themselves."""
    from gguf_bleu.engine import native

    inside, process = 0, native.llama.llama_process

    def timed(*arguments):
        nonlocal inside
        began = time.perf_counter()
        status = process(*arguments)
        inside += time.perf_counter() - began
        return status

    native.llama.llama_process = timed
    tasks.load(send, setup)
    *_, last = tasks.generate(send, blocks, (), PRESETS["llama-precise"], prompts.STOP)
    return (last.usage.seconds - inside) / last.usage.tokens


class PartlyOffloaded(Plan):
    """It has such a plan's passes, on the CPU."""

    mixes = True


def engine():
    """A tiny model with Llama 2's tokenizer runs the plan that 70B gets on a 24 GB GPU."""
    tiny = random_models.build(BUILD / "tiny.gguf", vocab=DATA / "llama2-vocab.gguf")
    blocks = workloads.task(str(tiny), limit=995, block=LARGE_BLOCK).blocks
    machine = Machine((Device("CUDA0", "", 24 << 30, 24 << 30),), 56 << 30, 60 << 30, 2)
    shape = catalogue.SEVENTY.shape(catalogue.SEVENTY.size("Q4_K_M"))
    lengths = replace(Lengths.of(blocks[0], encoder=False), count=995)
    plan = placement.best_plan(shape, machine, lengths, PlacementOptions()).plan
    plan = replace(plan, layers={}, cells=(4 << 30) // sum(shape.cache_per_token) // 256 * 256)
    plan = PartlyOffloaded(**vars(plan))
    outputs = workloads.tokenized(tiny, "llama2-70b.de")
    with Worker() as worker:
        worker.call(tasks.load, Setup(tiny, plan))
        *_, last = worker.stream(helpers.replay, blocks, outputs, prompts.STOP)
    tokens, passes = last.usage.tokens, last.usage.passes
    show(f"Passes for 70B's {tokens:,} output tokens in {plan.cells:,} cells", passes)
    roomy = Setup(tiny, Plan(**vars(plan) | {"wave": plan.parallel, "cells": 32768}))
    brief = workloads.task(str(tiny), limit=995, max_tokens=32, block=LARGE_BLOCK).blocks
    with Worker() as worker:
        spent = worker.call(_python_seconds, roomy, brief)
    show("Python's time for each generated token", f"{spent * 1e6:.0f} microseconds")


def sampling_without_top_k():
    logits = np.random.default_rng(0).normal(0, 3, (64, 32_000)).astype(np.float32)
    began = time.perf_counter()
    sampling.sample(logits, [], [0.5] * len(logits), sampling.Sampling(0.7, 0, 0.9, 1))
    spent = (time.perf_counter() - began) / len(logits)
    show("Sampling a token with `--top-k 0 --top-p 0.9`", f"{spent * 1e6:.0f} microseconds")


def commands():
    def forget_statistics():
        shutil.rmtree(Path(os.environ["GGUF_BLEU_HOME"], "cache/statistics"), ignore_errors=True)

    show("`--help`", seconds("--help"))
    files = DATA / "llama2-outputs/llama2-7b.de", "--reference", DATA / "mlqe/scored.de"
    show("`score` of 995 lines, nothing cached", seconds("score", *files, before=forget_statistics))
    peer = [sys.executable, "-m", "sacrebleu", files[2], "-i", files[0], "--confidence"]
    show("`sacrebleu --confidence`", f"{median(peers.timed(peer)[0] for _ in range(5)):.2f} s")
    data = "--data", DATA / "wmt20_mlqe_task1", "--preset", "greedy"
    for name, arguments in {
        "A stored result of 995 sentences": (f"{T5}:Q4_K_M",),
        "A stored grid of 5 levels, 300 sentences": (
            T5,
            "--quants",
            "F16,Q8_0,Q4_K_M,Q3_K_M,Q2_K",
            "--limit",
            300,
        ),
    }.items():
        peers.command("eval", *arguments, *data)
        show(name, seconds("eval", *arguments, *data))


def twelve_runs():
    """Llama 2's real outputs, mixed at random and repeated to 10,000 sentences, as run files."""
    systems = [ten_thousand(path) for path in sorted(DATA.glob("llama2-outputs/*.de"))]
    columns = [ten_thousand(DATA / f"mlqe/scored.{code}") for code in ("en", "de")]
    like, paths = codec.read(store.paths()[0]), []
    test_set = replace(like.test_set, sources=columns[0], references=columns[1:])
    for seed in range(12):
        spec = structs.replace(like.spec, data=test_set.digest(), seed=seed)
        head = structs.replace(like.head, id=codec.run_id(spec), spec=spec)
        choose = random.Random(seed).choice
        rows = (Translation(n, choose(systems)[n], 1, False) for n in range(10000))
        lines = [codec.opening(replace(like, head=head, test_set=test_set))]
        lines += map(codec.line, [like.placements[0], *rows, End()])
        paths.append(BUILD / f"mixed-{seed}.jsonl")
        paths[-1].write_bytes(b"".join(lines))
    peers.command("compare", *paths)
    show("`compare` of 12 scored runs of 10,000 sentences", seconds("compare", *paths))
    page(paths)


def page(paths):
    from playwright.sync_api import sync_playwright

    took, _ = peers.command("report", *paths, "-o", path := BUILD / "page.html")
    show("`report` of those", f"{took:.1f} s, {path.stat().st_size / 1e6:.0f} MB")
    typed = """text => {
        const began = performance.now(), field = document.getElementById("search");
        field.value = text;
        field.dispatchEvent(new Event("input", {bubbles: true}));
        document.body.offsetHeight;
        return performance.now() - began;
    }"""
    with sync_playwright() as playwright:
        opened = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began = time.perf_counter()
        opened.goto(path.absolute().as_uri())
        opened.wait_for_selector("article")
        show("Opening it in Chromium", f"{time.perf_counter() - began:.2f} s")
        slowest = max(opened.evaluate(typed, "Vulkanausbruch"[:n]) for n in range(1, 15))
        show("The slowest key of a search in it", f"{slowest:.0f} ms")


def growth():
    pairs = list(zip(*(read_lines(DATA / f"mlqe/scored.{c}") for c in ("en", "de")), strict=True))
    for count in (100_000, 400_000):
        rows = [("en", "de"), *(pairs[n % 995] for n in range(count))]
        (path := BUILD / "large.tsv").write_text("\n".join(map("\t".join, rows)), "utf-8")
        began = time.perf_counter()
        load(DataOptions(str(path)))
        show(f"Loading {count:,} pairs of TSV", f"{time.perf_counter() - began:.1f} s")
    tasks = (workloads.task(f"{SMOL}:Q4_0", NTREX, n, max_tokens=8) for n in (199, 1990))
    small, large = (peers.evaluation(task, "--fresh")[1]["peak_memory"] for task in tasks)
    show(
        "Peak memory, 199 and 1,990 NTREX sentences", f"{small / 1e6:.0f} and {large / 1e6:.0f} MB"
    )


def main():
    print("\n| Figure | Measured |\n|---|---|")
    for part in (engine, sampling_without_top_k, commands, twelve_runs, growth):
        part()
