"""`pick`: only the candidates and sentences that the answer needs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, product

from gguf_bleu import storage
from gguf_bleu.engine import builds
from gguf_bleu.errors import InputError
from gguf_bleu.experiment import without_references
from gguf_bleu.experiment.design import Experiment, with_largest_set
from gguf_bleu.experiment.pick import baselines, memory
from gguf_bleu.experiment.pick.level_picker import LevelPicker
from gguf_bleu.experiment.pick.model_picker import ModelPicker
from gguf_bleu.experiment.pick.picker import Picker, SearchSetup
from gguf_bleu.experiment.pick.time_budget import OutOfTimeError, TimeBudget
from gguf_bleu.experiment.session import Session
from gguf_bleu.paths import is_server
from gguf_bleu.results import of_runs, provenance
from gguf_bleu.results.export import Output, Translations, checked_export
from gguf_bleu.results.result import Interrupted, Result, SearchEnd, Stop, Verdict
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.results.verdict import Grounds, Procedure
from gguf_bleu.runs.labels import pair_label
from gguf_bleu.scoring.sequential import USUAL_LIMIT, Schedule
from gguf_bleu.settings import PickSettings, PullSettings, amounts
from gguf_bleu.weights import hub, model_ladders, names, selection, supply
from gguf_bleu.weights.candidates import Candidate, WeightOptions


def _given(settings: PickSettings) -> list[str]:
    is_one = isinstance(settings.model, str | os.PathLike)
    return selection.model_names(settings.model) if is_one or settings.model else []


def _is_across_models(models: Sequence[str], settings: PickSettings) -> bool:
    """Otherwise one model's levels are compared with a precise level of it."""
    return len(models) != 1 or settings.min_speed is not None or is_server(models[0])


def _find_candidates(
    models: Sequence[str], settings: PickSettings, weights: WeightOptions, session: Session
) -> tuple[list[Candidate], Callable[[SearchSetup], Picker]]:
    """All that the search may try, and a function that gives its picker."""
    is_across_models = _is_across_models(models, settings)
    has_budget = is_across_models or settings.fit is not None
    budget = memory.budget(settings, session.executor) if has_budget else None
    if not (budget and is_across_models):
        levels = baselines.available(models[0], settings, weights, session.executor)
        return levels.every(settings.tune), lambda setup: LevelPicker(setup, levels, budget)
    quants = selection.named_levels(settings)
    if models:
        ladders = model_ladders.named(models, quants, weights)
    else:
        ladders = model_ladders.on_this_machine(quants, weights, session.emit)
    return list(chain(*ladders)), lambda setup: ModelPicker(setup, ladders, budget)


def _would_sample(experiment: Experiment, settings: PickSettings) -> bool:
    test_sets = experiment.test_sets
    scorings = Scoring.of_each(settings, test_sets)
    return any(map(Scoring.samples_references, scorings, test_sets, strict=True))


def _whole_experiment(settings: PickSettings, is_across_models: bool) -> Experiment:
    if settings.tune and is_across_models:
        raise InputError(
            "--tune takes one model, and no --min-speed.\n"
            "Pick the model without it first, and then name that model alone."
        )
    command = provenance.work_words("pick", [], settings)
    whole = Experiment.of(replace(settings, limit=None), command, with_largest_set)
    if whole.pairs[0].recipes[1:] or whole.weights.imatrices[1:]:
        raise InputError(
            "pick takes one --prompt, --preset, --lora, --imatrix and --kv-cache.\n"
            "To compare several, use gguf-bleu eval."
        )
    if settings.min_speed and len(_given(settings)) == 1 and _would_sample(whole, settings):
        raise InputError(
            "--min-speed needs references, or a metric that needs none.\n"
            "Leave it out: the result has each level's speed."
        )
    unlike = ["models"] if is_across_models else []
    return without_references.settled(whole, settings, unlike, has_candidates=True)


def _with_demands(result: Result, picker: Picker) -> Result:
    """Each run's speed and memory in a chat."""
    needs = picker.memory.needs if picker.memory else {}
    runs = [
        replace(
            run, chat_tokens_per_second=picker.speeds.get(run.label), memory=needs.get(run.label)
        )
        for run in result.runs
    ]
    return replace(result, runs=runs, pairs=[_with_demands(pair, picker) for pair in result.pairs])


def _result(picker: Picker, stopped_by: Stop | None) -> Result:
    """However far the search has come."""
    analyses = picker.analyses()
    procedure = Procedure(
        schedule=picker.schedule,
        shares=[analysis.share for analysis in analyses.values() if analysis.share],
        search=picker.state(stopped_by),
    )
    end = SearchEnd(stopped_by, picker.untried(stopped_by))
    if not analyses:
        verdict = Verdict(picker.margin, None, [], grounds=Grounds(procedure))
        test_set = picker.experiment.test_sets[0]
        return Result(test_set, verdict=verdict, search=end, failures=picker.failures)

    rows = []
    for candidate, analysis in analyses.items():
        for job in picker.jobs[candidate]:
            picker.session.mark(job, analysis)
        runs = picker.runs_of(candidate, analysis.sentences)
        rows.append([replace(run, analysis=analysis) for run in runs])
    picker.session.executor.unload()  # a metric may need the memory
    pairs, labels = list(zip(*rows, strict=True)), [picker.labels[each] for each in analyses]
    result = _with_demands(of_runs.result(pairs, picker.scorings, labels, procedure), picker)
    if result.verdict and result.verdict.likely and not stopped_by:
        end = replace(end, stopped_by="sentences")
    notes = [*picker.notes(), *result.notes]
    return replace(result, notes=notes, failures=picker.failures, search=end)


