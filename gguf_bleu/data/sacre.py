"""sacreBLEU's own test sets, which it downloads from their publishers."""

import logging
from pathlib import Path

from gguf_bleu.data.files import DataFile
from gguf_bleu.data.languages import Pair
from gguf_bleu.data.testset import Table, collect
from gguf_bleu.errors import InputError, RunError
from gguf_bleu.text import listed

PREFIX = "sacrebleu:"


def names() -> list[str]:
    from sacrebleu.dataset import DATASETS

    return list(DATASETS)


def read(name: str, pair: Pair) -> Table:
    from sacrebleu.dataset import DATASETS

    if name not in DATASETS:
        raise InputError(f"sacreBLEU has no test set {name}.\nIt has {listed(DATASETS)}.")
    dataset, key = DATASETS[name], f"{pair.source.base}-{pair.target.base}"
    if key not in dataset.langpairs:
        raise InputError(f"{name} has no {key}.\nGive --pair: {listed(dataset.langpairs)}.")
    logging.getLogger("sacrebleu").setLevel(logging.CRITICAL)
    try:
        paths = [Path(p) for p in (dataset.get_source_file(key), *dataset.get_reference_files(key))]
        fields = dict(zip(dataset.fieldnames(key), dataset.get_files(key), strict=False))
    except OSError, SystemExit:  # it exits on a bad checksum
        raise RunError(
            f"sacreBLEU could not download {name}.\nCheck the connection, or use --data sample."
        ) from None
    # These files are not the user's to mend, so a pair with a blank side is left out.
    read = [*paths, Path(fields["docid"])] if "docid" in fields else paths
    rows = enumerate(zip(*(DataFile(path).lines for path in read), strict=True), 1)
    whole = ((n, row) for n, row in rows if all(map(str.strip, row[: len(paths)])))
    return collect(whole, list(map(str, paths)), "line")
