"""The levels at which one model can be had."""

from gguf_bleu.errors import Error, RunError
from gguf_bleu.weights import catalogue, levels
from gguf_bleu.weights.candidates import Candidate, Place

USUAL = ("Q4_K_M", "Q8_0", "Q6_K", "Q5_K_M", "Q3_K_M", "Q2_K")
_DISTINCT = 1.1  # sizes that differ by less are not worth a download and a test each


def by_precision(candidates: list[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: candidate.bits, reverse=True)


def _one_unquantized(candidates: list[Candidate]) -> list[Candidate]:
    whole = [candidate for candidate in candidates if candidate.level in levels.UNQUANTIZED]
    whole.sort(key=lambda other: (other.checkpoint, levels.UNQUANTIZED.index(str(other.level))))
    return whole[:1] + [candidate for candidate in candidates if candidate not in whole]


def available(place: Place) -> list[Candidate]:
    """Those that are published, and the common ones that can be made, from the most precise down."""
    found, errors = [], []
    for level in dict.fromkeys(
        [*place.published(), levels.USUAL, "F16", "BF16", *catalogue.LEVELS]
    ):
        try:
            found.append(place.candidate(level))
        except Error as error:
            errors.append(error)
    unreachable = next((error for error in errors if isinstance(error, RunError)), None)
    if not found or (unreachable and len(found) < 2):
        raise unreachable or errors[0]
    # One unquantized level that is made from another is the same model.
    found = [
        candidate
        for candidate in dict.fromkeys(found)
        if not (candidate.made_from and candidate.level in levels.UNQUANTIZED)
    ]
    return by_precision(_one_unquantized(found))


def everything(place: Place) -> list[Candidate]:
    """For `--quants all`: every published level or, if that is one at most, all that can be had."""
    if len(published := place.published()) > 1:
        return by_precision(list(map(place.candidate, published)))
    return available(place)


def nearest_to_usual(candidates: list[Candidate]) -> Candidate | None:
    usual = levels.bits(levels.USUAL)
    return min(candidates, key=lambda candidate: abs(candidate.bits - usual), default=None)


def thinned(candidates: list[Candidate], *tried: Candidate) -> list[Candidate]:
    """The usual levels, and any published one whose size is well apart from those and the `tried`."""
    kept = [candidate for candidate in candidates if candidate.level in USUAL]
    for candidate in candidates:
        ratios = (candidate.size / other.size for other in (*kept, *tried))
        if not candidate.made_from and all(max(ratio, 1 / ratio) > _DISTINCT for ratio in ratios):
            kept.append(candidate)
    return by_precision(kept)
