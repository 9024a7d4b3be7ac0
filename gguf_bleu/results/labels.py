"""Short names that tell the cells of a grid, or stored runs, apart."""

from collections.abc import Sequence

from gguf_bleu.data.testset import TestSet
from gguf_bleu.runs.schema import RunInfo


def _aspects(info: RunInfo) -> dict[str, str]:
    return {
        "model": info.model,
        "level": info.quant,
        "adapter": info.lora or "base",
        "cache": f"KV {info.kv_cache}",
        "shots": f"{info.shots}-shot",
        "preset": info.preset,
        "prompt": info.prompt,
    }


def pair_label(label: str, test_set: TestSet, pair_count: int) -> str:
    return f"{label} {test_set.pair}" if pair_count > 1 else label


def labels(infos: Sequence[RunInfo], spare: Sequence[str]) -> list[str]:
    """Name each by what sets it apart, and add its `spare` text if that is not enough."""
    every = list(map(_aspects, infos))
    shown = {aspect for aspect in every[0] if len({own[aspect] for own in every}) > 1}
    if not shown or "model" in shown:
        shown |= {"model", "level"}
    names = [" ".join(text for key, text in own.items() if text and key in shown) for own in every]
    publishers = [info.publisher for info in infos]
    if len(set(names)) < len(set(zip(names, publishers, strict=True))):
        names = [f"{own or ''} {name}".strip() for own, name in zip(publishers, names, strict=True)]
    return [
        f"{name} {extra}" if names.count(name) > 1 else name
        for name, extra in zip(names, spare, strict=True)
    ]
