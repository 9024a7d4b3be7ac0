"""The models that a search across models compares, each with its levels from the most precise down."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from gguf_bleu.errors import Error, InputError
from gguf_bleu.events import Listener, Note
from gguf_bleu.text import listed
from gguf_bleu.weights import catalogue, ladder, levels, local, model, names, ollama, on_disk
from gguf_bleu.weights.candidates import Candidate, Quantization, WeightOptions

Ladder = list[Candidate]
_DIGITS_OF_MADE_FILE = re.compile(r"-[0-9a-f]{8}$")


def with_families_expanded(models: Iterable[str], folder: Path) -> list[str]:
    """`llama-2` stands for its three sizes, unless it names something on this machine."""
    expanded = []
    for text in models:
        name, colon, level = text.partition(":")
        sizes = catalogue.SIZES_OF.get(name.lower())
        if sizes and not names.is_on_this_machine(name, folder):
            expanded += [f"{size}{colon}{level}" for size in sizes]
        else:
            expanded.append(text)
    return list(dict.fromkeys(expanded))


def _worth_having(every: Ladder) -> Ladder:
    """Q8_0 stands in for the unquantized model, and that is not downloaded if levels are published."""
    quantized = [candidate for candidate in every if candidate.level not in levels.UNQUANTIZED]
    if any(not candidate.is_made for candidate in quantized):
        every = [c for c in every if c.is_here or (c in quantized and not c.is_made)]
    has_q8 = any(candidate.level == "Q8_0" for candidate in every)
    return [candidate for candidate in every if candidate in quantized or not has_q8]


def _of_model(text: str, quants: Sequence[str], options: WeightOptions) -> Ladder:
    name, level = names.split_level(text, options.models)
    place = names.locate(name, options, level)
    if level and level != levels.ALL:
        return [place.candidate(level)]
    if not quants or levels.ALL in quants:
        return _worth_having(ladder.available(place))
    found, errors = [], []
    for wanted in quants:
        try:
            found.append(place.candidate(wanted))
        except InputError as error:  # another model may have that level
            errors.append(error)
    if not found:
        raise errors[0]
    return found


def _origin(candidate: Candidate) -> object:
    return candidate.server or candidate.repository or candidate.files[0].path.absolute().parent


def named(models: Iterable[str], quants: Sequence[str], options: WeightOptions) -> list[Ladder]:
    """Several names for one model, as a shell gives for its files, make one ladder."""
    by_model: dict[object, dict[Candidate, None]] = {}
    for text in models:
        found = [replace(one, given=text) for one in _of_model(text, quants, options)]
        key = found[0].name.lower(), _origin(found[0])
        by_model.setdefault(key, {}).update(dict.fromkeys(found))
    return [ladder.by_precision(list(found)) for found in by_model.values()]


def _as_candidate(entry: local.LocalModel, options: WeightOptions) -> Candidate:
    if entry.store == local.OLLAMA and (installed := ollama.find(entry.name)):
        return replace(installed.candidate(), given=entry.name)
    candidate = on_disk.place(entry.path, options).candidate(None)
    if not candidate.is_here:
        raise InputError("Its parts have not been joined.")
    level = candidate.level or model.inspect(entry.path).level
    name = _DIGITS_OF_MADE_FILE.sub("", candidate.name)
    return replace(candidate, name=name, quantization=Quantization(level), given=str(entry.path))


def on_this_machine(quants: Sequence[str], options: WeightOptions, emit: Listener) -> list[Ladder]:
    """Only the GGUF files that are here already. Nothing is downloaded or made for them."""
    by_model: dict[object, Ladder] = {}
    unusable = []
    for entry in local.everywhere(options.models):
        if entry.path.is_dir():
            continue
        try:
            candidate = _as_candidate(entry, options)
            identity = model.inspect(candidate.files[0].path).identity
        except Error, OSError:
            unusable.append(entry.name)
            continue
        if not quants or {levels.ALL, candidate.level} & set(quants):
            key = candidate.name.lower(), _origin(candidate), identity
            by_model.setdefault(key, []).append(candidate)
    if unusable:
        emit(Note(f"These cannot translate, and gguf-bleu models says why: {listed(unusable)}."))
    if not by_model:
        raise InputError(
            f"No model{' of those levels' if quants else ''} was found on this machine.\n"
            "Name some, as in: gguf-bleu pick llama-2"
        )
    return [
        _worth_having(ladder.by_precision([*dict.fromkeys(found)])) for found in by_model.values()
    ]
