"""`eval` and `pick` on text without references, on real llama.cpp."""

import json
import re
import signal
from pathlib import Path

import pytest

from gguf_bleu import InputError, compare, evaluate, pick, report, score, use
from gguf_bleu.data.testset import TestSet
from gguf_bleu.events import Note, Stage, Translating
from gguf_bleu.experiment import sampled_references
from gguf_bleu.experiment.jobs import Profile
from gguf_bleu.runs import codec, store
from scripts import kill_and_resume
from tests.support import commands, random_models
from tests.support.commands import invoke
from tests.support.data_files import parquet
from tests.support.examples import REFERENCES, SOURCES
from tests.support.ladders import GOOD, ladder

pytestmark = pytest.mark.slow

BAD = " Das Boot legt nie."
WORDS = ["red", "old", "new", "big", "small", "quiet", "fast", "slow", "last", "first"]
TEXT = [f"The {a} {b} {c} boat leaves." for a in WORDS for b in WORDS for c in WORDS[:6]]
SET = {"source": "text.en", "pair": "en-de", "margin": 8, "shots": 0}
OPTIONS = ["--source", "text.en", "--pair", "en-de", "--margin", 8, "--shots", 0]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    answers = {"F16": GOOD, "Q4_K_M": GOOD, "Q3_K_M": BAD, "Q2_K": "\n\n"}
    return ladder(tmp_path_factory.mktemp("sampled") / "m", answers)


@pytest.fixture(autouse=True)
def text(isolated):
    Path("text.en").write_text("\n".join(TEXT))


def sampling_runs():
    runs = map(codec.read, store.paths())
    return [run for run in runs if run.spec.sampling["top_k"] == 10]


def translated(events):
    return sum(len(event.latest) for event in events if isinstance(event, Translating))


def test_pick_names_a_level_and_shows_no_score(model):
    out = invoke("pick", model, *OPTIONS, "--report", "r.html", "-o", "out.jsonl").stdout
    assert "Use Q4_K_M" in out and "losses are estimates made without references" in out
    assert (
        out.split()[:5] == ["Level", "Size", "Loss", "At", "most"]
        and "100.0" not in out.split("Q2_K")[0]
    )
    assert "Sampled reference" in Path("r.html").read_text("utf-8")
    assert {
        json.loads(line)["reference"] for line in Path("out.jsonl").read_bytes().splitlines()
    } == {""}

    result = pick(model, on_event=(events := []).append, **SET)
    assert not translated(events) and "sample" not in {
        e.name for e in events if isinstance(e, Stage)
    }
    assert result.to_dict()["test_set"]["references"] == "sampled"
    (samples,) = sampling_runs()
    assert len(samples.rows) == len(samples.sampled) == result.runs[0].n < len(TEXT)
    assert (
        compare([run.id for run in result.runs], margin=8).verdict.findings
        == result.verdict.findings
    )
    assert "there is no score" in invoke("runs", "show", result.runs[1].id).stdout
    assert "BLEU" not in invoke("runs").stdout and "llama-server" in use(result.runs[1].id)


def test_a_killed_search_reaches_the_same_verdict(model, tmp_path):
    calm = pick(model, **SET)
    store.remove(map(store.id_of, store.paths()))
    process = commands.start("pick", model, *OPTIONS)
    commands.wait_for(lambda: commands.stored_rows() >= 250)
    kill_and_resume.kill(process, "parent", signal.SIGKILL)
    assert pick(model, **SET).verdict == calm.verdict


def test_samples_grow_with_the_limit_and_serve_kl_and_several_pairs(model):
    options = SET | {"quants": "F16,Q3_K_M", "likelihood": True}
    first = evaluate(model, limit=200, **options)
    assert first.runs[1].kl and first.verdict.findings[0].outcome == "beyond"
    evaluate(model, limit=210, on_event=(events := []).append, **options)
    assert translated(events) == 3 * 10
    both = evaluate(model, limit=20, **SET | {"quants": "F16,Q3_K_M", "pair": "en-de,en-de_CH"})
    assert [pair.test_set.kind for pair in both.pairs] == ["sampled"] * 2
    report.write(both, "r.md")
    assert "| baseline | baseline |" in Path("r.md").read_text("utf-8")


def test_another_baseline_brings_its_own_references_and_likelihoods(model):
    options = SET | {"limit": 20, "likelihood": True}
    against_f16 = evaluate(model, quants="F16,Q3_K_M", **options)
    stored = store.path(against_f16.runs[1].id)
    long_target = codec.read(stored).likelihoods[0].target
    as_baseline = evaluate(model, quants="Q3_K_M,Q2_K", **options)
    assert as_baseline.runs[0].id == against_f16.runs[1].id
    assert set(as_baseline.test_set.references[0]) == {BAD.strip()}
    assert len(codec.read(stored).likelihoods[0].target) < len(long_target)
    assert evaluate(model, quants="F16,Q3_K_M", **options).runs == against_f16.runs


def test_a_sample_that_fails_a_check_is_drawn_again():
    first = len(random_models.vocabulary()[0])

    def sometimes_silent(name, values):
        if "norm" not in name:
            values[:] = 0
        if name == "token_embd.weight":
            values[:first, 0] = values[first, 1] = 1
        if name == "output.weight":
            values[first, 0], values[2, 0], values[2, 1] = 9.01, 9, 9

    coin = random_models.build(
        Path("coin.gguf"), edit=sometimes_silent, extra_tokens=[GOOD.replace(" ", "▁")]
    )
    result = evaluate(coin, limit=200, preset="greedy", **SET)
    (samples,) = sampling_runs()
    assert 70 < samples.translations.count("") < 130
    assert 10 < result.test_set.references[0].count("") < 40  # empty in all three draws


