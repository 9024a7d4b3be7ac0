"""`--metric`: chrF++, COMET in its own environment, and a caller's function."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from gguf_bleu import InputError, RunError, evaluate, pick, report, score, storage
from gguf_bleu.events import Note, Stage, ignore
from gguf_bleu.runs import store
from gguf_bleu.scoring import comet
from gguf_bleu.tools import Tool
from gguf_bleu.weights.comet_checkpoint import is_reference_free
from tests.support import ROOT, commands, ladders, wheels
from tests.support.examples import REFERENCES, SHORTER, SOURCES

pytestmark = pytest.mark.slow

SIDES = {"source": SOURCES, "reference": REFERENCES}
SCORING = Stage("load", "COMET")


def write(**files):
    for name, lines in files.items():
        Path(name).write_text("\n".join(lines) + "\n", "utf-8")


def test_chrf_decides_with_the_loss_that_sacrebleu_gives():
    from sacrebleu import corpus_chrf

    result = score({"a": REFERENCES, "b": SHORTER}, metric="chrF++", **SIDES)
    loss = 100 - corpus_chrf(SHORTER, [REFERENCES], word_order=2).score
    assert (result.metric, result.verdict.margin) == ("chrf++", 1)
    assert result.verdict.findings[0].loss == pytest.approx(loss)
    assert "chrF++, more than the 1" in result.verdict.lines[0]


def test_a_function_is_the_metric_and_sees_each_sentence_once():
    seen = []

    def shortfall(sources, translations, references):
        seen.extend(zip(sources, translations, references, strict=True))
        return [-abs(len(a) - len(b)) for a, b in zip(translations, references, strict=True)]

    systems = {"a": REFERENCES, "same": REFERENCES, "short": SHORTER}
    result = score(systems, metric=shortfall, margin=8, **SIDES)
    mean = sum(len(a) - len(b) for a, b in zip(REFERENCES, SHORTER, strict=True)) / len(SHORTER)
    assert result.runs[2].scores["shortfall"].score == pytest.approx(-mean)
    assert [finding.outcome for finding in result.verdict.findings] == ["within", "beyond"]
    assert len(seen) == len(set(seen)) and seen[0] == (SOURCES[0], REFERENCES[0], REFERENCES[0])
    json.dumps(result.to_dict(), allow_nan=False)


def test_several_references_give_the_mean_of_their_scores():
    def exact(sources, translations, references):
        return [a == b for a, b in zip(translations, references, strict=True)]

    result = score(REFERENCES, reference=[REFERENCES, SHORTER], metric=exact, margin=0.01)
    assert result.runs[0].scores["exact"].score == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "ter"}, "Give bleu, chrf"),
        ({"metric": lambda *texts: [1.0]}, "no default margin"),
        ({"metric": lambda *texts: 1.0, "margin": 1}, "a score for each"),
        ({"metric": lambda s, *rest: [float("nan")] * len(s), "margin": 1}, "finite"),
        ({"metric": "comet", "source": None}, "--source"),
        ({"metric": "comet:missing.ckpt"}, "not a COMET model"),
    ],
)
def test_a_wrong_metric_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        score(REFERENCES, **SIDES | options)


@pytest.fixture
def checkpoint(tools, tools_folder):
    folder = tools_folder / "untrained-comet"
    with storage.locked(folder):
        if (folder / "reference-free/checkpoints/model.ckpt").exists():
            return folder
        script = ROOT / "tests/support/untrained_comet.py"
        made = subprocess.run([*comet.TOOL.python(ignore), script, folder], capture_output=True)
        if made.returncode and b"huggingface" in made.stderr:
            pytest.skip("needs FacebookAI/xlm-roberta-base from the Hub")
        assert made.returncode == 0, made.stderr
    return folder


def test_comet_equals_comet_score_and_scores_nothing_twice(checkpoint):
    write(src=SOURCES, ref=REFERENCES, short=SHORTER)
    official = [*comet.TOOL.python(ignore), "-c", "import comet.cli.score as s; s.score_command()"]
    official += ["-s", "src", "-r", "ref", "-t", "short", "--gpus", "0", "--to_json", "theirs.json"]
    subprocess.run([*official, "--model", checkpoint / "checkpoints/model.ckpt"], check=True)
    theirs = [row["COMET"] for row in json.loads(Path("theirs.json").read_bytes())["short"]]

    options = {"metric": f"comet:{checkpoint}", "on_event": (events := []).append}
    result = score({"a": REFERENCES, "b": SHORTER}, **SIDES, **options)
    ours = result.runs[1].scores["comet"]
    assert ours.score == pytest.approx(sum(theirs) / len(theirs), abs=2e-4)
    assert ours.ci[0] < ours.score < ours.ci[1] and max(theirs) - min(theirs) > 0.1
    assert (result.verdict.margin, result.verdict.findings[0].outcome) == (0.005, "beyond")
    for n in range(0, 200, 20):  # comet-score rounds to half precision
        one = score([SHORTER[n]], source=[SOURCES[n]], reference=[REFERENCES[n]], **options)
        assert one.runs[0].scores["comet"].score == pytest.approx(theirs[n], abs=1e-3)
    assert events.count(SCORING) == 1

    arguments = ["score", "ref", "short", "--source", "src", "--reference", "ref", "--metric"]
    out, err = commands.run(*arguments, options["metric"])
    assert f"{ours.score:.4f} [" in out and "COMET, more than the 0.005" in out and not err


@pytest.mark.extended
def test_the_default_comet_model_comes_from_the_hub(checkpoint, hub):
    write(src=SOURCES[:5], ref=REFERENCES[:5])
    arguments = ["score", "ref", "--source", "src", "--reference", "ref", "--metric", "comet"]
    assert comet.DEFAULT_MODEL in commands.error(*arguments)
    names = ("hparams.yaml", "checkpoints/model.ckpt")
    hub.repos[comet.DEFAULT_MODEL] = {name: (checkpoint / name).read_bytes() for name in names}
    found = commands.run_json(*arguments)["runs"][0]["scores"]["comet"]
    assert 0.5 < found["score"] < 1 and comet.DEFAULT_MODEL in found["signature"]


def test_a_damaged_comet_model_fails_before_any_translating(tools, tiny):
    Path("bad/checkpoints").mkdir(parents=True)
    Path("bad/hparams.yaml").write_text("class_identifier: regression_metric\npretrained_model: .")
    for name in ("config.json", "tokenizer.json"):
        Path("bad", name).touch()
    Path("bad/checkpoints/model.ckpt").write_text("cut short")
    with pytest.raises(RunError, match="COMET failed"):
        evaluate(tiny, data="sample", metric="comet:bad")
    assert commands.stored_rows() == 0


def test_an_environment_can_fail_cleanly(monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    for _ in range(2):  # what a failure leaves is not taken for whole
        with pytest.raises(RunError, match="could not be installed"):
            comet.TOOL.python(ignore)


@pytest.mark.parametrize("needs, amount", [("", "0.4 GB"), ("nvidia-cublas", "3 GB")])
def test_the_announced_download_is_that_of_the_build_that_is_taken(needs, amount, monkeypatch):
    wheels.wheel(Path("index"), "torch", "2.16.0", {}, needs=needs)
    wheels.wheel(Path("index"), "nvidia_cublas", "13", {})
    for name, value in {
        "OFFLINE": "1",
        "NO_CACHE": "1",
        "FIND_LINKS": Path("index").absolute(),
    }.items():
        monkeypatch.setenv(f"UV_{name}", str(value))
    Tool("The converter", ()).python((events := []).append)
    (note,) = (event.text for event in events if isinstance(event, Note))
    assert f"To download once: about {amount}" in note


@pytest.mark.extended
def test_pick_searches_by_comet(checkpoint, real):
    name = "google-t5/t5-small"
    options = {"data": "sample", "limit": 40, "quants": "F16,Q4_K_M", "models_dir": real(name)}
    result = pick(name, metric=f"comet:{checkpoint}", margin=0.2, **options)
    assert result.verdict.recommended == result.runs[1].id and "COMET" in result.verdict.lines[0]
    scores = [run.scores["comet"].score for run in result.runs]
    assert result.verdict.findings[0].loss == pytest.approx(scores[0] - scores[1])


@pytest.mark.extended
def test_a_reference_free_model_ranks_models_on_untranslated_text(checkpoint):
    answers = {"a": ladders.GOOD, "b": " Das Boot legt nie ab."}
    models = [
        ladders.ladder(Path(name), {"Q8_0": text}, name=name) for name, text in answers.items()
    ]
    options = {"source": [SOURCES[:10]], "pair": "en-de", "shots": 0, "margin": 0.3}
    with pytest.raises(InputError, match="cannot rank different models"):
        pick(models, metric=f"comet:{checkpoint}", **options)
    metric = f"comet:{checkpoint / 'reference-free'}"
    result = pick(models, metric=metric, output="out.jsonl", **options)
    best, other = (run.scores["comet"].score for run in result.runs)
    assert result.verdict.findings[0].loss == pytest.approx(best - other) and best > other
    assert result.test_set.kind == "none" and list(result.runs[0].scores) == ["comet"]
    assert len(store.paths()) == 2  # nothing was sampled
    report.write(result, "r.html")
    report.write(result, "r.md")
    ids = [run.id for run in result.runs]
    assert "COMET [95%]" in commands.invoke("compare", *ids, "--metric", metric).stdout
    assert "no references" in commands.invoke("compare", ids[0], status=2).stderr


@pytest.mark.parametrize(
    "settings, is_free",
    [
        ("class_identifier: unified_metric\ninput_segments: [mt, src]", True),
        ("class_identifier: unified_metric\ninput_segments: [mt, ref]", False),
        ("class_identifier: regression_metric", False),
    ],
)
def test_its_settings_tell_whether_a_comet_model_needs_references(settings, is_free):
    Path("m/checkpoints").mkdir(parents=True)
    Path("m/checkpoints/model.ckpt").touch()
    Path("m/hparams.yaml").write_text(f"pretrained_model: e\n{settings}")
    assert is_reference_free("m", Path("store"), ignore) == is_free


_AS_ON_A_MAC = """
import runpy, sys, torch, pytorch_lightning as lightning
trainer = lightning.Trainer
lightning.Trainer = lambda **options: trainer(**options | {"accelerator": "cpu"})
torch.backends.mps.is_available, torch.nn.Module.half = lambda: True, lambda model: model
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.extended
def test_comet_scores_where_torch_sees_a_macs_gpu(checkpoint):
    program = Path(comet.__file__).with_name("comet_program.py")
    command = [*comet.TOOL.python(ignore), "-c", _AS_ON_A_MAC, program]
    triples = json.dumps([[SOURCES[0], REFERENCES[0], REFERENCES[0]]])
    reply = subprocess.check_output(
        [*command, checkpoint / "checkpoints/model.ckpt"], input=triples, text=True
    )
    assert 0.5 < json.loads(reply)[0] < 1


