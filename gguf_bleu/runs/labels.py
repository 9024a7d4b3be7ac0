"""Short names that tell jobs, or stored runs, apart."""

from collections.abc import Sequence

from gguf_bleu.data.testset import TestSet
from gguf_bleu.runs.schema import RunInfo


def level_label(level: str, tuned_for: str | None) -> str:
    return f"{level} for {tuned_for}" if tuned_for else level


def _aspects(info: RunInfo) -> dict[str, str]:
    return {
        "model": info.model,
        "level": "(server)" if info.server else level_label(info.quant, info.tuned_for),
        "adapter": info.lora or "base",
        "cache": f"KV {info.kv_cache}",
        "shots": f"{info.shots}-shot",
        "preset": info.preset,
        "prompt": info.prompt,
    }


def pair_label(label: str, test_set: TestSet, pair_count: int) -> str:
    return f"{label} {test_set.pair}" if pair_count > 1 else label


def _with_details(names: list[str], details: Sequence[str | None], form: str) -> list[str]:
    """Only if those tell some of the names apart."""
    pairs = list(zip(names, details, strict=True))
    if len(set(names)) == len(set(pairs)):
        return names
    return [form.format(name=name, detail=detail) if detail else name for name, detail in pairs]


def full_labels(infos: Sequence[RunInfo]) -> list[str]:
    """Each has its model and level, even where they all have the same model."""
    return labels(infos, [f"#{n + 1}" for n in range(len(infos))], always=("model",))


def labels(infos: Sequence[RunInfo], spare: Sequence[str], always: Sequence[str] = ()) -> list[str]:
    """Name each by what sets it apart, and add its `spare` text if that is not enough."""
    every = list(map(_aspects, infos))
    shown = {aspect for aspect in every[0] if len({run[aspect] for run in every}) > 1}
    shown.update(always)
    if not shown or "model" in shown:
        shown |= {"model", "level"}
    names = [" ".join(text for key, text in run.items() if text and key in shown) for run in every]
    names = _with_details(names, [info.publisher for info in infos], "{detail} {name}")
    names = _with_details(names, [info.imatrix for info in infos], "{name} with {detail}")
    names = _with_details(names, [info.requantized_from for info in infos], "{name} from {detail}")
    return [
        f"{name} {extra}" if names.count(name) > 1 else name
        for name, extra in zip(names, spare, strict=True)
    ]
