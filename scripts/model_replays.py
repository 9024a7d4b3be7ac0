"""How often a search across models is right, by seeded replays: python -m scripts.model_replays

The search and its bounds are the product's. Only the translating is looked up.
"""

import argparse
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gguf_bleu.data.files import DataFile
from gguf_bleu.experiment.pick.model_search import ModelSearch
from gguf_bleu.scoring.sequential import Schedule
from scripts import replays
from scripts.replays import DATA, LEVELS, Population

MARGIN = 1
# What t5-small's levels lose, rounded. Made-up ladders lose the same.
USUAL_LOSSES = dict(zip(LEVELS, (0, 0.1, 0.2, 0.4, 1.4, 6), strict=True))


@dataclass
class Models:
    """Each model's translations by level, with the models and their levels from the largest down."""

    references: list[str]
    ladders: dict[str, dict[str, list[str]]]

    @cached_property
    def population(self):
        files = {
            (model, level): lines
            for model, ladder in self.ladders.items()
            for level, lines in ladder.items()
        }
        return Population(self.references, next(iter(files.values())), files)

    @cached_property
    def behind(self):
        """How far each file truly is behind the best of them all, tried or not."""
        losses = self.population.losses
        return {file: loss - min(losses.values()) for file, loss in losses.items()}

    def search(self, rows):
        """The recommended file, the likely one, and the translations that they take."""
        population, schedule = self.population, Schedule(len(rows), len(rows))
        evidence_on = population.evidence_from(rows)
        search = ModelSearch(
            MARGIN,
            schedule,
            lambda file: (population.size(file),),
            lambda rival, file, count: evidence_on(file, count, rival),
        )
        for model, ladder in reversed(self.ladders.items()):
            first, *smaller = ((model, level) for level in ladder)
            start = (model, "Q4_K_M") if (model, "Q4_K_M") in smaller else next(iter(smaller), None)
            search.add_model(first, smaller, start)
        while step := search.next_step():
            search.record([step.candidate, *step.rivals], step.sentences)
        return search.recommended, search.likely, sum(search.tried.sentences.values())


@dataclass
class Rates:
    wrong: float
    """The share of replays that recommend a file which is the margin or more behind the best."""
    without_answer: float
    wrong_if_likely_counts: float
    work: float
    """The translations, as a share of those for every level."""
    commonest: str


def replay(models, count, sentences):
    """Each replay draws a new test set, with replacement."""
    named, likely_wrong, work = Counter(), 0, 0
    for seed in range(count):
        rows = np.random.default_rng(seed).choice(len(models.references), sentences)
        recommended, likely, translations = models.search(rows)
        named[recommended] += 1
        likely_wrong += models.behind[recommended or likely] >= MARGIN
        work += translations
    wrong = sum(times for file, times in named.items() if file and models.behind[file] >= MARGIN)
    file, times = named.most_common(1)[0]
    return Rates(
        wrong=wrong / count,
        without_answer=named[None] / count,
        wrong_if_likely_counts=likely_wrong / count,
        work=work / count / (sentences * len(models.behind)),
        commonest=f"{' '.join(file or ['none'])} ({times / count:.0%})",
    )


def losing(references, lines, worse, loss, seed):
    """Those lines, with just enough of them replaced by worse ones to lose so much."""
    if not loss:
        return lines
    return replays.spoilt(Population(references, lines, {}), worse.__getitem__, seed, loss=loss)


def _shortened(lines):
    return [" ".join(line.split()[::2]) for line in lines]


def made_ladder(references, lines, other, seed):
    """A third of each level's translations are another system's, as quantizing rewords them."""
    population, ladder = Population(references, lines, {}), {}
    own = population.metric.score(population.statistics[None])
    for n, (level, loss) in enumerate(USUAL_LOSSES.items()):
        rng = np.random.default_rng([seed, n])
        reworded = _reworded(population, other, rng) if loss else lines
        found = Population(references, reworded, {})
        left = loss - own + found.metric.score(found.statistics[None])
        ladder[level] = losing(references, reworded, _shortened(lines), max(0, left), seed + n)
    return ladder


