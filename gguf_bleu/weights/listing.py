"""Picking a model's files from a list of names, be it a repo's or a folder's."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from gguf_bleu.errors import InputError
from gguf_bleu.text import listed, nearest
from gguf_bleu.weights import levels
from gguf_bleu.weights.hub import File
from gguf_bleu.weights.model import SHARD
from gguf_bleu.weights.sources import BYTE_SPLIT, Source, WeightOptions, checkpoint_names, stem

Locate = Callable[[str, list[str]], File]
"""Gives the file of this name, which consists of these listed parts."""


def _models(names: Iterable[str]) -> dict[str, dict[str, list[str]]]:
    """Each GGUF model's files, and each file's parts."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in sorted(names, key=lambda name: (len(name), name)):
        if (whole := BYTE_SPLIT.sub("", name)).lower().endswith(".gguf"):
            parts = found[SHARD.sub("", whole)][whole]
            if whole not in parts:  # a whole file makes its splits needless
                parts.append(name)
    return found


def _published(key: str, files: dict[str, list[str]], locate: Locate) -> Source:
    name, level = levels.split_name(stem(key))
    for whole, parts in files.items():
        if (shard := SHARD.search(whole)) and int(shard[2]) != len(files):
            raise InputError(
                f"{key} has {int(shard[2])} shards, and only {listed(files)} can be found.\n"
                "Get the missing shards, or choose another level."
            )
        if parts != [whole] and len(parts) < 2:
            raise InputError(f"{parts[0]} is only one part of {whole}.\nPut the others beside it.")
    return Source(name, level, tuple(locate(whole, parts) for whole, parts in files.items()))


def source_among(
    where: str,
    names: Iterable[str],
    file: str | None,
    level: str | None,
    locate: Locate,
    options: WeightOptions,
) -> Source:
    """A published file of that level if there is one, else what the level can be made from."""
    names = list(names)
    models = _models(names)
    if file:
        wanted = SHARD.sub("", BYTE_SPLIT.sub("", file)).lower()
        if not (exact := next((key for key in models if key.lower() == wanted), None)):
            advice = nearest(file, models) or f"It has {listed(models) or 'no GGUF file'}."
            raise InputError(f"{where} has no file {file}.\n{advice}")
        family, own = levels.split_name(stem(exact))
        if level in (None, own):
            return _published(exact, models[exact], locate)
        models = {k: v for k, v in models.items() if levels.split_name(stem(k))[0] == family}
    by_level: dict[str | None, list[str]] = defaultdict(list)
    for key in models:
        if not any(word in key.lower() for word in ("mmproj", "imatrix.gguf")):
            by_level[levels.split_name(stem(key))[1]].append(key)

    def take(chosen: str | None) -> Source:
        if len(keys := by_level[chosen]) > 1:
            raise InputError(f"{where} has several such files: {listed(keys)}.\nName one of them.")
        return _published(keys[0], models[keys[0]], locate)

    has_checkpoint = "config.json" in names and any(n.endswith(".safetensors") for n in names)
    if level and level in by_level:
        return take(level)
    if not by_level or (has_checkpoint and not file):
        files = tuple(locate(name, [name]) for name in checkpoint_names(names, where))
        return Source(where.rpartition("/")[2], "F16", files, True).quantized(level, options)
    if level is None and (len(by_level) == 1 or levels.USUAL in by_level):
        return take(levels.USUAL if levels.USUAL in by_level else next(iter(by_level)))
    have = sorted(filter(None, by_level), key=levels.bits, reverse=True)
    if level and have and (have[0] in levels.UNQUANTIZED or options.requantize):
        return take("F16" if "F16" in have else have[0]).quantized(level, options)
    problem = f"has no {level}" if level else "has several levels"
    raise InputError(f"{where} {problem}.\nChoose from {listed(have or models)}.")
