"""Runs that a release has stored keep opening. Each fixture was written by that release."""

import json
import shutil
from pathlib import Path

import pytest

from gguf_bleu import InputError, compare
from gguf_bleu.runs import codec, store
from tests.support import ROOT
from tests.support.commands import invoke

FIXTURES = ROOT / "tests/fixtures"


def stored(name, partial=False):
    run_id = json.loads((FIXTURES / name).read_bytes().splitlines()[0])["id"]
    store.path(run_id).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(FIXTURES / name, store.path(run_id, partial))
    return run_id


def test_a_run_of_format_1_opens_whole():
    run = compare(run_id := stored("format-1.jsonl")).runs[0]
    assert (run.model, run.quant, run.backend) == ("t5-small", "Q4_K_M", "CPU")
    assert (run.id, run.n, run.shots, round(run.tokens_per_second)) == (run_id, 4, 0, 293)
    assert run.translations[1].startswith("Meine Schwester arbeitet als Krankenschwester in")
    assert (run.bleu.score, run.perplexity) == pytest.approx((64.930, 1.461), abs=1e-3)
    assert "BLEU 64.9" in invoke("runs").stdout
    invoke("report", run_id, "-o", "r.html")
    assert "Leistung" in Path("r.html").read_text("utf-8")


def test_a_partial_run_of_format_1_keeps_its_rows_and_gets_its_presets_true_name():
    run_id = stored("format-1.partial.jsonl", partial=True)
    (listed,) = json.loads(invoke("runs", "--json").stdout)["runs"]
    assert listed["status"] == "partial 2/6" and listed["settings"].endswith(
        "llama-precise+top-k=9"
    )
    assert (
        json.loads(invoke("runs", "show", run_id, "--json").stdout)["spec"]["sampling"]["top_k"]
        == 9
    )
    assert all(row.translation for row in codec.read(store.locate(run_id)).rows.values())
    with pytest.raises(InputError, match="is partial: it has 2 of 6"):
        compare(run_id)


def test_a_run_of_format_2_opens_whole():
    run = compare(stored("format-2.jsonl")).runs[0]
    assert (run.quant, run.requantized_from, run.prompt, run.n) == ("Q4_0", "Q8_0", "chat", 2)
    assert run.unwrapped == 2 and run.translations == ["Das Boot legt ab."] * 2
    assert run.bleu.score > 30 and run.perplexity > 1


def test_a_search_of_format_2_keeps_its_look_and_documents():
    run_id = stored("format-2.search.jsonl")
    look, test_set = codec.read(store.path(run_id)).analysis, compare(run_id).test_set
    assert (look.sentences, look.share, test_set.at_random) == (6, 1, True)
    assert sorted(test_set.documents) == ["d1", "d1", "d2", "d2", "d3", "d3"]


def test_a_run_of_format_3_keeps_its_sampled_and_given_references():
    result = compare([stored("format-3.baseline.jsonl"), stored("format-3.sampled.jsonl")])
    assert result.test_set.kind == "sampled" and all(result.test_set.references[0])
    assert result.runs[1].on_given_references.sentences == 1 and result.runs[1].kl


def test_a_run_of_format_3_keeps_its_server():
    run = compare(stored("format-3.server.jsonl")).runs[0]
    assert run.server.endswith("/v1#m:3b") and (run.size, run.backend, run.n) == (None, "server", 2)


def test_top_tokens_compare_across_formats():
    """The same model and sentences, with the likelihood as a total and for each sentence."""
    old, new = compare([stored("format-1.jsonl"), stored("format-2.t5.jsonl")]).runs
    assert new.top_token_agreement == 1 and new.perplexity == pytest.approx(
        old.perplexity, rel=0.02
    )


def test_an_id_is_checked_against_the_stored_spec_whatever_fields_a_spec_has():
    first, *rest = (FIXTURES / "format-2.jsonl").read_text().splitlines()
    head = json.loads(first)
    del head["spec"]["profile"]
    head["spec"]["novelty"] = 1
    Path("run.jsonl").write_text("\n".join([json.dumps(head), *rest]))
    with pytest.raises(InputError, match="damaged at line 1"):
        compare("run.jsonl")
    head["id"] = codec.run_id(head["spec"])
    Path("run.jsonl").write_text("\n".join([json.dumps(head), *rest]))
    assert compare("run.jsonl").runs[0].id == head["id"]


@pytest.mark.parametrize(
    "field, value", [("n", -1), ("n", 2), ("tokens", "3"), ("translation", None)]
)
def test_a_row_out_of_range_or_of_the_wrong_type_is_damage(field, value):
    records = list(map(json.loads, (FIXTURES / "format-2.jsonl").read_text().splitlines()))
    records[3][field] = value
    Path("run.jsonl").write_text("\n".join(map(json.dumps, records)))
    with pytest.raises(InputError, match="damaged at line 4"):
        compare("run.jsonl")


def test_a_divergence_of_format_2_keeps_its_baseline_cache_and_command():
    result = compare([stored("format-2.baseline.jsonl"), stored("format-2.divergence.jsonl")])
    run = result.runs[1]
    assert (run.kv_cache, run.kl.mean) == ("q4_0", pytest.approx(0.31107, abs=1e-5))
    assert result.commands[0].startswith("gguf-bleu eval m.gguf --data sample")
