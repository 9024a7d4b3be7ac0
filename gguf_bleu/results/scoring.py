"""How the translations of one test set are scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from gguf_bleu import storage
from gguf_bleu.data.testset import TestSet, composed, is_official
from gguf_bleu.errors import InputError
from gguf_bleu.results import provenance
from gguf_bleu.scoring import sacre, tokenizers
from gguf_bleu.scoring.by_sentence import FunctionMetric
from gguf_bleu.scoring.metrics import Metric
from gguf_bleu.scoring.verdict import decimals
from gguf_bleu.settings import ScoringSettings

_SACREBLEU_MARGIN = 1.0


def _models_dir(settings: ScoringSettings) -> Path:
    return storage.models_dir(getattr(settings, "models_dir", None))


def _is_reference_free(deciding: Metric | str, settings: ScoringSettings) -> bool:
    from gguf_bleu.scoring.comet import Comet
    from gguf_bleu.weights import comet_checkpoint

    folder, emit = _models_dir(settings), settings.on_event
    return isinstance(deciding, Comet) and comet_checkpoint.is_reference_free(
        deciding.model, folder, emit
    )


def _comet(model: str, settings: ScoringSettings) -> tuple[Metric, float]:
    from gguf_bleu.scoring import comet
    from gguf_bleu.weights import comet_checkpoint

    model, emit = model or comet.DEFAULT_MODEL, settings.on_event
    folder = _models_dir(settings)

    def find() -> comet.Checkpoint:
        weights = comet_checkpoint.obtain(model, folder, emit)
        return comet.Checkpoint(weights, comet_checkpoint.obtain_encoder(weights, folder, emit))

    return comet.Comet(model, find, emit), settings.margin or comet.MARGIN


def _deciding(settings: ScoringSettings, has_sources: bool) -> tuple[Metric | str, float]:
    """The metric, or the name of one of sacreBLEU's, and its margin."""
    if not isinstance(settings.metric, str):
        if settings.margin is None:
            raise InputError(
                "A function as the metric has no default margin.\nGive margin, in its own units."
            )
        return FunctionMetric(settings.metric, decimals(settings.margin)), settings.margin
    name, colon, model = settings.metric.partition(":")
    if name.lower() in ("bleu", "chrf++") and not colon:
        return name.lower(), settings.margin or _SACREBLEU_MARGIN
    if name.lower() != "comet":
        raise InputError(
            f"--metric cannot be {settings.metric}.\nGive bleu, chrf++, comet or comet:MODEL."
        )
    if not has_sources:
        raise InputError("COMET reads the sources too.\nGive them as --source.")
    return _comet(model, settings)


@dataclass(frozen=True)
class Scoring:
    tokenize: str
    bleu: sacre.SacreMetric
    """It is among the metrics if there are references, to tell whether a model translates at all."""
    metrics: list[Metric]
    deciding: Metric
    margin: float
    words: Sequence[str] = ()
    """The options that give it."""
    is_reference_free: bool = False
    """Its deciding metric needs no references. That is found out only for untranslated text."""

    def samples_references(self, test_set: TestSet) -> bool:
        return test_set.lacks_references and not self.is_reference_free

    @property
    def by_sentence(self) -> Metric:
        """The one that judges a single sentence, which BLEU is too coarse for."""
        return self.metrics[1] if self.deciding is self.bleu else self.deciding

    @classmethod
    def of(cls, settings: ScoringSettings, test_set: TestSet) -> Self:
        return cls.of_each(settings, [test_set])[0]

    @classmethod
    def of_each(cls, settings: ScoringSettings, test_sets: Sequence[TestSet]) -> list[Self]:
        """Each language has its own tokenizer. They share a metric that is a model."""
        deciding, margin = _deciding(settings, all(each.sources for each in test_sets))
        found = []
        for test_set in test_sets:
            target = test_set.languages.target if test_set.pair else None
            tokenize = settings.tokenize or tokenizers.for_target(target, test_set.references[0])
            count = len(test_set.references)
            bleu = sacre.bleu(tokenize, count)
            counted = [bleu, sacre.chrf(count)]
            counted += [sacre.ter(tokenize, test_set.references)] if settings.ter else []
            for metric in counted:
                metric.emit = settings.on_event
            is_free = test_set.has_untranslated and _is_reference_free(deciding, settings)
            metrics: list[Metric] = [] if is_free and test_set.lacks_references else [*counted]
            metrics += [] if isinstance(deciding, str) else [deciding]
            chosen = next(metric for metric in metrics if deciding in (metric, metric.name))
            words = provenance.scoring_words(settings)
            found.append(cls(tokenize, bleu, metrics, chosen, margin, words, is_free))
        return found


def as_scored(test_set: TestSet, systems: Sequence[list[str]]) -> tuple[TestSet, list[list[str]]]:
    """The texts in the form in which metrics see them."""
    official = is_official(test_set.name, test_set.kind)
    references = [composed(column, official) for column in test_set.references]
    translations = [composed(lines, official) for lines in systems]
    return replace(test_set, references=references), translations
