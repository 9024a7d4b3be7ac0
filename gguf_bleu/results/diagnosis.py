"""Whether a baseline translates at all and, if not, what is probably wrong."""

from collections.abc import Sequence
from itertools import repeat

from gguf_bleu.data.languages import Pair
from gguf_bleu.data.testset import TestSet
from gguf_bleu.results import caveats
from gguf_bleu.results.result import Scored
from gguf_bleu.text import evenly

LEAST_BLEU = 5.0
"""Copying the source, with its names and numbers, can score nearly this much."""
DOUBTFUL_BLEU = 10.0
_SAMPLE = 200
_NO_TRANSLATION = {"empty", "cut", "loop", "untranslated", "language"}
_RUNS_ON = 2  # times the references' length


def failure(run: Scored, test_set: TestSet, where: str) -> str:
    """As in `does not translate en-de (0.4 BLEU)`."""
    score = "" if test_set.lacks_references else f" ({run.bleu.score:.1f} BLEU)"
    return f"does not translate{where}{score}"


def _is_copy(translations: Sequence[str], test_set: TestSet) -> bool:
    references = repeat("") if test_set.lacks_references else test_set.references[0]
    rows = zip(translations, test_set.sources, references, strict=False)
    copies = sum(text == source != reference for text, source, reference in rows)
    return 2 * copies > len(translations)


def _wrong_form(translations: Sequence[str], test_set: TestSet) -> str | None:
    if kind := caveats.missing_answers(translations):
        return f"Most of its outputs are {kind}"
    references = test_set.references[0][: len(translations)]
    if sum(map(len, translations)) > _RUNS_ON * sum(map(len, references)):
        return "Its outputs run on"
    return None


def _wrong_language(translations: Sequence[str], pair: Pair, other_prompt: str) -> str | None:
    from gguf_bleu.data import identification

    sample = evenly(translations, _SAMPLE)
    if not (instead := identification.contradiction(sample, pair.target)):
        return None
    if identification.is_clearly_in(sample, pair.source):
        return f"It answers in {pair.source.name}, so the prompt is probably wrong. {other_prompt}"
    return (
        f"Its output {instead}, so it probably lacks the pair {pair}. "
        "Choose another --pair, or a model that knows it."
    )


def _without_references(run: Scored, test_set: TestSet, other_prompt: str) -> str | None:
    """Only the checks and the language identifier can tell."""
    if kind := caveats.missing_answers(run.translations):
        return f"Most of its outputs are {kind}, so the prompt is probably wrong. {other_prompt}"
    if fault := _wrong_language(run.translations, test_set.languages, other_prompt):
        return fault
    if 2 * sum(not _NO_TRANSLATION.isdisjoint(f) for f in run.failed.values()) > len(
        run.translations
    ):
        return (
            "Most of its outputs loop, run on or stay untranslated, so the model is too weak or "
            f"the prompt is wrong. {other_prompt}"
        )
    return None


def cause(run: Scored, test_set: TestSet) -> str | None:
    """None if it does translate. The run has been scored and checked."""
    translations, prompt = run.translations, run.prompt
    other = f"Try --prompt {caveats.other_prompt(prompt)}." if prompt else "Make it again."
    if _is_copy(translations, test_set):
        return f"It copies the source, so the prompt is probably wrong. {other}"
    if test_set.lacks_references:
        return _without_references(run, test_set, other)
    if (bleu := run.bleu.score) >= DOUBTFUL_BLEU:
        return None
    if fault := _wrong_form(translations, test_set):
        return f"{fault}, so the prompt is probably wrong. {other}"
    pair = test_set.languages if test_set.pair else None
    if pair and (fault := _wrong_language(translations, pair, other)):
        return fault
    if bleu >= LEAST_BLEU:
        return None
    return (
        "The model is probably too weak for this pair: choose a stronger one. If its "
        "translations read well, check that the references belong to the sources."
    )
