"""How often the verdict is right, by seeded replays on stored translations: python -m scripts.replays

The search, the bounds and the verdict are the product's. Only the translating is looked up.
"""

import argparse
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from gguf_bleu.data.files import DataFile
from gguf_bleu.data.testset import TestSet
from gguf_bleu.experiment.pick.search import Search
from gguf_bleu.scoring import checks, sacre, tokenizers, verdict
from gguf_bleu.scoring.losses import LossEstimator
from gguf_bleu.scoring.metrics import Metric
from gguf_bleu.scoring.sequential import Schedule

DATA = Path(__file__).parent.parent.parent / "shared/data"
LEVELS = ("Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M", "Q2_K")
RAISED_LIMITS = (150, 300, 500, 700, 1000, 1300, 1500, 1800)


class QuickBleu(Metric):
    """BLEU that scores no sentence twice."""

    def __init__(self, references):
        bleu = sacre.bleu(tokenizers.for_target(None, references), 1)
        self.scores, self.pieces = bleu.scores, bleu.pieces
        self.row = cache(lambda text, reference: bleu.sentence(text, [reference]))

    def statistics(self, test_set, systems):
        return [
            np.array(list(map(self.row, system, test_set.references[0], strict=True)), float)
            for system in systems
        ]


_quick_bleu = cache(QuickBleu)


@dataclass
class Population:
    """Sentences whose own losses are the truth, with each level's translations from the largest down."""

    references: list[str]
    baseline: list[str]
    levels: dict[str, list[str]]
    sources: list[str] | None = None

    @classmethod
    def read(cls, folder, references, ending, sources=None):
        def lines(level):
            return DataFile(folder / f"{level}.{ending}").lines

        levels = {system: lines(system) for system in LEVELS}
        sources = sources and DataFile(sources).lines
        return cls(DataFile(references).lines, lines("F16"), levels, sources)

    @cached_property
    def metric(self):
        return _quick_bleu(tuple(self.references))

    @cached_property
    def statistics(self):
        """The baseline's are under None."""
        systems = {None: self.baseline, **self.levels}
        found = self.metric.statistics(TestSet([], [self.references]), systems.values())
        return dict(zip(systems, found, strict=True))

    @cached_property
    def failed(self):
        """Without sources, as when the bound alone is tried, no output fails a check."""
        systems = {None: self.baseline, **self.levels}
        checker = checks.Checker(TestSet(self.sources or [], [self.references]))
        return {
            system: checker.faults(lines) if self.sources else {}
            for system, lines in systems.items()
        }

    @cached_property
    def losses(self):
        score = {level: self.metric.score(rows) for level, rows in self.statistics.items()}
        return {level: score[None] - score[level] for level in self.levels}

    def with_levels(self, levels):
        return Population(self.references, self.baseline, levels)

    def evidence_from(self, rows):
        """Gives a level's evidence on the first so many of these sentences, each counted as a new one."""

        @cache
        def estimator(baseline, count):
            sources = list(map(str, range(count)))
            test_set = TestSet(sources, [[self.references[n] for n in rows[:count]]])
            return LossEstimator(self.metric, test_set, self.statistics[baseline][rows[:count]])

        def failed(system, count):
            if not (every := self.failed[system]):
                return {}
            return {n: every[row] for n, row in enumerate(rows[:count].tolist()) if row in every}

        def evidence_on(level, count, baseline=None):
            system, theirs = failed(level, count), failed(baseline, count)
            breaks = checks.clearly_more(checks.tallies(system, theirs, range(count)))
            losses = estimator(baseline, count).losses(self.statistics[level][rows[:count]])
            return [verdict.Evidence(losses, breaks)]

        return evidence_on

    def size(self, level):
        return len(self.levels) - list(self.levels).index(level)


def _smallest_within(population, findings):
    shown = [level for level, finding in findings.items() if finding.outcome == "within"]
    return min(shown, key=population.size, default="baseline")


def _translations(sentences):
    """With the baseline's."""
    return sum(sentences.values()) + max(sentences.values())


def _sentences(state):
    return {level: evidence.sentences for level, evidence in state.evidence.items()}


def _search(population, evidence_on, margin, schedule, after_step=lambda state: None):
    start = "Q4_K_M" if "Q4_K_M" in population.levels else None
    state = Search(list(population.levels), margin, schedule, start)
    while step := state.next_step():
        state.record(
            step.candidate,
            population.size(step.candidate),
            evidence_on(step.candidate, step.sentences),
        )
        after_step(state)
    return _smallest_within(population, state.findings), _translations(_sentences(state))


def forecast_ratios(population, margin, replays):
    """After each step but the last, the translations that are expected over those that follow."""
    size, ratios = len(population.references), []
    for seed in range(replays):
        states = []

        def note(state, states=states):
            done = _sentences(state)
            expected = {
                level: max(n, done.get(level, 0)) for level, n in state.expected_sentences().items()
            }
            states.append((_translations(done), _translations(done | expected)))

        evidence_on = population.evidence_from(np.random.default_rng(seed).permutation(size))
        _, total = _search(population, evidence_on, margin, Schedule(size, size), note)
        ratios += [(expected - done) / (total - done) for done, expected in states[:-1]]
    return ratios


def search(population, rows, margin):
    """The level that `pick` names, and the translations that this takes."""
    return _search(
        population, population.evidence_from(rows), margin, Schedule(len(rows), len(rows))
    )


def raising(population, rows, margin):
    """The same for a user who raises `--limit` again and again, until a level at the margin passes."""
    evidence_on = cache(population.evidence_from(rows))
    for limit in (*RAISED_LIMITS, len(rows)):
        level, translations = _search(population, evidence_on, margin, Schedule(len(rows), limit))
        if population.losses.get(level, 0) >= margin:
            break
    return level, translations


