"""From settings to the jobs that they ask for."""

import os
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Self

from gguf_bleu import outputs, prompts, storage
from gguf_bleu.data import given, known, loading
from gguf_bleu.data.languages import DEFAULT_PAIR, Pair
from gguf_bleu.data.loading import DataOptions
from gguf_bleu.data.testset import TestSet, limit_notes
from gguf_bleu.engine import presets
from gguf_bleu.engine.plan_space import PlacementOptions
from gguf_bleu.engine.work import BLOCK, CACHE_BITS
from gguf_bleu.errors import InputError
from gguf_bleu.events import Stage
from gguf_bleu.experiment import calibration
from gguf_bleu.experiment.jobs import Job, Profile, Recipe
from gguf_bleu.paths import as_paths, impersonal
from gguf_bleu.settings import ARTICLE_TOKENS, ExperimentSettings
from gguf_bleu.text import counted, listed
from gguf_bleu.weights import selection
from gguf_bleu.weights.adapters import Adapter
from gguf_bleu.weights.candidates import Candidate, WeightOptions

_CALIBRATED_ELSEWHERE = (
    "A file was calibrated on another machine, so its sentences are not known here. Those that "
    "gguf-bleu would choose from this test set are held out."
)


@dataclass(frozen=True, kw_only=True)
class PairSetup:
    """An experiment's part in one language pair."""

    recipes: list[Recipe]
    test_set: TestSet
    unlimited: TestSet
    """All that could be scored, whatever `--limit` is."""
    profile: Profile
    calibration: TestSet | None = None
    """The sentences that files are calibrated on, if any is."""
    order: Sequence[int] = ()
    """If its sentences are drawn at random, their places in the whole set."""

    @property
    def lacks_examples(self) -> bool:
        return any(recipe.shots and not recipe.examples for recipe in self.recipes)


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """All that a command asks for, but its candidates."""

    pairs: list[PairSetup]
    weights: WeightOptions
    inputs: list[Path]
    """The user's files that it reads."""
    command: list[str] | None
    """Its name and options. Each job adds its own model, so that no run tells of the others."""
    calibration_id: str = ""
    """That of the sentences that files are calibrated on, if any is."""

    @classmethod
    def of[S: ExperimentSettings](
        cls,
        settings: S,
        command: list[str] | None = None,
        adjust: Callable[[S], S] = lambda same: same,
    ) -> Self:
        """`adjust` may alter the settings of each language pair."""
        of_pairs = list(map(adjust, _for_each_pair(settings)))
        discarded_by = _identity(of_pairs[0]) if settings.discard else None
        weights = selection.weight_options(settings, discarded_by)
        inputs = [imatrix for imatrix in weights.imatrices if isinstance(imatrix, Path)]
        pairs = [_set_up(of_pair, inputs) for of_pair in of_pairs]
        return cls(pairs=pairs, weights=weights, inputs=inputs, command=command)

    @property
    def test_sets(self) -> list[TestSet]:
        return [pair.test_set for pair in self.pairs]

    @property
    def available(self) -> int:
        """The sentences that every pair has, whatever `--limit` is."""
        return min(pair.profile.count for pair in self.pairs)

    @property
    def calibration_count(self) -> int:
        """The most sentences that calibrating a file would take from a pair."""
        return max(calibration.chosen_from(pair.unlimited).count for pair in self.pairs)

    def differences(self, candidates: Sequence[Candidate]) -> list[str]:
        """What their jobs differ in, beyond the quantization of the weights and the KV cache."""
        recipes = self.pairs[0].recipes
        kinds: dict[str, set[object]] = {
            "models": {candidate.server or candidate.name.lower() for candidate in candidates},
            "adapters": {recipe.lora for recipe in recipes},
            "prompts": {(recipe.style, recipe.shots) for recipe in recipes},
            "samplers": {recipe.sampling for recipe in recipes},
        }
        return [kind for kind, values in kinds.items() if len(values) > 1]

    def inputs_with(self, candidates: Sequence[Candidate]) -> list[Path]:
        return [*self.inputs, *(path for candidate in candidates for path in candidate.paths)]

    def holding_out(self, candidates: Sequence[Candidate], limit: int | None = None) -> Self:
        """Without the sentences that any of them is, or has been, calibrated on."""
        earlier = list(map(calibration.seen_by, candidates))
        seen = {mark for marks in earlier for mark in marks or ()}
        pairs, calibration_id = self.pairs, ""
        is_needed = any(candidate.is_calibrated for candidate in candidates)
        if is_needed or None in earlier:
            chosen = [replace(p, calibration=calibration.chosen_from(p.unlimited)) for p in pairs]
            seen.update(marks := calibration.fingerprints(_calibration_pairs(chosen)))
            if is_needed:
                pairs, calibration_id = chosen, calibration.sentences_id(marks)
                calibration.remember(marks)
        if not seen:
            return self
        notes = [_CALIBRATED_ELSEWHERE] if None in earlier else []
        pairs = [_without(pair, seen, limit, notes) for pair in pairs]
        return replace(self, pairs=pairs, calibration_id=calibration_id)

    @cached_property
    def _calibration(self) -> calibration.CalibrationText | None:
        pairs = _calibration_pairs(self.pairs)
        return calibration.CalibrationText(pairs, self.calibration_id) if pairs else None

    def jobs(self, candidate: Candidate) -> list[list[Job]]:
        """For each recipe, a job in every language pair."""
        candidate = candidate.with_calibration(self._calibration)
        command = self.command and [self.command[0], impersonal(candidate.given), *self.command[1:]]
        return [
            [
                Job(
                    candidate=candidate,
                    weights=self.weights,
                    recipe=pair.recipes[n],
                    test_set=pair.test_set,
                    profile=pair.profile,
                    command=command,
                )
                for pair in self.pairs
            ]
            for n in range(len(self.pairs[0].recipes))
        ]

    def drawn_at_random(self, count: int, seed: int, limit: int | None) -> Self:
        """With so many sentences of each set. `limit` is the number that the user has asked for."""
        pairs = []
        for pair in self.pairs:
            order = list(range(pair.profile.count))
            random.Random(seed).shuffle(order)
            test_set = pair.test_set.select(order[:count])
            notes = (*test_set.notes, *limit_notes(test_set.name, limit, count))
            # Plans are made for a block at a time, so that no analysis translates far ahead.
            profile = replace(pair.profile, count=BLOCK)
            test_set = replace(test_set, notes=notes)
            pairs.append(replace(pair, test_set=test_set, profile=profile, order=order[:count]))
        return replace(self, pairs=pairs)


