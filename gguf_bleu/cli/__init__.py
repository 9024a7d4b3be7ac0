"""The `gguf-bleu` command. Each subcommand imports what it needs only when it runs."""

import atexit
import gc
import io
import os
import signal
import sys
from typing import Any, NoReturn

import click

from gguf_bleu import __version__
from gguf_bleu.cli import evaluate, machine, pick, runs, scores, use
from gguf_bleu.errors import Error, RunError
from gguf_bleu.text import printable


class _Terminated(KeyboardInterrupt):
    pass


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


def _leave(message: str, status: int) -> NoReturn:
    click.echo(printable(message), err=True)
    sys.exit(status)


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        previous = signal.signal(signal.SIGTERM, _terminate)
        try:
            return super().invoke(ctx)
        except Error as error:
            _leave(f"Error: {error}", error.exit_status)
        except KeyboardInterrupt as stop:
            status = 143 if isinstance(stop, _Terminated) else 130
            _leave("Stopped. Finished work is kept: run the same command again to go on.", status)
        except BrokenPipeError:
            # Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)
        except OSError as error:
            _leave(f"Error: {RunError.of(error)}", 1)
        finally:
            signal.signal(signal.SIGTERM, previous)


@click.group(
    cls=_Group,
    commands=[
        pick.pick, evaluate.evaluate, scores.score, scores.compare, scores.report,
        use.use, runs.runs, machine.pull, machine.models, machine.doctor,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)  # fmt: skip
@click.version_option(__version__, prog_name="gguf-bleu")
def main() -> None:
    """Which GGUF file should you run? BLEU with error bars, on your own machine.

    \b
    Examples:
      gguf-bleu pick llama-2-7b
      gguf-bleu eval llama-2-7b --quants Q8_0,Q4_K_M,Q2_K --limit 200
    """
    # Resampling gains nothing from BLAS threads, which spin on the cores that llama.cpp needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Collecting garbage among the imports, and again at exit, is a tenth of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
