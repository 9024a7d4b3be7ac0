"""From the first line of each released format to today's. Their other records read as they are.

Format 3 only adds to format 2: runs on a server, and runs without references.
"""

from typing import Any

from gguf_bleu.engine import presets
from gguf_bleu.engine.sampling import Sampling


def _from_format_1(head: dict[str, Any]) -> dict[str, Any]:
    """It kept a preset's bare name, even if that was overridden."""
    about, sampling = head["about"], Sampling(**head["spec"]["sampling"])
    return head | {"about": about | {"preset": presets.name(about["preset"], sampling)}}


def current(head: dict[str, Any]) -> dict[str, Any]:
    return _from_format_1(head) if head["format"] == 1 else head
