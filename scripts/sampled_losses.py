"""Losses on sampled references against those on human ones: python -m scripts.sampled_losses

It takes files of one sentence a line. The translations go from the baseline down, and are named as
`eval --output` names them, such as out.Q4_K_M.txt.
"""

import argparse
from pathlib import Path

import numpy as np

from gguf_bleu.data.files import DataFile
from scripts import replays
from scripts.replays import Population

REPLAYED_SENTENCES = 1997


def _standard_error(population, level):
    statistics, count = population.statistics, len(population.references)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), 1000)
    baseline, other = (population.metric.scores(draws @ statistics[n]) for n in (None, level))
    return (baseline - other).std()


def show_losses(human, sampled):
    scores = (each.metric.score(each.statistics[None]) for each in (human, sampled))
    print(
        "The baseline scores {:.1f} on human references, and {:.1f} on its samples.".format(*scores)
    )
    for level, true in human.losses.items():
        losses = (
            f"{p.losses[level]:.2f} ± {_standard_error(p, level):.2f}" for p in (human, sampled)
        )
        ratio = f"{sampled.losses[level] / true:.2f}" if true >= 0.95 else ""
        print("", level, *losses, ratio, "", sep=" | ")


def show_searches(human, sampled, count):
    """Both searches of a replay get the same sentences, drawn with replacement."""
    order = ["baseline", *human.levels]
    for margin in (0.5, 1, 2):
        wrong = alike = 0
        for seed in range(count):
            rows = np.random.default_rng(seed).choice(len(human.references), REPLAYED_SENTENCES)
            with_them, without = (replays.search(p, rows, margin)[0] for p in (human, sampled))
            wrong += human.losses.get(without, 0) >= 1.5 * margin
            alike += order.index(with_them) - order.index(without) in (0, 1)
        print(
            f"Margin {margin:g}: {wrong / count:.1%} wrong, {alike / count:.1%} the same or the next larger"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("source", "human", "sampled"):
        parser.add_argument(name, type=Path)
    parser.add_argument("translations", type=Path, nargs="+")
    parser.add_argument("--replays", type=int, default=200)
    options = parser.parse_args()
    (_, baseline), *levels = (
        (p.name.split(".")[-2], DataFile(p).lines) for p in options.translations
    )
    sources = DataFile(options.source).lines
    populations = [
        Population(DataFile(path).lines, baseline, dict(levels), sources)
        for path in (options.human, options.sampled)
    ]
    show_losses(*populations)
    if options.replays:
        show_searches(*populations, options.replays)