@pytest.mark.extended
def test_comet_needs_the_hub_only_once_for_its_encoder(checkpoint, hub):
    """As in the published model, the checkpoint names its encoder and does not hold it."""
    name, encoder = "acme/encoder", str(checkpoint / "encoder")
    Path("model/checkpoints").mkdir(parents=True)
    Path("model/hparams.yaml").write_text(
        (checkpoint / "hparams.yaml").read_text().replace(encoder, name)
    )
    rename = "import sys, torch; saved = torch.load(sys.argv[1]); "
    rename += (
        f"saved['hyper_parameters']['pretrained_model'] = {name!r}; torch.save(saved, sys.argv[2])"
    )
    paths = (folder / "checkpoints/model.ckpt" for folder in (checkpoint, Path("model")))
    subprocess.run([*comet.TOOL.python(ignore), "-c", rename, *paths], check=True)
    write(src=SOURCES[:5], ref=REFERENCES[:5])
    arguments = ["score", "ref", "--source", "src", "--reference", "ref", "--metric", "comet:model"]
    offline = {"HF_HUB_OFFLINE": "1"}
    assert f"needs the tokenizer of {name}" in commands.error(*arguments, status=1, env=offline)
    hub.repos[name] = {path.name: path.read_bytes() for path in Path(encoder).iterdir()}
    comet_checkpoint = "import pathlib as p; from gguf_bleu.weights.comet_checkpoint import *; "
    comet_checkpoint += (
        "obtain_encoder(p.Path('model/checkpoints/model.ckpt'), p.Path('store'), print)"
    )
    subprocess.run([sys.executable, "-c", comet_checkpoint], check=True)
    hub.stop()
    assert (
        0.5 < commands.run_json(*arguments, env=offline)["runs"][0]["scores"]["comet"]["score"] < 1
    )
