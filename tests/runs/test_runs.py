import json
import shutil
from pathlib import Path

import pytest

from gguf_bleu import InputError, compare, evaluate, pick
from gguf_bleu.events import Cell, Stage, Translating
from gguf_bleu.results import listing
from gguf_bleu.runs import codec, store
from tests.support import commands

pytestmark = pytest.mark.slow

SMALL = {"data": "sample", "limit": 6, "max_tokens": 6}


def test_a_repeated_grid_loads_no_model(tiny):
    first, events = evaluate(tiny, shots="0,2", preset="greedy,llama-precise", **SMALL), []
    again = evaluate(
        tiny, shots=[0, 2], preset=["greedy", "llama-precise"], on_event=events.append, **SMALL
    )
    assert again == first and [e.name for e in events if isinstance(e, Stage)] == ["data"]
    assert [run.label for run in first.runs[:2]] == ["0-shot greedy", "0-shot llama-precise"]
    assert first.test_set.sources[0].startswith("Could you send")  # the third pair, in every cell


def test_whatever_can_alter_the_output_makes_a_new_run(tiny, tmp_path):
    changes = [
        {}, {"seed": 1}, {"temperature": 0.8}, {"top_k": 9}, {"top_p": 0.5}, {"repeat_penalty": 1},
        {"max_tokens": 5}, {"shots": 4}, {"prompt": "alma"}, {"parallel": 2}, {"pair": "de-en"},
    ]  # fmt: skip
    ids = [evaluate(tiny, **SMALL | change).runs[0].id for change in changes]
    assert len(set(ids)) == len(changes)
    renamed = shutil.copy(tiny, tmp_path / "other.gguf")
    same = evaluate(renamed, repeat_penalty=1.0, ter=True, margin=2, **SMALL).runs[0]
    assert (same.id, same.model) == (ids[5], "other")


def test_compare_takes_ids_prefixes_and_copied_files(tiny, tmp_path):
    grid = evaluate(tiny, quants="Q8_0,F32,Q4_0", **SMALL)
    first, second, third = (run.id for run in grid.runs)
    assert [run.quant for run in grid.runs] == ["F32", "Q8_0", "Q4_0"]
    copied = store.path(third).rename(tmp_path / "from elsewhere.jsonl")
    copied.write_bytes(copied.read_bytes().replace(b"\n", b"\r\n"))
    assert compare([first, second[:8], copied]) == grid


def run_on(tiny, *rows):
    Path("a.csv").write_text("\n".join(["en,de", *rows]))
    return evaluate(tiny, data="a.csv", max_tokens=2, shots=0, preset="greedy").runs[0]


def test_runs_are_paired_by_their_sentences_in_any_order(tiny):
    first, second = run_on(tiny, "a,b", "c,d", "e,f"), run_on(tiny, "e,f", "a,b", "c,d")
    result = compare([first.id, second.id])
    assert result.runs[1].translations == [second.translations[n] for n in (1, 2, 0)]
    assert not any("compared on" in note for note in result.notes)


def test_only_the_sentences_that_all_runs_have_are_compared(tiny):
    first, second = run_on(tiny, "a,b", "c,d", "e,f"), run_on(tiny, "g,h", "e,f", "c,other")
    result = compare([first.id, second.id])
    assert (
        result.test_set.sources == ["e"] and result.runs[1].translations == second.translations[1:2]
    )
    assert result.notes[0] == "The runs are compared on the 1 sentence that they all have."


def test_a_run_of_pick_compares_with_one_of_eval(tiny):
    options = {"data": "sample", "max_tokens": 2}
    searched = pick(tiny, limit=40, **options)
    evaluated = evaluate(f"{tiny}:Q8_0", limit=100, **options)
    result = compare([searched.runs[0].id, evaluated.runs[0].id])
    shared = [s for s in searched.test_set.sources if s in evaluated.test_set.sources]
    assert result.test_set.sources == shared and result.runs[1].n == len(shared) > 10


def test_runs_that_share_no_sentence_are_refused(tiny):
    with pytest.raises(InputError, match=r"different sentences: \w+ has 1 of a.csv en-de"):
        compare([run_on(tiny, "a,b").id, run_on(tiny, "a,c").id])


