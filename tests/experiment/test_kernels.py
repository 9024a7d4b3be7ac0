"""What follows from the processor's measured speeds."""

import pytest

from gguf_bleu import evaluate, forecast, pick, storage
from gguf_bleu.api import pull
from gguf_bleu.engine import tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.work import KernelSpeeds
from gguf_bleu.events import Note
from gguf_bleu.experiment import kernels, machine, run_time
from gguf_bleu.experiment.pick import baselines
from gguf_bleu.runs import codec, store
from tests.support import random_models

BRIEF = {"data": "sample", "limit": 2, "shots": 0, "max_tokens": 1}


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "_FEWEST_WEIGHTS", 0)
    return random_models.build(tmp_path / "m.gguf", random_models.Size(1, 256, 2, 2, 256))


def store_speeds(tensor_type, plain, repacked=0):
    key = [machine.fingerprint(), tensor_type]
    storage.remember("kernels", key, KernelSpeeds(1e11, plain, repacked))


def test_a_type_is_measured_once(monkeypatch):
    first = kernels.fastest("Q4_K")
    monkeypatch.setattr(kernels, "Worker", None)
    assert kernels.fastest("Q4_K") == first and first.operations > 0


@pytest.mark.parametrize("tensor_type", ["BF16", "Q8_0", "IQ4_NL"])
def test_other_types_can_be_timed(tensor_type):
    with Worker() as worker:
        assert min(worker.call(tasks.kernel_speeds, tensor_type)) > 0


@pytest.mark.parametrize("repacked, is_repacked", [(0.7, False), (1.1, False), (1.5, True)])
def test_weights_are_repacked_if_that_is_clearly_faster_here(model, repacked, is_repacked):
    store_speeds("Q4_0", 1, repacked)
    run = evaluate(pull(f"{model}:Q4_0")[0], **BRIEF).runs[0]
    assert codec.read(store.path(run.id)).placements[0].plan.repack == is_repacked


@pytest.mark.parametrize("fast", ["F32", "Q8_0", "Q6_K"])
def test_the_baseline_is_a_level_that_is_fast_here(model, fast, monkeypatch):
    monkeypatch.setattr(baselines, "_GOOD_TIME", 0)
    for tensor_type in ("F32", "Q8_0", "Q6_K"):
        store_speeds(tensor_type, 1 if tensor_type == fast else 1e-4)
    assert pick(model, data="sample", dry_run=True).previews[0].label == fast


def test_a_forecast_follows_the_sentences_and_the_last_run(model, monkeypatch):
    store_speeds("F32", 1)
    monkeypatch.setattr(forecast, "WORTH_SAYING", 0)
    monkeypatch.setattr("gguf_bleu.experiment.executors.local.roughly", str)

    def foreseen(words, **options):
        lines, events = [f"{'word ' * words}{n}" for n in range(4)], []
        sides = {"source": lines, "reference": lines, "pair": "en-de", "force": True, "shots": 0}
        evaluate(
            model, preset=["greedy", "llama-precise"], on_event=events.append, **sides, **options
        )
        (note,) = (e.text for e in events if isinstance(e, Note) and e.text.endswith("in all."))
        return float(note.split()[3])

    monkeypatch.setattr(forecast, "_WORTH_LEARNING", float("inf"))
    short = foreseen(1, max_tokens=30)
    assert foreseen(20, max_tokens=30) > 3 * short
    monkeypatch.setattr(forecast, "_WORTH_LEARNING", 0)
    forecast.learn_run(["CPU", False], 1, 10)
    monkeypatch.setattr(run_time, "learn", lambda *_: None)
    assert foreseen(1, max_tokens=31) == pytest.approx(10 * short)