def _calibration_pairs(pairs: Sequence[PairSetup]) -> list[tuple[TestSet, Recipe]]:
    """With the first recipe's prompt, so that all recipes are tried on one file."""
    return [(pair.calibration, pair.recipes[0]) for pair in pairs if pair.calibration]


def _without(pair: PairSetup, seen: set[str], limit: int | None, notes: list[str]) -> PairSetup:
    """`seen` has the fingerprints of the sentences to hold out."""
    whole = pair.unlimited
    if not (held := calibration.sources_among(whole, seen)):
        return pair
    rest = whole.without(held, None)
    if not rest.sources:
        raise InputError(
            f"{whole.name} has {counted(whole.count, 'sentence')}, too few to calibrate a file on "
            "some and to score it on the others.\nGive a larger test set."
        )
    notes = [*rest.notes, *notes, *limit_notes(rest.name, limit, rest.count)]
    scored = replace(whole.without(held, limit) if limit else rest, notes=tuple(notes))
    return replace(pair, test_set=scored, unlimited=rest, profile=Profile.of(rest))


def _divide(
    options: DataOptions, examples: DataOptions | None, shots: int, limit: int | None
) -> tuple[prompts.Examples, TestSet, TestSet]:
    """The examples, the sentences that every job scores, and all that it could."""
    whole = loading.load(options)
    if examples:
        pool = loading.load_pairs(replace(examples, pair=whole.pair), "as --examples")
    else:
        pool, shots = whole, 0 if whole.lacks_references else shots
    shown = list(zip(pool.sources[:shots], pool.references[0], strict=False))
    if examples and set(shown) & set(zip(whole.sources[:limit], whole.references[0], strict=False)):
        raise InputError(
            f"Examples from {pool.name} are in the test set too, so the model would see "
            "answers.\nLeave out --examples, or take them from other sentences."
        )
    held_out = 0 if examples else shots
    unlimited = whole.part(held_out, None, pool.sources[:shots])
    if not (examples or unlimited.sources) and whole.without_reference:
        # Its few translations are just enough for the examples.
        rest = [source for source in whole.without_reference if source not in whole.sources]
        whole = unlimited = TestSet.lacking_references(rest, whole.name, whole.pair)
        held_out, shots = 0, len(shown)
    if len(shown) < shots or not unlimited.sources:
        advice = (
            ".\nLower --shots."
            if examples
            else " and one to score.\nLower --shots, or give --examples."
        )
        different = counted(len(set(pool.sources)), "different pair")
        raise InputError(f"{pool.name} has {different}, too few for {shots} examples{advice}")
    scored = whole.part(held_out, limit, pool.sources[:shots]) if limit else unlimited
    return shown, scored, unlimited


