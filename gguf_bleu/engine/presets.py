"""The samplers that have names."""

from dataclasses import asdict, replace

from gguf_bleu.engine.sampling import Sampling
from gguf_bleu.errors import InputError
from gguf_bleu.text import listed

PRESETS = {
    "llama-precise": Sampling(temperature=0.7, top_k=40, top_p=0.1, repeat_penalty=1.18),
    "greedy": Sampling(temperature=0.0, top_k=0, top_p=1.0, repeat_penalty=1.0),
}


def overridden(preset: str, overrides: dict[str, float | None]) -> Sampling:
    if preset not in PRESETS:
        raise InputError(f"--preset {preset} is unknown.\nChoose from {listed(PRESETS)}.")
    usual = asdict(PRESETS[preset])
    # 1 and 1.0 must give the same run.
    given = {key: type(usual[key])(value) for key, value in overrides.items() if value is not None}
    return replace(PRESETS[preset], **given).effective()


def name(preset: str, sampling: Sampling) -> str:
    """A preset that has been overridden is never shown under its bare name."""
    usual = asdict(PRESETS[preset])
    changes = [
        f"{key.replace('_', '-')}={value:g}"
        for key, value in asdict(sampling).items()
        if replace(sampling, **{key: usual[key]}).effective() != sampling
    ]
    return "+".join([preset, *changes])