@pytest.mark.parametrize(
    "answer, cause", [("\n\n", "outputs are empty"), (" the boat leaves the old quay", "")]
)
def test_a_baseline_that_does_not_translate_is_found_out_before_any_sampling(
    tmp_path, answer, cause
):
    Path("text.en").write_text("\n".join(["the boat leaves the old quay"] * 2 + TEXT[:1]))
    result = pick(ladder(tmp_path / "m", {"F16": answer, "Q4_K_M": GOOD}), **SET)
    assert result.verdict.lines[0] == "No recommendation: the baseline F16 does not translate."
    assert (cause or "copies the source") in result.verdict.lines[1] and not sampling_runs()


def test_samples_never_rank_different_models_or_prompts(model, tmp_path):
    other = ladder(tmp_path / "other", {"Q8_0": GOOD}, name="other", seed=1, metadata={"x": "y"})
    ways_out = r"cannot rank different {}.\nGive references, or .* --metric comet"
    with pytest.raises(InputError, match=ways_out.format("models")):
        pick([model, other], force=True, **SET)
    with pytest.raises(InputError, match=ways_out.format("models")):
        evaluate([model, other], **SET)
    with pytest.raises(InputError, match=ways_out.format("prompts")):
        evaluate(model, prompt="few-shot,alma", **SET)
    runs = evaluate([model, other], force=True, limit=4, **SET).runs
    with pytest.raises(InputError, match=ways_out.format("models")):
        compare([run.id for run in runs])


def test_too_few_references_are_joined_by_the_untranslated_rest(model):
    rows = (f"{text}\t{GOOD if n < 12 else ''}\n" for n, text in enumerate(TEXT))
    Path("half.tsv").write_text("en\tde\n" + "".join(rows), "utf-8")
    result = pick(model, data="half.tsv", margin=8)
    assert result.recommended_run.label == "Q4_K_M" and result.test_set.kind == "sampled"
    assert (
        "has only 10 references, too few" in result.notes[0]
        and "588 untranslated" in result.notes[0]
    )
    assert TEXT[0] in result.runs[0].provenance.prompt and TEXT[0] not in result.test_set.sources

    options = ["--data", "half.tsv", "--quants", "F16,Q3_K_M", "--shots", 0, "--margin", 8]
    out = invoke("eval", model, *options, "--limit", 100).stdout
    assert "Real references" in out and re.search(r"Q3_K_M .* \d\d\.\d on 12\b", out)
    assert evaluate(model, data="half.tsv", shots=0).runs[0].n == 12  # one run has a score to show
    assert evaluate(model, data="half.tsv", quants="F16,Q3_K_M", shots=0, margin=50).runs[0].n == 12


@pytest.mark.parametrize("translated, kind", [(1, "sampled"), (2, "sampled"), (400, "unknown")])
def test_the_rest_is_used_only_if_it_adds_much(model, translated, kind):
    rows = (f"{text}\t{GOOD if n < translated else ''}\n" for n, text in enumerate(TEXT))
    Path("half.tsv").write_text("en\tde\n" + "".join(rows), "utf-8")
    result = pick(model, data="half.tsv", dry_run=True)
    assert result.test_set.kind == kind and TEXT[0] in result.previews[0].prompt


def test_the_few_shot_prompt_takes_examples_from_the_default_set_if_it_can(model, hub):
    def prompt(*options):
        arguments = "eval", model, "--source", "text.en", "--pair", "en-de", "--dry-run", *options
        return "".join(commands.run(*arguments))

    assert "The prompt has no examples" in prompt()
    pairs = [{"en": s, "de": r} for s, r in zip(SOURCES[:9], REFERENCES, strict=False)]
    hub.add_dataset(
        "wmt/wmt14", {"de-en": {"test": ("de-en/test.parquet", parquet(translation=pairs))}}
    )
    hub.requests.clear()
    assert "German:" not in prompt("--prompt", "chat") and not hub.requests
    assert REFERENCES[4] in (shown := prompt()) and REFERENCES[5] not in shown


def test_a_reference_that_is_the_baselines_own_output_is_pointed_out():
    own, other = REFERENCES[:50], [text.replace("e", "a", 1) for text in REFERENCES[:50]]
    (note,) = score({"F16": own, "Q4": other}, reference=[own]).notes
    assert "seem to be F16's own output" in note and "--source alone" in note


def test_the_expected_length_follows_the_target_language():
    def ratio(pair):
        profile = Profile.of(TestSet.lacking_references(TEXT, "", pair))
        return len("".join(profile.opening_references).encode()) / len(
            "".join(profile.opening_sources)
        )

    assert 0.9 < ratio("en-de") < 1.3 and ratio("en-hi") > 2.2 and ratio("en-aak") == 2


def test_the_pilot_moves_the_temperature_towards_the_target_score():
    target, step = sampled_references.TARGET_BLEU, sampled_references.next_temperature
    assert step(1, target) == 1 and 1.2 < step(1, 1.5 * target) < 1.4 and step(1, 0) == 0.5


@pytest.mark.extended
def test_on_t5_small_the_samples_are_on_the_scale_of_human_references(real):
    name = "google-t5/t5-small"
    Path("text.en").write_text("\n".join(SOURCES[:40]), "utf-8")
    options = SET | {"quants": "F16,Q2_K", "preset": "greedy", "threads": 1}
    result = evaluate(name, models_dir=real(name), on_event=(events := []).append, **options)
    notes = [event.text for event in events if isinstance(event, Note)]
    assert any("samples references at a temperature of" in note for note in notes)
    assert 22 < result.runs[0].bleu.score < 42 and 1 < result.verdict.findings[0].loss < 15
