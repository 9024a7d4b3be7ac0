"""The candidates that `pick` can choose from, and which of them is its baseline."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from gguf_bleu import forecast, storage
from gguf_bleu.engine.machine import Machine
from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.engine.plan_space import PlacementOptions
from gguf_bleu.engine.work import PROTOCOL_LENGTHS
from gguf_bleu.errors import Error, InputError, TooLargeError
from gguf_bleu.experiment.executors import Executor
from gguf_bleu.experiment.machine import estimate_plan
from gguf_bleu.settings import PickSettings
from gguf_bleu.weights import ladder, levels, names, selection
from gguf_bleu.weights.candidates import Candidate, Place, WeightOptions
from gguf_bleu.weights.requirements import download_size

_NEARLY_LOSSLESS = levels.bits("Q6_K")
_GOOD_TIME = 900  # seconds to download it and translate 1,000 sentences
_TOLERABLE = 1.5  # times the quickest one's time
_IDLE_SHARE = 0.9  # of a GPU's memory


def is_nearly_lossless(candidate: Candidate) -> bool:
    return candidate.bits >= _NEARLY_LOSSLESS


@dataclass(frozen=True)
class Levels:
    """Those of one model."""

    candidates: list[Candidate]
    """From the most precise down."""
    named: list[Candidate]
    """Those of them that the user has named."""
    tuned: dict[Candidate, Candidate]
    """The tuned form of each that can have one."""

    def every(self, with_tuned: bool) -> list[Candidate]:
        tuned = self.tuned.values() if with_tuned else ()
        return ladder.by_precision([*dict.fromkeys([*self.candidates, *tuned])])


def _tuned(candidates: Sequence[Candidate], place: Place, model: str) -> dict[Candidate, Candidate]:
    found = {}
    for candidate in candidates:
        kind = levels.type_in(candidate.level or "")
        if kind in levels.BITS and not (
            is_nearly_lossless(candidate) or levels.is_tuned(candidate.level)
        ):
            found[candidate] = replace(place.candidate(levels.tuned(kind)), given=model)
    return found


def available(
    model: str, settings: PickSettings, options: WeightOptions, executor: Executor
) -> Levels:
    """A checkpoint's levels are made from BF16 if that runs faster here, unless the user has chosen."""
    level = names.split_level(model, options.models)[1]
    quants = [*selection.named_levels(settings), *filter(None, [level])]
    found = _levels(model, quants, options, settings.tune)
    is_converted = any(candidate.checkpoint for candidate in found.candidates)
    if is_converted and set(quants).isdisjoint(levels.UNQUANTIZED) and executor.runs_bf16_faster():
        return _levels(model, quants, replace(options, prefers_bf16=True), settings.tune)
    return found


def _levels(model: str, quants: list[str], options: WeightOptions, must_tune: bool) -> Levels:
    name, level = names.split_level(model, options.models)
    place = names.locate(name, selection.for_levels(quants, options), level)
    named = selection.find_candidates(name, quants, options) if quants else []
    if not named:
        candidates = ladder.available(place)
    elif len(named) > 1 and is_nearly_lossless(named[0]):
        candidates = named
    else:  # they lack a baseline
        precise = filter(is_nearly_lossless, ladder.available(place))
        candidates = [other for other in precise if other.bits > named[0].bits] + named
    if named and len(candidates) < 2:
        raise InputError(
            f"{named[0].label} has no more precise level to be compared with.\n"
            "Name smaller levels too, or leave out --quants."
        )
    if len(candidates) < 2:
        raise InputError(
            f"{candidates[0].label} is the only level available, so there is nothing to pick from.\n"
            "Give its repo, its checkpoint or its F16 file. To score it alone, use gguf-bleu eval."
        )
    candidates = [replace(candidate, given=model) for candidate in ladder.by_precision(candidates)]
    with suppress(*() if must_tune else (Error,)):
        return Levels(candidates, named, _tuned(candidates, place, model))
    return Levels(candidates, named, {})


def _when_idle(machine: Machine) -> Machine:
    devices = (replace(device, free=int(device.total * _IDLE_SHARE)) for device in machine.devices)
    return replace(machine, devices=tuple(devices), free=machine.capacity)


def _preferred(
    runnable: Sequence[Candidate],
    seconds: Callable[[Candidate], float],
    named: Sequence[Candidate],
    room: int | None,
) -> Candidate:
    # With a memory budget, it must be as precise as any candidate that may be the answer.
    fitting = (candidate for candidate in runnable if room is not None and candidate.size < room)
    least = max([_NEARLY_LOSSLESS, *(candidate.bits for candidate in fitting)])
    good = [
        candidate for candidate in runnable if candidate not in named and candidate.bits >= least
    ]
    if not good:
        return runnable[0]
    longest = max(_GOOD_TIME, _TOLERABLE * min(map(seconds, good)))
    return next(candidate for candidate in good if seconds(candidate) <= longest)


def in_order(
    candidates: Sequence[Candidate],
    named: Sequence[Candidate],
    executor: Executor,
    placement: PlacementOptions,
    room: int | None,
) -> Iterator[Candidate]:
    """The best baseline first, and then those to fall back on if it is too large after all."""
    plans: dict[Candidate, SizedPlan] = {}
    idle = _when_idle(executor.machine)
    for candidate in candidates:
        with suppress(TooLargeError):
            plans[candidate] = estimate_plan(candidate, idle, placement, PROTOCOL_LENGTHS.count)

    def seconds(candidate: Candidate) -> float:
        download = download_size([candidate]) / forecast.USUAL_DOWNLOAD
        return executor.seconds_for(plans[candidate]) + download

    def choose() -> str:
        return (_preferred(list(plans), seconds, named, room) if plans else candidates[-1]).label

    # What is on disk changes as a search goes on, and its baseline must not.
    labels = [candidate.label for candidate in candidates]
    key = [str(candidates[0].paths[0]), labels, len(plans), len(named), room]
    chosen = storage.cached("baselines", key, choose)
    yield from candidates[labels.index(chosen) :]


def below(
    baseline: Candidate, candidates: list[Candidate], named: Sequence[Candidate], keeps_all: bool
) -> list[Candidate]:
    """Those to try against it. None is made from a download that only it would need."""
    smaller = candidates[candidates.index(baseline) + 1 :]
    if named:
        return [candidate for candidate in smaller if candidate in named]
    cheap = [other for other in smaller if not other.made_from or other.paths == baseline.paths]
    return cheap if keeps_all else ladder.thinned(cheap)
