"""How a setting is declared, and the checks that follow from that."""

import functools
import inspect
import math
import os
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from enum import Enum
from typing import Any, Literal

from gguf_bleu.errors import InputError, RunError
from gguf_bleu.paths import without_credentials

Kind = Callable[[str], object] | Literal["file", "folder", "name or path"]
"""What the command line makes of an option's text. `bool` is a flag."""
_MAY_BE_URLS = {"model", "models", "data", "lora", "imatrix"}


@dataclass(frozen=True)
class Range:
    low: float
    high: float = math.inf
    includes_low: bool = True

    def __contains__(self, value: float) -> bool:
        clears_low = value >= self.low if self.includes_low else value > self.low
        return clears_low and value <= self.high

    def __str__(self) -> str:
        start = "from" if self.includes_low else "above"
        end = "up" if self.high == math.inf else f"up to {self.high:g}"
        return f"{start} {self.low:g} {end}"


class Group(Enum):
    """The sections of `--help`, in their order."""

    COMMON = "Common options"
    TEST_SET = "Reading the test set"
    MODELS = "Models"
    PROMPT = "Prompt and sampling"
    SCORING = "Scoring"
    HARDWARE = "Hardware"
    OTHER = "Other options"


@dataclass(frozen=True)
class Option:
    kind: Kind
    help: str
    metavar: str | None = None
    within: Range | None = None
    many: Literal["repeated", "grid"] | None = None
    """A grid option takes its values with commas too."""
    short: str | None = None
    group: Group = Group.OTHER

    def field(self, default: object = None) -> Any:
        return field(default=default, metadata={"option": self})


def flag(name: str) -> str:
    """A name ends in an underscore if it would otherwise be one of Python's keywords."""
    return "--" + name.removesuffix("_").replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Settings:
    @classmethod
    def options(cls) -> Iterator[tuple[str, Option, object]]:
        """Each with its name and default. A field with no option is for Python callers alone."""
        declared = (setting for setting in fields(cls) if "option" in setting.metadata)
        return ((setting.name, setting.metadata["option"], setting.default) for setting in declared)

    def _normalize(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def __post_init__(self) -> None:
        for name in _MAY_BE_URLS & vars(self).keys():
            self._normalize(name, _without_credentials(getattr(self, name)))
        for name, option, _ in self.options():
            if option.within:
                values = self.grid(name, int) if option.many else [getattr(self, name)]
                for value in values:
                    _check_range(name, value, option.within, is_whole=option.kind is not float)

    def arguments(self, is_wanted: Callable[[str], bool] = lambda name: True) -> list[str] | None:
        """The options that give these settings. None if one is no text, as a list of sentences is."""
        words = []
        for name, option, default in self.options():
            value = getattr(self, name)
            is_default = value is None or (not callable(value) and str(value) == str(default))
            is_default |= option.kind is bool and not value
            if is_default or not is_wanted(name):
                continue
            values = value if isinstance(value, list | tuple) and option.many else [value]
            for item in values:
                if not isinstance(item, str | int | float | os.PathLike):
                    return None
                if option.many and option.kind == "file" and not os.path.exists(str(item)):
                    return None  # a sentence
                text = str(item).removesuffix(".0") if isinstance(item, float) else str(item)
                words += [flag(name)] if option.kind is bool else [flag(name), text]
        return words

    def grid[R](self, name: str, parse: Callable[[str], R]) -> list[R]:
        """A grid option's values, given as one, as a list, or as text with commas."""
        given = getattr(self, name)
        values = given.split(",") if isinstance(given, str) else given
        texts = [str(v).strip() for v in values] if isinstance(values, Sequence) else [str(values)]
        try:
            found = list(dict.fromkeys(map(parse, filter(None, texts))))
        except ValueError:
            found = []
        if not found:
            raise InputError(
                f"{flag(name)} cannot be {given!r}.\nGive one value, or several with commas."
            )
        return found


def _without_credentials(value: object) -> object:
    if isinstance(value, str):
        return without_credentials(value)
    return list(map(_without_credentials, value)) if isinstance(value, Iterable) else value


def _check_range(name: str, value: object, within: Range, is_whole: bool) -> None:
    if isinstance(value, int | float) and value not in within:
        number = "whole number" if is_whole else "number"
        raise InputError(f"{flag(name)} cannot be {value}.\nGive a {number} {within}.")


def _is_a(value: object, hint: Any) -> bool:
    """As far as that shows without looking inside it."""
    origin = typing.get_origin(hint) or hint
    if origin in (typing.Union, types.UnionType):
        return any(_is_a(value, option) for option in typing.get_args(hint))
    if origin is Literal:
        return isinstance(value, str) and value in typing.get_args(hint)
    if origin is bool:  # not any value that is true, as the text "false" is
        return value is None or (isinstance(value, int) and value in (0, 1))
    return isinstance(value, int | float if origin is float else origin)


def _checked(name: str, value: Any, hint: Any, function: str) -> object:
    if type(value).__module__ == "numpy" and not value.shape:
        value = value.item()
    if isinstance(value, bytes | set | frozenset) or not _is_a(value, hint):
        raise InputError(f"{name} cannot be {repr(value)[:60]}.\nSee help({function}).")
    return value


def takes[**P, S: Settings, R](
    settings: Callable[P, S],
) -> Callable[[Callable[[S], R]], Callable[P, R]]:
    """Make a public function, whose arguments are those settings and whose errors are ours."""
    signature = inspect.signature(settings)

    def decorate(function: Callable[[S], R]) -> Callable[P, R]:
        @functools.wraps(function)
        def public(*arguments: P.args, **keywords: P.kwargs) -> R:
            bound = signature.bind(*arguments, **keywords)
            for name, value in bound.arguments.items():
                hint = signature.parameters[name].annotation
                bound.arguments[name] = _checked(name, value, hint, function.__name__)
            try:
                return function(settings(*bound.args, **bound.kwargs))
            except BrokenPipeError:
                raise
            except OSError as error:
                raise RunError.of(error) from error

        returned = function.__annotations__["return"]
        public.__signature__ = signature.replace(return_annotation=returned)  # type: ignore[attr-defined]
        return public

    return decorate