def fixed(population, rows, margin):
    """The same for `eval` and `score`."""
    evidence_on, count, share = (
        population.evidence_from(rows),
        len(rows),
        1 / len(population.levels),
    )
    candidates = [
        verdict.CandidateEvidence(level, population.size(level), evidence_on(level, count), share)
        for level in population.levels
    ]
    findings = {found.worst.candidate: found.worst for found in verdict.judge(candidates, margin)}
    return _smallest_within(population, findings), count * (len(candidates) + 1)


def replay(method, population, margin, replays, count=None, redraw=True):
    """The share of replays that name each level, and their mean number of translations.

    With `redraw` each has a new test set, drawn with replacement, and else the one set in a new order.
    """
    size, named, work = len(population.references), Counter(), 0
    for seed in range(replays):
        rows = np.random.default_rng(seed).choice(size, count or size, replace=redraw)
        level, translations = method(population, rows, margin)
        named[level] += 1
        work += translations
    return {level: times / replays for level, times in named.most_common()}, work / replays


def spoilt(population, replacement, seed, longest_first=False, loss=1):
    """The baseline with just enough sentences replaced to lose so much BLEU."""
    metric, references = population.metric, population.references
    order = np.random.default_rng(seed).permutation(len(references)).tolist()
    if longest_first:
        order.sort(key=lambda n: -len(references[n]))
    lines, rows = list(population.baseline), population.statistics[None].copy()
    goal = metric.score(rows) - loss
    for n in order:
        lines[n] = replacement(n)
        rows[n] = metric.row(lines[n], references[n])
        if metric.score(rows) <= goal:
            return lines
    raise ValueError("it loses too little")


def hard_cases(population, worse):
    """Ladders whose bad levels lose 1 BLEU, or a hair more. `worse` loses more than that."""
    baseline = population.baseline

    def even(seed):
        return spoilt(population, worse.__getitem__, seed)

    def loops(seed):
        return spoilt(population, lambda n: " ".join((baseline[n].split()[:3] * 70)[:70]), seed)

    def silence(seed):
        return spoilt(population, lambda n: "", seed, longest_first=True)

    ladders = {
        "An even loss": {"Q4_K_M": even(0)},
        "Rare loops": {"Q4_K_M": loops(0)},
        "The longest sentences empty": {"Q4_K_M": silence(0)},
        "Six levels at the margin": {level: even(n) for n, level in enumerate(LEVELS)},
        "Six levels with rare loops": {level: loops(n) for n, level in enumerate(LEVELS)},
        "Out of order": dict(
            zip(LEVELS, (even(0), baseline, loops(1), even(2), baseline, even(3)), strict=True)
        ),
    }
    return {name: population.with_levels(levels) for name, levels in ladders.items()}


def wrong_share(method, population, replays, count=None):
    named, _ = replay(method, population, 1.0, replays, count)
    return sum(share for level, share in named.items() if population.losses.get(level, 0) >= 1)


def t5_ladder(data=DATA):
    sources, references = (data / f"ntrex/newstest2019-{n}.txt" for n in ("src.eng", "ref.deu"))
    return Population.read(data / "t5-ladder", references, "de", sources)


def llama_cases(data=DATA):
    large, small = (DataFile(data / f"llama2-outputs/llama2-{n}b.de").lines for n in (70, 7))
    return hard_cases(Population(DataFile(data / "mlqe/scored.de").lines, large, {}), small)


def _row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def show_efficiency(population, replays):
    print({level: round(loss, 2) for level, loss in population.losses.items()})
    _row("Margin", "Test set", "Names", "Translations")
    for margin in (0.5, 1, 2, 8):
        for redraw in (False, True):
            named, work = replay(search, population, margin, replays, redraw=redraw)
            shares = ", ".join(f"{level} {share:.1%}" for level, share in named.items())
            _row(f"{margin:g}", "redrawn" if redraw else "reordered", shares, f"{work:,.0f}")


def show_forecasts(population, replays):
    _row("Margin", "Median of forecast over true work", "Within a factor of 2")
    for margin in (0.5, 1, 2, 8):
        ratios = np.array(forecast_ratios(population, margin, replays))
        near = ((ratios >= 0.5) & (ratios <= 2)).mean()
        _row(f"{margin:g}", f"{np.median(ratios):.2f}", f"{near:.0%}")


def show_errors(replays):
    t5 = t5_ladder()
    _row("Case", "Baseline", "pick", "pick, raising --limit", "100", "200", "995")
    for baseline, cases in (
        ("t5-small", hard_cases(t5, t5.levels["Q3_K_M"])),
        ("Llama 2 70B", llama_cases()),
    ):
        for name, population in cases.items():
            methods = [(search, 1997), (raising, 1997), (fixed, 100), (fixed, 200), (fixed, 995)]
            cells = [
                ""  # nine searches of six levels each would take hours
                if method is raising and len(population.levels) > 1
                else f"{wrong_share(method, population, replays, count):.1%}"
                for method, count in methods
            ]
            _row(name, baseline, *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["efficiency", "errors", "forecasts"])
    parser.add_argument("--replays", type=int, default=1000)
    parser.add_argument("--ladder", nargs=3, metavar=("FOLDER", "REFERENCES", "ENDING"))
    options = parser.parse_args()
    if options.part == "errors":
        show_errors(options.replays)
    elif options.part == "forecasts":
        show_forecasts(t5_ladder(), options.replays)
    elif options.ladder:
        folder, references, ending = options.ladder
        show_efficiency(Population.read(Path(folder), Path(references), ending), options.replays)
    else:
        show_efficiency(t5_ladder(), options.replays)
