"""Test sets with a short name."""

from dataclasses import dataclass

from gguf_bleu.data.languages import Pair
from gguf_bleu.data.testset import References


@dataclass(frozen=True)
class Known:
    id: str
    split: str
    kind: References = "human"


DEFAULT = "mlqe"
MLQE = Known("wmt/wmt20_mlqe_task1", "test", "machine")
WMT24PP = Known("google/wmt24pp", "train")
FLORES = Known("openlanguagedata/flores_plus", "devtest")
SETS = {
    "mlqe": MLQE,
    "wmt14": Known("wmt/wmt14", "test"),
    "wmt16": Known("wmt/wmt16", "test"),
    "wmt19": Known("wmt/wmt19", "validation"),  # it has no test split on the Hub
    "wmt24++": WMT24PP,
    "wmt24pp": WMT24PP,
    "flores+": FLORES,
    "flores": FLORES,
}
# MLQE's test splits by the digest of their sentences, so that a local copy is treated like the
# original. The first is the article's.
MLQE_DIGESTS = {
    "227abec959ec5820": "en-de",
    "0b8989af6c8dbb6b": "en-zh",
    "156aca6dd972a460": "et-en",
    "2c229fa10146445f": "ne-en",
    "ed3f97d485cebcb7": "ro-en",
    "5fc2b81f1dd79b74": "ru-en",
    "177afdfcec91dadd": "si-en",
}
_WITH_ENGLISH = {"wmt14": "cs de fr hi ru", "wmt16": "fi ro tr", "wmt19": "gu kk lt zh"}


def largest_for(pair: Pair) -> str:
    """The set with human references that has most sentences for this pair."""
    others = {pair.source.base, pair.target.base} - {"en"}
    if len(others) != 1:
        return "flores+"
    return next(
        (name for name, codes in _WITH_ENGLISH.items() if others <= {*codes.split()}), "wmt24++"
    )
