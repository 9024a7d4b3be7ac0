"""The languages that a file's name tells."""

import re
from pathlib import Path

from gguf_bleu.data.languages import Language, Pair

_ENDINGS = re.compile(r"(\.(gz|txt|sgml?|xml|jsonl|parquet|dev|devtest))+$", re.I)
# As a file's ending, none of these means the language that has that code.
_NOT_LANGUAGES = ("mt", "src", "new", "bak", "bin", "tok", "in", "sh")


def language(path: Path) -> Language | None:
    """As in `test.de`, NTREX's `newstest2019-ref.deu.txt` and FLORES's `deu_Latn.devtest`."""
    start, _, code = _ENDINGS.sub("", path.name).rpartition(".")
    is_certain = start.startswith("newstest") and path.suffix == ".txt" and code != "src"
    if code.lower() in _NOT_LANGUAGES and not is_certain:
        return None
    return Language.parse(code, is_certain and code not in ("ref", "hyp", "out"))


def pair(path: Path) -> Pair | None:
    """As in `test.en-fr.tsv`."""
    found = [pair for word in path.stem.split(".") for pair in Pair.readings(word)]
    return found[0] if len(found) == 1 else None
