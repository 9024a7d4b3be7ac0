"""From translations to scores, checks and the evidence on each candidate.

`eval`, `pick`, `score` and `compare` all come through `Measurements`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gguf_bleu.data.testset import TestSet
from gguf_bleu.results import caveats
from gguf_bleu.results.result import GivenReferences, Result, Scored
from gguf_bleu.results.scoring import Scoring, as_scored
from gguf_bleu.scoring import checks
from gguf_bleu.scoring.assessment import Comparison, Score, assess
from gguf_bleu.scoring.losses import LossEstimator
from gguf_bleu.scoring.metrics import Array, Metric
from gguf_bleu.scoring.verdict import Evidence

_READINGS = (
    "almost useless",
    "hard to get the gist",
    "the gist is clear, with many errors",
    "understandable to good",
    "high quality",
    "very high quality",
    "often above human agreement",
)


def reading(bleu: float) -> str:
    """The article's rough guide."""
    return _READINGS[min(int(round(bleu, 1) // 10), len(_READINGS) - 1)]


class Measurements:
    """Of several systems on the same sentences, with the baseline first. Each is made when needed."""

    def __init__(self, systems: Sequence[Scored], test_set: TestSet, scoring: Scoring) -> None:
        self._systems, self._scoring = systems, scoring
        translations = [system.translations[: test_set.count] for system in systems]
        self.test_set, self._translations = as_scored(test_set, translations)
        self._statistics: dict[str, list[Array]] = {}

    def statistics(self, metric: Metric) -> list[Array]:
        if metric.name not in self._statistics:
            self._statistics[metric.name] = metric.statistics(self.test_set, self._translations)
        return self._statistics[metric.name]

    @cached_property
    def _faults(self) -> list[checks.Faults]:
        """Before it is scored, a system has only the faults that its run has recorded."""
        cuts = [system.failed for system in self._systems]
        return checks.Checker(self.test_set).faults_of_each(self._translations, cuts)

    @cached_property
    def _tallies(self) -> list[dict[str, checks.Tally]]:
        groups = self.test_set.groups
        return [checks.tallies(faults, self._faults[0], groups) for faults in self._faults]

    def with_bleu_and_faults(self) -> Scored:
        """The baseline, with just what tells whether it translates."""
        failed = {place: tuple(found) for place, found in self._faults[0].items()}
        bleu = self._scoring.bleu
        score = bleu.score(self.statistics(bleu)[0])
        scores = {"bleu": Score(score, (score, score), bleu.signature)}
        return replace(self._systems[0], scores=scores, failed=failed)

    def evidence(self) -> list[Evidence]:
        """On each but the baseline."""
        if len(self._systems) < 2:
            return []
        baseline, *candidates = self.statistics(metric := self._scoring.deciding)
        estimator = LossEstimator(metric, self.test_set, baseline)
        return [
            Evidence(estimator.losses(statistics), checks.clearly_more(tallies))
            for statistics, tallies in zip(candidates, self._tallies[1:], strict=True)
        ]

    def _on_given_references(self) -> list[GivenReferences | None]:
        """The loss of each on the sentences that have a real reference."""
        given = self.test_set.given_references or []
        if not (numbers := [n for n, text in enumerate(given) if text]):
            return [None] * len(self._systems)
        test_set = replace(self.test_set, references=[given], kind="unknown").select(numbers)
        metric = self._scoring.deciding
        systems = [[lines[n] for n in numbers] for lines in self._translations]
        baseline, *others = map(metric.score, metric.statistics(test_set, systems))
        return [None, *(GivenReferences(len(numbers), baseline - score) for score in others)]

    def scored(self, candidate_count: int) -> tuple[list[Scored], list[list[Comparison]]]:
        """Every system with its scores, and the comparisons of each but the baseline."""
        metrics, by_sentence = self._scoring.metrics, self._scoring.by_sentence
        statistics = {metric.name: self.statistics(metric) for metric in metrics}
        ids = [system.id for system in self._systems]
        scores, comparisons = assess(
            ids, statistics, metrics, self.test_set.groups, candidate_count
        )
        runs, on_given = [], self._on_given_references()
        for n, (lines, faults) in enumerate(zip(self._translations, self._faults, strict=True)):
            identical = sum(a == b for a, b in zip(lines, self._translations[0], strict=True))
            run = replace(
                self._systems[n],
                n=len(lines),
                scores=scores[n],
                reading="" if self.test_set.lacks_references else reading(scores[n]["bleu"].score),
                on_given_references=on_given[n],
                empty=lines.count(""),
                identical=identical / len(lines),
                failed={place: tuple(found) for place, found in faults.items()},
                faults=faults,
                broken=len(faults),
                checks=self._tallies[n],
                sentence_scores=by_sentence.scores(statistics[by_sentence.name][n]).tolist(),
            )
            runs.append(run)
        return runs, comparisons


@dataclass(frozen=True)
class ScoredPair:
    """All systems in one language pair, before the verdict."""

    result: Result
    scoring: Scoring
    evidence: list[Evidence]
    """On each but the baseline."""
    unlike: Sequence[int] = ()
    """The places of the systems that differ from the baseline in more than the model."""


def score_pair(systems: Sequence[Scored], test_set: TestSet, scoring: Scoring) -> ScoredPair:
    """A candidate with fewer sentences than the baseline is compared with it on those."""
    runs: dict[int, Scored] = {}
    comparisons: dict[int, list[Comparison]] = {}
    evidence: dict[int, Evidence] = {}
    counts, others = [len(system.translations) for system in systems], range(1, len(systems))
    # The baseline has the most sentences, so its figures on all of them are the last to be set.
    for count in sorted(set(counts)):
        places = [n for n in others if counts[n] == count]
        sentences = test_set if count == test_set.count else test_set.head(count)
        measurements = Measurements([systems[n] for n in (0, *places)], sentences, scoring)
        scored, compared = measurements.scored(len(others))
        runs.update(zip((0, *places), scored, strict=True))
        comparisons.update(zip(places, compared, strict=True))
        evidence.update(zip(places, measurements.evidence(), strict=True))
    in_order = [runs[n] for n in range(len(systems))]
    result = Result(
        test_set=test_set,
        runs=in_order,
        comparisons=[comparison for n in others for comparison in comparisons[n]],
        tokenize=scoring.tokenize,
        metric=scoring.deciding.name,
        titles={metric.name: metric.title for metric in scoring.metrics},
        decimals=scoring.deciding.decimals,
        sentence_metric=scoring.by_sentence.name,
        notes=[
            *caveats.on_outputs(in_order),
            *caveats.on_text(measurements.test_set, in_order),
            *caveats.on_own_output(test_set, in_order),
        ],
    )
    return ScoredPair(result, scoring, [evidence[n] for n in others])
