"""Which sentences are calibrated on, and `pick --tune`."""

import csv
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gguf_bleu import InputError, compare, evaluate, pick
from gguf_bleu.api import pull
from gguf_bleu.data.testset import TestSet
from gguf_bleu.events import Note
from gguf_bleu.experiment import calibration
from gguf_bleu.experiment.machine import chat_memory
from gguf_bleu.experiment.pick import tuned_levels
from gguf_bleu.experiment.pick.search import Search
from gguf_bleu.runs import codec, store
from gguf_bleu.scoring.sequential import Schedule
from gguf_bleu.scoring.verdict import Evidence
from gguf_bleu.weights import calibration as tokens
from gguf_bleu.weights import model
from gguf_bleu.weights.candidates import WeightOptions
from gguf_bleu.weights.selection import find_candidates
from tests.support import commands, ladders, random_models
from tests.support.examples import REFERENCES, SOURCES
from tests.support.random_models import Size
from tests.support.systems import even

BRIEF = {"max_tokens": 2, "shots": 1}


@pytest.fixture(autouse=True)
def few_tokens(monkeypatch):
    monkeypatch.setattr(tokens, "TOKENS", 512)


def fingerprints(sources):
    return set(map(calibration.fingerprint, sources))


def tuned_file():
    (path,) = Path("store").glob("*.tuned-*.gguf")
    return path


def seen_by(path):
    return set(calibration.seen_by(*find_candidates(path, [], WeightOptions(Path("store")))))


@given(st.lists(st.integers(1, 40), min_size=2, max_size=30))
def test_whole_documents_are_chosen_and_most_of_the_set_is_left(lengths):
    documents = [f"d{n}" for n, length in enumerate(lengths) for _ in range(length)]
    sources = [f"Sentence {n} " * 20 for n in range(len(documents))]
    chosen = calibration.chosen_from(TestSet(sources, [sources], documents))
    assert chosen.count == sum(map(documents.count, set(chosen.documents)))
    assert 0 < chosen.count <= max(len(sources) / 4, 4 + max(lengths))