def test_runs_lists_shows_and_removes_despite_a_damaged_and_a_newer_file(tiny):
    run = evaluate(tiny, **SMALL).runs[0]
    lines = store.path(run.id).read_text().splitlines(keepends=True)
    store.path("damaged").write_text("".join([*lines[:4], "{oops\n", *lines[5:]]))
    store.path("newer").write_text(json.dumps({"type": "run", "format": 99}))
    out, _ = commands.run("runs")
    assert run.id in out and "damaged at line 5" in out and "format 99" in out
    assert "newer.jsonl is a run of format 99" in commands.error("compare", "newer")
    shown = commands.run_json("runs", "show", run.id[:6])
    assert shown["spec"]["seed"] == 0 and shown["placements"][0]["plan"]["parallel"] == 6
    assert "llama-cpp-python" in commands.run("runs", "show", run.id)[0]
    commands.error("runs", "remove", run.id, "nothing")
    commands.run("runs", "remove", "dama", "newer")
    assert store.paths() == [store.path(run.id)]


def test_a_finished_file_that_lost_lines_never_passes_for_a_result(tiny):
    run = evaluate(tiny, **SMALL).runs[0]
    lines = store.path(run.id).read_text().splitlines(keepends=True)
    store.path(run.id).write_text("".join(lines[:7]))
    with pytest.raises(InputError, match="partial: it has 4 of 6"):
        compare(run.id)
    assert evaluate(tiny, **SMALL).runs[0].translations == run.translations
    store.path(run.id).write_text("".join(lines[:4] + lines[5:]))
    with pytest.raises(InputError, match="damaged"):
        evaluate(tiny, **SMALL)
    assert evaluate(tiny, fresh=True, **SMALL).runs[0].translations == run.translations


def test_examples_from_elsewhere_leave_the_whole_set_to_score(tiny):
    Path("a.csv").write_text("en,de\na,b\nc,d\n")
    Path("shots.en").write_text("x\n")
    Path("shots.de").write_text("y\n")
    options = {"data": "a.csv", "shots": 1, "max_tokens": 2}
    assert evaluate(tiny, examples="sample", **options).runs[0].n == 2
    preview = evaluate(tiny, examples=["shots.en", "shots.de"], dry_run=True, **options).previews[0]
    assert preview.prompt == "English: x\nGerman: y\n\nEnglish: a\nGerman:"
    with pytest.raises(InputError, match="in the test set too"):
        evaluate(tiny, examples="a.csv", **options)


def test_a_stopped_fresh_grid_does_not_renew_a_cell_twice(tiny):
    def stop_at_the_second(event):
        if isinstance(event, Cell) and event.number == 2:
            raise KeyboardInterrupt

    def starts():
        evaluate(tiny, on_event=(events := []).append, **options)
        return sum(isinstance(e, Translating) and not e.fraction for e in events)

    options = {"shots": "0,1", "fresh": True, **SMALL}
    with pytest.raises(KeyboardInterrupt):
        evaluate(tiny, on_event=stop_at_the_second, **options)
    assert (starts(), starts()) == (1, 2)


def test_cells_that_are_one_run_count_once(tiny):
    result = evaluate(tiny, prompt="t5", shots="1,2", **SMALL)
    assert [(run.label, run.shots) for run in result.runs] == [
        ("tiny F32", 0)
    ] and not result.verdict.findings


def test_the_first_listing_reads_no_run_that_was_made_here(tiny, monkeypatch):
    made = evaluate(tiny, shots="0,2", **SMALL).runs
    monkeypatch.delattr(codec, "read")
    listed = {entry.id: entry.bleu for entry in listing.stored_runs()}
    assert listed == {run.id: run.bleu.score for run in made}


def test_a_run_without_a_score_is_read_by_only_one_listing(tiny, monkeypatch):
    def stop(event):
        if isinstance(event, Translating):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(tiny, on_event=stop, **SMALL)
    (first,) = listing.stored_runs()
    monkeypatch.delattr(codec, "read")
    assert first.bleu is None and listing.stored_runs() == [first]
