"""Quantization levels."""

import re

from gguf_bleu.errors import InputError
from gguf_bleu.text import listed, nearest

BITS = {
    "F32": 32, "BF16": 16, "F16": 16, "Q8_0": 8.5, "Q6_K": 6.56, "Q5_1": 6.0, "Q5_K_M": 5.68,
    "Q5_K_S": 5.53, "Q5_0": 5.52, "Q4_1": 5.03, "Q4_K_M": 4.84, "Q4_K_S": 4.58, "IQ4_NL": 4.56,
    "Q4_0": 4.54, "IQ4_XS": 4.32, "Q3_K_L": 4.27, "Q3_K_M": 3.91, "IQ3_M": 3.7, "IQ3_S": 3.52,
    "Q3_K_S": 3.5, "IQ3_XS": 3.32, "IQ3_XXS": 3.07, "Q2_K": 3.0, "IQ2_M": 2.8, "Q2_K_S": 2.75,
    "IQ2_S": 2.6, "IQ2_XS": 2.42, "IQ2_XXS": 2.2, "IQ1_M": 1.96, "IQ1_S": 1.81,
}  # fmt: skip
"""The levels that can be made, with typical bits a weight for ordering them and estimating sizes."""
UNQUANTIZED = ("F16", "BF16", "F32")
IGNORE_IMATRIX = (*UNQUANTIZED, "Q8_0")
USUAL = "Q4_K_M"
TUNING_ORIGIN = "Q8_0"
"""The only quantized level that others are tuned from."""
_NEED_IMATRIX = ("IQ1", "IQ2", "IQ3_XXS", "IQ3_XS", "Q2_K_S")
ALL = "all"
_TUNED = "tuned-"
# Publishers have names of their own too, such as UD-Q4_K_XL. A listing finds those of other shapes.
_TYPE = r"[ITP]?Q\d(?:_(?:\d|[A-Z]{1,3}\d?))+|BF16|FP?16|FP?32|(?:[A-Z]{2})?FP[3468](?:_MOE)?"
_IN_NAME = re.compile(
    rf"(?:^|[._-])((?:(?:UD|i\d)[.-]|(?<=\.){_TUNED})?(?:{_TYPE}))(?=$|[.-])", re.I
)
_HAS_TYPE = re.compile(rf"(?:^|[._-])({_TYPE})(?=$|[.-])", re.I)


def canonical(level: str) -> str:
    """In capitals, but for `tuned` and the i of i1. A name with no known type in it stays as it is."""
    if not re.fullmatch(r"\w[\w.+-]{0,60}", level := level.strip()):
        raise unknown(level)
    if not _HAS_TYPE.search(level):
        return ALL if level.lower() == ALL else level
    capitals = re.sub(r"\bFP(?=16|32)", "F", level.upper())
    return re.sub(r"^I(\d)[.-]", r"i\1-", re.sub(r"^TUNED[._-]", _TUNED, capitals))


def tuned(level: str) -> str:
    return _TUNED + stock(level)


def is_tuned(level: str | None) -> bool:
    return str(level).startswith(_TUNED)


def stock(level: str) -> str:
    """The Q3_K_M of tuned-Q3_K_M."""
    return level.removeprefix(_TUNED)


def type_in(level: str) -> str | None:
    """The Q4_K_M of UD-Q4_K_M."""
    return canonical(found[-1]) if (found := _HAS_TYPE.findall(level)) else None


def is_publishers_own(level: str | None) -> bool:
    """Such as UD-Q4_K_XL. Only a file's name can state that, so it counts for more than the header."""
    return bool(level) and stock(str(level)) not in BITS


def unknown(level: str) -> InputError:
    advice = nearest(level, BITS) or f"The levels are {listed(BITS, len(BITS))}."
    return InputError(f"{level!r} is not a quantization level of llama.cpp.\n{advice}")


def split_name(stem: str) -> tuple[str, str | None]:
    """`llama-2-7b.Q4_K_M` gives the model's name and the level."""
    if not (matches := list(_IN_NAME.finditer(stem))):
        return stem, None
    last = matches[-1]
    return stem[: last.start()] + stem[last.end() :] or stem, canonical(last[1])


def bits(level: str) -> float:
    """The usual level's, if the name tells nothing."""
    kind = type_in(level) or USUAL
    return BITS.get(kind) or next(float(c) + 0.9 for c in kind if c.isdigit())


def file_type(level: str) -> int:
    """llama.cpp's number for it."""
    from gguf import LlamaFileType

    return int(LlamaFileType["ALL_F32" if level == "F32" else f"MOSTLY_{stock(level)}"])


def of_file_type(number: object) -> str | None:
    from gguf import LlamaFileType

    known = (kind.name for kind in LlamaFileType if kind == number and kind != kind.GUESSED)
    return next((name.partition("_")[2] for name in known), None)


def needs_imatrix(level: str) -> bool:
    return stock(level).startswith(_NEED_IMATRIX)


def main_type(level: str | None) -> str:
    """The tensor type of most of its weights. Empty if its name does not tell."""
    usual = re.search(r"Q[2-6]_K|Q[458]_[01]|IQ4_(XS|NL)|B?F16|F32", level or "")
    return usual[0] if usual else ""


def check_makeable(level: str) -> None:
    if stock(level) not in BITS:
        raise unknown(stock(level))
    if is_tuned(level) and stock(level) in IGNORE_IMATRIX:
        raise InputError(
            f"{stock(level)} loses too little to be worth tuning.\nUse {stock(level)} as it is."
        )


def can_make(level: str, origin: str | None) -> bool:
    """Without `--requantize`. Tuning gains far more than is lost by starting from Q8_0."""
    return origin in UNQUANTIZED or (is_tuned(level) and origin == TUNING_ORIGIN)
