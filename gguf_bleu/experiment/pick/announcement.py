"""What a search across models says before it downloads anything."""

from collections.abc import Iterator, Mapping, Sequence

from gguf_bleu.experiment.pick.model_levels import ModelLevels
from gguf_bleu.results.verdict import MemoryBudget
from gguf_bleu.text import listed, size
from gguf_bleu.weights.candidates import Candidate
from gguf_bleu.weights.requirements import download_size


def _with_download(name: str, candidate: Candidate) -> str:
    count = download_size([candidate])
    return f"{name} ({size(count)})" if count else name


def _level(candidate: Candidate) -> str:
    name = str(candidate.level)
    return name if candidate.is_made else _with_download(name, candidate)


def _levels(model: ModelLevels, first: Candidate, *others: Candidate) -> str:
    if first.server:
        return "on a server"
    if first.checkpoint and not model.shape(first):
        return f"{_with_download('its checkpoint', first)}, to make levels from"
    then = f", and then perhaps {listed(map(_level, others))}" if others else ""
    return _level(first) + then


def lines(
    planned: Mapping[ModelLevels, Sequence[Candidate]], memory: MemoryBudget
) -> Iterator[str]:
    """`planned` has the levels that each model may be tried at, the first one first."""
    yield f"Comparing the models that fit {memory}:"
    for model, levels in planned.items():
        yield f"  {model.name}: {_levels(model, *levels)}"
    least = download_size(levels[0] for levels in planned.values())
    most = download_size(level for levels in planned.values() for level in levels)
    if most:
        at_most = f" to begin with, and at most {size(most)}" if most > least else ""
        yield f"That means downloading {size(least)}{at_most}."
