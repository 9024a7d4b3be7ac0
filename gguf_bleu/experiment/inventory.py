"""`models` and `doctor`: what is here, what can be had, and what the machine can run."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

from gguf_bleu.engine import driver_check, placement
from gguf_bleu.engine.candidates import PlacementOptions
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.footprint import Shape
from gguf_bleu.engine.machine import Device, Machine
from gguf_bleu.engine.work import PROTOCOL_LENGTHS
from gguf_bleu.errors import Error, RunError
from gguf_bleu.experiment import plans
from gguf_bleu.weights import catalogue, model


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
class ListedModel:
    name: str
    level: str | None
    size: int
    fit: str
    """As `fit` gives it, or why a local file is no model."""


def catalogue_models(machine: Machine) -> list[ListedModel]:
    """The base models. Each chat model has the same sizes."""
    families = {name: entry.family for name, entry in catalogue.MODELS.items() if entry.published}
    found = []
    for (name, family), level in product(families.items(), catalogue.LEVELS):
        size = family.size(level)
        found.append(ListedModel(name, level, size, fit(usual_plan(family.shape(size), machine))))
    return found


def local_models(folder: Path, machine: Machine) -> list[ListedModel]:
    found = []
    for path in sorted(folder.rglob("[!.]*.gguf")):
        name = path.relative_to(folder).as_posix()
        if path == model.shards(path)[0]:
            try:
                own = model.inspect(path)
                with Worker() as worker:  # one for each file, since a damaged one can end it
                    simulate = plans.simulator(worker, path, own.shape)
                    sized = usual_plan(own.shape, machine, simulate)
                found.append(ListedModel(name, own.level, own.size, fit(sized)))
            except (Error, OSError) as error:
                found.append(ListedModel(name, None, 0, str(error).partition("\n")[0]))
    return found
