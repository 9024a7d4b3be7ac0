"""What a reader must know to trust a result. Each is said only where it applies."""

import math
import re
from collections.abc import Iterator, Sequence

from msgspec import structs

from gguf_bleu.data.testset import TestSet
from gguf_bleu.errors import InputError
from gguf_bleu.results.result import Scored
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.runs.run import Run
from gguf_bleu.scoring import alignment, verdict
from gguf_bleu.text import counted, evenly, listed

_THINKING = re.compile(r"<think(ing)?>|\[THINK\]")
_TOKENIZED = re.compile(r"\w [.,]( |$)|@@ |▁|&apos; ?\w|@-@")
_COPIED = {"placeholder", "tag", "url"}
_SAMPLE = 1000
_TOKENIZED_SHARE = 0.4
_REPEATED_SHARE = 0.02
_FEW_DOCUMENTS = 30
_UNKNOWN_SHARE = 0.01
# What one worst-case output takes from the score of a fair baseline (20 BLEU), times the sentences.
_WORST_CASE_COSTS = {"bleu": 50, "chrf++": 45, "comet": 0.3}
# The sentences that it usually takes to show a good level within a margin of 1.
_USUALLY_NEEDED = {"bleu": 1000, "chrf++": 500, "comet": 1000 * 0.005**2}
_OWN_OUTPUT_BLEU = 80  # the same file gives a little less than 100 on other hardware


def usually_needed(scoring: Scoring) -> float:
    """The sentences for its margin. 0 for a metric whose spread is unknown."""
    name, margin = scoring.deciding.name, scoring.margin
    return max(_USUALLY_NEEDED.get(name, 0) / margin**2, _worst_case_cost(name) / margin)


def _worst_case_cost(metric: str) -> float:
    return _WORST_CASE_COSTS.get(metric, 0) * -math.log(verdict.RISK)


def cannot_be_ranked(unlike: Sequence[str], if_one_model: str = "") -> InputError:
    """`unlike` names what the runs differ in. `if_one_model` is what to do if only their names do."""
    further = (
        f" If they are one model, {if_one_model}." if if_one_model and "models" in unlike else ""
    )
    return InputError(
        "There are no references. Sampled ones favour whatever made them, so they cannot rank "
        f"different {' or '.join(unlike)}.\nGive references, or a metric that needs none, such as "
        f"--metric comet:Unbabel/wmt22-cometkiwi-da.{further}"
    )


def on_own_output(test_set: TestSet, runs: Sequence[Scored]) -> Iterator[str]:
    baseline, references = runs[0], test_set.references[0]
    if test_set.lacks_references or not runs[1:] or 2 * len(set(references)) < len(references):
        return
    if baseline.bleu.score > _OWN_OUTPUT_BLEU:
        yield (
            f"The references seem to be {baseline.label}'s own output, so the losses are far too "
            "large: every change of wording counts. Run eval or pick with --source alone, which "
            "samples fair references."
        )


def on_small_set(sentences: int, scoring: Scoring) -> str | None:
    """Before any translating: the bound allows for worst-case outputs that the sample has missed."""
    metric, margin = scoring.deciding, scoring.margin
    cost = _worst_case_cost(metric.name)
    if cost <= margin * sentences:
        return None
    return (
        f"With only {counted(sentences, 'sentence')}, nothing can be shown to be within a margin of "
        f"{margin:g} {metric.title}, unless the baseline is very weak. Even translations that equal "
        f"the baseline's need at least {float(f'{cost / margin:.2g}'):,.0f} sentences, or a --margin "
        f"above {float(f'{cost / sentences:.2g}'):g}."
    )


def missing_answers(translations: Sequence[str]) -> str | None:
    """What most of them are in place of an answer, if that is so."""
    empty = translations.count("")
    thinking = sum(bool(_THINKING.search(line)) for line in translations)
    if 2 * (empty + thinking) <= len(translations):
        return None
    return "think tags" if thinking > empty else "empty"