def test_no_candidate_is_scored_on_a_document_that_any_pair_is_calibrated_on(tiny):
    rows = [(f"Boat {n} leaves.", f"Boot {n} fährt.", f"d{n // 6}") for n in range(96)]
    rows += [(*row[:2], "repeats") for row in rows[::3]]
    with open("set.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("en", "de", "document"), *rows])
    options = {"quants": "F32,tuned-Q4_0", "data": "set.csv", "pair": "en-de,de-en"}
    result = evaluate(tiny, **options, **BRIEF)

    held = seen_by(tuned_file())
    assert model.inspect(tuned_file()).tuned_for == "en-de, de-en"
    for side, pair in enumerate(result.pairs):
        seen = {row[2] for row in rows[1:96] if fingerprints([row[side]]) & held}
        left = {row[side] for row in rows[1:96] if row[2] not in seen}
        assert seen and set(pair.test_set.sources) == left
        assert [run.n for run in pair.runs] == [pair.test_set.count] * 2
    assert any(re.search(r"Held out for calibration.*\d+ pairs", note) for note in result.notes)


def test_a_copy_of_a_calibrated_file_is_not_scored_on_its_text_either(tiny, monkeypatch):
    first = evaluate(tiny, quants="Q4_0", imatrix="auto", data="sample", output="a.txt", **BRIEF)
    (path,) = Path("store").glob("*.Q4_0.gguf")
    again = evaluate(shutil.copy(path, "copy.gguf"), data="sample", **BRIEF)
    assert again.runs[0].id == first.runs[0].id and again.runs[0].n < len(SOURCES) - 20
    lines = Path("a.txt").read_text("utf-8").split("\n")[:-1]
    assert len(lines) == len(SOURCES) - 1  # those that are held out stay as blank lines

    reversed_pair = {"source": REFERENCES[::-1], "reference": SOURCES[::-1], "pair": "de-en"}
    scored = evaluate("copy.gguf", **reversed_pair, **BRIEF).test_set.references[0]
    assert scored and not fingerprints(scored) & seen_by(path)
    monkeypatch.setenv("GGUF_BLEU_HOME", "another machine")
    elsewhere = evaluate("copy.gguf", data="sample", **BRIEF)
    assert elsewhere.test_set.sources == first.test_set.sources
    assert any("calibrated on another machine" in note for note in elsewhere.notes)


def test_without_references_the_baseline_translates_the_calibration_text(tiny):
    options = {"quants": "Q8_0,tuned-Q4_0", "source": SOURCES[:60], "pair": "en-de"}
    options |= {"max_tokens": 4, "shots": 0}
    assert evaluate(tiny, dry_run=True, **options).previews and not store.paths()
    result = evaluate(tiny, **options)
    held = seen_by(tuned_file())
    runs = list(map(codec.read, store.paths()))
    (apart,) = (run for run in runs if fingerprints(run.test_set.sources) == held)
    assert apart.info.quant == "Q8_0" and not fingerprints(result.test_set.sources) & held
    assert [run.id for run in evaluate(tiny, **options).runs] == [run.id for run in result.runs]
    commands.invoke("runs")
    assert len(pull(f"{tiny}:tuned-Q5_0", source=SOURCES[:60], pair="en-de", shots=0)) == 1


@pytest.fixture(scope="module")
def levels(tmp_path_factory):
    """Its published Q3_K_M and Q2_K answer badly, and anything made from its F32 answers well."""
    root = tmp_path_factory.mktemp("levels")
    (folder := root / "m").mkdir()
    size = Size(1, 256, 4, 4, 256)
    good = random_models.build_scripted(folder / "m.F32.gguf", [ladders.GOOD], size=size)
    poor = random_models.build_scripted(
        root / "m.gguf", [" Das Boot legt heute früh an."], size=size
    )
    for origin, level in ((good, "Q4_K_M"), (poor, "Q3_K_M"), (poor, "Q2_K")):
        (made,) = pull(f"{origin}:{level}", models_dir=root / "made")
        shutil.copy(made, folder / f"m.{level}.gguf")
    return folder


@pytest.fixture
def search(levels, isolated):
    ladders.write_set()
    return {"data": "set.tsv", "margin": 20, "limit": 200, "shots": 0}


@pytest.mark.slow
def test_pick_tunes_the_levels_below_the_best_stock_one(levels, search):
    plain = pick(levels, **search)
    assert plain.answer.quant == "Q4_K_M" and "add --tune" in plain.verdict.lines[-1]

    events = []
    result = pick(levels, tune=True, on_event=events.append, **search)
    notes = [event.text for event in events if isinstance(event, Note)]
    assert any(note.startswith("Tuned levels follow. Each will take") for note in notes)
    tried = ["F32", "Q4_K_M", "Q3_K_M", "tuned-Q3_K_M", "tuned-Q2_K"]
    assert [run.quant for run in result.runs] == tried
    assert result.verdict.lines[0].startswith("Use tuned-Q2_K for en-de: ")
    assert not result.verdict.likely and "--tune" not in " ".join(result.verdict.lines)
    assert model.inspect(Path(result.search.file)).level == "tuned-Q2_K"
    assert compare([run.id for run in result.runs], margin=20).answer.id == result.answer.id

    Path(file := result.search.file).unlink()
    assert pull(f"{levels}:tuned-Q2_K", data="set.tsv", shots=0) == [Path(file).absolute()]


@pytest.mark.slow
def test_with_a_budget_it_tunes_the_best_level_that_fits(levels, search):
    room = chat_memory(model.inspect(levels / "m.Q3_K_M.gguf").shape, 4096) + 1000
    search |= {"quants": "Q3_K_M,Q2_K"}
    assert "add --tune" in pick(levels, fit=room, **search).verdict.lines[-1]
    result = pick(levels, fit=room, tune=True, **search)
    assert [run.quant for run in result.runs] == ["F32", "Q3_K_M", "tuned-Q3_K_M", "Q2_K"]
    assert result.verdict.lines[0].startswith("Use tuned-Q3_K_M for en-de: the best that fits")


def test_tune_is_refused_before_any_work_where_it_cannot_be_done(levels, search, monkeypatch):
    Path("few").mkdir()
    for level in ("Q4_K_M", "Q2_K"):
        shutil.copy(levels / f"m.{level}.gguf", "few")
    with pytest.raises(InputError, match="no file that is precise enough"):
        pick("few", tune=True, **search)
    with pytest.raises(InputError, match="--tune takes one model"):
        pick([levels, "few"], tune=True, **search)
    monkeypatch.setattr(tokens, "_PROCESS_MEMORY", 1e15)
    with pytest.raises(InputError, match="Calibrating m needs"):
        pick(levels, tune=True, **search)
    assert not store.paths()


def searched(losses, count=2000, **options):
    """How many sentences each level gets, in the order in which they are first tried."""
    names, sentences = [name for name in losses if "t" not in name], {}
    stock = Search(names, 1, Schedule(count, count), share=tuned_levels.SHARE, **options)

    def take(step, search):
        evidence = [Evidence(even(losses[step.candidate], step.sentences, 8))]
        search.record(step.candidate, int(step.candidate[1]), evidence, "t" in step.candidate)
        sentences[step.candidate] = step.sentences

    while step := stock.next_step():
        take(step, stock)
    tuned = tuned_levels.search_after(stock, {name: f"t{name[1]}" for name in names})
    while step := tuned.next_step() or tuned_levels.step_to_tell_apart(stock, tuned):
        take(step, tuned if "t" in step.candidate else stock)
    assert sum([*stock.shares.values(), *tuned.shares.values()]) <= 1.0001
    return sentences, stock.findings | tuned.findings


@pytest.mark.parametrize(
    "tuned_losses, count, tuned",
    [((0, 0, 0), 2000, "t3 t2"), ((0, 3, 0), 2000, "t3"), ((0, 0, 0), 50, "")],
    ids=["down to the last", "until the first miss", "not on too few sentences"],
)
def test_which_levels_are_tuned(tuned_losses, count, tuned):
    losses = {"Q4": 0, "Q3": 3, "Q2": 9} | dict(zip(["t4", "t3", "t2"], tuned_losses, strict=True))
    assert " ".join(name for name in searched(losses, count)[0] if "t" in name) == tuned


def test_with_a_budget_sentences_are_added_only_while_they_can_tell_the_two_apart():
    sentences, findings = searched({"Q2": 6, "t2": 4}, seeks_smallest=False)
    assert findings["t2"].at_most < findings["Q2"].at_least and 200 < sentences["t2"] < 2000
    assert searched({"Q2": 6, "t2": 5.9}, seeks_smallest=False)[0] == {"Q2": 200, "t2": 200}


@pytest.mark.parametrize(
    "count, margin, is_suggested",
    [(2000, 1, True), (206, 8, True), (206, 2.4, False)],
    ids=["many sentences", "a wide margin", "an answer that was only just shown"],
)
def test_tuning_is_not_suggested_where_it_would_cost_the_answer(count, margin, is_suggested):
    plain = Search(["Q4", "Q2"], margin, Schedule(count, count))
    while step := plain.next_step():
        loss = {"Q4": 0, "Q2": 2 * margin}[step.candidate]
        plain.record(step.candidate, int(step.candidate[1]), [Evidence(even(loss, step.sentences))])
    assert plain.findings["Q4"].outcome == "within"
    assert tuned_levels.are_worth_suggesting(plain, held_out=50) == is_suggested
