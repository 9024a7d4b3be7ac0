"""What the sentences so far show in a search across models.

A model is first tried at its best level, and the best of these first levels is the baseline. But a
candidate is within the margin only if it is so against every rival, that is, against the other
candidates that have been tried.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from gguf_bleu.experiment.pick.search import LevelOrder
from gguf_bleu.scoring import verdict
from gguf_bleu.scoring.sequential import Schedule
from gguf_bleu.scoring.verdict import CandidateEvidence, Evidence, Finding, Findings

_FIRST_SHARE = 0.5  # of a model's risk. Once its first level has passed, the next gets that too.
_PLAINLY = 1.65  # standard errors. A model at the margin seldom seems that far beyond it.


@dataclass(frozen=True)
class SearchRules[C: Hashable]:
    margin: float
    schedule: Schedule
    size: Callable[[C], tuple[float, ...]]
    compare: Callable[[C, C, int], Sequence[Evidence]]
    """What its second candidate loses against its first on so many sentences, in each language pair."""
    judge: Callable[[tuple[CandidateEvidence, ...]], list[Findings]]


@dataclass(frozen=True)
class Comparison[C: Hashable]:
    """Of a candidate with one rival, in one language pair."""

    rival: C
    evidence: Evidence
    finding: Finding

    @property
    def sentences(self) -> int:
        return self.evidence.losses.sentences


class Rivals[C: Hashable]:
    """The candidates that have been tried, each judged against the others. It does not change."""

    def __init__(
        self, rules: SearchRules[C], models: Mapping[C, LevelOrder[C]], sentences: Mapping[C, int]
    ) -> None:
        """`models` has each one's smaller levels, by its first level."""
        self._rules, self.models = rules, models
        most = max((sentences[first] for first in models), default=0)
        self.sentences = {candidate: min(count, most) for candidate, count in sentences.items()}
        """None has more than the baseline, even if a model with more has failed."""
        self.shares: dict[C, float] = {}
        self.comparisons: dict[C, list[Comparison[C]]] = {}
        self.findings: dict[C, Findings] = {}
        """A loss is against the baseline. A bound is the highest against any rival."""
        self.baseline = self._leader([first for first in models if sentences[first] == most])
        if self.baseline is not None:
            self._judge_all(self.baseline)

    def _against(self, rival: C, candidate: C) -> Sequence[Evidence]:
        count = min(self.sentences[rival], self.sentences[candidate])
        return self._rules.compare(rival, candidate, count)

    def _leader(self, firsts: Sequence[C]) -> C | None:
        """The one whose greatest loss against any of them is least."""

        def rank(candidate: C) -> tuple[float, ...]:
            losses = (pair.losses.loss for c in firsts for pair in self._against(c, candidate))
            return max(losses), *self._rules.size(candidate)

        return min(firsts, key=rank, default=None)

    def _judge_all(self, baseline: C) -> None:
        """The risk is divided among the models that could still be the answer."""
        contending = sum(not self._is_plainly_beyond(first, baseline) for first in self.models)
        for first, order in self.models.items():
            shares = {level: share * (1 - _FIRST_SHARE) for level, share in order.shares.items()}
            shares = {first: _FIRST_SHARE if shares else 1.0} | shares
            tried = [level for level in shares if level in self.sentences]
            self.shares |= {level: shares[level] / contending for level in tried}
            self._judge_model(tried, baseline)

    def _is_plainly_beyond(self, first: C, baseline: C) -> bool:
        if first == baseline or self.sentences.keys() & self.models[first].candidates:
            return False
        pairs = self._against(baseline, first)
        return any(pair.losses.at_least(_PLAINLY) > self._rules.margin for pair in pairs)

    def _is_rival(self, other: C, candidate: C, baseline: C) -> bool:
        if any(pair.breaks for pair in self._against(baseline, other)):
            return False
        # As with one model, a first level need not be proved against smaller ones that score lower.
        own_levels = self.models.get(candidate)
        if own_levels and other in own_levels.candidates:
            return any(pair.losses.loss > 0 for pair in self._against(other, candidate))
        return True

    def _evidence(self, candidate: C, baseline: C) -> list[tuple[C, Evidence]]:
        """Against each rival in each pair. Broken outputs count only against the baseline."""
        first = [(baseline, pair) for pair in self._against(baseline, candidate)]
        if any(pair.breaks or pair.losses.loss >= self._rules.margin for _, pair in first):
            return first  # no other rival could make it pass
        further = [
            (other, replace(pair, breaks=()))
            for other in self.sentences
            if other not in (baseline, candidate) and self._is_rival(other, candidate, baseline)
            for pair in self._against(other, candidate)
        ]
        return further if candidate == baseline else first + further

    def _judge_model(self, levels: Sequence[C], baseline: C) -> None:
        """`levels` go from the largest down."""
        evidence = {level: self._evidence(level, baseline) for level in levels}
        if evidence.get(baseline) == []:
            del evidence[baseline]
            self._pass_unopposed(baseline)
        schedule = self._rules.schedule
        tested = tuple(
            CandidateEvidence(
                "", None, tuple(pair for _, pair in own), self.shares[level], schedule
            )
            for level, own in evidence.items()
        )
        for level, found in zip(evidence, self._rules.judge(tested), strict=True):
            compared = zip(evidence[level], found.by_pair, strict=True)
            self.comparisons[level] = [Comparison(*each, finding) for each, finding in compared]
            self.findings[level] = self._by_pair(found, self._against(baseline, level))

    def _by_pair(self, found: Findings, against_baseline: Sequence[Evidence]) -> Findings:
        """From a finding for each rival in each pair to one for each pair."""
        margin, by_pair = self._rules.margin, []
        for n, pair in enumerate(against_baseline):
            in_pair = found.by_pair[n :: len(against_baseline)]
            at_most = max(finding.at_most for finding in in_pair)
            worst = verdict.worst(in_pair, margin)
            by_pair.append(replace(worst, loss=pair.losses.loss, at_most=at_most))
        return Findings(by_pair, verdict.worst(by_pair, margin), found.risk)

    def _pass_unopposed(self, baseline: C) -> None:
        pairs = self._against(baseline, baseline)
        by_pair = [Finding("", "within", 0, 0, 0, pair=pair.pair) for pair in pairs]
        self.findings[baseline] = Findings(
            by_pair, by_pair[0], verdict.RISK * self.shares[baseline]
        )
        self.comparisons[baseline] = []
