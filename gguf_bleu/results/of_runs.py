"""The result of runs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from gguf_bleu import prompts
from gguf_bleu.engine.presets import PRESETS
from gguf_bleu.results import run_caveats
from gguf_bleu.results.labels import labels
from gguf_bleu.results.result import Published, Result, Scored, Sentences
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.results.standing import Standing
from gguf_bleu.results.summary import Procedure, summarize
from gguf_bleu.runs.run import Run
from gguf_bleu.runs.schema import TotalLikelihood
from gguf_bleu.scoring import looks
from gguf_bleu.settings import ARTICLE_SHOTS, ARTICLE_TOKENS
from gguf_bleu.weights import catalogue

_ARTICLE_SENTENCES = 995
_LARGEST_EXPONENT = 700


def _published(run: Run) -> Published | None:
    known, info, spec = catalogue.MODELS.get(run.info.model.lower()), run.info, run.spec
    follows_article = (
        run.test_set.article
        and (spec.first, run.count) == (ARTICLE_SHOTS, _ARTICLE_SENTENCES)
        and (info.prompt, info.shots, info.lora) == ("few-shot", ARTICLE_SHOTS, None)
        and spec.sampling == PRESETS["llama-precise"].values
        and spec.max_tokens == ARTICLE_TOKENS
    )
    return Published(*known.published) if known and known.published and follows_article else None


def _unwrapped(run: Run) -> int | None:
    """How many translations are not simply the first line of their output."""
    rows = [(row.raw, row.translation) for row in run.rows.values() if row.raw is not None]
    return sum(prompts.translation(raw.encode()) != text for raw, text in rows) if rows else None


def _perplexity(total: TotalLikelihood | None) -> float | None:
    if not (total and total.tokens):
        return None
    return math.exp(min(total.nll / total.tokens, _LARGEST_EXPONENT))


def _agreement(own: TotalLikelihood | None, base: TotalLikelihood | None) -> float | None:
    if not (own and base and own.tokens and own.targets == base.targets):
        return None
    return sum(a == b for a, b in zip(own.top, base.top, strict=True)) / own.tokens


def _scored(run: Run, run_id: str, label: str, baseline: Run) -> Scored:
    cost, likelihood = run.cost, run.total_likelihood
    return Scored(
        id=run_id,
        label=label,
        translations=run.translations,
        **{key: value for key, value in structs.asdict(run.info).items() if key != "file"},
        unwrapped=_unwrapped(run),
        sampling=run.spec.sampling,
        seed=run.spec.seed,
        max_tokens=run.spec.max_tokens,
        cut=sum(row.cut for row in run.rows.values()),
        tokens=sum(row.tokens for row in run.rows.values()),
        tokens_per_second=cost.tokens / cost.seconds if cost.tokens and cost.seconds else None,
        peak_memory=cost.host_memory or None,
        device_memory=cost.device_memory or None,
        backend=run.placements[-1].backend,
        perplexity=_perplexity(likelihood),
        top_token_agreement=_agreement(likelihood, baseline.total_likelihood),
        published=_published(run),
    )


def _distinct(runs: Sequence[Run]) -> list[Run]:
    """The first of each that is given twice. One id can have other rows, as after `--fresh`."""
    keys = [(run.id, run.translations) for run in runs]
    return [run for n, run in enumerate(runs) if keys[n] not in keys[:n]]


def _numbering(runs: Sequence[Run]) -> list[str]:
    """`#2` for the second run of an id, and so on."""
    ids = [run.id for run in runs]
    earlier = [ids[:n].count(own) for n, own in enumerate(ids)]
    return [f"#{count + 1}" if count else "" for count in earlier]


def result(
    given: Sequence[Run],
    scoring: Scoring,
    names: Sequence[str] = (),
    procedure: Procedure | None = None,
) -> Result:
    runs, notes = _distinct(given), []
    if len(runs) < len(given):
        names = ()
        notes += [
            "Cells that come to the same run are shown once. A t5 or madlad prompt has no shots."
        ]
    numbered = list(zip(runs, _numbering(runs), strict=True))
    if any(number for _, number in numbered):
        notes += ["Runs with one id and different translations are all shown, from #2 on numbered."]
    ids = [run.id + number for run, number in numbered]
    short_ids = [run.id[:6] + number for run, number in numbered]
    names = names or labels([run.info for run in runs], short_ids)
    systems = [_scored(*own, runs[0]) for own in zip(runs, ids, names, strict=True)]
    usual = run_caveats.conditions(runs[0])
    unlike = [i for i, run in zip(ids, runs, strict=True) if run_caveats.conditions(run) != usual]
    sentences = replace(Sentences.of(runs[0].test_set), at_random=runs[0].look is not None)
    summary = summarize(systems, sentences, scoring, unlike, procedure)
    notes += [*run_caveats.on_conditions(runs, names), *run_caveats.on_runs(runs, names)]
    return replace(summary, notes=notes + summary.notes)


def stored_result(runs: Sequence[Run], scoring: Scoring) -> Result:
    """Runs that a search has left are judged as it did, on the sentences that it saw."""
    if not any(run.look for run in runs):
        return result(runs, scoring)
    shares = {run.id: run.look.share for run in runs[1:] if run.look and run.look.share}
    is_one_search = len(shares) == len(runs) - 1 and sum(shares.values()) < 1.001
    advise = partial(Standing.of_comparison, available=runs[0].count, is_search=True)
    procedure = Procedure(looks.schedule(runs[0].count), shares if is_one_search else {}, advise)
    seen = [run.first(min(run.scorable, runs[0].scorable)) for run in runs]
    return result(seen, scoring, procedure=procedure if runs[1:] else None)
