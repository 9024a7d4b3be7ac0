"""Saying beforehand how long something will take, by what it took on this machine before."""

from gguf_bleu import storage

WORTH_SAYING = 120.0
"""Seconds. Anything shorter is left to the progress bar."""
_WORTH_LEARNING = 5.0
USUAL_DOWNLOAD = 100e6 / 8
_USUAL_CONVERTING, _USUAL_QUANTIZING = 100e6, 50e6  # weights a second
_USUAL_TUNING = 1.2e6  # weights a second, for each core


def _pace(activity: object, usual: float) -> float:
    return float(storage.recall("pace", activity) or usual)


def _learn(activity: object, amount: float, seconds: float) -> None:
    if seconds >= _WORTH_LEARNING and amount > 0:
        storage.remember("pace", activity, amount / seconds)


def download_speed() -> float:
    """Bytes a second."""
    return _pace("download", USUAL_DOWNLOAD)


def learn_download(count: int, seconds: float) -> None:
    _learn("download", count, seconds)


def converting_seconds(weights: float) -> float:
    return weights / _pace("convert", _USUAL_CONVERTING)


def learn_converting(weights: float, seconds: float) -> None:
    _learn("convert", weights, seconds)


def quantizing_seconds(weights: float) -> float:
    return weights / _pace("quantize", _USUAL_QUANTIZING)


def learn_quantizing(weights: float, seconds: float) -> None:
    _learn("quantize", weights, seconds)


def tuning_seconds(weights: float, cores: int) -> float:
    return weights / _pace(["tune", cores], _USUAL_TUNING * cores)


def learn_tuning(weights: float, cores: int, seconds: float) -> None:
    if seconds > WORTH_SAYING:  # a shorter time is mostly that of starting up
        _learn(["tune", cores], weights, seconds)


def run_seconds(kind: object, typical_seconds: float) -> float:
    """How long this kind of run takes for what typical hardware does in `typical_seconds`."""
    return typical_seconds / _pace(["run", kind], 1.0)


def learn_run(kind: object, typical_seconds: float, seconds: float) -> None:
    _learn(["run", kind], typical_seconds, seconds)
