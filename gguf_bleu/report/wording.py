"""The sentences around a result's numbers."""

from gguf_bleu.engine.work import USUAL_CACHE
from gguf_bleu.results.provenance import Provenance
from gguf_bleu.results.result import Result, Scored
from gguf_bleu.scoring.checks import CHECKS
from gguf_bleu.settings import USUAL_CONTEXT
from gguf_bleu.text import counted, listed

_FEWEST_FOR_READING = 100
_MOST_BROKEN_FOR_READING = 0.1
_REFERENCES = {
    "human": "human translations",
    "machine": "machine translations, which favour classic translation models",
    "model-written": "model-written, for trying the tool only",
    "unknown": "of unknown origin",
    "sampled": "sampled from the model, as the text has none or too few",
    "none": "none, as the metric needs none",
}


def title(result: Result) -> str:
    models = dict.fromkeys(run.model for run in result.by_pair[0].runs if run.model)
    return f"{listed(models, 4) or 'Translations'} on {result.test_set.name}"


def answer(result: Result) -> list[str]:
    if result.verdict:
        return result.verdict.lines
    if result.pairs:
        return [f"{pair.test_set.pair}, {answer(pair)[0]}" for pair in result.pairs]
    run = result.runs[0]
    if not result.shows_scores:
        return [
            f"{run.label} translated {counted(run.n, 'sentence')}, of which {run.broken:,} fail a check.",
            "Without references there is no score, only a loss between levels. To see that, use pick.",
        ]
    score, unit = run.scores[result.metric], result.titles[result.metric]
    value, low, high = (f"{number:.{result.decimals}f}" for number in (score.score, *score.ci))
    lines = [f"{run.label} scores {value} {unit} (95%: {low} to {high})."]
    return lines + ([f"As a rough guide: {run.reading}."] if _can_be_read(result) else [])


def advice_first(result: Result) -> list[str]:
    """A screen is read from its end, and a page from its top."""
    if not (advice := result.verdict and result.verdict.advice):
        return answer(result)
    return [advice, *(line for line in answer(result) if line != advice)]


def _can_be_read(result: Result) -> bool:
    """Few or made-up sentences say nothing about quality in general, and BLEU hides broken outputs."""
    run, is_real = result.runs[0], result.test_set.kind != "model-written"
    is_sound = run.broken <= _MOST_BROKEN_FOR_READING * run.n
    return result.metric == "bleu" and is_real and is_sound and run.n >= _FEWEST_FOR_READING


def weakness(result: Result) -> str | None:
    """Of the test set, where a reader must not miss it."""
    if any(pair.test_set.kind == "model-written" for pair in result.by_pair):
        return "These sentences are a model-written sample, for trying the tool. Decide on a real test set."
    if (count := min(pair.runs[0].n for pair in result.by_pair)) < _FEWEST_FOR_READING:
        return f"With only {counted(count, 'sentence')}, these scores say little."
    return None


def legend(result: Result) -> str | None:
    if (count := len(result.by_pair[0].runs) - 1) < 1:
        return None
    if result.pairs:
        return (
            "Each pair has the loss against the baseline (and the most that it is). "
            "! marks a level that is not shown to hold there."
        )
    if result.across_models:
        return (
            f"Behind is the loss against {result.runs[0].label}, and At most is how far a file could "
            "be behind the best. Memory includes the KV cache. Speed is that of one person chatting "
            "here. Broken outputs fail a check."
        )
    if result.search:
        quality = "Quality is the baseline's score less the loss, and higher is better. "
        return (quality if result.shows_scores else "") + (
            "Speed is that of one person chatting here, and is left out if other programs kept the "
            "machine busy. Broken outputs fail a check."
        )
    corrected = f", corrected for {count} comparisons" if count > 1 else ""
    return f"“At most” is the upper bound on the loss (95% confidence{corrected})."


def _faults(run: Scored) -> str:
    found = (
        (CHECKS[name].title, tally.count) for name, tally in run.checks.items() if name in CHECKS
    )
    return ", ".join(f"{count:,} {title}" for title, count in found if count) or "none"


def broken(result: Result) -> str | None:
    """What the checks have found, if anything."""
    if not any(run.broken for run in result.runs):
        return None
    return _by_run(result, list(map(_faults, result.runs)))


def references(result: Result) -> str:
    test_set = result.test_set
    sets = f"{len(test_set.references)} sets, " if len(test_set.references) > 1 else ""
    return sets + _REFERENCES[test_set.kind]


def published(result: Result) -> list[tuple[str, str]]:
    figures = {run.model: run.published for run in result.runs if run.published}
    return [
        ("Published", f"{model}: BLEU {figure.bleu} with {figure.weights} weights (Geronimo, 2023)")
        for model, figure in figures.items()
    ]


