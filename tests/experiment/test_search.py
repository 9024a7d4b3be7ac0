"""The search alone: on made-up losses, and replayed on stored translations."""

import random

import pytest

from gguf_bleu.experiment.pick.search import Search
from gguf_bleu.scoring import verdict
from gguf_bleu.scoring.sequential import Schedule
from gguf_bleu.scoring.verdict import Evidence
from scripts import replays
from tests.support.examples import REFERENCES
from tests.support.systems import even

pytestmark = pytest.mark.slow

LEVELS = ["Q8", "Q6", "Q5", "Q4", "Q3", "Q2", "Q1"]


def steps(true_losses, count=2000, failing=(), **options):
    """The levels in the order in which they are tried, and the smallest that is within the margin."""
    search = Search(LEVELS, 1, Schedule(count, count), "Q4", **options)
    while step := search.next_step():
        if step.candidate in failing:
            search.drop(step.candidate)
        else:
            loss = true_losses[LEVELS.index(step.candidate)]
            showing = Evidence(even(loss, step.sentences, 3))
            search.record(step.candidate, 9 - LEVELS.index(step.candidate), [showing])
    assert sum(search.shares.values()) == pytest.approx(1)
    shown = [level for level, found in search.findings.items() if found.outcome == "within"]
    return " ".join(search.evidence), max(shown, key=LEVELS.index, default=None)


@pytest.mark.parametrize(
    "true_losses, tried, answer",
    [
        ((0, 0, 0, 0, 3, 9, 20), "Q4 Q3", "Q4"),
        ((0, 0, 0, 0, 0, 0, 0), "Q4 Q3 Q2 Q1", "Q1"),
        ((0, 0, 2, 3, 5, 9, 20), "Q4 Q5 Q6", "Q6"),
        ((0, 0, 0, 9, 0, 9, 20), "Q4 Q5", "Q5"),
        ((0, 0, 0, 0, 0.95, 0, 20), "Q4 Q3 Q2 Q1", "Q2"),
        ((3, 3, 3, 3, 3, 9, 20), "Q4 Q5 Q6 Q8", None),
    ],
)
def test_it_tries_only_what_can_change_the_answer_and_one_level_past_a_narrow_miss(
    true_losses, tried, answer
):
    assert steps(true_losses) == (tried, answer)


def test_named_levels_are_all_looked_at_and_a_failing_one_is_passed_over():
    ladder = 0, 0, 0, 0, 3, 9, 20
    assert steps(ladder, named=LEVELS) == ("Q4 Q8 Q6 Q5 Q3 Q2 Q1", "Q4")
    assert steps(ladder, failing=["Q4"]) == ("Q3 Q5", "Q5")


def test_the_work_that_it_expects_is_mostly_within_a_factor_of_2(shared):
    ratios = replays.forecast_ratios(replays.t5_ladder(shared), margin=1, replays=30)
    assert sum(0.5 <= ratio <= 2 for ratio in ratios) > 0.6 * len(ratios)


def test_a_set_too_small_to_show_anything_costs_one_level():
    assert steps([0] * 7, count=100) == ("Q4", None)
    assert steps((0, 0, 0, 9, 9, 9, 9), count=100) == ("Q4 Q5", None)  # it still finds a likely one


def test_on_the_t5_ladder_it_names_q4_k_m_in_a_third_of_the_work(shared):
    named, translations = replays.replay(
        replays.search, replays.t5_ladder(shared), 1, 60, redraw=False
    )
    assert named["Q4_K_M"] >= 0.9 and translations <= 4500


@pytest.fixture(scope="module")
def hard_cases():
    """Levels at the margin, among sentences made of the model-written sample's."""
    rng = random.Random(0)
    references = [" ".join(rng.sample(REFERENCES, rng.choice([1, 1, 2, 3]))) for _ in range(2000)]

    def flawed(share):
        return [" ".join(w if rng.random() > share else "x" for w in r.split()) for r in references]

    return replays.hard_cases(replays.Population(references, flawed(0.3), {}), flawed(0.4))


HARDEST = "The longest sentences empty"
# Below the promised 5%, so that 1,000 replays are enough to catch a rate that is just above that.
MOST_WRONG = 0.04


@pytest.mark.parametrize("method, count", [(replays.search, 600), (replays.fixed, 400)])
def test_fewer_than_5_percent_of_verdicts_recommend_a_level_at_the_margin(
    hard_cases, method, count
):
    assert 1 <= hard_cases[HARDEST].losses["Q4_K_M"] < 1.2
    assert 0.01 < replays.wrong_share(method, hard_cases[HARDEST], 1000, count) <= MOST_WRONG


def test_that_measure_fails_a_verdict_whose_risk_is_7_percent(hard_cases, monkeypatch):
    monkeypatch.setattr(verdict, "RISK", 0.07)
    assert replays.wrong_share(replays.fixed, hard_cases[HARDEST], 1000, 400) > MOST_WRONG


@pytest.mark.parametrize("case", ["Rare loops", "Six levels at the margin"])
def test_other_hard_cases_are_no_worse(hard_cases, case):
    assert replays.wrong_share(replays.search, hard_cases[case], 150, 600) <= MOST_WRONG
