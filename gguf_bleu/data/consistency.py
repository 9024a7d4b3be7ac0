"""Refusing a test set that clearly contradicts its pair. Its scores would look fine, and be wrong."""

from collections.abc import Sequence
from dataclasses import replace

from gguf_bleu import storage
from gguf_bleu.data.languages import Language, Pair
from gguf_bleu.data.sides import Side
from gguf_bleu.errors import InputError
from gguf_bleu.text import evenly

_NEARLY_ALL = 0.9
_SAMPLE = 200


def _refusal(problem: str, advice: str) -> InputError:
    return InputError(f"{problem}.\n{advice}, or add --force if it is right as it is.")


def _check_language(side: Side, language: Language, pair: Pair, role: str) -> None:
    from gguf_bleu.data import identification

    expected = f"With the pair {pair}, the {role} is {language.name}, but"
    is_other = side.language and side.language.family != language.family
    if side.language and is_other and not identification.is_clearly_in(side.lines, language):
        is_swapped = side.language.family in (pair.source.family, pair.target.family)
        advice = (
            "Swap the source and the reference, correct --pair" if is_swapped else "Correct --pair"
        )
        problem = f"{expected} by its name {side.where} is {side.language.name}"
        raise _refusal(problem, advice)
    if instead := identification.contradiction(side.lines, language):
        raise _refusal(f"{expected} {side.where} {instead}", "Correct --pair or the files")


def _check_translated(source: Side, reference: Side) -> None:
    rows = [row for row in zip(source.lines, reference.lines, strict=True) if any(row)]
    if sum(a == b for a, b in rows) > _NEARLY_ALL * len(rows):
        problem = f"{reference.where} has the same sentences as the source"
        raise _refusal(problem, "Give their translations as the reference")


def check(pair: Pair | None, source: Side | None, references: Sequence[Side]) -> None:
    if source and not (pair and pair.source.family == pair.target.family):
        for reference in references:
            _check_translated(source, reference)
    if not pair:
        return
    roles = [(source, pair.source, "source")] if source else []
    roles += [(reference, pair.target, "reference") for reference in references]
    for side, language, role in roles:
        sample = replace(side, lines=evenly(side.lines, _SAMPLE))
        # Loading the identifier takes longer than all the rest of a stored result.
        key = [str(language), str(side.language), sample.lines]
        if not storage.recall("languages", key):
            _check_language(sample, language, pair, role)
            storage.remember("languages", key, True)
