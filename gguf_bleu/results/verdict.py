"""From the evidence in one language pair or in several to a verdict. `report.verdict` words it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gguf_bleu.data.testset import TestSet
from gguf_bleu.results import diagnosis
from gguf_bleu.results.evidence import ScoredPair, score_pair
from gguf_bleu.results.result import Result, Scored, Stop, Verdict
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.scoring.sequential import Schedule
from gguf_bleu.scoring.verdict import CandidateEvidence, Finding, Findings, judge
from gguf_bleu.text import listed, size

_TUNED_SIZE = 0.99


@dataclass(frozen=True)
class MemoryBudget:
    """What a candidate must fit into, with a KV cache for so many tokens."""

    size: int
    context: int
    needs: dict[str, int] = field(default_factory=dict)
    """By label, as far as they are known."""

    def __str__(self) -> str:
        return f"{size(self.size)} with {self.context:,} tokens"

    def holds(self, label: str) -> bool:
        return self.needs[label] <= self.size


@dataclass(frozen=True)
class AcrossModels:
    """What a search across models has found, by label. It compares each candidate with every other."""

    findings: Mapping[str, Findings]
    recommended: str | None
    likely: str | None
    has_reached_all: bool
    """If not, it was stopped before every model had its turn."""
    left_out: Sequence[str]
    """A sentence on each model that has no level in the result."""


@dataclass(frozen=True)
class SearchState:
    stopped_by: Stop | None
    memory: MemoryBudget | None
    context: int
    """The one that its memory budget and its speeds are for."""
    start: str = ""
    """The label of the level that it tries first, if it has one model."""
    across_models: AcrossModels | None = None
    tunable: Collection[str] = ()
    """The labels of the levels that `--tune` may be suggested for."""


@dataclass(frozen=True)
class Procedure:
    """How the candidates came to be tried. By default, each on every sentence."""

    schedule: Schedule | None = None
    shares: Sequence[float] = ()
    """Each one's part of the risk, if those are not equal."""
    available: int = 0
    """How many sentences the test set is known to have."""
    search: SearchState | None = None
    lost_baseline: str | None = None
    """The label of the baseline that was asked for, if another has taken its place."""
    was_too_large: bool = False
    """Why it was lost, unless it failed."""

    @property
    def across_models(self) -> AcrossModels | None:
        return self.search.across_models if self.search else None

    @property
    def can_raise_limit(self) -> bool:
        return self.schedule is not None and self.schedule.limit < self.schedule.total


@dataclass(frozen=True)
class RankedRun:
    run: Scored
    finding: Finding
    saving: float | None
    """The share of the baseline's size that it saves, if it is smaller and differs in nothing else."""
    is_copy: bool = False
    """It is a file with the baseline's translations. Another model is no copy, whatever it writes."""

    @property
    def relative_size(self) -> float:
        """A tuned level has its stock level's size to within 1%, and is preferred to it."""
        return (1 - (self.saving or 0)) * (_TUNED_SIZE if self.run.tuned_for else 1)

    @property
    def passes(self) -> bool:
        return self.is_copy or self.finding.outcome == "within"


@dataclass(frozen=True)
class Ranking:
    """The candidates, by what would make each the answer."""

    baseline: Scored
    candidates: list[RankedRun]
    margin: float
    unit: str

    @property
    def smaller(self) -> list[RankedRun]:
        """From the largest down."""
        saving = (candidate for candidate in self.candidates if candidate.saving)
        return sorted(saving, key=lambda candidate: -candidate.relative_size)

    @property
    def best(self) -> RankedRun | None:
        """The smallest that is shown to be within the margin."""
        shown = [candidate for candidate in self.smaller if candidate.finding.outcome == "within"]
        return shown[-1] if shown else None

    @property
    def safe(self) -> Scored:
        return self.best.run if self.best else self.baseline

    @property
    def open(self) -> list[RankedRun]:
        """Those that would be a better answer than the best, had they been shown to be good."""
        reached = self.best.relative_size if self.best else 1
        return [candidate for candidate in self.smaller if candidate.relative_size < reached]

    @property
    def likely(self) -> RankedRun | None:
        """The smallest of them that seems to be within the margin."""
        by_loss = sorted(self.candidates, key=lambda candidate: candidate.finding.loss)
        for candidate in self.open[::-1] if self.smaller else by_loss:
            finding = candidate.finding
            if (
                finding.outcome == "undecided"
                and finding.loss < self.margin
                and not candidate.is_copy
            ):
                return candidate
        return None

    @property
    def best_fitting(self) -> RankedRun | None:
        """The largest, unless a smaller one is shown to be within the margin or to lose less."""
        every = self.candidates
        shown = [other for other in every if other.finding.outcome == "within"]
        better = [other for other in every if other.finding.at_most < every[0].finding.at_least]
        # Where a stock level and a tuned one are both good enough, the lower loss decides.
        tuned = [c for c in shown if c.run.tuned_for and c.finding.loss < shown[0].finding.loss]
        return next(iter([*tuned, *shown, *better, *every]), None)


