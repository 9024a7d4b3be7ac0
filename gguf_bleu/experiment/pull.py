"""`pull`: getting files without running them."""

from dataclasses import fields, replace
from pathlib import Path

from gguf_bleu import storage
from gguf_bleu.errors import InputError
from gguf_bleu.settings import PickSettings, PullSettings
from gguf_bleu.weights import download, hub, model, selection, supply
from gguf_bleu.weights.candidates import Candidate


def _is_damaged(candidate: Candidate) -> bool:
    try:
        if candidate.is_here and not candidate.is_made:
            model.inspect(candidate.files[0].path)
    except InputError:
        return True
    return False


def _calibrated(candidates: list[Candidate], pulling: PullSettings) -> list[Candidate]:
    """With the text and the prompt that `pick` would give them."""
    from gguf_bleu.experiment import without_references
    from gguf_bleu.experiment.design import Experiment, with_largest_set
    from gguf_bleu.experiment.session import Session

    shared = {field.name for field in fields(PickSettings)} & vars(pulling).keys() - {"imatrix"}
    settings = PickSettings(**{name: getattr(pulling, name) for name in shared})
    whole = Experiment.of(settings, adjust=with_largest_set).holding_out(candidates)
    found = []
    with Session(settings) as session:
        for candidate in candidates:
            if candidate.is_calibrated:
                origin = candidate.uncalibrated
                file = supply.obtain(origin, whole.weights, session.emit)
                is_for_chat = bool(file.chat_template) and not file.shape.encoder
                experiment = whole.with_chat_prompt() if is_for_chat else whole
                if not (is_for_chat or file.shape.encoder):
                    experiment = without_references.with_examples(experiment, session.emit)
                experiment = without_references.with_calibration(experiment, [origin], session)
                candidate = experiment.jobs(candidate)[0][0].candidate
            found.append(candidate)
    return found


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
        supply.announce([candidate.uncalibrated for candidate in calibrated], options, emit)
        candidates = _calibrated(candidates, settings)
    supply.announce(candidates, options, emit)
    return [supply.obtain(candidate, options, emit).files[0] for candidate in candidates]
