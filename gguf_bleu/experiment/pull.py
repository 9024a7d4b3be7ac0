"""`pull`: getting files without running them."""

from dataclasses import fields, replace
from pathlib import Path

from gguf_bleu import storage
from gguf_bleu.errors import InputError
from gguf_bleu.events import Note
from gguf_bleu.settings import PickSettings, PullSettings
from gguf_bleu.text import listed
from gguf_bleu.weights import download, hub, model, selection, supply
from gguf_bleu.weights.candidates import Candidate
from gguf_bleu.weights.requirements import Requirements


def _is_damaged(candidate: Candidate) -> bool:
    try:
        if candidate.is_here and not candidate.is_made:
            model.inspect(candidate.files[0].path)
    except InputError:
        return True
    return False


def _calibrated(candidates: list[Candidate], pulling: PullSettings) -> list[Candidate]:
    """With the text and the prompt that `pick` would give them."""
    from gguf_bleu.experiment import prompt_choice, without_references
    from gguf_bleu.experiment.design import Experiment, with_largest_set
    from gguf_bleu.experiment.session import Session

    shared = {field.name for field in fields(PickSettings)} & vars(pulling).keys() - {"imatrix"}
    settings = PickSettings(**{name: getattr(pulling, name) for name in shared})
    whole = Experiment.of(settings, adjust=with_largest_set).holding_out(candidates)

    def with_text(candidate: Candidate, session: Session) -> Candidate:
        origin = candidate.uncalibrated
        supply.obtain(origin, whole.weights, session.emit)  # even if it is too large to run here
        description = session.describe(whole.jobs(origin)[0][0])
        experiment = prompt_choice.suited_to(origin, description, whole, session.emit)
        experiment = without_references.with_calibration(experiment, [origin], session)
        return experiment.jobs(candidate)[0][0].candidate

    names = listed(f"{test_set.name} ({test_set.pair})" for test_set in whole.test_sets)
    settings.on_event(Note(f"The calibration text is from {names}."))
    with Session(settings) as session:
        return [with_text(each, session) if each.is_calibrated else each for each in candidates]


def run(settings: PullSettings) -> list[Path]:
    return hub.following_changes(lambda: _run(settings), settings.on_event)


def _run(settings: PullSettings) -> list[Path]:
    options, emit = selection.weight_options(settings), settings.on_event
    quants = selection.named_levels(settings)
    storage.sweep(options.models)
    candidates = selection.find_candidates(settings.models, quants, options)
    if served := next((candidate for candidate in candidates if candidate.server), None):
        raise InputError(
            f"{served.server} is a server, and has no file.\nUse it with eval or pick."
        )
    if suspects := {s.label for s in candidates if settings.fresh or _is_damaged(s)}:
        on_hub = selection.find_candidates(settings.models, quants, replace(options, refresh=True))
        for candidate in on_hub:
            for file in candidate.files if candidate.label in suspects else ():
                download.refresh(file, emit)
        candidates = selection.find_candidates(settings.models, quants, options)
    if calibrated := [candidate for candidate in candidates if candidate.is_calibrated]:
        Requirements([candidate.uncalibrated for candidate in calibrated], options, emit).announce()
        candidates = _calibrated(candidates, settings)
    Requirements(candidates, options, emit).announce()
    return [supply.obtain(candidate, options, emit).files[0] for candidate in candidates]
