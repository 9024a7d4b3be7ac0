"""`pick` across models on real llama.cpp, with files whose answers are scripted."""

import json
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from gguf_bleu import InputError, compare, pick, report
from gguf_bleu.events import Stage, Translating
from gguf_bleu.experiment.backends import llama_cpp
from gguf_bleu.experiment.pick.time_budget import TimeBudget
from gguf_bleu.runs import store
from gguf_bleu.weights import catalogue
from tests.support import commands, published, random_models
from tests.support.commands import invoke
from tests.support.ladders import GOOD, SOURCES, ladder, write_set
from tests.support.random_models import Size

pytestmark = pytest.mark.slow

FAIR, POOR = " Das Boot legt heute früh an.", " Das Boot legt heute nie ab."
SET = {"data": "set.tsv", "margin": 8, "limit": 400}
OPTIONS = ["--data", "set.tsv", "--margin", 8, "--limit", 400]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The large one is better. Its KV cache takes 8 MB more than the small one's."""
    root = tmp_path_factory.mktemp("models")
    answers = {"F16": GOOD, "Q8_0": GOOD, "Q4_K_M": GOOD, "Q3_K_M": FAIR, "Q2_K": POOR}
    large = ladder(root / "large", answers, name="large", size=Size(1, 512, 4, 4, 32))
    return large, ladder(root / "small", dict.fromkeys(["Q8_0", "Q4_K_M"], POOR), name="small")


@pytest.fixture(autouse=True)
def test_set(isolated):
    write_set()


def labels(result):
    return [run.label for run in result.by_pair[0].runs]


def publish(hub, *folders):
    for folder in folders:
        hub.repos[f"me/{folder.name}"] = {path.name: path.read_bytes() for path in folder.iterdir()}


def files_here():
    return sorted(path.name for path in Path("store").rglob("*.gguf"))


def test_it_names_one_file_having_fetched_only_what_it_listed_and_needed(models, hub):
    publish(hub, *models)
    out, err = commands.run("pick", "me/small", "me/large", *OPTIONS, "--report", "r.html")
    listed = err[: err.index("Download ")]
    assert re.search(r"large: Q8_0 \(.+\), and then perhaps Q4_K_M \(.+\), Q3_K_M .+, Q2_K", listed)
    assert re.search(r"downloading [\d.]+ MB to begin with, and at most [\d.]+ MB", listed)
    fetched = ["large.Q3_K_M.gguf", "large.Q4_K_M.gguf", "large.Q8_0.gguf", "small.Q8_0.gguf"]
    assert files_here() == fetched
    # The second model arrives while the first translates.
    assert "Download small.Q8_0" in err and "Download large.Q8_0" not in err

    rows = [line.split()[:2] for line in out.splitlines()[2:6]]
    assert rows == [["large", "Q8_0"], ["large", "Q4_K_M"], ["large", "Q3_K_M"], ["small", "Q8_0"]]
    assert re.search(r"large Q4_K_M .* <-", out) and len(out.splitlines()) < 24
    words = " ".join(out.split())
    assert re.search(
        r"Use large Q4_K_M. It is within [\d.]+ BLEU of the best of those tried", words
    )
    assert "Not tried: small Q4_K_M (the model is behind)" in words
    assert re.search(r"File: +\S+large.Q4_K_M.gguf\n", out)
    assert (
        "large.Q4_K_M.gguf" in commands.run(*re.search(r"gguf-bleu (use \w+)", out)[1].split())[0]
    )
    page = Path("r.html").read_text("utf-8")
    chart = page[page.index("BLEU against memory") :].partition("</svg>")[0]
    assert chart.count("<polyline") == 2 and "pick me/small me/large" in page


def test_the_result_is_stored_and_a_budget_changes_the_answer(models):
    result = pick(models, output="out.jsonl", **SET)
    assert result.recommended_run.label == "large Q4_K_M" and result.verdict.passes
    assert not result.notes and result.runs[0].label == "large Q8_0"
    assert json.loads(json.dumps(result.to_dict()))["runs"][1]["memory"] > result.runs[1].size / 2
    assert len(Path("out.jsonl").read_text("utf-8").splitlines()) == sum(r.n for r in result.runs)
    again = pick(models, on_event=(events := []).append, **SET)
    assert again == result and not any(isinstance(event, Translating) for event in events)
    assert len(compare([run.id for run in result.runs]).runs) == len(result.runs)

    needs = {run.model: run.memory for run in result.runs}
    tight = pick(models, fit=needs["small"] + 10**6, **SET)
    assert tight.recommended_run.label == "small Q4_K_M"
    assert re.match(r"large does not fit: its smallest level needs \d+ MB", tight.verdict.lines[1])
    assert {level.reason for level in tight.search.untried} == {"too large"}
    with pytest.raises(InputError, match=r"No level fits in 1.0 MB .* the smallest, small Q4_K_M"):
        pick(models, fit="1MB", **SET)


