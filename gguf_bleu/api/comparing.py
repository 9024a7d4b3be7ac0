"""`compare`."""

from dataclasses import replace

from gguf_bleu.api import arguments, outputs, summarizing
from gguf_bleu.api.arguments import Paths
from gguf_bleu.api.results import Result
from gguf_bleu.api.settings import Scoring
from gguf_bleu.errors import InputError
from gguf_bleu.runs import record, store
from gguf_bleu.runs.record import Run


def _difference(first: Run, second: Run) -> str:
    a, b = first.test_set, second.test_set
    if (a.first, len(a.sources)) != (b.first, len(b.sources)) or a.pair != b.pair:
        spans = (
            f"pairs {s.first + 1} to {s.first + len(s.sources)} of {s.name} {s.pair}"
            for s in (a, b)
        )
        return ", against ".join(spans)
    if len(a.references) != len(b.references):
        return f"{len(a.references)} against {len(b.references)} sets of references"
    columns = zip([a.sources, *a.references], [b.sources, *b.references], strict=True)
    k, ours, theirs = next((k, x, y) for k, (x, y) in enumerate(columns) if x != y)
    differing = [n for n, (x, y) in enumerate(zip(ours, theirs, strict=True)) if x != y]
    what = "references" if k else "sources"
    return f"{len(differing):,} {what} differ, first in pair {a.first + differing[0] + 1}"


@arguments.public
def compare(
    runs: Paths,
    *,
    tokenize: str | None = None,
    ter: bool = False,
    margin: float = 1.0,
    also_writes: Paths = (),
) -> Result:
    """Compare stored runs, each given by id, unique prefix or file. The first is the baseline."""
    scoring = Scoring(tokenize, ter, margin)
    files = [store.locate(str(name)) for name in arguments.paths(runs)]
    outputs.check(arguments.paths(also_writes), files)
    if not (loaded := list(map(record.read, files))):
        raise InputError("Give at least one run.\nList them: gguf-bleu runs")
    for run in loaded:
        if not run.usage:
            raise InputError(
                f"Run {run.spec.id} is partial: it has {len(run.rows):,} of "
                f"{len(run.test_set.sources):,} translations.\nRun its eval command again to finish it."
            )
        if run.spec.data != loaded[0].spec.data:
            raise InputError(
                f"Runs {loaded[0].spec.id} and {run.spec.id} are on different sentences: "
                f"{_difference(loaded[0], run)}.\nPut both into one eval command."
            )
    return replace(summarizing.from_runs(loaded, scoring), inputs=files)
