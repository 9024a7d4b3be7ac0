"""How the translations of one test set are scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from gguf_bleu.data.languages import Pair
from gguf_bleu.data.testset import composed, is_official
from gguf_bleu.results.result import Sentences
from gguf_bleu.scoring import sacre, tokenizers
from gguf_bleu.scoring.metrics import Corpus, Metric
from gguf_bleu.settings import ScoringSettings


@dataclass(frozen=True)
class Scoring:
    tokenize: str
    bleu: sacre.SacreMetric
    """Always among the metrics: it tells whether a model translates at all."""
    metrics: list[Metric]
    deciding: Metric
    margin: float

    @classmethod
    def of(cls, settings: ScoringSettings, test_set: Sentences) -> Self:
        target = Pair.parse(test_set.pair).target if test_set.pair else None
        tokenize = settings.tokenize or tokenizers.for_target(target, test_set.references[0])
        count = len(test_set.references)
        bleu = sacre.bleu(tokenize, count)
        metrics: list[Metric] = [bleu, sacre.chrf(count)]
        if settings.ter:
            metrics.append(sacre.ter(tokenize, count))
        return cls(tokenize, bleu, metrics, bleu, settings.margin)


def as_scored(test_set: Sentences, systems: Sequence[list[str]]) -> tuple[Corpus, list[list[str]]]:
    """The texts in the form in which metrics see them."""
    official = is_official(test_set.name, test_set.kind)
    references = [composed(column, official) for column in test_set.references]
    corpus = Corpus(test_set.sources, references, test_set.documents)
    return corpus, [composed(lines, official) for lines in systems]