def test_models_that_cannot_translate_or_load_do_not_end_it(models, tmp_path):
    mute = ladder(tmp_path / "mute", {"Q8_0": "\n\n", "Q4_K_M": GOOD}, name="mute")
    damaged = ladder(tmp_path / "damaged", {"Q8_0": GOOD}, name="damaged")
    (damaged / "damaged.Q8_0.gguf").write_text("<html>")
    copy = shutil.copy(models[1] / "small.Q8_0.gguf", "copy.Q8_0.gguf")
    result = pick([mute, damaged, models[1], copy], **SET)
    lines = "\n".join(result.verdict.lines)
    assert result.recommended_run.label == "small Q4_K_M"
    assert re.search(r"mute Q8_0 does not translate en-de \(0.0 BLEU\).\n", lines)
    assert "damaged could not be run" in lines and "copy is the same as small Q8_0" in lines
    assert [failure.label for failure in result.failures] == ["damaged Q8_0"]

    out = invoke("pick", mute, damaged, *OPTIONS, status=1).stdout
    assert "No recommendation: none of these models can be used" in out and "web page" in out
    assert "Most of its outputs are empty" in " ".join(out.split())


def test_a_model_that_cannot_be_loaded_is_given_up_after_two_levels(models, tmp_path):
    answers = dict.fromkeys(["Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M"], GOOD)
    novel = ladder(tmp_path / "novel", answers, name="novel", arch="novelty")
    result = pick([novel, models[0]], **SET | {"limit": 20})
    assert [failure.label for failure in result.failures] == ["novel Q8_0", "novel Q6_K"]
    assert "large Q6_K to Q2_K (too few sentences to test them)" in result.verdict.lines[-1]


def test_each_model_gets_its_own_prompt_on_the_same_sentences(models, tmp_path):
    template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]"
    metadata = {"tokenizer.chat_template": template}
    chat = ladder(tmp_path / "chat", {"Q8_0": GOOD}, metadata, name="talker")
    result = pick([chat, models[1]], **SET | {"limit": 20})
    assert {run.model: run.prompt for run in result.runs} == {"talker": "chat", "small": "few-shot"}
    assert "small Q4_K_M (the model is behind)" in " ".join(result.verdict.lines)
    assert not result.notes and all(SOURCES[1] in run.provenance.prompt for run in result.runs)


def test_with_no_model_it_compares_those_on_this_machine_and_makes_nothing(models, hub):
    assert "No model was found" in commands.error("pick", *OPTIONS)
    shutil.copytree(models[1], "store")
    random_models.build_lora(Path("store/adapter-of-something.gguf"))
    published.install_in_ollama("large/latest", (models[0] / "large.F16.gguf").read_bytes())
    for folder, text in (("law", FAIR), ("medicine", " Das Boot legt heute früh.")):
        ladder(Path("store", folder), {"Q4_K_M": text}, name="tuned")
    before = files_here()
    out, err = commands.run("pick", *OPTIONS, "--json")
    result = json.loads(out)
    assert [run["model"] for run in result["runs"]] == ["large:latest", "small", "tuned", "tuned"]
    assert result["verdict"]["recommended"] == result["runs"][0]["id"]
    assert "adapter-of-something" in err and files_here() == before and not hub.requests


