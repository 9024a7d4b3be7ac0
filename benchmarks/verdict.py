"""From a model's name to the level to use: `pick`, against every level through llama-server."""

import math
import os
import shutil
import time
from dataclasses import dataclass
from statistics import NormalDist
from unittest.mock import patch

import gguf_bleu
from benchmarks import llama_server, workloads
from benchmarks.llama_server import DRAFTING, SPLIT, UNPACKED
from benchmarks.stopwatch import Stopwatch
from benchmarks.targets import read_lines, show
from benchmarks.workloads import BUILD, LARGE_SMOL, NTREX
from gguf_bleu.api import pull

LEVELS = ["F16", "Q8_0", "Q4_K_M", "Q3_K_M", "Q2_K"]
USUAL_BASELINE, TUNED_LEVEL = "F16", "Q4_K_M"
POWER = 0.9
OBTAINING = ("download", "verify", "convert", "quantize")


@dataclass(frozen=True)
class ServerTrial:
    """How the server's pace on a level is measured."""

    sentences: int = 200
    settings: tuple = ((16, UNPACKED), (32, UNPACKED))
    """Those to choose among for K-quants. Other levels take only the best one's slots."""
    is_warm: bool = False


def fixed_count(result):
    """The sentences on which one one-sided test at 5% shows that answer nine times in ten."""
    answer, normal = result.recommended_run, NormalDist()
    comparison = result.against_baseline(answer)
    error = (comparison.ci[1] - comparison.ci[0]) / (2 * normal.inv_cdf(0.975))
    room = result.verdict.margin + min(comparison.delta, 0)
    count = answer.n * ((normal.inv_cdf(0.95) + normal.inv_cdf(POWER)) * error / room) ** 2
    return min(math.ceil(count), len(result.test_set.sources))


def sample_task(result, model, level, count):
    """The search's first sentences, with its prompt and examples."""
    baseline, data = result.runs[0], {}
    sides = {"source": result.test_set.sources, "reference": result.test_set.references[0]}
    for (side, lines), code in zip(sides.items(), ("en", "de"), strict=True):
        examples = read_lines(NTREX[side])[: baseline.shots]
        data[side] = BUILD / f"first-look.{code}"
        data[side].write_text("\n".join(examples + lines[:count]), "utf-8")
    options = {"shots": baseline.shots, "prompt": baseline.prompt, "max_tokens": None}
    return workloads.task(f"{model}:{level}", data, count, **options)


def server_paces(result, model, levels, trial):
    """Seconds a sentence, by level. The setting is chosen on one level, and drafting on the last."""
    binary, choices, paces = llama_server.build(BUILD), trial.settings, {}
    for level in sorted(levels, key=lambda name: name != TUNED_LEVEL):
        task, times, slots = sample_task(result, model, level, trial.sentences), {}, choices[0][0]
        settings = [*choices] if "_K" in level else [(slots, SPLIT)]
        settings += [(slots, f"{DRAFTING} --no-repack")] if level == LEVELS[-1] else []
        for setting in settings:
            times[setting], tokens = llama_server.translate(binary, task, setting, trial.is_warm)
            name = f"{model}:{level}, {trial.sentences} sentences, {llama_server.describe(setting)}"
            show(name, f"{times[setting]:.0f} s, {tokens:,} tokens")
        best = min(times, key=times.get)
        paces[level] = times[best] / trial.sentences
        choices = [best] if len(paces) == 1 else choices
    return paces


def search(model, **options):
    watch = Stopwatch()
    result = gguf_bleu.pick(model, **NTREX, time="10h", on_event=watch.listen, **options)
    watch.listen(None)
    show("`pick`", f"{watch.seconds.total():.0f} s. {' '.join(result.verdict.lines)}")
    show("Its seconds", ", ".join(f"{name} {n:.0f}" for name, n in watch.seconds.most_common()))
    for run in result.runs:
        show(
            run.label, f"{run.n:,} sentences, {run.tokens:,} tokens, {run.tokens_per_second:.0f}/s"
        )
    for step in watch.steps:
        show(
            f"A step of {step.label}", f"{step.seconds:.0f} s, forecast {step.forecast or 0:.0f} s"
        )
    for forecast, followed in watch.times_left():
        show("Time left in all", f"{followed:.0f} s, forecast {forecast:.0f} s")
    return result, watch.seconds


def compare(model):
    result, seconds = search(model)
    counts = {run.label: run.n for run in result.runs}
    baseline, *rivals = counts
    every = list(dict.fromkeys([*LEVELS, *rivals]))
    began = time.perf_counter()
    for level in every:
        pull(f"{model}:{level}")
    our_files = sum(seconds[stage] for stage in OBTAINING)
    their_files = our_files + time.perf_counter() - began
    paces = server_paces(result, model, dict.fromkeys([*every, baseline]), ServerTrial())

    count, ours = fixed_count(result), seconds.total() - our_files
    pace = sum(paces[level] for level in every)
    fixed = count * pace
    of_rivals = sum(counts[level] * paces[level] for level in rivals)
    searching = of_rivals + counts[baseline] * paces[USUAL_BASELINE]
    with_baseline = of_rivals + counts[baseline] * paces[baseline]
    show(f"The server, {len(every)} levels, scaled to {count:,} sentences", f"{fixed:.0f} s")
    show("Sooner, with the files at hand", f"{fixed / ours:.1f}x")
    shares = fixed / searching, searching / with_baseline, with_baseline / ours
    show("Of that: search, baseline, engine", ", ".join(f"{share:.2f}x" for share in shares))
    show("Getting the files", f"{our_files:.0f} s; for the server {their_files:.0f} s")
    show("Sooner, from the name", f"{(fixed + their_files) / seconds.total():.1f}x")
    hindsight = result.recommended_run.n * pace + their_files
    show("The same, if its design stopped where `pick` did", f"{hindsight / seconds.total():.1f}x")


def empty_store():
    """A context in which nothing has been downloaded, made or run."""
    folder = BUILD / "verdict"
    shutil.rmtree(folder, ignore_errors=True)
    return patch.dict(
        os.environ, GGUF_BLEU_HOME=str(folder), GGUF_BLEU_MODELS=str(folder / "models")
    )


def main(model=LARGE_SMOL):
    with empty_store():
        compare(model)
