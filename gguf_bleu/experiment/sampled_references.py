"""References for text that has none: translations that the baseline samples at a high temperature.

The baseline's usual output would be no reference, since every harmless change of wording would
count as a loss. A sample has each wording about as often as a translator might use it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from gguf_bleu import storage
from gguf_bleu.data.testset import TestSet
from gguf_bleu.engine.sampling import Sampling
from gguf_bleu.engine.work import BLOCK
from gguf_bleu.events import Note
from gguf_bleu.experiment.backends.blocks import spans
from gguf_bleu.experiment.jobs import Job
from gguf_bleu.experiment.session import Session
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.runs.run import Run
from gguf_bleu.runs.schema import SampledReference, Translation
from gguf_bleu.scoring.checks import Checker, Faults

TARGET_BLEU = 29.0
"""The baseline's score against its samples. Losses grow with it, and at this score they are a little
larger than on human references."""
_TOP_K = 10
_PILOT_SENTENCES = 100
_SLOPE = -1.3  # of that score's logarithm against the temperature
_COOLEST, _HOTTEST, _STEP = 0.5, 2.0, 0.05
_NEAR = 0.2  # a temperature this near to a measured one needs no measurement of its own
_DRAWS = 3
_SAVED_SHARE = 0.2


def _sampling_job(baseline: Job, temperature: float, draw: int = 1) -> Job:
    """Each draw has a seed of its own, and none has the baseline's."""
    sampling = Sampling(temperature, _TOP_K, top_p=1.0, repeat_penalty=1.0)
    recipe = replace(baseline.recipe, preset="greedy", sampling=sampling)
    return replace(baseline, recipe=replace(recipe, seed=recipe.seed + draw))


def _faults(test_set: TestSet, usual: Sequence[str], rows: Sequence[Translation]) -> Faults:
    """`usual` are translations from which the checks learn the target language's words."""
    checker = Checker(replace(test_set, references=[list(usual)]))
    cut = [n for n, row in enumerate(rows) if row.cut]
    return checker.faults([row.translation for row in rows], cut)


def next_temperature(temperature: float, bleu: float) -> float:
    """The one that should give the target score, if this one gives `bleu`."""
    estimate = temperature + math.log(TARGET_BLEU / max(bleu, 1)) / _SLOPE
    return round(round(min(max(estimate, _COOLEST), _HOTTEST) / _STEP) * _STEP, 2)


class ReferenceSampler:
    """The samples are a stored run of their own. Every run that is scored on them gets a copy."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._jobs: dict[Job, Job] = {}
        """The one that samples for each baseline."""

    def add_to(self, job: Job, baseline: Job, scoring: Scoring, count: int) -> Run:
        """The job's run with references for its first sentences. Both jobs have translated those."""
        if baseline not in self._jobs:
            self._jobs[baseline] = _sampling_job(baseline, self._temperature(baseline, scoring))
        samples = self._sampled(baseline, scoring, count).sampled
        own = self._session.run(job, scoring.bleu, count).sampled
        changed = [
            SampledReference(n, samples[n]) for n in range(count) if own.get(n) != samples[n]
        ]
        return self._session.add(job, changed)

    def _temperature(self, baseline: Job, scoring: Scoring) -> float:
        """By a pilot on half of the first block, so that it does not depend on `--limit`."""
        count = min(baseline.count, BLOCK)
        run = self._session.run(baseline, scoring.bleu, count)
        numbers = range(0, count, math.ceil(count / _PILOT_SENTENCES))

        def pilot() -> float:
            estimate = next_temperature(1, self._pilot_score(baseline, run, numbers, 1, scoring))
            if abs(estimate - 1) > _NEAR:
                bleu = self._pilot_score(baseline, run, numbers, estimate, scoring)
                estimate = next_temperature(estimate, bleu)
            label = baseline.candidate.label
            self._session.emit(
                Note(f"{label} samples references at a temperature of {estimate:g}.")
            )
            return estimate

        sentences = run.test_set.head(count).digest()
        key = [TARGET_BLEU, run.series, baseline.recipe.seed, sentences, scoring.tokenize]
        return float(storage.cached("reference temperatures", key, pilot))

    def _pilot_score(
        self, baseline: Job, run: Run, numbers: Sequence[int], temperature: float, scoring: Scoring
    ) -> float:
        """Of the baseline against its samples, without those that would be drawn again."""
        job, test_set = _sampling_job(baseline, temperature), baseline.test_set.select(numbers)
        samples = self._session.translate_apart(job, test_set, run, "references for the pilot")
        usual = [run.rows[n].translation for n in numbers]
        broken = _faults(test_set, usual, samples)
        kept = [n for n in range(len(numbers)) if n not in broken] or range(len(numbers))
        references = replace(test_set, references=[[row.translation for row in samples]])
        (statistics,) = scoring.bleu.statistics(references.select(kept), [[usual[n] for n in kept]])
        return scoring.bleu.score(statistics)

    def _sampled(self, baseline: Job, scoring: Scoring, count: int) -> Run:
        """The sampling run, with the final sample of each sentence in the blocks up to `count`."""
        job, session = self._jobs[baseline], self._session
        blocks = [span for span in spans(job.count, BLOCK) if span.start < count]
        usual = session.run(baseline, scoring.bleu, blocks[-1].stop)
        run = session.run(job, scoring.bleu, blocks[-1].stop)
        lacking = [span for span in blocks if any(n not in run.sampled for n in span)]
        pending: list[SampledReference] = []
        for span in lacking:
            texts = self._with_redraws(baseline, run, span, usual)
            pending += map(SampledReference, span, texts, strict=True)
            # Adding to a run reads it anew, so a long one is added to less often.
            if span is lacking[-1] or len(pending) >= _SAVED_SHARE * len(run.sampled):
                run, pending = session.add(job, pending), []
        return run

    def _with_redraws(self, baseline: Job, run: Run, span: range, usual: Run) -> list[str]:
        """A sample that fails a check is drawn again. Of its draws, the least faulty one is kept."""
        test_set, best = baseline.test_set.select(span), [run.rows[n] for n in span]
        usual_texts = [usual.rows[n].translation for n in span]
        temperature, faults = run.spec.sampling["temperature"], _faults(test_set, usual_texts, best)
        for draw in range(2, _DRAWS + 1):
            if not (broken := sorted(faults)):
                break
            job = _sampling_job(baseline, temperature, draw)
            again = self._session.translate_apart(
                job, test_set.select(broken), run, "the broken references again"
            )
            drawn = dict(zip(broken, again, strict=True))
            new = _faults(test_set, usual_texts, [drawn.get(n, row) for n, row in enumerate(best)])
            for n in broken:
                best[n] = drawn[n] if _badness(new, n) < _badness(faults, n) else best[n]
            faults = _faults(test_set, usual_texts, best)
        return [row.translation for row in best]


def _badness(faults: Faults, n: int) -> tuple[bool, int]:
    found = faults.get(n, {})
    return "empty" in found, len(found)
