"""What getting files will take is known beforehand, and learnt from this machine."""

from pathlib import Path

import pytest

from gguf_bleu import forecast, pick
from gguf_bleu.api import pull
from gguf_bleu.events import Bounds, Note, ignore
from gguf_bleu.weights.candidates import WeightOptions
from gguf_bleu.weights.requirements import Requirements
from gguf_bleu.weights.selection import find_candidates
from tests.support import checkpoints, ladders


def seconds_for(model, *levels):
    options = WeightOptions(Path("store"))
    return Requirements(find_candidates(model, list(levels), options), options, ignore).seconds


def test_shared_work_counts_once_and_finished_work_not_at_all():
    checkpoints.build(model := Path("base"))
    converting, one = seconds_for(model, "F16"), seconds_for(model, "Q8_0")
    assert 0 < converting < one
    assert seconds_for(model, "Q8_0", "Q4_0") == pytest.approx(2 * one - converting, rel=0.01)
    pull(f"{model}:Q8_0")
    assert seconds_for(model, "F16", "Q8_0") == 0
    assert seconds_for(model, "Q4_0") == pytest.approx(one - converting, rel=0.01)


def test_the_pace_of_making_is_learnt_and_a_long_wait_is_announced(monkeypatch):
    checkpoints.build(model := Path("base"))
    usual = seconds_for(model, "Q4_0") - seconds_for(model, "F16")
    monkeypatch.setattr(forecast, "_WORTH_LEARNING", 0)
    pull(f"{model}:Q8_0")
    learnt = seconds_for(model, "Q4_0")
    assert learnt > 2 * usual  # starting the worker takes longer than so few weights do
    monkeypatch.setattr(forecast, "WORTH_SAYING", learnt / 2)
    pull(f"{model}:Q4_0", on_event=(events := []).append)
    notes = [event.text for event in events if isinstance(event, Note)]
    assert any(note.startswith("Making the GGUF files will take") for note in notes)


@pytest.mark.slow
def test_the_time_left_of_a_search_includes_the_level_that_it_will_make(monkeypatch):
    model = ladders.ladder(Path("m"), {"F16": ladders.GOOD}) / "m.F16.gguf"
    monkeypatch.setattr(forecast, "quantizing_seconds", lambda weights: 10_000)
    ladders.write_set()
    options = {"data": "set.tsv", "limit": 200, "margin": 20, "quants": "F16,Q8_0,Q4_0"}
    pick(model, on_event=(events := []).append, **options)
    first, *_, last = (event.seconds_left for event in events if isinstance(event, Bounds))
    assert 10_000 < first < 10_100 and last == 0