def _pull_command(chosen: Candidate, settings: PickSettings) -> str:
    name = names.split_level(chosen.given, storage.models_dir(settings.models_dir))[0]
    deciding = {"models_dir", "imatrix", "requantize"}
    if chosen.is_calibrated:
        deciding = {name for name, _, _ in PullSettings.options()} - {"quants"}
    options = settings.arguments(deciding.__contains__) or []
    if chosen.checkpoint and chosen.made_from == "BF16":
        options += ["--quants", "BF16"]  # or it would be made from F16, and be another file
    return builds.typed(["gguf-bleu", "pull", f"{name}:{chosen.level}", *options])


def _with_file(result: Result, picker: Picker, settings: PickSettings, is_over: bool) -> Result:
    """The answer's file, or the way to get it. A search that is over discards all others."""
    assert result.search
    run = result.answer
    with_files = (candidate for candidate in picker.jobs if candidate.files)
    chosen = next((c for c in with_files if run and picker.labels[c] == run.label), None)
    job = picker.jobs[chosen][0] if chosen else None
    model = supply.known(job.candidate, job.weights, picker.session.emit) if job else None
    is_here = model is not None and all(file.exists() for file in model.files)
    if is_over:
        picker.keep_only([chosen] if chosen and is_here else [])
        if model and is_here:
            supply.keep(model)
    file = str(model.files[0]) if model and is_here else None
    # pull has no baseline, and so would give untranslated calibration text other translations.
    lacks_references = any(pair.test_set.lacks_references for pair in result.by_pair)
    can_pull = chosen and not (is_here or (chosen.is_calibrated and lacks_references))
    pull = _pull_command(chosen, settings) if chosen and can_pull else None
    return replace(result, search=replace(result.search, file=file, pull=pull))


def _with_own_command(result: Result, settings: PickSettings, scoring: Scoring) -> Result:
    """A run's own command names only its model, and so would not repeat a search across models."""
    work = provenance.work_words("pick", _given(settings), settings)
    commands = [provenance.command(work, scoring.words)] if work and result.commands else []
    return replace(result, commands=commands)


def _with_next_command(result: Result, settings: PickSettings, available: int) -> Result:
    """The one that would settle what is open."""
    if not (end := result.search) or not end.stopped_by:
        return result
    if end.stopped_by == "time":
        settings = replace(settings, time=amounts.duration(2 * amounts.seconds(settings.time)))
    elif end.stopped_by == "sentences":
        if (settings.limit or USUAL_LIMIT) >= available:
            return result
        settings = replace(settings, limit=available)
    if (options := settings.arguments()) is None:
        return result
    command = builds.typed(["gguf-bleu", "pick", *_given(settings), *options])
    return replace(result, search=replace(end, command=command))


def _in_set_order(result: Result, whole: Experiment, drawn: Experiment) -> Translations:
    pairs = zip(result.by_pair, whole.test_sets, drawn.pairs, strict=True)
    return {
        pair_label(run.label, test_set, len(whole.pairs)): Output(test_set, run, setup.order)
        for pair, test_set, setup in pairs
        for run in pair.runs
    }


def run(settings: PickSettings) -> Result:
    return hub.following_changes(lambda: _run(settings), settings.on_event)


def _run(asked: PickSettings) -> Result:
    time_budget = TimeBudget(amounts.seconds(asked.time), asked.on_event)
    settings = replace(asked, on_event=time_budget.listen)
    with Session(settings) as session:
        folder = storage.models_dir(settings.models_dir)
        models = model_ladders.with_families_expanded(_given(settings), folder)
        whole = _whole_experiment(settings, _is_across_models(models, settings))
        candidates, new_picker = _find_candidates(models, settings, whole.weights, session)
        whole = whole.holding_out(candidates)
        schedule = Schedule(whole.available, min(whole.available, settings.limit or USUAL_LIMIT))
        drawn = whole.drawn_at_random(schedule.limit, settings.seed, settings.limit)
        scorings = Scoring.of_each(settings, drawn.test_sets)
        setup = SearchSetup(
            settings=settings,
            experiment=drawn,
            session=session,
            scorings=scorings,
            schedule=schedule,
            time_budget=time_budget,
        )
        picker = new_picker(setup)
        inputs = whole.inputs_with(list(picker.labels))
        labels = [
            pair_label(label, test_set, len(whole.pairs))
            for label, test_set in product(picker.labels.values(), whole.test_sets)
        ]
        export = checked_export(settings, labels, inputs)
        if settings.dry_run:
            return Result(drawn.test_sets[0], previews=picker.previews(), failures=picker.failures)

        stopped_by: Stop | None = None
        interruption = None
        scorings[0].deciding.prepare()
        try:
            picker.run()
        except OutOfTimeError:
            stopped_by = "time"
        except KeyboardInterrupt as stop:
            stopped_by, interruption = "interrupt", stop
        finally:
            scorings[0].deciding.release()
        result = _with_file(_result(picker, stopped_by), picker, asked, is_over=not stopped_by)

    result = _with_own_command(result, asked, scorings[0])
    result = replace(_with_next_command(result, asked, whole.available), inputs=inputs)
    if export and result.by_pair:
        export.write(_in_set_order(result, whole, drawn), settings.on_event)
    if interruption:
        raise Interrupted(result) from interruption
    return result
