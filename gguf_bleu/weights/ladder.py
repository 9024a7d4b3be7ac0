"""The levels at which one model can be had."""

from gguf_bleu.errors import Error, RunError
from gguf_bleu.weights import catalogue, levels
from gguf_bleu.weights.sources import Place, Source

USUAL = ("Q4_K_M", "Q8_0", "Q6_K", "Q5_K_M", "Q3_K_M", "Q2_K")
_DISTINCT = 1.1  # sizes that differ by less are not worth a download and a test each


def by_precision(sources: list[Source]) -> list[Source]:
    return sorted(sources, key=lambda source: source.bits, reverse=True)


def _one_unquantized(sources: list[Source]) -> list[Source]:
    whole = [source for source in sources if source.level in levels.UNQUANTIZED]
    whole.sort(key=lambda own: (own.checkpoint, levels.UNQUANTIZED.index(str(own.level))))
    return whole[:1] + [source for source in sources if source not in whole]


def available(place: Place) -> list[Source]:
    """Those that are published, and the common ones that can be made, from the most precise down."""
    found, errors = [], []
    for level in dict.fromkeys(
        [*place.published(), levels.USUAL, "F16", "BF16", *catalogue.LEVELS]
    ):
        try:
            found.append(place.source(level))
        except Error as error:
            errors.append(error)
    unreachable = next((error for error in errors if isinstance(error, RunError)), None)
    if not found or (unreachable and len(found) < 2):
        raise unreachable or errors[0]
    # One unquantized level that is made from another is the same model.
    found = [
        own
        for own in dict.fromkeys(found)
        if not (own.made_from and own.level in levels.UNQUANTIZED)
    ]
    return by_precision(_one_unquantized(found))


def everything(place: Place) -> list[Source]:
    """For `--quants all`: every published level or, if that is one at most, all that can be had."""
    if len(published := place.published()) > 1:
        return by_precision(list(map(place.source, published)))
    return available(place)


def thinned(sources: list[Source]) -> list[Source]:
    """The usual levels, and any published one whose size is well apart from all of those."""
    kept = [source for source in sources if source.level in USUAL]
    for source in sources:
        ratios = (source.size / other.size for other in kept)
        if not source.made_from and all(max(ratio, 1 / ratio) > _DISTINCT for ratio in ratios):
            kept.append(source)
    return by_precision(kept)
