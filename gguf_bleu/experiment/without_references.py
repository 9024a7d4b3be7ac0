"""What a command does about text that has no references, or too few."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from gguf_bleu.data import known, loading
from gguf_bleu.data.loading import DataOptions
from gguf_bleu.data.testset import TestSet
from gguf_bleu.errors import Error, TooLargeError
from gguf_bleu.events import Cell, Listener, Note, Stage
from gguf_bleu.experiment.design import Experiment, PairSetup
from gguf_bleu.experiment.jobs import Job, Profile
from gguf_bleu.experiment.session import Session
from gguf_bleu.results import caveats
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.settings import EvalSettings, ExperimentSettings
from gguf_bleu.text import counted
from gguf_bleu.weights.candidates import Candidate

_LEAST_GROWTH = 2  # for less, real references are not worth giving up


def _is_worth_using_all(test_set: TestSet, scoring: Scoring, limit: int | None) -> bool:
    """Its references are too few to show the margin, and all of its text may be enough."""
    total = test_set.count + len(test_set.without_reference)
    total = min(total, limit or total)
    is_enough = total >= _LEAST_GROWTH * test_set.count and not caveats.on_small_set(total, scoring)
    return test_set.count < caveats.usually_needed(scoring) and is_enough


def _with_all_text(pair: PairSetup, limit: int | None) -> PairSetup:
    test_set = pair.test_set
    shown = {source for recipe in pair.recipes for source, _ in recipe.examples}
    further = [source for source in test_set.without_reference if source not in shown]
    whole = replace(
        TestSet.lacking_references([*test_set.sources, *further], test_set.name, test_set.pair),
        given_references=[*test_set.references[0], *[""] * len(further)],
        held_out=test_set.held_out,
        notes=(
            f"{test_set.name} has only {counted(test_set.count, 'reference')}, too few to show the "
            f"margin. So its {len(further):,} untranslated entries are used too.",
        ),
    )
    scored = whole.head(min(limit or whole.count, whole.count))
    return replace(pair, test_set=scored, unlimited=whole, profile=Profile.of(whole))


def settled(
    experiment: Experiment,
    settings: ExperimentSettings,
    unlike: Sequence[str],
    has_candidates: bool,
) -> Experiment:
    """With any untranslated text added where that helps. It refuses what samples cannot rank.

    `unlike` names what the jobs differ in, beyond their quantization.
    """
    # `pick` draws its sentences later, and has no one baseline to sample from across models.
    is_eval = isinstance(settings, EvalSettings)
    scorings, pairs = Scoring.of_each(settings, experiment.test_sets), []
    for pair, scoring in zip(experiment.pairs, scorings, strict=True):
        can_rank = not unlike or scoring.is_reference_free
        if pair.test_set.lacks_references and not can_rank and not (is_eval and settings.force):
            way_out = "add --force" if is_eval else "name it once, and its levels in --quants"
            raise caveats.cannot_be_ranked(unlike, way_out)
        is_comparison = can_rank and has_candidates
        if is_comparison and _is_worth_using_all(pair.test_set, scoring, settings.limit):
            pair = _with_all_text(pair, settings.limit if is_eval else None)
        pairs.append(pair)
    return replace(experiment, pairs=pairs)


def _translated_for_calibration(
    experiment: Experiment, translator: Candidate, session: Session
) -> Experiment:
    pairs = list(experiment.pairs)

    def translate(n: int, job: Job, text: TestSet) -> None:
        session.emit(Cell(0, 0, "calibration text"))
        run = session.run(replace(job, test_set=text, command=None), bleu=None)
        translations = [run.rows[row].translation for row in range(text.count)]
        text = replace(text, references=[translations], kind="machine")
        pairs[n] = replace(pairs[n], calibration=text)

    texts = enumerate(zip(experiment.jobs(translator)[0], pairs, strict=True))
    session.executor.run_all(
        [
            ("calibration text", partial(translate, n, job, pair.calibration))
            for n, (job, pair) in texts
            if pair.calibration and pair.calibration.lacks_references
        ]
    )
    return replace(experiment, pairs=pairs)


def with_calibration(
    experiment: Experiment, translators: Sequence[Candidate], session: Session
) -> Experiment:
    """Calibration text without references is translated by the first of those that fits."""
    if not any(pair.calibration and pair.calibration.lacks_references for pair in experiment.pairs):
        return experiment
    for translator in translators[:-1]:
        with suppress(TooLargeError):
            return _translated_for_calibration(experiment, translator, session)
    return _translated_for_calibration(experiment, translators[-1], session)


def _with_default_examples(pair: PairSetup, emit: Listener) -> PairSetup:
    name, test_set = known.largest_for(pair.test_set.languages), pair.test_set
    emit(Stage("data", name))
    try:
        pool = loading.load(DataOptions(name, pair=test_set.pair))
    except Error as error:
        cause = str(error).partition("\n")[0]
        emit(Note(f"The prompt has no examples, so give --examples if it goes badly. {cause}"))
        return pair
    own = set(test_set.sources)
    examples = [(source, target) for source, target, *_ in pool.rows if source not in own]
    emit(Note(f"The prompt's examples are from {pool.name}."))
    recipes = [replace(recipe, examples=examples[: recipe.shots]) for recipe in pair.recipes]
    return replace(pair, recipes=recipes)


def with_examples(experiment: Experiment, emit: Listener) -> Experiment:
    """For the few-shot prompt, since a model that is given no examples may not see what is asked."""
    pairs = [_with_default_examples(p, emit) if p.lacks_examples else p for p in experiment.pairs]
    return replace(experiment, pairs=pairs)
