"""Draft tokens alter the speed, and nothing else."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.repetition import Repetition
from gguf_bleu.engine.sampling import Sampling
from gguf_bleu.engine.work import Request, Setup
from tests.support import engine, random_models


@given(st.lists(st.integers(0, 999), min_size=1, max_size=20, unique=True), st.integers(1, 60))
def test_a_loop_is_continued_and_new_text_is_not(period, most):
    loop = period * 200
    assert Repetition(period).draft_tokens(most) == []
    assert Repetition(loop[:70]).draft_tokens(most) == loop[70 : 70 + most]
    assert Repetition([*loop[:70], 1000]).draft_tokens(most) == []


@pytest.mark.parametrize("temperature, penalty", [(0, 1), (0.5, 1), (0.45, 1.18)])
def test_draft_tokens_save_passes_and_give_the_same_tokens(temperature, penalty, tmp_path):
    model = random_models.build(tmp_path / "m.gguf", edit=random_models.mostly_one_token)
    block, sampling = engine.looping_block(), Sampling(temperature, 3, 1, penalty)
    usual = engine.plan(4, wave=8)
    for plan in (usual, replace(usual, cells=256, batch=16)):
        plain, plain_passes = engine.generate(model, plan, block, sampling, drafts=False)
        drafted, passes = engine.generate(model, plan, block, sampling, drafts=True)
        assert drafted == plain and passes != plain_passes
        assert passes < plain_passes or temperature
    assert [output.tokens for output in plain] == [r.limit for r in block.requests.values()]
    assert any(len(set(output.text)) > 1 for output in plain) == bool(temperature)


@pytest.mark.parametrize("arch", ["llama", "gemma2", "mamba", "jamba"])
def test_a_rejected_draft_leaves_no_trace_in_the_cache(arch, tmp_path):
    model, plan = random_models.build(tmp_path / "m.gguf", arch=arch), engine.plan(6)
    block = engine.block([1], [Request([20 + n, 9, 30 + n], limit=25) for n in range(12)])
    with Worker() as worker:
        expected = worker.call(engine.passes, Setup(model, plan), [block])[1]
        worker.call(engine.always_draft, [7, 8, 9])
        passes, done = worker.call(engine.passes, Setup(model, plan), [block])
    assert sum(a == b for a, b in zip(done, expected, strict=True)) >= 11
    has_drafted = sum(map(len, passes)) > 2 * 12 * 28
    assert has_drafted == (arch in ("llama", "gemma2"))  # a recurrent state cannot forget
