"""From runs or plain translations to a result."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace

from gguf_bleu import prompts
from gguf_bleu.api import caveats, settings
from gguf_bleu.api.results import Published, Result, Scored, Sentences
from gguf_bleu.api.settings import Scoring
from gguf_bleu.data.languages import Pair
from gguf_bleu.data.testset import TestSet, composed, is_official
from gguf_bleu.runs.record import Run
from gguf_bleu.scoring import metrics, tokenizers, verdict
from gguf_bleu.scoring.assessment import assess
from gguf_bleu.text import listed
from gguf_bleu.weights import catalogue


def sentences(test_set: TestSet) -> Sentences:
    pair = str(test_set.pair)
    return Sentences(
        test_set.name, pair, test_set.kind, test_set.sources, test_set.references, test_set.first
    )


def tokenizer(test_set: Sentences, scoring: Scoring) -> str:
    target = Pair.parse(test_set.pair).target if test_set.pair else None
    return scoring.tokenize or tokenizers.for_target(target, test_set.references[0])


def labels(cells: Sequence[tuple[str, ...]], spare: Sequence[str]) -> list[str]:
    """Name each cell by what sets it apart. Each starts with its model and its level."""
    varying = [n for n, column in enumerate(zip(*cells, strict=True)) if len(set(column)) > 1]
    shown = sorted({*varying, 1} if 0 in varying else varying) or [0, 1]
    names = [" ".join(filter(None, (cell[n] for n in shown))) for cell in cells]
    return [
        f"{name} {extra}" if names.count(name) > 1 else name
        for name, extra in zip(names, spare, strict=True)
    ]


def _published(run: Run) -> Published | None:
    entry, about, spec = catalogue.MODELS.get(run.about.model.lower()), run.about, run.spec
    follows_article = (
        run.test_set.article
        and (spec.first, len(run.rows)) == (settings.ARTICLE_SHOTS, 995)
        and (about.prompt, about.shots, about.lora) == ("few-shot", settings.ARTICLE_SHOTS, None)
        and spec.sampling == asdict(settings.PRESETS["llama-precise"])
        and spec.max_tokens == settings.ARTICLE_TOKENS
    )
    return Published(*entry.published) if entry and entry.published and follows_article else None


def preset(run: Run) -> str:
    return settings.preset_name(run.about.preset, run.spec.sampling)


def _unwrapped(run: Run) -> int | None:
    """How many translations are not simply the first line of their output."""
    rows = [(row.raw, row.translation) for row in run.rows.values() if row.raw is not None]
    return sum(prompts.translation(raw.encode()) != text for raw, text in rows) if rows else None


def _scored(run: Run, run_id: str, label: str, baseline: Run) -> Scored:
    about, usage, own, base = run.about, run.usage, run.likelihoods, baseline.likelihoods
    assert usage, "only finished runs are scored"
    agreement = None
    if own and base and own.tokens and own.targets == base.targets:
        agreement = sum(a == b for a, b in zip(own.top, base.top, strict=True)) / own.tokens
    return Scored(
        id=run_id,
        label=label,
        translations=run.translations,
        **{key: value for key, value in vars(about).items() if key not in ("file", "preset")},
        preset=preset(run),
        unwrapped=_unwrapped(run),
        sampling=run.spec.sampling,
        seed=run.spec.seed,
        max_tokens=run.spec.max_tokens,
        cut=sum(row.cut for row in run.rows.values()),
        tokens=sum(row.tokens for row in run.rows.values()),
        tokens_per_second=usage.tokens / usage.seconds if usage.tokens and usage.seconds else None,
        peak_memory=usage.host_memory or None,
        device_memory=usage.device_memory or None,
        backend=run.placements[-1].backend,
        perplexity=math.exp(min(own.nll / own.tokens, 700)) if own and own.tokens else None,
        top_token_agreement=agreement,
        published=_published(run),
    )


def _setup(run: Run) -> dict[str, object]:
    """All but the model that bears on a score, by content."""
    spec = run.spec
    return {
        "prompts": spec.prompt,
        "adapters": spec.lora,
        "samplers": spec.sampling,
        "token limits": spec.max_tokens,
    }


def _repeats(test_set: Sentences) -> list[int]:
    """For each pair, a number that its repeats share."""
    numbers: dict[tuple[str, ...], int] = {}
    rows = zip(*filter(None, [test_set.sources, *test_set.references]), strict=True)
    return [numbers.setdefault(row, len(numbers)) for row in rows]


def summarize(
    systems: Sequence[Scored], test_set: Sentences, scoring: Scoring, unlike: Collection[str] = ()
) -> Result:
    """`unlike` are the ids of the systems that differ from the first in more than the model."""
    official = is_official(test_set.name, test_set.kind)
    references = [composed(column, official) for column in test_set.references]
    texts = [composed(system.translations, official) for system in systems]
    tokenize, n = tokenizer(test_set, scoring), len(references[0])
    used = metrics.build(tokenize, len(references), scoring.ter)
    repeats = _repeats(test_set)
    scores, comparisons = assess([s.id for s in systems], texts, references, used, repeats)
    runs = [
        replace(
            system,
            n=n,
            scores=own,
            reading=verdict.reading(own["bleu"].score),
            empty=lines.count(""),
            identical=sum(a == b for a, b in zip(lines, texts[0], strict=True)) / n,
        )
        for system, lines, own in zip(systems, texts, scores, strict=True)
    ]
    distinct = max(repeats) + 1
    notes = [note for run in runs for note in caveats.on_outputs(run)]
    notes += caveats.on_text(test_set, runs, distinct)
    if len(runs) == 1:
        return Result(test_set, runs, tokenize=tokenize, notes=notes)
    rivals = [verdict.System(r.id, r.label, None if r.id in unlike else r.size) for r in runs]
    of_bleu, baseline = [c for c in comparisons if c.metric == "bleu"], runs[0].bleu.score
    decided = verdict.decide(rivals, of_bleu, scoring.margin, distinct)
    if baseline < max(scoring.margin, verdict.LEAST_BASELINE):
        decided = verdict.withheld(decided, runs[0].label, baseline)
    elif baseline < 10:
        notes.append(f"{runs[0].label} barely translates, so a small loss against it says little.")
    return Result(test_set, runs, comparisons, decided, tokenize, notes)


def _distinct(runs: Sequence[Run]) -> list[int]:
    """The first of each that is given twice. One id can have other rows, as after `--fresh`."""
    keys = [(run.spec.id, run.translations) for run in runs]
    return [n for n, key in enumerate(keys) if key not in keys[:n]]


def _differences(runs: Sequence[Run], names: Sequence[str]) -> Iterator[str]:
    """Said where it is not plain that the runs were meant to differ in that."""
    first = runs[0]
    named = (first.about.prompt, first.about.shots, first.about.lora, preset(first))
    for what, value in _setup(first).items():
        others = [
            name
            for run, name in zip(runs, names, strict=True)
            if _setup(run)[what] != value
            if run.spec.model != first.spec.model
            or (run.about.prompt, run.about.shots, run.about.lora, preset(run)) == named
        ]
        if others:
            yield (
                f"The {what} differ between {names[0]} and {listed(others)}, so the difference is "
                "not the model's alone, and no recommendation rests on it."
            )


def from_runs(given: Sequence[Run], scoring: Scoring, names: Sequence[str] = ()) -> Result:
    runs, notes = [given[n] for n in _distinct(given)], []
    if len(runs) < len(given):
        names = ()
        notes += [
            "Cells that come to the same run are shown once. A t5 or madlad prompt has no shots."
        ]
    stored = [run.spec.id for run in runs]
    ids = [f"{i}#{stored[:n].count(i) + 1}" if i in stored[:n] else i for n, i in enumerate(stored)]
    if ids != stored:
        notes += ["Runs with one id and different translations are all shown, from #2 on numbered."]
    cells = [
        (a.model, a.quant, a.lora or "", f"{a.shots}-shot", preset(run), a.prompt)
        for run, a in ((run, run.about) for run in runs)
    ]
    names = names or labels(cells, [run_id[:6] + run_id[12:] for run_id in ids])
    systems = [_scored(*entry, runs[0]) for entry in zip(runs, ids, names, strict=True)]
    unlike = [i for i, run in zip(ids, runs, strict=True) if _setup(run) != _setup(runs[0])]
    result = summarize(systems, sentences(runs[0].test_set), scoring, unlike)
    notes += [*_differences(runs, names), *caveats.on_runs(runs, names), *result.notes]
    return replace(result, notes=notes)
