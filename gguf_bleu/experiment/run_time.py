"""How long translating will take here: a plan's typical time, scaled by what has been measured."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from gguf_bleu import forecast
from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.engine.work import Lengths, Usage
from gguf_bleu.experiment import kernels
from gguf_bleu.experiment.jobs import Job

_SOURCE_BYTES, _TRANSLATION_BYTES = 4.0, 3.0  # for each token, in most tokenizers
_TEMPLATE_TOKENS = 8  # around each sentence


def with_own_kernels(sized: SizedPlan) -> float:
    """Its typical time, but at this processor's speed if it runs on that alone."""
    kernel = None if sized.plan.layers else kernels.of(sized.shape)
    return sized.seconds(kernel.operations) if kernel else sized.typical_seconds


def _activity(sized: SizedPlan) -> list[object]:
    return [sized.backend, sized.shape.encoder]


def expected(sized: SizedPlan) -> float:
    return forecast.run_seconds(_activity(sized), with_own_kernels(sized))


def learn(sized: SizedPlan, blocks: Sequence[Lengths], usage: Usage) -> None:
    """From whole blocks, and by the tokens that they have really had."""
    if not kernels.is_small(sized.shape):
        output = usage.tokens / sum(block.count for block in blocks)
        as_run = (replace(sized, lengths=replace(block, output=output)) for block in blocks)
        forecast.learn_run(_activity(sized), sum(map(with_own_kernels, as_run)), usage.seconds)


def _bytes(texts: Sequence[str]) -> int:
    return sum(len(text.encode()) for text in texts)


def before_tokenizing(job: Job, sized: SizedPlan) -> float:
    """By the lengths of its own sentences, whichever the plan is for."""
    profile, examples = job.profile, job.recipe.examples
    source = fmean(len(text.encode()) for text in profile.spread)
    ratio = _bytes(profile.opening_references) / max(1, _bytes(profile.opening_sources))
    output = min(source * ratio / _TRANSLATION_BYTES + 1, job.recipe.max_tokens or float("inf"))
    prefix = sum(_bytes(pair) / _TRANSLATION_BYTES + _TEMPLATE_TOKENS for pair in examples)
    lengths = replace(
        sized.lengths,
        count=job.count,
        prefix=0 if sized.shape.encoder else round(prefix),
        prompt=source / _SOURCE_BYTES + _TEMPLATE_TOKENS,
        output=output,
    )
    return expected(replace(sized, lengths=lengths))
