"""Which of sacreBLEU's tokenizers suits a target language."""

from collections.abc import Sequence

from gguf_bleu.data.languages import Language
from gguf_bleu.text import evenly

_BY_SCRIPT = {
    "Hans": "zh",
    "Hant": "zh",
    "Jpan": "ja-mecab",
    "Kore": "ko-mecab",
    "Hang": "ko-mecab",
}
# Scripts with no spaces between words. Characters need no dictionary and no download.
_UNSPACED = ("Thai", "Laoo", "Khmr", "Mymr", "Tibt", "Lana", "Java", "Bali", "Yiii")


def _script(references: Sequence[str]) -> str:
    """The script that the references are mainly in, if it needs a tokenizer of its own."""
    sample = "".join(line[:200] for line in evenly(references, 200))
    if max(sample, default="") < "\u0e00":
        return ""
    import regex

    def share(*scripts: str) -> float:
        letters = "".join(rf"\p{{{script}}}" for script in scripts)
        return len(regex.findall(f"[{letters}]", sample)) / len(sample)

    if share("Hira", "Kana") > 0.1:
        return "Jpan"
    if share("Hani") > 0.2:
        return "Hans"
    return next((script for script in ("Hang", *_UNSPACED) if share(script) > 0.2), "")


def for_target(target: Language | None, references: Sequence[str]) -> str:
    script = target.written if target else _script(references)
    return "char" if script in _UNSPACED else _BY_SCRIPT.get(script, "13a")
