"""Runs that differ only in how many sentences they have. They share their whole blocks."""

from collections.abc import Iterator
from contextlib import suppress

from gguf_bleu.engine.work import BLOCK
from gguf_bleu.errors import InputError
from gguf_bleu.runs import codec, store
from gguf_bleu.runs.run import Run, series_of
from gguf_bleu.runs.schema import Record, SampledReference


def _relatives(run: Run) -> Iterator[Run]:
    series = run.series
    for path in store.paths():
        with suppress(InputError, OSError, *codec.UNREADABLE), path.open("rb") as file:
            head = codec.read_head(file.readline(), path.name)
            if head.id != run.id and series_of(head.spec) == series:
                yield codec.read(path)


def _shared_records(run: Run, relative: Run) -> list[Record]:
    # A server translates each sentence apart.
    block = relative.placements[-1].plan.block if relative.placements else 1
    count = min(run.count, relative.count) // block * block
    rows = [row for n, row in relative.rows.items() if n < count]
    if not rows or run.test_set.head(count).digest() != relative.test_set.head(count).digest():
        return []
    placements = [placement for placement in relative.placements if placement.after < len(rows)]
    likelihoods = [measured for n, measured in relative.likelihoods.items() if n < count]
    divergences = [
        d
        for by_sentence in relative.divergences.values()
        for d in by_sentence.values()
        if d.n < count
    ]
    # Samples are drawn again a block at a time, even on a server.
    whole_blocks = count // BLOCK * BLOCK
    references = [
        SampledReference(*each) for each in relative.sampled.items() if each[0] < whole_blocks
    ]
    return [*placements, *rows, *references, *likelihoods, *divergences, relative.cost]


def inheritance(run: Run) -> list[Record]:
    """What a new run can take over from the relative that has most to give."""
    return max((_shared_records(run, other) for other in _relatives(run)), key=len, default=[])
