"""What a reader must know to trust a result. Each is said only where it applies."""

import re
from collections.abc import Iterator, Sequence

from gguf_bleu.results.result import Scored, Sentences
from gguf_bleu.scoring import alignment
from gguf_bleu.text import listed

_THINKING = re.compile(r"<think(ing)?>|\[THINK\]")
_TOKENIZED = re.compile(r"\w [.,]( |$)|@@ |▁|&apos; ?\w|@-@")
_SAMPLE = 1000
_TOKENIZED_SHARE = 0.4
_REPEATED_SHARE = 0.02


def on_outputs(run: Scored) -> Iterator[str]:
    thinking = sum(bool(_THINKING.search(line)) for line in run.translations)
    if run.prompt is not None and 2 * (run.empty + thinking) > run.n:
        other = {"chat": "few-shot", "t5": "madlad", "madlad": "t5"}.get(run.prompt, "chat")
        what = "think tags" if thinking > run.empty else "empty"
        yield f"Most outputs of {run.label} are {what}. Try --prompt {other}."


def _is_tokenized(lines: Sequence[str]) -> bool:
    sample = lines[:: 1 + len(lines) // _SAMPLE]
    return sum(bool(_TOKENIZED.search(line)) for line in sample) > _TOKENIZED_SHARE * len(sample)


def on_text(test_set: Sentences, runs: Sequence[Scored], distinct: int) -> Iterator[str]:
    texts = [("the sources", test_set.sources or [])]
    texts += [("the references", column) for column in test_set.references]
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
    if (count := len(test_set.references[0])) - distinct > _REPEATED_SHARE * count:
        yield (
            f"Only {distinct:,} of the {count:,} pairs are different. Intervals and p-values count "
            "the repeats of a pair as one piece of evidence."
        )
