"""A wave goes on from its checkpoint with exactly the logits of an undisturbed one."""

from pathlib import Path

import pytest

from gguf_bleu import evaluate
from gguf_bleu.engine import tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.work import Setup
from gguf_bleu.runs import store
from tests.support import engine, random_models

BLOCKS = [engine.random_block(count=48, limit=60)]
PLANS = {
    "continuous batching": engine.plan(24, wave=48),
    "evictions": engine.plan(24, wave=48, cells=512),
    "a quantized cache": engine.plan(48, kv_cache="q8_0"),
}


def run(setup, last_pass=None, drafts=None):
    with Worker() as worker:
        worker.call(tasks.load, setup)
        if drafts:
            worker.call(engine.always_draft, drafts)
        return worker.call(engine.checkpointed, BLOCKS, Path("saved").absolute(), last_pass)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    size = random_models.Size(2, 128, 2, 2, 128)
    return random_models.build(tmp_path_factory.mktemp("checkpoints") / "m.gguf", size)


@pytest.mark.parametrize("name, drafts", [*((name, None) for name in PLANS), ("evictions", [7, 8])])
def test_two_stops_repeat_few_passes_and_alter_no_logit(model, name, drafts):
    setup = Setup(model, PLANS[name])
    calm, completions = run(setup, drafts=drafts)
    assert not list(Path("saved").iterdir())
    for _ in range(2):
        run(setup, len(calm) // 3, drafts)
        assert len(list(Path("saved").iterdir())) == 2
    rest, resumed = run(setup, drafts=drafts)
    assert rest == calm[-len(rest) :] and len(rest) < 0.75 * len(calm)
    assert resumed == completions


@pytest.mark.parametrize("pattern", ["*.*", "[0-9]*"])
def test_a_damaged_checkpoint_costs_only_time(model, pattern):
    setup = Setup(model, PLANS["continuous batching"])
    calm = run(setup)
    run(setup, len(calm[0]) // 2)
    for file in Path("saved").glob(pattern):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert run(setup) == calm


def test_a_runs_checkpoints_go_when_it_is_finished_or_removed(tiny):
    options = {"data": "sample", "limit": 4, "max_tokens": 2}
    folder = store.checkpoints(run_id := evaluate(tiny, **options).runs[0].id)
    for finish in (lambda: evaluate(tiny, fresh=True, **options), lambda: store.remove([run_id])):
        (folder / "stale").mkdir(parents=True)
        finish()
        assert not folder.exists()
