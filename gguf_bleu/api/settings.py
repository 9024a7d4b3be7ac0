"""Presets, and the ranges of options."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TypeVar

from gguf_bleu.engine.work import Sampling
from gguf_bleu.errors import InputError
from gguf_bleu.text import listed

T = TypeVar("T")
PRESETS = {
    "llama-precise": Sampling(temperature=0.7, top_k=40, top_p=0.1, repeat_penalty=1.18),
    "greedy": Sampling(temperature=0.0, top_k=0, top_p=1.0, repeat_penalty=1.0),
}
ARTICLE_SHOTS = 5
ARTICLE_TOKENS = 100
MAX_TOKENS = 32768
_RANGES: dict[str, tuple[float, float, bool]] = {
    "shots": (0, 1000, True),
    "limit": (1, math.inf, True),
    "temperature": (0, 100, False),
    "top-k": (0, math.inf, True),
    "top-p": (1e-9, 1, False),
    "repeat-penalty": (0.01, 100, False),
    "max-tokens": (1, MAX_TOKENS, True),
    "seed": (0, math.inf, True),
    "gpu-layers": (0, math.inf, True),
    "threads": (1, 512, True),
    "parallel": (1, 255, True),
    "margin": (1e-9, 100, False),
}


def check(**options: object) -> None:
    for key, value in options.items():
        low, high, whole = _RANGES[name := key.replace("_", "-")]
        if value is None or (
            isinstance(value, int if whole else int | float) and low <= value <= high
        ):
            continue
        start = "above 0" if low == 1e-9 else f"from {low:g}"
        span = f"{start} up" if high == math.inf else f"{start} up to {high:g}"
        raise InputError(f"--{name} cannot be {value}.\nGive a {'whole ' * whole}number {span}.")


def several(name: str, value: object, kind: Callable[[str], T]) -> list[T]:
    """A grid option's values: one, a list, or text with commas."""
    values = value.split(",") if isinstance(value, str) else value
    texts = [str(v).strip() for v in values] if isinstance(values, Sequence) else [str(values)]
    try:
        found = list(dict.fromkeys(map(kind, filter(None, texts))))
    except ValueError:
        found = []
    if not found:
        raise InputError(f"--{name} cannot be {value!r}.\nGive one value, or several with commas.")
    return found


def preset_name(preset: str, values: Mapping[str, float]) -> str:
    """A preset that has been overridden is never shown under its bare name."""
    usual = asdict(PRESETS[preset]) if preset in PRESETS else values
    # Greedy decoding has no use for these two.
    idle = ("top_k", "top_p") if values["temperature"] == 0 else ()
    changed = (key for key, value in values.items() if value != usual[key] and key not in idle)
    return "+".join([preset, *(f"{key.replace('_', '-')}={values[key]:g}" for key in changed)])


def sampling(preset: str, **overrides: float | None) -> Sampling:
    if preset not in PRESETS:
        raise InputError(f"--preset {preset} is unknown.\nChoose from {listed(PRESETS)}.")
    check(**overrides)
    # 1 and 1.0 must give the same run.
    given = {k: v if k == "top_k" else float(v) for k, v in overrides.items() if v is not None}
    chosen = replace(PRESETS[preset], **given)  # type: ignore[arg-type]
    return replace(chosen, top_k=0, top_p=1.0) if chosen.temperature == 0 else chosen


@dataclass(frozen=True)
class Scoring:
    tokenize: str | None = None
    ter: bool = False
    margin: float = 1.0

    def __post_init__(self) -> None:
        check(margin=self.margin)
