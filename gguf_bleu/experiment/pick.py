"""`pick`: only the levels and sentences that the answer needs."""

import random
from dataclasses import replace

from gguf_bleu import storage
from gguf_bleu.data import known
from gguf_bleu.data.languages import DEFAULT_PAIR, Pair
from gguf_bleu.data.testset import limit_notes
from gguf_bleu.engine import builds, placement
from gguf_bleu.engine.work import BLOCK
from gguf_bleu.errors import InputError
from gguf_bleu.experiment import outcome
from gguf_bleu.experiment.bench import Bench
from gguf_bleu.experiment.budget import Budget, OutOfTimeError
from gguf_bleu.experiment.contest import Contest
from gguf_bleu.experiment.design import Design, design
from gguf_bleu.experiment.lineup import Lineup
from gguf_bleu.experiment.preflight import Preflight
from gguf_bleu.results.answer import Space
from gguf_bleu.results.export import Translations, checked_export
from gguf_bleu.results.result import Interrupted, Result, Sentences, Stop
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.settings import PickSettings, amounts

_MOST_SENTENCES = 10_000


def _with_data(settings: PickSettings) -> PickSettings:
    if settings.data or settings.source is not None:
        return settings
    pair = Pair.parse(settings.pair) if settings.pair else DEFAULT_PAIR
    return replace(settings, data=known.largest_for(pair))


def _space(settings: PickSettings, preflight: Preflight) -> Space | None:
    if settings.fit is None:
        return None
    if str(settings.fit).lower() != "gpu":
        return Space(amounts.size(settings.fit), settings.context)
    if not preflight.machine.devices:
        raise InputError("--fit gpu: llama.cpp sees no GPU.\nGive a size, or run gguf-bleu doctor.")
    return Space(sum(map(placement.room, preflight.machine.devices)), settings.context)


def _shuffled(whole: Design, settings: PickSettings) -> tuple[Design, list[int]]:
    """With each of its sentences' places in the whole set."""
    if len(whole.recipes) > 1:
        raise InputError(
            "pick takes one --prompt and one --preset.\nTo compare them, use gguf-bleu eval."
        )
    order = list(range(whole.profile.count))
    random.Random(settings.seed).shuffle(order)
    order = order[: settings.limit or _MOST_SENTENCES]
    test_set = whole.test_set.select(order)
    notes = (*test_set.notes, *limit_notes(test_set.name, settings.limit, len(order)))
    # Plans are made for a look at a time, so that they translate no more than that needs.
    profile = replace(whole.profile, count=BLOCK)
    return replace(whole, test_set=replace(test_set, notes=notes), profile=profile), order


def _command(settings: PickSettings) -> str | None:
    options = settings.arguments()
    if options is None:
        return None
    return builds.typed(["gguf-bleu", "pick", str(settings.model), *options])


def _going_on(result: Result, settings: PickSettings, available: int) -> Result:
    """With the command that would settle what is open."""
    if not (end := result.search) or not end.stopped_by:
        return result
    if end.stopped_by == "time":
        settings = replace(settings, time=amounts.duration(2 * amounts.seconds(settings.time)))
    elif end.stopped_by == "sentences":
        if (settings.limit or _MOST_SENTENCES) >= available:
            return result
        settings = replace(settings, limit=available)
    return replace(result, search=replace(end, command=_command(settings)))


def _in_set_order(result: Result, order: list[int], count: int) -> Translations:
    translations = {}
    for run in result.runs:
        by_place = dict(zip(order, run.translations, strict=False))
        translations[run.label] = [by_place.get(n) for n in range(count)]
    return translations


def run(asked: PickSettings) -> Result:
    budget = Budget(amounts.seconds(asked.time), asked.on_event)
    settings = replace(_with_data(asked), on_event=budget.listen)
    preflight = Preflight(settings)
    space = _space(settings, preflight)
    whole = design(replace(settings, limit=None))
    shuffled, order = _shuffled(whole, settings)
    lineup = Lineup.of(settings, whole.weights)
    inputs = whole.inputs_with(lineup.sources)
    export = checked_export(settings, [str(source.level) for source in lineup.sources], inputs)
    storage.sweep(whole.weights.models)
    preflight.warn_of_idle_gpu()

    scoring = Scoring.of(settings, sentences := Sentences.of(shuffled.test_set))
    stopped_by: Stop | None = None
    interruption = None
    with Bench(preflight, budget, scoring.bleu, settings.context) as bench:
        contest = Contest(shuffled, lineup, bench, scoring, space)
        if settings.dry_run:
            return Result(sentences, previews=contest.previews())
        try:
            contest.hold()
        except OutOfTimeError:
            stopped_by = "time"
        except KeyboardInterrupt as stop:
            stopped_by, interruption = "interrupt", stop
        result = outcome.result(contest, stopped_by, len(order) < whole.profile.count)
    result = replace(_going_on(result, asked, whole.profile.count), inputs=inputs)
    if export and result.runs:
        translations = _in_set_order(result, order, whole.profile.count)
        export.write(whole.test_set, translations, settings.on_event)
    if interruption:
        raise Interrupted(result) from interruption
    return result