@pytest.mark.extended
def test_a_search_that_is_stopped_goes_on_to_the_same_verdict(models, monkeypatch, tmp_path):
    calm = commands.run_json(
        "pick", *models, *OPTIONS, env={"GGUF_BLEU_HOME": str(tmp_path / "calm")}
    )

    def hurry(event):
        if isinstance(event, Stage) and event.name == "measure":
            patch.setattr(TimeBudget, "left", -1)

    with monkeypatch.context() as patch:
        cut = pick(models, on_event=hurry, **SET)
    assert cut.search.stopped_by == "time" and "large was not reached." in cut.verdict.lines
    assert labels(cut) == ["small Q8_0"] and not cut.verdict.passes

    process = commands.start("pick", *models, *OPTIONS)
    assert any(line.startswith("large Q4_K_M on 200") for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert "It was stopped" in commands.finish(process, 130)[0]
    resumed = json.loads(invoke(*shlex.split(cut.search.command)[1:], "--json").stdout)
    assert resumed["verdict"] == calm["verdict"]


def test_discard_leaves_only_the_answer(models, hub):
    publish(hub, *models)
    commands.run("pick", "me/small", "me/large", *OPTIONS, "--discard")
    assert files_here() == ["large.Q4_K_M.gguf"]


def test_several_pairs_and_a_metric_of_your_own(models):
    Path("set.en").write_text("\n".join(SOURCES[:202]))
    Path("set.de").write_text("\n".join([GOOD] * 202), "utf-8")
    Path("other.de").write_text("\n".join([POOR] * 202), "utf-8")
    files = {"source": "set.en", "reference": ["set.de", "other.de"], "pair": "en-de,en-de_CH"}
    split = pick(models, margin=8, **files)
    assert split.verdict.recommended is None and split.search.file
    assert "is the likely answer" in split.verdict.lines[0] and "in en-de" in split.verdict.lines[0]
    assert "one pair at a time" in split.verdict.lines[-1]
    report.write(split, "r.html")
    assert Path("r.html").read_text("utf-8").count("<h2>BLEU against memory") == 2

    def likes_never(sources, translations, references):
        return [float("nie" in text) for text in translations]

    own = pick(models, metric=likes_never, margin=0.5, **files)
    assert own.recommended_run.label == "small Q4_K_M"


def test_min_speed_leaves_out_slow_files_and_does_not_fetch_those_that_would_be(
    models, monkeypatch
):
    speeds = {"small": 40, "large": 10}
    measured = []

    def speed(prepared, context):
        measured.append(prepared.job.candidate.label)
        return speeds[prepared.job.candidate.name], False

    monkeypatch.setattr(llama_cpp, "_measured_chat_speed", speed)
    result = pick(models, min_speed=15, **SET)
    assert result.recommended_run.label == "small Q4_K_M"
    assert "large is too slow: it writes at most 10.0 tokens a second here." in result.verdict.lines
    assert measured == ["small:Q8_0", "large:Q8_0", "small:Q4_K_M"]


def test_min_speed_is_measured_and_lets_a_file_be_partly_on_the_gpu(models, gpus):
    gpus(CUDA0=40 * 10**6)
    options = SET | {"limit": 100, "quants": "Q8_0"}
    with pytest.raises(InputError, match=r"No level fits in 30.0 MB"):
        pick(models, **options)
    result = pick(models, min_speed=1, **options)
    assert (
        result.recommended_run.label == "large Q8_0" and result.runs[0].chat_tokens_per_second > 1
    )
    too_fast = pick(models, min_speed=1e7, **options)
    assert not too_fast.runs and "small would be too slow" in too_fast.verdict.lines[2]
    assert "--ray" in invoke("pick", *models, "--min-speed", 1, "--ray", "local", status=2).stderr


@pytest.mark.parametrize(
    "gigabytes, first_levels, answer",
    [
        (8, ["llama-2-7b Q6_K"], "llama-2-7b"),
        (24, ["llama-2-13b Q8_0", "llama-2-7b Q8_0"], "llama-2-13b"),
        (48, ["llama-2-70b Q5_K_M", "llama-2-13b Q8_0", "llama-2-7b Q8_0"], "llama-2-70b"),
    ],
)
def test_the_llama_2_family_on_a_card(hub, gpus, gigabytes, first_levels, answer):
    """The files are tiny, but what fits is decided from Llama 2's own shapes, before any download."""
    for name, text in zip(catalogue.SIZES_OF["llama-2"], (POOR, FAIR, GOOD), strict=True):
        files = hub.repos[catalogue.MODELS[name].repo] = {}
        for level in catalogue.LEVELS:
            path = random_models.build_scripted(Path("m.gguf"), [text], metadata={"level": level})
            files[catalogue.file_name(name, level)] = path.read_bytes()
    gpus(CUDA0=gigabytes << 30)
    options = "--data", "set.tsv", "--limit", 200, "--margin", 5
    result = commands.run_json("pick", "llama-2", "--fit", "gpu", *options)
    assert sorted(run["label"] for run in result["runs"]) == sorted(first_levels)
    assert len(hub.downloads) == len(first_levels)
    chosen = next(run for run in result["runs"] if run["id"] == result["verdict"]["recommended"])
    assert chosen["model"] == answer and chosen["backend"].startswith("CUDA0")
    too_large = [line for line in result["verdict"]["lines"] if "does not fit" in line]
    assert len(too_large) == 3 - len(first_levels)


def test_a_dry_run_shows_each_first_level_and_reads_only_headers(models, hub):
    publish(hub, *models)
    out, _ = commands.run("pick", "me/small", "me/large:Q4_K_M", *OPTIONS, "--dry-run")
    assert "small Q8_0" in out and "large Q4_K_M" in out
    assert not files_here() and not store.paths()
