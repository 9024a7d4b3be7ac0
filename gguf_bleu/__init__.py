"""Which quantization of a model should you run? BLEU with error bars, on your own machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gguf_bleu.errors import Error, InputError, RunError
from gguf_bleu.version import __version__

if TYPE_CHECKING:
    from gguf_bleu.api import compare, evaluate, score
    from gguf_bleu.results.result import Result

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


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("gguf_bleu.api"), name)
