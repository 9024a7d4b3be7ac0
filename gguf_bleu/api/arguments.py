"""What the public functions accept, and the promise that they raise only this package's errors."""

import functools
import inspect
import os
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar

from gguf_bleu.data.loading import DataOptions
from gguf_bleu.data.sides import Given, Side
from gguf_bleu.data.testset import MAX_PAIRS, cell_text, too_many
from gguf_bleu.errors import InputError, RunError
from gguf_bleu.storage import PathLike

P = ParamSpec("P")
R = TypeVar("R")
Paths = PathLike | Iterable[PathLike]
Texts = Paths | Iterable[Iterable[str]] | Mapping[str, Iterable[str]]
"""A file or a list of sentences, or several of them."""
_FILE_NAME = re.compile(r".*\w\.[A-Za-z][\w-]{0,9}|\S*[/\\]\S*\w")


def _is_a(value: object, hint: Any) -> bool:
    """As far as that shows without looking inside it."""
    origin = typing.get_origin(hint) or hint
    if origin in (typing.Union, types.UnionType):
        return any(_is_a(value, option) for option in typing.get_args(hint))
    if origin is Literal:
        return isinstance(value, str) and value in typing.get_args(hint)
    if origin is bool:
        return True
    return isinstance(value, int | float if origin is float else origin)


def public(function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
        given = inspect.signature(function).bind(*arguments, **keywords).arguments
        for name, value in given.items():
            if type(value).__module__ == "numpy" and not value.shape:
                given[name] = value = value.item()
            if isinstance(value, bytes | set | frozenset) or not _is_a(
                value, function.__annotations__[name]
            ):
                raise InputError(
                    f"{name} cannot be {repr(value)[:60]}.\nSee help({function.__name__})."
                )
        try:
            return function(**given)  # type: ignore[call-arg]
        except BrokenPipeError:
            raise
        except OSError as error:
            raise RunError.of(error) from error

    return checked


def path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise InputError(f"{repr(given)[:60]} is not a path.\nGive a str or a Path.")
    return Path(os.path.expanduser(given))


def paths(given: Paths) -> list[Path]:
    return list(map(path, [given] if isinstance(given, str | os.PathLike) else given))


def _sentences(name: str, items: object) -> Side:
    if not isinstance(items, Iterable) or isinstance(items, str | bytes):
        raise InputError(f"{name} is not a list of sentences.\nGive one, or a list of files.")
    lines = []
    for number, item in enumerate(items, 1):
        if (line := cell_text(item)) is None:
            kind = type(item).__name__
            raise InputError(f"{name}, item {number} is a {kind}, not text.\nGive sentences.")
        if number > MAX_PAIRS:
            raise too_many(name)
        lines.append(line)
    return Side(name, lines)


def _are_paths(items: Sequence[object]) -> bool:
    """A mistyped file name must give an error, and not be scored as a sentence."""
    if any(isinstance(item, os.PathLike) for item in items):
        return True
    names = [item for item in items if isinstance(item, str)]
    is_one_here = any(map(os.path.isfile, names)) and not any(" " in name for name in names)
    could_be = (_FILE_NAME.fullmatch(name) or os.path.exists(name) for name in names)
    return len(names) == len(items) and (is_one_here or all(could_be))


def texts(given: Texts | None, role: str) -> list[Given]:
    """Each file's path, and each list of sentences."""
    if isinstance(given, Mapping):
        return [_sentences(str(name), items) for name, items in given.items()]
    if isinstance(given, str | os.PathLike):
        return [path(given)]
    items = [] if given is None else list(given)
    is_nested = any(isinstance(item, Iterable) and not isinstance(item, str) for item in items)
    if not is_nested and not _are_paths(items):
        return [_sentences(role, items)]
    return [
        path(item) if isinstance(item, str | os.PathLike) else _sentences(f"{role} {n}", item)
        for n, item in enumerate(items, 1)
    ]


def example_texts(given: Texts) -> list[Given]:
    """As `texts`, but a list of tuples is a list of pairs."""
    if (
        isinstance(given, list)
        and given
        and all(isinstance(item, tuple) and len(item) == 2 for item in given)
    ):
        given = [list(side) for side in zip(*given, strict=True)]
    found = texts(given, "examples")
    if len(found) > 2 and not any(isinstance(text, Path) for text in found):
        raise InputError(
            "examples has more than two lists.\nGive sources and references, or (source, reference) tuples."
        )
    return found


def data_options(
    data: PathLike | None,
    split: str | None,
    pair: str | None,
    source: Texts | None,
    reference: Texts,
    source_column: str | int | None,
    reference_column: str | int | Iterable[str | int],
    encoding: str | None,
    force: bool,
) -> DataOptions:
    if len(sources := texts(source, "source")) > 1:
        raise InputError("source has several texts.\nGive one file, or one list of sentences.")
    # A `Path` means a file or folder even where a test set has that name.
    is_bare_path = isinstance(data, os.PathLike) and len(Path(data).parts) == 1
    columns = [reference_column] if isinstance(reference_column, str | int) else reference_column
    return DataOptions(
        data=f"./{data}" if is_bare_path else os.fspath(data) if data else None,
        split=split,
        pair=pair,
        source=sources[0] if sources else None,
        references=texts(reference, "reference"),
        source_column=None if source_column is None else str(source_column),
        reference_columns=list(map(str, columns)),
        encoding=encoding,
        force=force,
    )
