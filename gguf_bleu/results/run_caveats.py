"""What a reader must know of stored runs, beyond what their translations show."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from gguf_bleu.runs.run import Run
from gguf_bleu.scoring import alignment
from gguf_bleu.text import listed

_UNKNOWN_SHARE = 0.01


def conditions(run: Run) -> dict[str, object]:
    """All but the model that bears on a score, by content."""
    spec = run.spec
    return {
        "prompts": spec.prompt,
        "adapters": spec.lora,
        "caches": spec.kv_cache,
        "samplers": spec.sampling,
        "token limits": spec.max_tokens,
    }


def _is_variant(run: Run, other: Run) -> bool:
    """The same model under settings with other names, so plainly meant to differ."""
    names = [
        (r.info.prompt, r.info.shots, r.info.lora, r.info.preset, r.info.kv_cache)
        for r in (run, other)
    ]
    return run.spec.model == other.spec.model and names[0] != names[1]


def on_conditions(runs: Sequence[Run], labels: Sequence[str]) -> Iterator[str]:
    for what, value in conditions(runs[0]).items():
        others = [
            label
            for run, label in zip(runs, labels, strict=True)
            if conditions(run)[what] != value and not _is_variant(run, runs[0])
        ]
        if others:
            yield (
                f"The {what} differ between {labels[0]} and {listed(others)}, so the difference is "
                "not the model's alone, and no recommendation rests on it."
            )


def on_back_ends(runs: Sequence[Run]) -> Iterator[str]:
    if len({run.placements[-1].devices for run in runs}) > 1:
        yield (
            "These runs were made on different back ends or processors. That alone changes many "
            "translations, and widens the bounds."
        )


def on_runs(runs: Sequence[Run], labels: Sequence[str]) -> Iterator[str]:
    test_set = runs[0].test_set
    if shift := alignment.find_shift(runs[0].translations, test_set.references[0]):
        yield (
            f"The sources and references of {test_set.name} are out of step from pair "
            f"{test_set.first + shift.line + 1:,} on, so these scores are too low. Make them match."
        )
    said = set()
    for run, label in zip(runs, labels, strict=True):
        shares = structs.asdict(run.unknown_letters) if run.unknown_letters else {}
        for side, share in shares.items():
            if share > _UNKNOWN_SHARE and (run.info.model, side) not in said:
                said.add((run.info.model, side))
                effect = "They reach it as <unk>" if side == "sources" else "It cannot write them"
                yield (
                    f"The vocabulary of {run.info.model} cannot spell {share:.0%} of the letters "
                    f"in the {side}. {effect}: choose a model for this language."
                )
        for placement in (placement for placement in run.placements if placement.after):
            yield (
                f"{label} changed its plan after {placement.after:,} sentences "
                f"({placement.reason}), so a fresh run may differ."
            )