def sentences(result: Result) -> str:
    if result.pairs:
        return "; ".join(map(sentences, result.pairs))
    test_set = result.test_set
    held_out = f" after the first {test_set.held_out}" if test_set.held_out else ""
    scored = counted(result.runs[0].n, "sentence") + (
        " at random" if test_set.at_random else held_out
    )
    return ", ".join(filter(None, [test_set.name, test_set.pair, scored]))


def _prompt(run: Scored) -> str:
    limit = f"at most {run.max_tokens} tokens" if run.max_tokens else "token limit by source length"
    return f"{run.prompt}, {counted(run.shots or 0, 'example')}, {limit}"


def _sampling(run: Scored) -> str:
    values = dict(run.sampling or {})
    penalty = f"penalty {values.pop('repeat_penalty'):g}"
    if run.seed is None:
        return f"{penalty}, greedy"
    steps = (f"{name.replace('_', '-')} {value:g}" for name, value in values.items())
    return ", ".join([penalty, *steps, f"seed {run.seed}"])


def _model(run: Scored) -> str:
    history = [
        run.requantized_from and f"requantized from {run.requantized_from}",
        run.server and f"on the server {run.server}",
        None if run.kv_cache in (None, USUAL_CACHE) else f"with a {run.kv_cache} cache",
        run.imatrix and f"made with the importance matrix {run.imatrix}",
        run.tuned_for and f"tuned for translating {run.tuned_for}",
    ]
    name = f"{run.model} with {run.lora}" if run.lora else run.model
    return ", ".join(filter(None, [name, *history]))


def _by_run(result: Result, texts: list[str]) -> str:
    """One text if all runs share it, else each with the runs that it is for."""
    groups: dict[str, list[str]] = {}
    for run, text in zip(result.runs, texts, strict=True):
        groups.setdefault(text, []).append(run.label)
    if len(groups) == 1:
        return texts[0]
    return "\n".join(f"{listed(labels)}: {text}" for text, labels in groups.items())


def provenance(made: Provenance) -> list[tuple[str, str]]:
    facts = [
        ("File", made.file),
        ("Repository", made.repository),
        ("SHA-256", made.sha256),
        ("Date", made.date),
        ("Software", made.software),
        ("Hardware", made.hardware),
        ("Plan", made.plan),
    ]
    return [(name, text) for name, text in facts if text]


def provenances(result: Result) -> list[tuple[str, str]]:
    """Of all its runs, with what they share said once."""
    each = [dict(provenance(run.provenance)) for run in result.runs if run.provenance]
    names = dict.fromkeys(name for facts_of_run in each for name in facts_of_run)
    return [
        (name, _by_run(result, [facts_of_run.get(name, "none") for facts_of_run in each]))
        for name in names
    ]


def prompts(result: Result) -> dict[str, str]:
    """Each different one, by the runs that have it."""
    users: dict[str, list[str]] = {}
    for run in result.runs:
        if run.provenance:
            users.setdefault(run.provenance.prompt, []).append(run.label)
    return {listed(labels): prompt for prompt, labels in users.items()}


def facts(result: Result) -> list[tuple[str, str]]:
    """How its outputs turned out, and how they were made and scored."""
    runs, found = result.runs, [("Broken", broken(result) or "none")]
    if any(run.unwrapped is not None for run in runs):
        counts = [f"{run.unwrapped or 0:,} taken out of other text" for run in runs]
        found.append(("Unwrapped", _by_run(result, counts)))
    return found + method(result)


def method(result: Result) -> list[tuple[str, str]]:
    runs = result.runs
    found = [
        *published(result),
        ("Test set", sentences(result)),
        ("References", references(result)),
    ]
    if runs[0].model:
        found += [
            ("Model", _by_run(result, list(map(_model, runs)))),
            ("Prompt", _by_run(result, list(map(_prompt, runs)))),
            ("Sampling", _by_run(result, list(map(_sampling, runs)))),
            ("Back end", _by_run(result, [str(run.backend) for run in runs])),
        ]
    return found + [
        (result.titles[name], score.signature) for name, score in runs[0].scores.items()
    ]


def use_command(pair: Result, whole: Result) -> str | None:
    """For the recommended run of one of a result's language pairs."""
    chosen = whole.answer
    runs = (run for run in pair.runs if chosen and run.label == chosen.label and not run.server)
    search = whole.verdict and whole.verdict.grounds and whole.verdict.grounds.procedure.search
    context = f" --context {search.context}" if search and search.context != USUAL_CONTEXT else ""
    return next((f"gguf-bleu use {run.id[:6]}{context}" for run in runs), None)
