"""What is said of long work, before it and while it runs."""

import time

import pytest
from rich.console import Console

from gguf_bleu import evaluate, forecast
from gguf_bleu.cli import gauge
from gguf_bleu.cli.activity import Activity
from gguf_bleu.events import Bound, Bounds, Note, Translating
from gguf_bleu.text import roughly
from tests.support import commands
from tests.support.examples import FILE, SEVEN

OPTIONS = {"data": "sample", "limit": 60, "max_tokens": 8}


@pytest.mark.parametrize(
    "seconds, text",
    [(5, "1 minute"), (430, "7 minutes"), (1390, "25 minutes"), (9500, "3 hours"), (3e5, "3 days")],
)
def test_forecasts_are_round(seconds, text):
    assert roughly(seconds) == f"roughly {text}"


def test_a_long_run_is_announced_by_this_machines_own_pace(tiny):
    def notes():
        evaluate(tiny, fresh=True, on_event=(events := []).append, **OPTIONS)
        before = events[: [isinstance(event, Translating) for event in events].index(True)]
        return " ".join(event.text for event in before if isinstance(event, Note))

    assert "will take" not in notes()
    forecast.learn_run(["CPU", False], typical_seconds=0.001, seconds=100)
    assert "Translating will take roughly" in notes()


def test_a_long_download_is_announced_before_its_first_byte(hub, tiny):
    hub.repos[SEVEN] = {FILE: tiny.read_bytes()}
    forecast.learn_download(tiny.stat().st_size, 600)
    forecast.learn_run(["CPU", False], typical_seconds=0.001, seconds=100)
    _, err = commands.run("eval", FILE, "--data", "sample", "--limit", 2, "--dry-run")
    assert err.index("To download") < err.index("That will take roughly 10 minutes at")
    assert " in all.\n" in err and hub.downloads == []


def test_a_search_counts_down_the_time_left_in_all(monkeypatch):
    bounds = Bounds(1, "BLEU", (Bound("Q4_K_M", 200, 0.1, 2, "undecided"),), "Q4_K_M", 600)
    assert gauge.latest(bounds).endswith("; roughly 10 minutes left in all")
    (state := Activity()).take_bounds(bounds)
    later = time.monotonic() + 240
    monkeypatch.setattr(time, "monotonic", lambda: later)
    with (console := Console()).capture() as screen:
        console.print(state)
    assert "Roughly 6 minutes left in all" in screen.get()


def test_reading_prompts_is_shown_as_that_and_not_as_slow_generation(tiny):
    evaluate(tiny, parallel=60, on_event=(events := []).append, **OPTIONS)
    steps = [event for event in events if isinstance(event, Translating)]
    assert steps[0].prompts_read == 0 and steps[-1].prompts_read is None
    state = Activity()
    state.take(Translating(0, 200, 0.0, 0, None, (), prompts_read=0, expected_seconds=1200))
    assert (state.title, state.outlook) == ("Read prompts 0/200", "0%, roughly 20 minutes left")
    state.take(steps[-1])
    assert state.title.startswith("Translate 60/60, ") and steps[-1].tokens_per_second > 0
