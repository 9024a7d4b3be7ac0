"""How a run was made, and the command that makes it again."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from gguf_bleu.engine import builds
from gguf_bleu.engine.work import Plan
from gguf_bleu.paths import impersonal, without_credentials
from gguf_bleu.runs.run import Run
from gguf_bleu.runs.schema import Placement
from gguf_bleu.settings import ScoringSettings
from gguf_bleu.settings.declaration import Settings
from gguf_bleu.text import counted

_SCORING = {name for name, _, _ in ScoringSettings.options()}
_INCIDENTAL = {"output", "dry_run", "verbose", "fresh", "discard", "models_dir", "ray"}
_DIGITS_OF_MADE_FILE = re.compile(r"-[0-9a-f]{8}(?=\.[\w-]+\.gguf$)")


def _hardware(placement: Placement) -> str:
    hardware = placement.hardware
    devices = None if placement.backend == "CPU" else placement.backend
    cores = counted(hardware["cores"], "core") if isinstance(hardware.get("cores"), int) else None
    parts = (devices, hardware.get("processor"), cores, hardware.get("system"))
    return ", ".join(str(part) for part in parts if part)


def _machine(placement: Placement) -> str:
    """Whichever of its devices the plan used."""
    hardware = placement.hardware
    devices = [device.get("description") for device in hardware.get("devices", ())]
    return str([hardware.get("processor"), hardware.get("cores"), devices])


def _plan(plan: Plan) -> str:
    layers = sum(plan.layers.values())
    return (
        f"{counted(layers, 'GPU layer') if plan.layers else 'CPU'}, "
        f"{counted(plan.lanes * plan.threads, 'thread')}, {plan.lanes * plan.parallel} at once, "
        f"batch {plan.batch}, a KV cache of {plan.cells:,} tokens"
    )


@dataclass(frozen=True)
class Provenance:
    file: str
    """As a publisher would call it."""
    sha256: str
    repository: str | None
    date: str
    software: str
    hardware: str
    machine: str
    """The same for runs whose speeds can be compared."""
    plan: str
    prompt: str
    """With its examples, and `{source}` where the sentence goes."""
    records_imatrix: bool
    """A run of format 1 does not tell whether its file was made with one."""

    @classmethod
    def of(cls, run: Run) -> Self:
        info = run.info
        file = _DIGITS_OF_MADE_FILE.sub("", info.file)
        return cls(
            file=file
            if file.lower().endswith(".gguf")
            else info.server or f"{info.model} {info.quant}",
            sha256="" if info.server else run.spec.model,
            repository=info.repository,
            date=run.head.created[:10],
            software=", ".join(
                f"{name} {version}" for name, version in sorted(run.head.versions.items())
            ),
            hardware="; then ".join(dict.fromkeys(map(_hardware, run.placements))),
            machine=" ".join(dict.fromkeys(map(_machine, run.placements))),
            plan="; then ".join(_plan(placement.plan) for placement in run.placements),
            prompt="".join(part[0] if part else "{source}" for part in run.spec.prompt),
            records_imatrix=run.head.format > 1 and not info.server,
        )


def _all_private(words: Iterable[str]) -> list[str]:
    return [",".join(map(impersonal, word.split(","))) for word in words]


def work_words(command: str, subjects: Iterable[object], settings: Settings) -> list[str] | None:
    """Without the options for scoring, which can change afterwards. None if sentences were given."""
    names = [os.fspath(name) if isinstance(name, str | os.PathLike) else None for name in subjects]
    options = settings.arguments(lambda name: name not in _SCORING | _INCIDENTAL)
    if options is None or None in names:
        return None
    return _all_private([command, *map(str, names), *options])


def with_likelihood(work: list[str], is_measured: bool) -> list[str]:
    """Another command can have measured a run's likelihood, after this one made the run."""
    others = [word for word in work if word != "--likelihood"]
    return [*others, "--likelihood"] if is_measured and work[0] == "eval" else others


def merged(works: Iterable[list[str]]) -> list[list[str]]:
    """Each names one model. Those of `eval` that differ in nothing else become one, in that order."""
    models: dict[tuple[str, ...], dict[str, None]] = {}
    searches: dict[tuple[str, ...], None] = {}
    for name, model, *options in works:
        if name == "eval":
            models.setdefault(tuple(options), {})[model] = None
        else:
            searches[name, model, *options] = None
    return [
        *map(list, searches),
        *(["eval", *names, *options] for options, names in models.items()),
    ]


def scoring_words(settings: ScoringSettings) -> list[str]:
    """A function as the metric has no words, and neither has its margin."""
    return _all_private(settings.arguments(_SCORING.__contains__) or [])


def command(work: Iterable[str], scoring: Iterable[str]) -> str:
    # A run of 0.2.0 can have stored a URL with its token.
    return builds.typed(["gguf-bleu", *map(without_credentials, work), *scoring])
