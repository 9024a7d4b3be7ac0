"""Which quantization of a model should you run? BLEU with error bars, on your own machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gguf_bleu.errors import Error, InputError, RunError
from gguf_bleu.version import __version__

if TYPE_CHECKING:
    from gguf_bleu.api.comparing import compare
    from gguf_bleu.api.evaluating import evaluate
    from gguf_bleu.api.results import Result
    from gguf_bleu.api.scoring_files import score

__all__ = [
    "Error",
    "InputError",
    "Result",
    "RunError",
    "__version__",
    "compare",
    "evaluate",
    "score",
]

_LAZY = {
    "evaluate": "evaluating",
    "score": "scoring_files",
    "compare": "comparing",
    "Result": "results",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"gguf_bleu.api.{_LAZY[name]}"), name)
