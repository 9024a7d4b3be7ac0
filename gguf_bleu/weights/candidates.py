"""A model at one quantization, and where its files are. Finding that out downloads nothing."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final, Literal, Protocol, Self

from gguf_bleu.errors import Error, InputError
from gguf_bleu.weights import levels, model
from gguf_bleu.weights.calibration import Calibration
from gguf_bleu.weights.hub import File, Repo

BYTE_SPLIT = re.compile(r"(?<=\.gguf)(-split-[a-z]|\.part\d+of\d+)$", re.I)
AUTO: Final = "auto"
Imatrix = Path | Literal["auto"] | None
"""A file, one that is made from the calibration text, or none."""


@dataclass(frozen=True)
class WeightOptions:
    models: Path
    imatrices: tuple[Imatrix, ...] = (None,)
    """A level that is made here is made with each of them. None stands for no matrix."""
    requantize: bool = False
    discarded_by: str | None = None
    """Under `--discard`, what identifies the command in the receipts of the files that it gets."""
    prefers_bf16: bool = False
    """A checkpoint that has such weights keeps them, in place of F16."""
    refresh: bool = False
    """Give the Hub's parts even for files that are here, so that those can be checked."""
    listings: dict[Repo, dict[str, int] | Error] = field(default_factory=dict, compare=False)
    """What the Hub has answered, so that one command asks about a repo once."""


@dataclass(frozen=True)
class Quantization:
    """A level, and how its file is made."""

    level: str | None
    """None for a file whose name does not tell."""
    made_from: str | None = None
    """The level of the files that it is quantized from. None if it is published or converted."""
    imatrix: Imatrix = None
    calibration: Calibration | None = field(default=None, compare=False)
    """Only a job's candidate has it, since it follows from the test set and the prompt."""

    @property
    def imatrix_file(self) -> Path | None:
        return self.imatrix if isinstance(self.imatrix, Path) else None

    @property
    def imatrix_name(self) -> str | None:
        return self.imatrix.name if isinstance(self.imatrix, Path) else self.imatrix


@dataclass(frozen=True)
class Candidate:
    name: str
    quantization: Quantization
    files: tuple[File, ...]
    """A GGUF file, its shards, or the files of a checkpoint."""
    checkpoint: bool = False
    server: str | None = None
    """The address of the server that provides it. It then has no files."""
    publisher: str | None = field(default=None, compare=False)
    """Whose file it is, to tell it from another of the same name."""
    repository: str | None = field(default=None, compare=False)
    given: str = field(default="", compare=False)
    """The MODEL that named it."""
    estimated_bits: float | None = field(default=None, compare=False)
    """From its size, where its level's name tells nothing."""
    has_foreign_template: bool = field(default=False, compare=False)
    """Its chat template is kept apart from it, in Ollama's own language."""

    @property
    def level(self) -> str | None:
        return self.quantization.level

    @property
    def made_from(self) -> str | None:
        return self.quantization.made_from

    @property
    def label(self) -> str:
        return f"{self.name}:{self.level}" if self.level else self.name

    @property
    def is_here(self) -> bool:
        return all(file.is_here for file in self.files)

    @property
    def is_made(self) -> bool:
        return self.checkpoint or self.made_from is not None

    @property
    def is_calibrated(self) -> bool:
        """It is made here, with the help of some text."""
        uses_text = levels.is_tuned(self.level) or self.quantization.imatrix == AUTO
        return bool(self.made_from) and uses_text

    @property
    def calibration(self) -> Calibration:
        assert self.quantization.calibration
        return self.quantization.calibration

    @property
    def uncalibrated(self) -> Self:
        """Itself or, if it needs calibration text, the one that it is made from."""
        origin = replace(self, quantization=Quantization(self.made_from))
        return origin if self.is_calibrated else self

    @property
    def untuned(self) -> Self:
        level = levels.stock(str(self.level))
        imatrix: Imatrix = AUTO if levels.needs_imatrix(level) else None
        return replace(self, quantization=replace(self.quantization, level=level, imatrix=imatrix))

    @property
    def converted_level(self) -> str | None:
        """The one that its checkpoint is converted to."""
        return (self.made_from or self.level) if self.checkpoint else None

    @property
    def levels_to_make(self) -> list[str]:
        converted = list(filter(None, [self.converted_level]))
        quantized = [self.level] if self.made_from and self.level else []
        return converted + quantized

    @property
    def paths(self) -> list[Path]:
        """The files that it has, or will have, on this machine."""
        parts = (part for file in self.files for part in (file.path, *file.parts))
        return [part for part in parts if isinstance(part, Path)]

    @property
    def bits(self) -> float:
        return self.estimated_bits or levels.bits(self.level or "F16")

    @property
    def size(self) -> int:
        return self.size_at(self.level)

    @property
    def weight_count(self) -> float:
        return 8 * self.size / self.bits

    def size_at(self, level: str | None) -> int:
        """An estimate if the level is still to be made. A checkpoint is taken to have 16 bits."""
        size = sum(file.size for file in self.files)
        if not (self.is_made and level):
            return size
        return int(size * levels.bits(level) / levels.bits(self.made_from or "F16"))

    def quantized(self, level: str | None, options: WeightOptions) -> Self:
        """This model at another level, made locally with the first of the importance matrices."""
        if level is None or level == self.level:
            return self
        levels.check_makeable(level)
        if not (levels.can_make(level, self.level) or options.requantize):
            if levels.is_tuned(level):
                raise nothing_to_tune(self.name)
            raise InputError(
                f"{self.label} is already quantized, so {level} made from it would be worse than "
                "a real one.\nGive the F16 file or the checkpoint, or add --requantize."
            )
        imatrix = next(filter(None, options.imatrices), None)
        if level in levels.IGNORE_IMATRIX or levels.is_tuned(level):
            imatrix = None
        elif levels.needs_imatrix(level):
            imatrix = imatrix or AUTO
        quantization = Quantization(level, self.level, imatrix)
        return replace(self, quantization=quantization, estimated_bits=None)

    def with_calibration(self, calibration: Calibration | None) -> Self:
        if not self.is_calibrated:
            return self
        return replace(self, quantization=replace(self.quantization, calibration=calibration))

    def with_imatrix(self, imatrix: Imatrix) -> Self:
        return replace(self, quantization=replace(self.quantization, imatrix=imatrix))

    def with_each_imatrix(self, options: WeightOptions) -> list[Self]:
        if not self.quantization.imatrix:
            return [self]
        needs_one = levels.needs_imatrix(str(self.level))
        usable = [imatrix for imatrix in options.imatrices if imatrix or not needs_one]
        return list(map(self.with_imatrix, usable)) or [self]


def nothing_to_tune(name: str) -> InputError:
    return InputError(
        f"{name} has no file that is precise enough to tune a level from.\n"
        f"Give its checkpoint, or its F16, BF16 or {levels.TUNING_ORIGIN} file."
    )


def unless_here(file: File) -> File:
    return File(file.path) if file.is_here else file


def stem(file_name: str) -> str:
    """A GGUF file's name without its folder, its shard or split, and its ending."""
    whole = model.SHARD.sub("", BYTE_SPLIT.sub("", file_name.rpartition("/")[2]))
    return re.sub(r"\.gguf$", "", whole, flags=re.I)


class Place(Protocol):
    """Where one model is."""

    def candidate(self, level: str | None) -> Candidate:
        """At that level, published or made, or else at its usual one."""

    def published(self) -> list[str]:
        """The levels that it has files of."""
