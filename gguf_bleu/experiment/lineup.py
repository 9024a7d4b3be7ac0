"""A search's baseline, and the levels that it may try against that."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from gguf_bleu import forecast, storage
from gguf_bleu.engine.machine import Machine
from gguf_bleu.engine.work import PROTOCOL_LENGTHS
from gguf_bleu.errors import InputError, TooLargeError
from gguf_bleu.experiment import plans
from gguf_bleu.experiment.preflight import Preflight
from gguf_bleu.experiment.recipe import Recipe
from gguf_bleu.settings import PickSettings
from gguf_bleu.weights import ladder, levels, names, selection, supply
from gguf_bleu.weights.sources import Source, WeightOptions

_NEARLY_LOSSLESS = levels.bits("Q6_K")
_GOOD_TIME = 900  # seconds on typical hardware, to download it and translate 1,000 sentences
_TOLERABLE = 1.5  # times the quickest one's time
_IDLE_SHARE = 0.9  # of a GPU's memory


def is_nearly_lossless(source: Source) -> bool:
    return source.bits >= _NEARLY_LOSSLESS


def _when_idle(machine: Machine) -> Machine:
    devices = tuple(replace(own, free=int(own.total * _IDLE_SHARE)) for own in machine.devices)
    return replace(machine, devices=devices, free=machine.capacity)


@dataclass(frozen=True)
class Lineup:
    sources: list[Source]
    """From the most precise down."""
    named: list[Source]

    @classmethod
    def of(cls, settings: PickSettings, options: WeightOptions, runs_bf16_faster: bool) -> Self:
        name, level = names.split_level(str(settings.model), options.models)
        quants = [*selection.named_levels(settings), *filter(None, [level])]
        if runs_bf16_faster and set(quants).isdisjoint(levels.UNQUANTIZED):
            options = replace(options, prefers_bf16=True)
        place = names.locate(name, options, level)
        named = selection.find_sources(name, quants, options) if quants else []
        if not named:
            sources = ladder.available(place)
        elif len(named) > 1 and is_nearly_lossless(named[0]):
            sources = named
        else:  # they lack a baseline
            precise = filter(is_nearly_lossless, ladder.available(place))
            sources = [own for own in precise if own.bits > named[0].bits] + named
        if named and len(sources) < 2:
            raise InputError(
                f"Nothing more precise than {named[0].label} can be had to compare it with.\n"
                "Name smaller levels too, or leave out --quants."
            )
        if len(sources) < 2:
            raise InputError(
                f"{sources[0].label} is the only level to be had, so there is nothing to pick from.\n"
                "Give its repo, its checkpoint or its F16 file. To score it alone, use gguf-bleu eval."
            )
        given = os.fspath(settings.model)
        return cls([replace(own, given=given) for own in ladder.by_precision(sources)], named)

    def baselines(
        self, preflight: Preflight, recipe: Recipe, space: int | None
    ) -> Iterator[Source]:
        """The best one first, and then those to fall back on if it is too large after all."""
        machine = _when_idle(preflight.machine)
        seconds: dict[Source, float] = {}
        for source in self.sources:
            with suppress(TooLargeError):
                sized = plans.estimate_plan(
                    source, machine, recipe.placement, PROTOCOL_LENGTHS.count
                )
                download = supply.download_size([source]) / forecast.USUAL_DOWNLOAD
                seconds[source] = sized.typical_seconds + download
        first = self._preferred(seconds, space) if seconds else self.sources[-1]
        # What is on disk changes as a search goes on, and its baseline must not.
        labels = [own.label for own in self.sources]
        key = [str(self.sources[0].paths[0]), labels, len(seconds), len(self.named), space]
        chosen = storage.cached("baselines", key, lambda: first.label)
        yield from self.sources[labels.index(chosen) :]

    def _preferred(self, seconds: dict[Source, float], space: int | None) -> Source:
        top = next(iter(seconds))
        # With a space, it must be as precise as any level that may be the answer.
        fitting = (own for own in seconds if space is not None and own.size < space)
        least = max([_NEARLY_LOSSLESS, *(own.bits for own in fitting)])
        unnamed = {own: time for own, time in seconds.items() if own not in self.named}
        good = {own: time for own, time in unnamed.items() if own.bits >= least}
        if not good:
            return top
        longest = max(_GOOD_TIME, _TOLERABLE * min(good.values()))
        return next(source for source, time in good.items() if time <= longest)

    def rivals(self, baseline: Source, keeps_all: bool) -> list[Source]:
        """Those below the baseline. None is made from a download that only it would need."""
        below = self.sources[self.sources.index(baseline) + 1 :]
        if self.named:
            return [own for own in below if own in self.named]
        cheap = [own for own in below if not own.made_from or own.paths == baseline.paths]
        return cheap if keeps_all else ladder.thinned(cheap)
