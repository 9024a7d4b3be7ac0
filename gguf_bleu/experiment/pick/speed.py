"""`--min-speed`: telling that a file would be too slow, before it is downloaded or made."""

from dataclasses import dataclass

from gguf_bleu.engine.placement import SizedPlan, has_host_weights

# How much faster than expected a file might be, by what the expectation rests on.
_SAME_MODEL, _OTHER_MODEL = 1.1, 2.0
_FASTEST_CPU, _FASTEST_GPU = 3.0, 8.0  # against typical hardware


@dataclass(frozen=True)
class _Measurement:
    model: object
    uses_ram: bool
    ratio: float
    """Of the measured speed to that of typical hardware."""


def _uses_ram(sized: SizedPlan) -> bool:
    return has_host_weights(sized.shape, sized.plan)


class SpeedForecast:
    """It scales the speed of typical hardware by what has been measured here."""

    def __init__(self) -> None:
        self._measurements: list[_Measurement] = []

    def learn(self, model: object, sized: SizedPlan, tokens_per_second: float) -> None:
        ratio = tokens_per_second / sized.typical_chat_speed
        self._measurements.append(_Measurement(model, _uses_ram(sized), ratio))

    def at_best(self, model: object, sized: SizedPlan) -> float:
        """Tokens a second. It errs on the high side, since a file below the limit is never tried."""
        alike = [found for found in self._measurements if found.uses_ram == _uses_ram(sized)]
        own = [found for found in alike if found.model == model]
        if own:
            ratio = own[-1].ratio * _SAME_MODEL
        elif alike:
            ratio = max(found.ratio for found in alike) * _OTHER_MODEL
        else:
            ratio = _FASTEST_CPU if _uses_ram(sized) else _FASTEST_GPU
        return ratio * sized.typical_chat_speed