def _reworded(population, other, rng):
    """Another system's lines are taken for a third of the sentences, if they leave the score as it is."""
    metric, lines = population.metric, list(population.baseline)
    rows = population.statistics[None].copy()
    goal, changed = metric.score(rows), 0
    for n in rng.permutation(len(lines)).tolist():
        kept, rows[n] = rows[n].copy(), metric.row(other[n], population.references[n])
        if changed < len(lines) / 3 and 0 <= metric.score(rows) - goal < 0.15:
            lines[n], changed = other[n], changed + 1
        else:
            rows[n] = kept
    return lines


def just_beyond(references, best, worse, count):
    """One model, and so many smaller ones that are each the margin behind it."""
    others = {
        f"near {n}": {"Q8_0": losing(references, best, worse, MARGIN, n)} for n in range(count)
    }
    return Models(references, {"best": {"Q8_0": best}} | others)


def cases():
    """Each with the number of sentences in its test sets."""
    references = DataFile(DATA / "mlqe/scored.de").lines
    names = ("llama2-70b", "llama-2-13b-chat-german", "llama2-13b", "llama2-7b")
    large, tuned, medium, small = (DataFile(DATA / f"llama2-outputs/{n}.de").lines for n in names)

    def llama(**models):
        ladders = (made_ladder(references, *pair, 10 * n) for n, pair in enumerate(models.values()))
        return Models(references, dict(zip(models, ladders, strict=True))), len(references)

    yield (
        "Llama 2 70B, 13B and 7B",
        *llama(large=(large, tuned), medium=(medium, tuned), small=(small, medium)),
    )
    yield "Llama 2 13B and 7B", *llama(medium=(medium, tuned), small=(small, medium))
    yield "Llama 2 70B and a 13B fine-tune", *llama(large=(large, medium), tuned=(tuned, medium))
    yield "Seven models at the margin, Llama 2", just_beyond(references, large, small, 7), 995
    unlike = {
        "large": {"Q8_0": large},
        "tuned": {"Q8_0": losing(references, tuned, small, 0.71, 0)},
    }
    yield "An unrelated model at the margin", Models(references, unlike), 995

    t5 = replays.t5_ladder()
    references, levels, count = t5.references, t5.levels, len(t5.references)
    weaker = {
        level: losing(references, lines, _shortened(lines), 2, n)
        for n, (level, lines) in enumerate(levels.items())
    }
    yield (
        "t5-small and a model 2 BLEU behind",
        Models(references, {"t5": levels, "weaker": weaker}),
        count,
    )
    best, worse = t5.baseline, levels["Q3_K_M"]
    yield "Seven models at the margin, t5-small", just_beyond(references, best, worse, 7), count
    at_margin = [losing(references, best, worse, MARGIN, n) for n in range(5)]
    ladders = {
        "best": dict(zip(("Q8_0", "Q4_K_M", "Q3_K_M"), (best, *at_margin[:2]), strict=True)),
        "near": dict(zip(("Q8_0", "Q4_K_M", "Q3_K_M"), at_margin[2:], strict=True)),
    }
    yield "Five levels of two models at the margin", Models(references, ladders), count
    ladders = {"odd": {"Q8_0": at_margin[0], "Q4_K_M": best}, "weak": {"Q8_0": levels["Q2_K"]}}
    yield "A smaller level that is better by the margin", Models(references, ladders), 400


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replays", type=int, default=1000)
    parser.add_argument("--cases", type=int, nargs="*", help="their numbers, from 0")
    options = parser.parse_args()
    print("| Case | Wrong | No recommendation | Wrong, likely answers too | Work | Usual answer |")
    for number, (name, models, sentences) in enumerate(cases()):
        if options.cases and number not in options.cases:
            continue
        rates = replay(models, options.replays, sentences)
        shares = rates.wrong, rates.without_answer, rates.wrong_if_likely_counts, rates.work
        cells = name, *(f"{share:.1%}" for share in shares), rates.commonest
        print(f"| {' | '.join(cells)} |", flush=True)
