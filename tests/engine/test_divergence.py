"""KL divergence from logit summaries, against that of full logits."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gguf_bleu import compare, evaluate, storage
from gguf_bleu.engine.divergence import Distributions, LogitSummaries, LogitSummary
from gguf_bleu.events import Stage
from scripts import exact_kl
from tests.support import random_models

pytestmark = pytest.mark.slow

OPTIONS = {"data": "sample", "limit": 30, "shots": 1, "max_tokens": 1, "likelihood": True}


def estimate(baseline, candidate):
    summary = LogitSummary.blank([0] * len(baseline), baseline.shape[1])
    summary.record(places := range(len(baseline)), Distributions(baseline.copy()), sentence=0)
    return summary.divergences(places, Distributions(candidate.copy()))


@given(st.integers(0, 99), st.sampled_from([1, 3, 30]), st.sampled_from([0.02, 0.5]))
def test_the_estimate_holds_for_flat_and_for_peaked_distributions(seed, spread, noise):
    rng = np.random.default_rng(seed)
    baseline = rng.normal(0, spread, (60, 2000)).astype(np.float32)
    candidate = baseline + rng.normal(0, noise, baseline.shape).astype(np.float32)
    p, q = exact_kl._logarithms(baseline), exact_kl._logarithms(candidate)
    true = (np.exp(p) * (p - q)).sum(axis=1).mean()
    assert np.mean(estimate(baseline, candidate)) == pytest.approx(true, rel=0.1)
    assert max(estimate(baseline, baseline)) < 1e-9


@pytest.mark.parametrize("tokens", [1, 60, 300, 1500])
def test_a_sentence_takes_under_50_kb_whatever_the_vocabulary(tokens):
    summaries = LogitSummaries.of("run")
    summaries.add({0: LogitSummary.blank([7] * tokens, 262_144).packed()})
    (stored,) = summaries.packed([0, 1]).values()
    assert len(stored) < 50_000 and LogitSummary.unpacked(stored).suits([7] * tokens, 262_144)


@pytest.mark.parametrize(
    "name, level, limit",
    [
        ("google-t5/t5-small", "Q2_K", 30),
        pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", "Q8_0", 12, marks=pytest.mark.extended),
    ],
)
def test_the_mean_is_within_2_percent_on_real_models(real, name, level, limit):
    levels = ["F16", level]
    options = OPTIONS | {"models_dir": real(name), "limit": limit}
    baseline, *runs = evaluate(name, quants=levels, **options).runs
    for run, values in zip(runs, exact_kl.exact(name, levels, options), strict=True):
        assert run.kl.mean == pytest.approx(values.mean(), rel=0.02)
        assert run.kl.median == pytest.approx(np.median(values), rel=0.1)
        assert run.kl.p99 == pytest.approx(np.quantile(values, 0.99), rel=0.1)
        assert run.kl.ci[0] < run.kl.mean < run.kl.ci[1]
        assert run.perplexity_ci[0] < run.perplexity < run.perplexity_ci[1]
        assert run.top_token_agreement_ci[0] < run.top_token_agreement
    assert baseline.kl is None


def loads(models, **more):
    events = []
    result = evaluate(models, on_event=events.append, **OPTIONS | more)
    return result, [
        e.subject for e in events if isinstance(e, Stage) and e == Stage("load", e.subject)
    ]


def test_it_is_stored_and_the_baseline_is_loaded_again_only_if_its_logit_summaries_are_gone(
    tmp_path,
):
    a, b, c, d = (random_models.build(tmp_path / f"{n}.gguf", seed=ord(n)) for n in "abcd")
    first, loaded = loads([a, b])
    assert loaded == ["a.gguf", "b.gguf"] and first.runs[1].kl.mean > 1
    third, loaded = loads([a, b, c])
    assert loaded == ["c.gguf"] and third.runs[1].kl == first.runs[1].kl

    shutil.rmtree(storage.home() / "cache")
    assert loads([a, b])[1] == []
    again, loaded = loads([a, d])
    assert "a.gguf" in loaded and again.runs[1].kl.mean > 1
    ids = [run.id for run in third.runs]
    assert compare(ids).runs[2].kl == third.runs[2].kl and compare(ids[1:]).runs[1].kl is None
    assert loads([b, a])[0].runs[1].kl.mean != first.runs[1].kl.mean


def test_a_larger_limit_keeps_the_divergences_of_whole_blocks(tmp_path, monkeypatch):
    models = [random_models.build(tmp_path / f"{n}.gguf", seed=n) for n in range(2)]
    loads(models, limit=200)
    grown = loads(models, limit=205)[0].runs[1].kl
    monkeypatch.setenv("GGUF_BLEU_HOME", str(tmp_path / "other"))
    assert loads(models, limit=205)[0].runs[1].kl == grown


def test_another_vocabulary_has_no_divergence(tiny, tmp_path):
    other = random_models.build(tmp_path / "other.gguf", vocab=600)
    result, _ = loads([tiny, other])
    assert result.runs[1].kl is None and result.runs[1].perplexity
    assert loads([tiny, other])[1] == []
