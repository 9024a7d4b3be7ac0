"""Where a run is made."""

import platform
from dataclasses import asdict
from typing import Any

from gguf_bleu.engine import builds
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.machine import Machine, Share, device_settings
from gguf_bleu.engine.processor import processor_name
from gguf_bleu.version import __version__

_ENGINE = 3  # raise it with any change that can alter the translations of a recipe and a plan


def this_machine(share: Share | None = None) -> Machine:
    with Worker() as worker:
        return worker.machine(share)


def fingerprint() -> dict[str, Any]:
    """What can alter translations, as far as that is known without starting llama.cpp."""
    return {
        "version": _ENGINE,
        "llama.cpp": builds.REQUIREMENT,
        "libraries": builds.libraries(),
        "processor": processor_name(),
        "devices": device_settings(),
    }


def release() -> str:
    """Machines that work on one run must have the same."""
    return f"gguf-bleu {__version__} with engine {_ENGINE}"


def versions() -> dict[str, str]:
    from importlib.metadata import version

    packages = {name: version(name) for name in ("llama-cpp-python", "sacrebleu", "numpy")}
    return packages | {"gguf-bleu": __version__, "python": platform.python_version()}


def hardware(machine: Machine) -> dict[str, Any]:
    return asdict(machine) | {"processor": processor_name(), "system": platform.platform()}
