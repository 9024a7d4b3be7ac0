from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gguf_bleu import RunError
from gguf_bleu.engine import sampling
from gguf_bleu.engine.presets import PRESETS
from gguf_bleu.engine.sampling import Sampling
from tests.support import sampler_cases

NOTHING = np.array([], np.intp)


@pytest.mark.parametrize("number", range(len(sampler_cases.CASES)))
def test_kept_tokens_and_probabilities_are_those_of_transformers(number, recorded):
    settings = Sampling(*sampler_cases.CASES[number][1:5])
    logits, seen = sampler_cases.inputs(number)
    sampling.penalize(logits, list(seen), settings.repeat_penalty)
    rows = zip(*sampling.distribution(logits, settings), recorded["sampler"][number], strict=True)
    for tokens, probabilities, expected in rows:
        kept = {str(t): p for t, p in zip(tokens, probabilities, strict=True) if p}
        assert kept == pytest.approx(expected, abs=1e-5)


def test_the_preset_is_the_first_recorded_case():
    assert PRESETS["llama-precise"] == Sampling(*sampler_cases.CASES[0][1:5])


def test_the_penalty_counts_a_token_once_and_pushes_both_signs_down():
    logits = np.array([[4, -4, 4]], np.float32)
    sampling.penalize(logits, [np.array([0, 0, 0, 1, 1])], 2)
    assert logits.tolist() == [[2, -8, 4]]


def test_temperature_zero_is_greedy_after_the_penalty():
    logits = np.array([[5, 4.5], [5, 4.5]], np.float32)
    assert sampling.sample(logits, [np.array([0]), NOTHING], [0, 0], Sampling(0, 0, 1, 1.18)) == [
        1,
        0,
    ]


def test_draws_follow_the_probabilities():
    logits = np.tile(np.log(np.array([0.2, 0.5, 0.3], np.float32)), (1000, 1))
    draws = (np.arange(1000) + 0.5) / 1000
    chosen = sampling.sample(logits, [NOTHING] * 1000, draws, Sampling(1, 0, 0.7, 1))
    assert Counter(chosen) == {1: 625, 2: 375}


@given(st.integers(1, 4000), st.floats(0.01, 1), st.sampled_from([0.1, 1, 30]), st.integers(0, 999))
def test_without_top_k_it_keeps_the_nucleus_that_a_full_sort_would(vocabulary, top_p, spread, seed):
    logits = np.random.default_rng(seed).normal(0, spread, (1, vocabulary)).astype(np.float32)
    _, (probabilities,) = sampling.distribution(logits.round(2), Sampling(1, 0, top_p, 1))
    weights = np.exp(logits[0].round(2).astype(float) - logits.max())
    shares, kept = weights / weights.sum(), probabilities > 0
    assert shares[kept].min() >= shares[~kept].max(initial=0)
    assert shares[kept].sum() - shares[kept].min() - 1e-5 < top_p < shares[kept].sum() + 1e-5


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("place", [0, 5000, 32004])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_bad_logit_fails_the_run(preset, place, value):
    logits = np.random.default_rng(0).standard_normal((2, 32005), np.float32)
    logits[1, place] = value
    with pytest.raises(RunError, match="NaN"):
        sampling.sample(logits, [np.array([1])] * 2, [0.5, 0.5], PRESETS[preset])


@given(st.integers(1, 4000), st.integers(1, 60), st.integers(0, 999))
def test_the_shortcut_keeps_what_a_full_sort_would(vocabulary, k, seed):
    logits = np.random.default_rng(seed).standard_normal((2, vocabulary), np.float32).round(1)
    tokens, probabilities = sampling.distribution(logits, Sampling(1, k, 1, 1))
    for row, candidates, kept in zip(logits, tokens, probabilities > 0, strict=True):
        assert set(candidates[kept]) == set(
            np.flatnonzero(row >= np.sort(row)[-min(k, vocabulary)])
        )