@dataclass(frozen=True)
class UnsoundBaseline:
    """Nothing can be recommended against it."""

    baseline: Scored
    pair: str | None
    """Set only if there are several."""
    cause: str | None
    """Why it does not translate. None if it does, and its score is under the margin."""


@dataclass(frozen=True)
class Grounds:
    """All that a verdict follows from."""

    procedure: Procedure
    ranking: Ranking | None = None
    """None if there is nothing to compare."""
    unsound: UnsoundBaseline | None = None


def _candidates(pairs: Sequence[ScoredPair], procedure: Procedure) -> list[CandidateEvidence]:
    others = pairs[0].result.runs[1:]
    names = [pair.result.test_set.pair if pairs[1:] else None for pair in pairs]
    named = list(zip(pairs, names, strict=True))
    return [
        CandidateEvidence(
            id=run.id,
            size=None if any(n + 1 in pair.unlike for pair in pairs) else run.size,
            evidence=[replace(pair.evidence[n], pair=name) for pair, name in named],
            share=procedure.shares[n] if procedure.shares else 1 / len(others),
            schedule=procedure.schedule,
            is_tuned=bool(run.tuned_for),
        )
        for n, run in enumerate(others)
    ]


def _ranking(
    runs: Sequence[Scored],
    findings: Iterable[Finding],
    candidates: Sequence[CandidateEvidence],
    scoring: Scoring,
) -> Ranking:
    baseline, ranked = runs[0], []
    for run, finding, candidate in zip(runs[1:], findings, candidates, strict=True):
        ratio = candidate.size / baseline.size if candidate.size and baseline.size else 1
        saving = 1 - ratio if ratio < 1 else None
        is_copy = run.model is None and run.translations == baseline.translations
        ranked.append(RankedRun(run, replace(finding, candidate=run.id), saving, is_copy))
    return Ranking(baseline, ranked, scoring.margin, scoring.deciding.title)


def _unsound(pair: ScoredPair) -> UnsoundBaseline | None:
    baseline, test_set = pair.result.runs[0], pair.result.test_set
    cause = diagnosis.cause(baseline, test_set)
    is_too_low = any(found.losses.ceiling <= pair.scoring.margin for found in pair.evidence)
    return UnsoundBaseline(baseline, None, cause) if cause or is_too_low else None


def _recommended(ranking: Ranking, search: SearchState | None) -> Scored | None:
    if not search:
        return ranking.safe if ranking.smaller else None
    if not search.memory:
        return None if search.stopped_by and not ranking.candidates else ranking.safe
    if search.memory.holds(ranking.baseline.label):
        return ranking.baseline
    best = ranking.best_fitting
    return best.run if best and not best.finding.breaks else None


