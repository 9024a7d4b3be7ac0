"""Folders of levels whose answers are scripted, and a test set for them."""

import os
from pathlib import Path

from gguf_bleu.weights import levels
from tests.support import random_models

GOOD = " Das Boot legt heute früh ab."
SOURCES = [f"Boat {n} leaves." for n in range(902)]


def ladder(folder, answers, metadata=None, name="m", **options):
    folder.mkdir()
    for level, answer in answers.items():
        usual = {"general.file_type": levels.file_type(level)}
        path = folder / f"{name}.{level}.gguf"
        random_models.build_scripted(path, [answer], metadata=usual | (metadata or {}), **options)
        # Zeros at its end give it a size that suits its level.
        os.truncate(path, path.stat().st_size + int(levels.bits(level) * 1e6))
    return folder


def write_set():
    """Gives the options that name it."""
    Path("set.tsv").write_text("en\tde\n" + "".join(f"{s}\t{GOOD}\n" for s in SOURCES), "utf-8")
    return "--data", "set.tsv"
