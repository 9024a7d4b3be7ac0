"""The result of runs."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from gguf_bleu import prompts
from gguf_bleu.data.testset import TestSet
from gguf_bleu.engine.presets import PRESETS
from gguf_bleu.engine.work import USUAL_CACHE
from gguf_bleu.results import caveats, diagnosis, likelihoods, provenance
from gguf_bleu.results.evidence import Measurements, ScoredPair, score_pair
from gguf_bleu.results.provenance import Provenance
from gguf_bleu.results.result import Published, Result, Scored, Verdict
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.results.verdict import Grounds, Procedure, conclude
from gguf_bleu.runs.labels import labels
from gguf_bleu.runs.run import Run
from gguf_bleu.scoring.sequential import Schedule
from gguf_bleu.scoring.verdict import Evidence
from gguf_bleu.settings import ARTICLE_SHOTS, ARTICLE_TOKENS
from gguf_bleu.weights import catalogue

_ARTICLE_SENTENCES = 995


def _published(run: Run) -> Published | None:
    known, info, spec = catalogue.MODELS.get(run.info.model.lower()), run.info, run.spec
    follows_article = (
        run.test_set.article
        and (spec.first, run.count) == (ARTICLE_SHOTS, _ARTICLE_SENTENCES)
        and (info.prompt, info.shots, info.lora) == ("few-shot", ARTICLE_SHOTS, None)
        and spec.sampling == PRESETS["llama-precise"].values
        and (spec.max_tokens, spec.kv_cache) == (ARTICLE_TOKENS, USUAL_CACHE)
    )
    return Published(*known.published) if known and known.published and follows_article else None


def unwrapped(run: Run) -> int | None:
    """How many translations are not simply the first line of their output."""
    rows = [(row.raw, row.translation) for row in run.rows.values() if row.raw is not None]
    return sum(prompts.translation(raw.encode()) != text for raw, text in rows) if rows else None


def _system(run: Run, run_id: str = "", label: str = "") -> Scored:
    """With all that is known before scoring."""
    cost, known = run.cost, structs.asdict(run.info)
    del known["file"]
    if run.info.server:
        known |= dict.fromkeys(("quant", "size", "bits", "kv_cache"))
    return Scored(
        id=run_id,
        label=label,
        translations=run.translations,
        **known,
        unwrapped=unwrapped(run),
        sampling=run.spec.sampling,
        seed=run.spec.seed,
        max_tokens=run.spec.max_tokens,
        cut=len(run.cut),
        tokens=sum(row.tokens for row in run.rows.values()),
        tokens_per_second=cost.tokens / cost.seconds if cost.tokens and cost.seconds else None,
        was_busy=cost.was_busy,
        peak_memory=cost.host_memory or None,
        device_memory=cost.device_memory or None,
        backend="server" if run.info.server else run.placements[-1].backend,
        published=_published(run),
        provenance=Provenance.of(run),
        failed=dict.fromkeys(run.cut, ("cut",)),
    )


def _test_set(baseline: Run, scoring: Scoring) -> TestSet:
    test_set = replace(baseline.test_set, at_random=baseline.analysis is not None)
    if test_set.lacks_references and scoring.is_reference_free:
        return replace(test_set, references=[[""] * test_set.count], kind="none")
    return test_set


def evidence(baseline: Run, candidate: Run, scoring: Scoring) -> Evidence:
    """For a search. Both runs have the same sentences."""
    systems = [_system(baseline), _system(candidate)]
    return Measurements(systems, _test_set(baseline, scoring), scoring).evidence()[0]


def why_no_translator(run: Run, scoring: Scoring) -> str | None:
    """As in `does not translate en-de (0.4 BLEU). It copies ...`. None if it does translate."""
    test_set = run.test_set
    scored = Measurements([_system(run)], test_set, scoring).with_bleu_and_faults()
    cause = diagnosis.cause(scored, test_set)
    return cause and f"{diagnosis.failure(scored, test_set, f' {test_set.pair}')}. {cause}"


def _distinct(pairs: Sequence[Sequence[Run]]) -> list[int]:
    """The first place of each that is given twice. One id can have other rows, as after `--fresh`."""
    keys = [[(run.id, run.translations) for run in runs] for runs in zip(*pairs, strict=True)]
    return [n for n, key in enumerate(keys) if key not in keys[:n]]


def _numbering(runs: Sequence[Run]) -> list[str]:
    """`#2` for the second run of an id, and so on."""
    ids = [run.id for run in runs]
    earlier = [ids[:n].count(run_id) for n, run_id in enumerate(ids)]
    return [f"#{count + 1}" if count else "" for count in earlier]


def _score_pair(
    runs: Sequence[Run], scoring: Scoring, names: Sequence[str], notes: Sequence[str]
) -> ScoredPair:
    baseline, numbers = runs[0], _numbering(runs)
    if any(numbers):
        note = "Runs with one id and different translations are all shown, numbered from #2 on."
        notes = [*notes, note]
    systems = [
        likelihoods.added(_system(run, run.id + number, name), run, baseline)
        for run, number, name in zip(runs, numbers, names, strict=True)
    ]
    test_set = _test_set(baseline, scoring)
    pair = score_pair(systems, test_set, scoring)
    notes = [
        *test_set.notes,
        *notes,
        *caveats.on_back_ends(runs),
        *caveats.on_runs(runs, names),
        *pair.result.notes,
    ]
    usual = caveats.conditions(baseline)
    unlike = [n for n, run in enumerate(runs) if caveats.conditions(run) != usual]
    return replace(pair, result=replace(pair.result, notes=notes), unlike=unlike)


def _names(runs: Sequence[Run]) -> list[str]:
    short_ids = [run.id[:6] + number for run, number in zip(runs, _numbering(runs), strict=True)]
    return labels([run.info for run in runs], short_ids)


def result(
    pairs: Sequence[Sequence[Run]],
    scorings: Sequence[Scoring],
    names: Sequence[str] = (),
    procedure: Procedure | None = None,
) -> Result:
    """`pairs` has a list of runs for each language pair, with the same models in the same order."""
    procedure, notes = procedure or Procedure(), []
    if has_copies := len(kept := _distinct(pairs)) < len(pairs[0]):
        pairs, names = [[runs[n] for n in kept] for runs in pairs], ()
        procedure = replace(procedure, shares=())
        notes += [
            "Runs that are the same are shown once. That happens with copies of one file, and "
            "with --shots for a t5 or madlad prompt, which has no examples."
        ]
    names, scored = names or _names(pairs[0]), []
    try:
        for runs, scoring in zip(pairs, scorings, strict=True):
            # A search across models gives each of them its own prompt on purpose.
            unlike = () if procedure.across_models else caveats.on_conditions(runs, names)
            scored.append(_score_pair(runs, scoring, names, [*notes, *unlike]))
    finally:
        scorings[0].deciding.release()
    found = conclude(scored, procedure)
    if has_copies and not found.verdict:
        verdict = Verdict(scorings[0].margin, None, [], passes=True, grounds=Grounds(procedure))
        found = replace(found, verdict=verdict)
    return replace(found, commands=_commands(pairs, found, scorings[0]))


def _commands(pairs: Sequence[Sequence[Run]], found: Result, scoring: Scoring) -> list[str]:
    works = [run.head.command for runs in pairs for run in runs]
    if not all(works):
        return []
    is_measured = any(run.perplexity for pair in found.by_pair for run in pair.runs)
    known = (provenance.with_likelihood(work, is_measured) for work in filter(None, works))
    return [provenance.command(work, scoring.words) for work in provenance.merged(known)]


def stored_result(pairs: Sequence[Sequence[Run]], scorings: Sequence[Scoring]) -> Result:
    """Runs that a search has left are judged as it did, on the sentences that it saw."""
    if not any(run.analysis for runs in pairs for run in runs):
        return result(pairs, scorings)
    baseline, *others = pairs[0]
    shares = [run.analysis.share for run in others if run.analysis and run.analysis.share]
    is_one_search = len(shares) == len(others) and sum(shares) < 1.001
    total = (baseline.analysis and baseline.analysis.total) or baseline.count
    procedure = Procedure(
        schedule=Schedule(total, baseline.count),
        shares=shares if is_one_search else (),
        available=baseline.count,
    )
    seen = [[run.first(min(run.scorable, runs[0].scorable)) for run in runs] for runs in pairs]
    return result(seen, scorings, procedure=procedure)
