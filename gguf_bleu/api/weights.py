"""`pull` and `models`: what is here, what can be had, and what the machine can run."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from gguf_bleu import storage
from gguf_bleu.api import plans, settings
from gguf_bleu.engine import driver_check, placement
from gguf_bleu.engine.candidates import PlacementOptions
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.footprint import Shape
from gguf_bleu.engine.machine import Device, Machine
from gguf_bleu.engine.work import PROTOCOL_LENGTHS
from gguf_bleu.errors import Error, InputError, RunError
from gguf_bleu.events import Listener, ignore
from gguf_bleu.storage import PathLike
from gguf_bleu.weights import catalogue, download, levels, model, names, supply
from gguf_bleu.weights.sources import Source, WeightOptions

Models = PathLike | Iterable[PathLike]


def find_sources(
    models: Models, quants: str | Sequence[str] | None, options: WeightOptions
) -> list[Source]:
    """Each model at each level, from the most precise level down."""
    given = [models] if isinstance(models, str | os.PathLike) else list(models)
    if not given or not all(isinstance(name, str | os.PathLike) for name in given):
        raise InputError("Give at least one MODEL.\nFor Llama 2's names: gguf-bleu models")
    wanted = [] if quants is None else settings.several("quants", quants, levels.canonical)
    sources = []
    for text in given:
        name, level = names.split_level(os.fspath(text), options.models)
        own = sorted({*wanted, level} if level else wanted, key=lambda q: (-levels.bits(q), q))
        sources += [names.resolve(name, q, options) for q in own or [None]]  # type: ignore[list-item]
    return _by_precision(list(dict.fromkeys(sources)))


def _with_level(source: Source) -> Source:
    """A file's own level, where its name has none."""
    if source.level is None and source.is_here:
        with suppress(Error):  # a damaged file fails later, as its own cell
            return replace(source, level=model.inspect(source.files[0].path).level)
    return source


def _bits(source: Source) -> float:
    return levels.bits(source.level) if source.level and re.search(r"\d", source.level) else 0


def _by_precision(sources: list[Source]) -> list[Source]:
    """A shell gives the files of one model by alphabet, which would make Q2_K the baseline."""
    families: dict[str, list[Source]] = {}
    for source in sources:
        families.setdefault(re.sub(r"[.-](ud|i1)$", "", source.name.lower()), []).append(source)
    ordered = []
    for family in families.values():
        ordered += (
            sorted(map(_with_level, family), key=_bits, reverse=True) if family[1:] else family
        )
    return ordered


def _is_damaged(source: Source) -> bool:
    try:
        if source.is_here and not source.is_made:
            model.inspect(source.files[0].path)
    except InputError:
        return True
    return False


def pull(
    models: Models,
    *,
    quants: str | Sequence[str] | None = None,
    models_dir: PathLike | None = None,
    imatrix: Path | None = None,
    requantize: bool = False,
    fresh: bool = False,
    on_event: Listener = ignore,
) -> list[Path]:
    """Get each model's GGUF file. Damaged files, or with `fresh` all, are checked against the Hub."""
    options = WeightOptions(storage.models_dir(models_dir), imatrix, requantize)
    storage.sweep(options.models)
    sources = find_sources(models, quants, options)
    if suspects := {s.label for s in sources if fresh or _is_damaged(s)}:
        for source in find_sources(models, quants, replace(options, refresh=True)):
            for file in source.files if source.label in suspects else ():
                download.discard_if_outdated(file, on_event)
        sources = find_sources(models, quants, options)
    supply.announce(sources, options, on_event)
    return [supply.obtain(source, options, on_event).files[0] for source in sources]


def this_machine() -> Machine:
    with Worker() as worker:
        return worker.machine()


def driver_problem(device: Device) -> str | None:
    """Check a device against the CPU anew."""
    try:
        with Worker() as worker:
            driver_check.require_anew(worker, device)
    except RunError as error:
        return str(error)
    return None


def usual_plan(
    shape: Shape, machine: Machine, simulate: placement.Simulate | None = None
) -> placement.SizedPlan | None:
    """For the default test set and options."""
    return placement.best_plan(shape, machine, PROTOCOL_LENGTHS, PlacementOptions(), simulate)


def fit(sized: placement.SizedPlan | None) -> str:
    """`GPU`, a count of GPU layers, `CPU` or `no`. It is tight if it needs more than is free."""
    if not sized:
        return "no"
    plan, every = sized.plan, sized.shape.layer_count
    offloaded = sum(plan.layers.values())
    where = "GPU" if offloaded == every else f"{offloaded}/{every}" if plan.layers else "CPU"
    where += ", experts in RAM" if plan.host_experts else ""
    return f"{where}, tight" if sized.is_tight else where


@dataclass(frozen=True)
class Listed:
    name: str
    level: str | None
    size: int
    fit: str
    """As `fit` gives it, or why a local file is no model."""


def catalogue_models(machine: Machine) -> list[Listed]:
    """The base models. Each chat model has the same sizes."""
    families = {name: entry.family for name, entry in catalogue.MODELS.items() if entry.published}
    found = []
    for (name, family), level in product(families.items(), catalogue.LEVELS):
        size = family.size(level)
        found.append(Listed(name, level, size, fit(usual_plan(family.shape(size), machine))))
    return found


def local_models(folder: Path, machine: Machine) -> list[Listed]:
    found = []
    for path in sorted(folder.rglob("[!.]*.gguf")):
        name = path.relative_to(folder).as_posix()
        if path == model.shards(path)[0]:
            try:
                own = model.inspect(path)
                with Worker() as worker:  # one for each file, since a damaged one can end it
                    simulate = plans.simulator(worker, path, own.shape)
                    sized = usual_plan(own.shape, machine, simulate)
                found.append(Listed(name, own.level, own.size, fit(sized)))
            except (Error, OSError) as error:
                found.append(Listed(name, None, 0, str(error).partition("\n")[0]))
    return found