def _name_of(options: DataOptions) -> str:
    if options.source:
        return str(options.source) if isinstance(options.source, Path) else ""
    return options.data or known.DEFAULT


def _adapters(settings: ExperimentSettings) -> list[Adapter | None]:
    if isinstance(settings.lora, str | os.PathLike) and os.path.exists(settings.lora):
        return [Adapter.parse(os.path.abspath(settings.lora))]  # whatever its name has in it
    found = settings.grid("lora", Adapter.parse) if settings.lora else [None]
    names = [lora.name for lora in found if lora]
    return [lora.with_folder() if lora and names.count(lora.name) > 1 else lora for lora in found]


def _cache_type(text: str) -> str:
    if text.lower() not in CACHE_BITS:
        raise InputError(f"--kv-cache cannot be {text}.\nChoose from {listed(CACHE_BITS)}.")
    return text.lower()


def _identity(settings: ExperimentSettings) -> str:
    """The same for a command that is repeated after a stop, or goes on with more time or sentences."""
    may_differ = ("on_event", "also_writes", "verbose", "time", "limit")
    given = {name: value for name, value in vars(settings).items() if name not in may_differ}
    return storage.digest(repr(given))[:16]


def _for_each_pair[S: ExperimentSettings](settings: S) -> list[S]:
    """Files are one source, and a reference for each pair in turn."""
    pairs = settings.grid("pair", lambda text: str(Pair.parse(text))) if settings.pair else []
    if len(pairs) < 2:
        return [replace(settings, pair=next(iter(pairs), None))]
    if settings.source is None:
        return [with_largest_set(replace(settings, pair=pair)) for pair in pairs]
    references = given.texts(settings.reference, "reference") if settings.reference else []
    source = [given.as_texts(text) for text in given.texts(settings.source, "source")]
    if not references:
        return [replace(settings, pair=pair, source=source[0]) for pair in pairs]
    if len(references) != len(pairs):
        raise InputError(
            f"--pair has {len(pairs)} pairs, for {counted(len(references), 'reference')}.\n"
            "Give one --reference for each pair, in the same order."
        )
    return [
        replace(settings, pair=pair, source=source[0], reference=given.as_texts(reference))
        for pair, reference in zip(pairs, references, strict=True)
    ]


def with_largest_set[S: ExperimentSettings](settings: S) -> S:
    """For one pair, if no test set is named."""
    if settings.data or settings.source is not None:
        return settings
    pair = Pair.parse(str(settings.pair)) if settings.pair else DEFAULT_PAIR
    return replace(settings, data=known.largest_for(pair))


def _set_up(settings: ExperimentSettings, inputs: list[Path]) -> PairSetup:
    """It adds the files that it reads to `inputs`.

    Whatever can be refused without reading the test set is refused first.
    """
    shots, styles = settings.grid("shots", int), settings.grid("prompt", prompts.Style.parse)
    samplers = {n: presets.overridden(n, settings.overrides) for n in settings.grid("preset", str)}
    loras, caches = _adapters(settings), settings.grid("kv_cache", _cache_type)
    data = given.data_options(settings)
    example_data = given.example_options(settings.examples, data)
    inputs += [*data.paths, *(example_data.paths if example_data else ())]
    inputs += [Path(style.name) for style in styles if style.template is not None]
    inputs += [path for lora in loras if lora for path in lora.inputs]
    outputs.check(as_paths(settings.also_writes), inputs)

    settings.on_event(Stage("data", _name_of(data)))
    examples, test_set, unlimited = _divide(data, example_data, max(shots), settings.limit)
    recipes = [
        Recipe(
            style=style,
            examples=examples[:count],
            shots=count,
            preset=preset,
            sampling=samplers[preset],
            seed=settings.seed,
            max_tokens=settings.max_tokens or (ARTICLE_TOKENS if test_set.article else None),
            lora=lora,
            placement=PlacementOptions(
                settings.gpu_layers, settings.parallel, settings.threads, cache
            ),
            force=settings.force,
        )
        for lora, cache, style, count, preset in product(loras, caches, styles, shots, samplers)
    ]
    return PairSetup(
        recipes=recipes, test_set=test_set, unlimited=unlimited, profile=Profile.of(unlimited)
    )
