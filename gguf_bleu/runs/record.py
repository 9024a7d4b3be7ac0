"""A run in memory, and the lines of its file."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gguf_bleu import storage
from gguf_bleu.data.languages import Pair
from gguf_bleu.data.testset import TestSet
from gguf_bleu.engine.work import Plan, Usage
from gguf_bleu.errors import InputError

FORMAT = 2
_TEST_SET_FIELDS = ("name", "pair", "sources", "references", "kind", "first", "article")


@dataclass(frozen=True)
class RunSpec:
    """Everything that can alter the translations. Its hash is the run's id."""

    model: str
    lora: str | None
    data: str
    first: int
    prompt: list[Any]
    sampling: dict[str, float]
    seed: int | None
    max_tokens: int | None
    placement: dict[str, Any]
    engine: dict[str, Any]

    @property
    def id(self) -> str:
        return storage.digest(asdict(self))[:12]


@dataclass(frozen=True)
class About:
    """How to call a run. None of this alters it."""

    model: str
    quant: str
    file: str
    size: int
    bits: float
    lora: str | None
    prompt: str
    shots: int
    preset: str
    imatrix: str | None = None
    requantized_from: str | None = None


@dataclass(frozen=True)
class Placement:
    plan: Plan
    backend: str
    hardware: dict[str, Any]
    after: int
    """How many translations were done when this plan took over."""
    reason: str


@dataclass(frozen=True)
class Row:
    translation: str
    tokens: int
    cut: bool
    raw: str | None = None
    """The whole output, after a chat prompt."""


@dataclass(frozen=True)
class UnknownLetters:
    """The shares of the letters that the model's vocabulary cannot spell."""

    sources: float = 0.0
    references: float = 0.0


@dataclass(frozen=True)
class Likelihoods:
    nll: float
    tokens: int
    targets: str
    """A digest of the references' tokens. Top tokens compare only where it is the same."""
    top: list[int]


@dataclass
class Run:
    spec: RunSpec
    about: About
    test_set: TestSet
    created: str
    versions: dict[str, str]
    fresh: bool = False
    placements: list[Placement] = field(default_factory=list)
    rows: dict[int, Row] = field(default_factory=dict)
    usage: Usage | None = None
    """Set once the run is finished."""
    likelihoods: Likelihoods | None = None
    unknown_letters: UnknownLetters | None = None

    @property
    def translations(self) -> list[str]:
        return [self.rows[n].translation for n in range(len(self.test_set.sources))]

    def opening(self) -> bytes:
        sentences = {name: getattr(self.test_set, name) for name in _TEST_SET_FIELDS}
        sentences["pair"] = str(self.test_set.pair)
        head = {"format": FORMAT, "id": self.spec.id, "created": self.created, "fresh": self.fresh}
        head |= {"versions": self.versions, "about": asdict(self.about), "spec": asdict(self.spec)}
        return line("run", head) + line("test_set", sentences)

    def apply(self, kind: str, fields: dict[str, Any]) -> None:
        if kind == "row":
            n, row = fields.pop("n"), Row(**fields)
            if n not in range(len(self.test_set.sources)) or not isinstance(row.translation, str):
                raise ValueError(kind)
            self.rows[n] = row
        elif kind == "placement":
            self.placements.append(Placement(Plan(**fields.pop("plan")), **fields))
        elif kind == "unknown_letters":
            self.unknown_letters = UnknownLetters(**fields)
        elif kind == "likelihood":
            self.likelihoods = Likelihoods(**fields)
        elif kind == "end" and len(self.rows) == len(self.test_set.sources) and self.placements:
            self.usage = Usage(**fields)
        else:
            raise ValueError(kind)


def line(kind: str, fields: dict[str, Any]) -> bytes:
    return json.dumps({"type": kind, **fields}).encode() + b"\n"


def _open(head: dict[str, Any], sentences: dict[str, Any]) -> Run:
    test_set = TestSet(pair=Pair.parse(sentences.pop("pair")), **sentences)
    spec = RunSpec(**head["spec"])
    if spec.id != head["id"] or spec.data != test_set.digest():
        raise ValueError("digest")
    return Run(
        spec, About(**head["about"]), test_set, head["created"], head["versions"], head["fresh"]
    )


def read(path: Path) -> Run:
    lines = path.read_bytes().rstrip().split(b"\n")
    number = 0

    def record() -> tuple[str, dict[str, Any]]:
        nonlocal number
        number += 1
        fields = dict(json.loads(lines[number - 1]))
        return fields.pop("type"), fields

    try:
        if (head := record()[1])["format"] > FORMAT:
            raise InputError(
                f"{path.name} is a run of format {head['format']}, and this gguf-bleu reads up to "
                f"format {FORMAT}.\nUpgrade gguf-bleu."
            )
        run = _open(head, record()[1])
        while number < len(lines):
            try:
                kind, fields = record()
            except ValueError:
                if number == len(lines):
                    break  # torn while it was written
                raise
            run.apply(kind, fields)
    except (ValueError, TypeError, LookupError, RecursionError):
        if not re.match(rb'\W*type\W+run"', lines[0]) and path.parent != storage.runs_dir():
            raise InputError(
                f"{path.name} is not a run file.\nFor translations, use gguf-bleu score."
            ) from None
        raise InputError(
            f"{path.name} is damaged at line {number}.\nGet another copy, or delete {path}"
        ) from None
    return run