def decide(ranking: Ranking, unsound: UnsoundBaseline | None, procedure: Procedure) -> Verdict:
    findings = [candidate.finding for candidate in ranking.candidates]
    verdict = Verdict(ranking.margin, None, findings, grounds=Grounds(procedure, ranking, unsound))
    if unsound:
        return replace(verdict, has_sound_baseline=False)
    if across := procedure.across_models:
        runs = (ranking.baseline, *(candidate.run for candidate in ranking.candidates))
        ids: dict[str | None, str] = {run.label: run.id for run in runs}
        answer, next_best = ids.get(across.recommended), ids.get(across.likely)
        passes = bool(answer and across.has_reached_all)
        return replace(verdict, recommended=answer, likely=next_best, passes=passes)
    search = procedure.search
    memory = search.memory if search else None
    recommended, likely = _recommended(ranking, search), None if memory else ranking.likely
    # A search needs one good candidate. Any other comparison is a gate for all of them.
    passes = (any if search else all)(candidate.passes for candidate in ranking.candidates)
    return replace(
        verdict,
        recommended=recommended.id if recommended else None,
        likely=likely.run.id if likely else None,
        passes=passes or bool(memory and memory.holds(ranking.baseline.label)),
    )


def _with_verdict(pair: ScoredPair, ranking: Ranking, procedure: Procedure) -> Result:
    unsound, baseline, notes = _unsound(pair), ranking.baseline, list(pair.result.notes)
    has_score = not pair.result.test_set.lacks_references
    if not unsound and has_score and baseline.bleu.score < diagnosis.DOUBTFUL_BLEU:
        notes.append(f"{baseline.label} barely translates, so a small loss against it says little.")
    return replace(pair.result, verdict=decide(ranking, unsound, procedure), notes=notes)


def _joined(results: Sequence[Result]) -> Result:
    """It has no runs of its own, since no score holds for all of its languages."""
    first, test_sets = results[0], [result.test_set for result in results]
    kinds = {test_set.kind for test_set in test_sets}
    pairs_by_note: dict[str, list[str]] = {}
    for result in results:
        for note in result.notes:
            pairs_by_note.setdefault(note, []).append(str(result.test_set.pair))
    return Result(
        test_set=TestSet(
            sources=[],
            references=[],
            pair=",".join(str(test_set.pair) for test_set in test_sets),
            name=listed(dict.fromkeys(test_set.name for test_set in test_sets)),
            kind=kinds.pop() if len(kinds) == 1 else "unknown",
            at_random=first.test_set.at_random,
        ),
        metric=first.metric,
        titles=first.titles,
        decimals=first.decimals,
        sentence_metric=first.sentence_metric,
        notes=[
            note if len(pairs) == len(results) else f"{listed(pairs)}: {note}"
            for note, pairs in pairs_by_note.items()
        ],
        pairs=list(results),
    )


def conclude(pairs: Sequence[ScoredPair], procedure: Procedure | None = None) -> Result:
    """Every pair has the same systems, in the same order."""
    procedure, scoring = procedure or Procedure(), pairs[0].scoring
    if not (pairs[0].evidence or procedure.search):
        return _joined([pair.result for pair in pairs]) if pairs[1:] else pairs[0].result
    candidates = _candidates(pairs, procedure)
    if across := procedure.across_models:
        judged = [across.findings[run.label] for run in pairs[0].result.runs[1:]]
    else:
        judged = judge(candidates, scoring.margin)
    results = []
    for n, pair in enumerate(pairs):
        findings = (found.by_pair[n] for found in judged)
        ranking = _ranking(pair.result.runs, findings, candidates, scoring)
        results.append(_with_verdict(pair, ranking, procedure))
    if not pairs[1:]:
        return results[0]
    # Over all pairs, a candidate goes by its label, and is as good as its worst pair.
    worst = [results[found.by_pair.index(found.worst)].runs[n] for n, found in enumerate(judged, 1)]
    runs = [replace(run, id=run.label) for run in (results[0].runs[0], *worst)]
    ranking = _ranking(runs, (found.worst for found in judged), candidates, scoring)
    unsound = (
        replace(found, pair=pair.result.test_set.pair)
        for pair in pairs
        if (found := _unsound(pair))
    )
    return replace(_joined(results), verdict=decide(ranking, next(unsound, None), procedure))


def summarize(systems: Sequence[Scored], test_set: TestSet, scoring: Scoring) -> Result:
    try:
        return conclude([score_pair(systems, test_set, scoring)])
    finally:
        scoring.deciding.release()
