"""The search across models alone: on made-up losses, and replayed on made-up translations."""

import random
import zlib

import numpy as np
import pytest

from gguf_bleu.experiment.pick.model_search import ModelSearch
from gguf_bleu.scoring import verdict
from gguf_bleu.scoring.sequential import Schedule
from gguf_bleu.scoring.verdict import Evidence
from scripts import model_replays
from tests.support.examples import REFERENCES
from tests.support.systems import losses


def searched(scores, count=2000, breaking=(), failing=()):
    """`scores` has the files from the largest down, named by model and bits. A list is by pair."""
    files = list(scores)

    def by_sentence(file, pair, sentences):
        noise = np.random.default_rng(zlib.crc32(file.encode())).normal(0, 3, sentences)
        return np.atleast_1d(scores[file])[pair] + noise - noise.mean()

    def compare(rival, file, sentences):
        breaks = ("loop",) if file in breaking and rival not in breaking else ()
        return [
            Evidence(
                losses(by_sentence(rival, n, sentences) - by_sentence(file, n, sentences), 50),
                breaks,
            )
            for n in range(np.size(scores[file]))
        ]

    search = ModelSearch(1, Schedule(count, count), lambda file: (-files.index(file),), compare)
    for model in dict.fromkeys(file[0] for file in files):
        first, *smaller = (file for file in files if file[0] == model)
        search.add_model(first, smaller, f"{model}4" if f"{model}4" in smaller else None)
    while step := search.next_step():
        if step.candidate in failing:
            search.drop(step.candidate)
        else:
            search.record([step.candidate, *step.rivals], step.sentences)
    assert search.tried.sentences[search.tried.baseline] == max(search.tried.sentences.values())
    return search


def test_a_model_that_is_clearly_behind_gets_one_look_and_its_smaller_levels_none():
    search = searched({"A8": 30, "A5": 30, "A4": 29.8, "A3": 27, "A2": 20, "B8": 25, "B4": 25})
    assert (search.recommended, search.likely) == ("A4", None)
    assert (
        search.tried.sentences.keys() == {"A8", "A4", "A3", "B8"}
        and search.tried.sentences["B8"] == 200
    )
    assert search.is_behind("B8") and "B4" not in search.still_needed()


def test_a_smaller_model_that_is_as_good_wins():
    search = searched({"A8": 30.2, "A4": 30, "B8": 30, "B4": 29.9, "B3": 25})
    assert (search.tried.baseline, search.recommended) == ("A8", "B4")
    assert "A4" not in search.tried.sentences  # it is larger than B8, which has passed
    assert search.tried.findings["B4"].worst.loss == pytest.approx(0.3)


def test_a_larger_level_is_tried_when_the_usual_one_loses_too_much():
    assert searched({"A8": 30, "A6": 30, "A5": 29.9, "A4": 27, "B8": 20}).recommended == "A5"


def test_the_bound_is_against_the_best_file_even_if_that_is_not_the_baseline():
    search = searched({"A8": 30, "A4": 30.8, "A3": 29.6, "B8": 20})
    assert (search.tried.baseline, search.recommended) == ("A8", "A4")
    assert search.tried.findings["A3"].worst.loss == pytest.approx(0.4)
    assert search.tried.findings["A3"].worst.at_most > 1.2


def test_a_file_that_breaks_more_is_neither_the_answer_nor_a_rival():
    search = searched({"A8": 30, "A5": 30, "A4": 32, "B8": 20}, breaking=["A4"])
    assert search.recommended == "A5" and search.tried.findings["A4"].worst.outcome == "breaks"


def test_a_level_that_fails_is_passed_over():
    assert searched({"A8": 30, "A4": 30, "A3": 30, "B8": 20}, failing=["A4"]).recommended == "A3"


def test_a_leader_that_fails_takes_its_model_with_it():
    search = searched({"A8": 30, "A4": 30, "B8": 25, "B4": 25})
    search.drop("A8")
    assert search.tried.baseline == "B8" and list(search.tried.findings) == ["B8"]


def test_with_too_few_sentences_a_tie_gives_only_a_likely_answer():
    search = searched({"A8": 30.1, "A4": 30, "B8": 30}, count=100)
    assert (search.recommended, search.likely) == (
        None,
        "A8",
    ) and "A4" not in search.tried.sentences


def test_with_too_few_sentences_for_levels_it_still_finds_the_model():
    search = searched({"A8": 30, "A4": 30, "B8": 20}, count=100)
    assert search.recommended == "A8" and "A4" not in search.tried.sentences


def test_trying_a_smaller_level_that_scores_lower_does_not_undo_the_answer():
    search = searched({"A8": 30, "A4": 29.5, "B8": 20}, count=260)
    assert (search.recommended, search.likely) == ("A8", "A4")


def test_ctrl_c_during_scoring_leaves_the_findings_as_they_were():
    def compare(rival, file, sentences):
        if "B8" in (rival, file):
            raise KeyboardInterrupt
        return [Evidence(losses([0] * sentences))]

    search = ModelSearch(1, Schedule(400, 400), lambda file: (0,), compare)
    search.add_model("A8", [], None)
    with pytest.raises(KeyboardInterrupt):
        search.add_model("B8", [], None)
    assert search.recommended == "A8" and list(search.tried.sentences) == ["A8"]


def test_the_answer_must_hold_in_every_language_pair():
    assert searched({"A8": [30, 20], "B8": [25, 26]}).recommended is None
    assert searched({"A8": [30, 20], "B8": [25, 26], "C8": [30, 26]}).recommended == "C8"


@pytest.fixture(scope="module")
def at_the_margin():
    rng = random.Random(0)
    references = [" ".join(rng.sample(REFERENCES, rng.choice([1, 2]))) for _ in range(1000)]

    def flawed(share):
        return [" ".join(w if rng.random() > share else "x" for w in r.split()) for r in references]

    return model_replays.just_beyond(references, flawed(0.3), flawed(0.32), 4)


@pytest.mark.extended
def test_fewer_than_5_percent_of_searches_recommend_a_model_at_the_margin(
    at_the_margin, monkeypatch
):
    assert sorted(at_the_margin.behind.values())[1:] == pytest.approx([1] * 4, abs=0.1)
    assert model_replays.replay(at_the_margin, 200, 600).wrong <= 0.04
    monkeypatch.setattr(verdict, "RISK", 0.4)
    assert model_replays.replay(at_the_margin, 60, 600).wrong > 0.05