def other_prompt(prompt: str) -> str:
    return {"chat": "few-shot", "t5": "madlad", "madlad": "t5"}.get(prompt, "chat")


def on_outputs(runs: Sequence[Scored]) -> Iterator[str]:
    """A prompt is not at fault if the same model answers it at another level."""
    kinds = [missing_answers(run.translations) for run in runs]
    judged = list(zip(runs, kinds, strict=True))
    answered = {(run.model, run.prompt, run.shots) for run, kind in judged if not kind}
    for run, kind in judged:
        if kind and run.prompt is not None and (run.model, run.prompt, run.shots) not in answered:
            yield f"Most outputs of {run.label} are {kind}. Try --prompt {other_prompt(run.prompt)}."

    baseline = runs[0]
    copied = sum(not _COPIED.isdisjoint(checks) for checks in baseline.failed.values())
    if copied and (baseline.sampling or {}).get("repeat_penalty", 1) > 1:
        yield (
            f"{baseline.label} breaks a placeholder, tag or URL in {counted(copied, 'output')}. "
            "The penalty punishes copying them: try --preset greedy."
        )


def _is_tokenized(lines: Sequence[str]) -> bool:
    sample = evenly(lines, _SAMPLE)
    return sum(bool(_TOKENIZED.search(line)) for line in sample) > _TOKENIZED_SHARE * len(sample)


def on_text(test_set: TestSet, runs: Sequence[Scored]) -> Iterator[str]:
    texts = [("the sources", test_set.sources)]
    given = [] if test_set.lacks_references else test_set.references
    texts += [("the references", column) for column in given]
    texts += [(run.label, run.translations) for run in runs if not run.model]
    if names := dict.fromkeys(name for name, lines in texts if _is_tokenized(lines)):
        yield (
            f"The text of {listed(names)} looks pre-tokenized, so these scores do not compare with "
            "published ones. Detokenize it first."
        )
    for number, column in enumerate(test_set.references[1:], 2):
        if shift := alignment.find_shift(column, test_set.references[0]):
            yield (
                f"Reference {number} is out of step with the first from sentence {shift.line + 1:,} "
                "on, so these scores are too low. Make them match."
            )
    count, distinct, groups = len(test_set.groups), test_set.distinct, max(test_set.groups) + 1
    if groups < min(distinct, _FEW_DOCUMENTS):
        yield (
            f"The sentences come from only {groups} documents, and each is one piece of evidence. "
            "More documents give narrower bounds."
        )
    if count - distinct > _REPEATED_SHARE * count:
        yield (
            f"Only {distinct:,} of the {count:,} pairs are different. Intervals and p-values count "
            "the repeats of a pair as one piece of evidence."
        )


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
    if len({run.info.server or run.placements[-1].devices for run in runs}) > 1:
        yield (
            "These runs were made on different back ends or processors. That alone changes many "
            "translations, and widens the bounds."
        )


def on_runs(runs: Sequence[Run], labels: Sequence[str]) -> Iterator[str]:
    test_set = runs[0].test_set
    is_given = not test_set.lacks_references
    if is_given and (shift := alignment.find_shift(runs[0].translations, test_set.references[0])):
        yield (
            f"The sources and references of {test_set.name} are out of step from pair "
            f"{test_set.held_out + shift.line + 1:,} on, so these scores are too low. Make them match."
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
        info = run.info
        if info.general_kl is not None and info.stock_general_kl is not None:
            yield (
                f"On general text, {label} has a KL divergence of {info.general_kl:.3g}, against "
                f"{info.stock_general_kl:.3g} without tuning. Lower is better."
            )
        for placement in (placement for placement in run.placements if placement.after):
            yield (
                f"{label} changed its plan after {placement.after:,} sentences "
                f"({placement.reason}), so a fresh run may differ."
            )
