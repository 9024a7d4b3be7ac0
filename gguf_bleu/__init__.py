"""Which GGUF file should you run? BLEU with error bars, on your own machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gguf_bleu.errors import Error, InputError, RunError
from gguf_bleu.version import __version__

if TYPE_CHECKING:
    from gguf_bleu.api import compare, evaluate, pick, score, use
    from gguf_bleu.results.result import Interrupted, Result

__all__ = [
    "Error",
    "InputError",
    "Interrupted",
    "Result",
    "RunError",
    "__version__",
    "compare",
    "evaluate",
    "pick",
    "score",
    "use",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "results.result" if name[0].isupper() else "api"
    return getattr(import_module(f"gguf_bleu.{module}"), name)
