"""COMET, by Unbabel's own package in a process and an environment of its own."""

import json
import sqlite3
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gguf_bleu import storage, tools
from gguf_bleu.errors import RunError
from gguf_bleu.events import Listener, Stage
from gguf_bleu.scoring.by_sentence import SentenceMetric, Triple

DEFAULT_MODEL = "Unbabel/wmt22-comet-da"
MARGIN = 0.005
_VERSION = "2.2.7"
# It needs pkg_resources, and numpy 1, which has no wheels for a later Python.
TOOL = tools.Tool("COMET", (f"unbabel-comet=={_VERSION}", "setuptools<81"), True, ">=3.11,<3.13")
_AT_ONCE = 256  # all that a kill can lose
_TRIAL = ("The boat leaves.", "Das Boot legt ab.", "Das Schiff legt ab.")


class Checkpoint(NamedTuple):
    weights: Path
    encoders: Path
    """COMET loads its encoder's tokenizer by name. Run in this folder, it finds that without the Hub."""


class _Scorer:
    """The running program. It ends when its input does."""

    def __init__(self, checkpoint: Checkpoint, emit: Listener, held: ExitStack) -> None:
        program = Path(__file__).with_name("comet_program.py")
        command = [*TOOL.python(emit), str(program), str(checkpoint.weights.absolute())]
        emit(Stage("load", "COMET"))
        self._log = held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        pipe, folder = subprocess.PIPE, checkpoint.encoders
        self._process = held.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log, cwd=folder)
        )
        held.callback(self._process.kill)

    def score(self, triples: list[Triple]) -> list[float]:
        assert self._process.stdin
        with suppress(OSError):  # the reply tells why
            self._process.stdin.write(json.dumps(triples).encode() + b"\n")
            self._process.stdin.flush()
        return self._reply()

    def _reply(self) -> list[float]:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return list(json.loads(line))
        was_killed = self._process.wait() < 0
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        cause = (
            "it was killed, probably for lack of memory" if was_killed else tools.last_error(log)
        )
        raise RunError(
            f"COMET failed: {cause}\nPut that right, and run the same command again: finished work is kept."
        )


def _open_scores(model: str) -> sqlite3.Connection:
    """Those of every sentence that this model has seen."""
    path = storage.home() / "cache" / "comet" / f"{model}.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    scores = sqlite3.connect(path, timeout=60)
    scores.execute("CREATE TABLE IF NOT EXISTS scores (triple TEXT PRIMARY KEY, score REAL)")
    return scores


class Comet(SentenceMetric):
    name, title, decimals, is_model = "comet", "COMET", 4, True

    def __init__(
        self, model: str, find_checkpoint: Callable[[], Checkpoint], emit: Listener
    ) -> None:
        super().__init__()
        self.model = model
        self.signature = f"model:{model}|version:{_VERSION}"
        self._find_checkpoint, self._emit = find_checkpoint, emit
        self._held = ExitStack()
        self._scorer: _Scorer | None = None

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        return self._find_checkpoint()

    @cached_property
    def _digest(self) -> str:
        return storage.digest([_VERSION, storage.sha256(self._checkpoint.weights, self._emit)])[:16]

    def _running(self) -> _Scorer:
        self._scorer = self._scorer or _Scorer(self._checkpoint, self._emit, self._held)
        return self._scorer

    def prepare(self) -> None:
        try:
            storage.cached("comet", self._digest, lambda: self._running().score([_TRIAL]))
        finally:
            self.release()

    def release(self) -> None:
        with suppress(BrokenPipeError):
            self._held.close()
        self._scorer = None

    def score_each(self, triples: list[Triple]) -> list[float]:
        try:
            with closing(_open_scores(self._digest)) as scores:
                return self._through(scores, triples)
        except sqlite3.Error as error:
            raise RunError(
                f"COMET's scores cannot be kept: {error}.\n"
                f"Make room in {storage.home() / 'cache' / 'comet'}, or delete that folder."
            ) from None

    def _through(self, scores: sqlite3.Connection, triples: list[Triple]) -> list[float]:
        keys = {triple: storage.digest(triple)[:32] for triple in triples}

        def stored(triple: Triple) -> list[float]:
            rows = scores.execute("SELECT score FROM scores WHERE triple = ?", [keys[triple]])
            return [score for (score,) in rows]

        # In this order, batches are of even length, and a source is embedded once for all systems.
        new = sorted(
            (other for other in triples if not stored(other)), key=lambda t: (len(t[0]), t)
        )
        for start in range(0, len(new), _AT_ONCE):
            scorer, part = self._running(), new[start : start + _AT_ONCE]
            self._emit(Stage("score", "with COMET", start / len(new)))
            rows = zip(map(keys.get, part), scorer.score(part), strict=True)
            with scores:
                scores.executemany("INSERT OR REPLACE INTO scores VALUES (?, ?)", rows)
        return [stored(triple)[0] for triple in triples]
