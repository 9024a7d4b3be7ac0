"""What the commands do. Each imports what it needs only when it runs, and prints nothing."""

from pathlib import Path

from gguf_bleu.report.verdict import worded
from gguf_bleu.results.result import Interrupted, Result
from gguf_bleu.settings import (
    CompareSettings,
    EvalSettings,
    PickSettings,
    PullSettings,
    ScoreSettings,
    UseSettings,
)
from gguf_bleu.settings.declaration import takes


@takes(EvalSettings)
def evaluate(settings: EvalSettings) -> Result:
    """Translate and score, as `gguf-bleu eval` does. Each argument is the option of its name.

    A job that fails is listed in `Result.failures`. If no job is left, its error is raised.
    `also_writes` are files that the caller means to write afterwards, such as a report. Like
    `output`, they are refused before any work if they would land on an input.
    """
    from gguf_bleu.experiment import evaluate

    return worded(evaluate.run(settings))


@takes(PickSettings)
def pick(settings: PickSettings) -> Result:
    """Find the file to run, as `gguf-bleu pick` does. Each argument is the option of its name.

    `model` is one model or a list of them. Without it, those on this machine are compared.
    Ctrl-C raises `Interrupted`, a `KeyboardInterrupt` whose `result` is what is known so far.
    """
    from gguf_bleu.experiment import pick

    try:
        return worded(pick.run(settings))
    except Interrupted as stop:
        stop.result = worded(stop.result)
        raise


@takes(ScoreSettings)
def score(settings: ScoreSettings) -> Result:
    """Score translations, given as files or as lists of sentences. The first is the baseline.

    `shots` pairs at the top of the test set have no translation: 5 with `data`, as in `evaluate`,
    and none with `reference`. `also_writes` is as in `evaluate`.
    """
    from gguf_bleu.results import of_files

    return worded(of_files.result(settings))


@takes(CompareSettings)
def compare(settings: CompareSettings) -> Result:
    """Compare stored runs, each given by id, unique prefix or file. The first is the baseline."""
    from gguf_bleu.results import of_store

    return worded(of_store.result(settings))


@takes(UseSettings)
def use(settings: UseSettings) -> str:
    """The commands, Modelfile or Python program that give a stored run's translations."""
    from gguf_bleu.report import programs
    from gguf_bleu.results.deployment import Deployment

    return programs.written(Deployment.of(settings), settings.with_)


@takes(PullSettings)
def pull(settings: PullSettings) -> list[Path]:
    """Get each model's GGUF file. Damaged files, or with `fresh` all, are checked against the Hub."""
    from gguf_bleu.experiment import pull

    return pull.run(settings)
