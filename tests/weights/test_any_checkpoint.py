"""llama.cpp's own converters, against transformers and PEFT."""

import json
import os
import pickle
import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file, save_file

from gguf_bleu import InputError, evaluate
from gguf_bleu.api import pull
from gguf_bleu.events import ignore
from gguf_bleu.weights.convert import official
from tests.support import ROOT, checkpoints, commands
from tests.support.examples import REFERENCES, SMOL, SOURCES, T5

COUNT, TOKENS = 20, 8
OPTIONS = {"source": SOURCES[:COUNT], "reference": REFERENCES[:COUNT], "pair": "en-de", "shots": 0}
OPTIONS |= {"preset": "greedy", "max_tokens": TOKENS, "likelihood": True, "threads": 1}
PROMPTS = [f"English: {source}\nGerman:" for source in SOURCES[:COUNT]]
PEFT = replace(official.TOOL, requirements=(*official.TOOL.requirements, "peft"))
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tools")]


def transformers(*calls):
    """The last call's result."""
    command = [*PEFT.python(ignore), ROOT / "tests/support/with_transformers.py"]
    done = subprocess.run(
        command,
        input=json.dumps(calls, default=str),
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])[-1]


def translating(folder, *lora):
    return "translate", folder, PROMPTS, REFERENCES[:COUNT], TOKENS, *lora


def assert_agrees(run, expected):
    lines, perplexity = expected
    assert run.quant == "F16" and run.perplexity == pytest.approx(perplexity, rel=0.005)
    same = sum(a.strip() == b for a, b in zip(run.translations, lines, strict=True))
    assert same >= COUNT - 1, (run.translations, lines)


def files_of(real, name):
    return real(name) / name


def test_gpt2_goes_from_the_hub_to_a_score(real):
    name = "openai-community/gpt2"
    (run,) = evaluate(name, models_dir=real(name), **OPTIONS).runs
    assert_agrees(run, transformers(translating(files_of(real, name))))


def test_a_sharded_qwen_as_transformers_saves_it_and_none_of_its_code_is_run(real):
    expected = transformers(("qwen", "qwen", files_of(real, SMOL)), translating("qwen"))
    Path("qwen/model-00001-of-00009.safetensors").write_text("left over from an earlier save")
    Path("qwen/own.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')")
    for name, entry in (("config", "AutoConfig"), ("tokenizer_config", "AutoTokenizer")):
        path = Path(f"qwen/{name}.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"auto_map": {entry: "own.Own"}}))
    before = sorted(Path("qwen").iterdir())
    full, small = evaluate("qwen", quants="F16,Q8_0", **OPTIONS).runs
    assert_agrees(full, expected)
    assert (
        small.size < full.size
        and not Path("ran").exists()
        and sorted(Path("qwen").iterdir()) == before
    )


@pytest.mark.extended
def test_a_pickled_gemma():
    Path("gemma").mkdir()
    Path("gemma/tokenizer.model").write_bytes(
        checkpoints.sentencepiece_model(add_dummy_prefix=False)
    )
    lines, perplexity = transformers(("gemma", "gemma"), translating("gemma"))
    (run,) = evaluate("gemma", **OPTIONS).runs
    assert run.perplexity == pytest.approx(perplexity, rel=0.005)
    # Random weights write stray bytes, which each side spells in its own way.
    ours, theirs = (
        ["".join(filter(str.isalnum, t)) for t in texts] for texts in (run.translations, lines)
    )
    assert sum(a == b for a, b in zip(ours, theirs, strict=True)) >= COUNT - 2, (ours, theirs)


@pytest.mark.extended
def test_a_pickled_t5_is_the_same_model(real):
    shutil.copytree(files_of(real, T5), "t5", ignore=shutil.ignore_patterns("*.safetensors", ".*"))
    transformers(("t5_pickled", "t5", files_of(real, T5)))
    ours, theirs = evaluate([files_of(real, T5), "t5"], models_dir=real(T5), **OPTIONS).runs
    assert theirs.identical == 1 and theirs.perplexity == pytest.approx(ours.perplexity, rel=0.001)


@pytest.mark.extended
def test_base_against_a_peft_adapter_is_one_command(real):
    base, text = files_of(real, SMOL), f"{PROMPTS[0]} {REFERENCES[0]}\n"
    expected = transformers(("adapter", "tuned", base, text), translating(base, "tuned"))
    options = OPTIONS | {"models_dir": real(SMOL)}
    plain, tuned = evaluate(SMOL, lora="none,tuned", **options).runs
    assert (plain.label, tuned.label, tuned.lora) == ("base", "tuned", "tuned")
    assert_agrees(tuned, expected)
    assert tuned.perplexity < 0.9 * plain.perplexity

    # On a GGUF file, the base's configuration comes from where the adapter says.
    (file,) = pull(SMOL, models_dir=real(SMOL))
    (again,) = evaluate(file, lora=[Path("tuned")], **OPTIONS).runs
    assert again.translations == tuned.translations


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use_dora": True}, "use_dora.*\n.*merge_and_unload"),
        ({"modules_to_save": ["norm"]}, "modules_to_save"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"lora_alpha": None}, "damaged"),
    ],
)
def test_an_adapter_that_would_be_applied_wrongly_is_refused(tiny, settings, message):
    Path("peft").mkdir()
    Path("peft/adapter_model.safetensors").touch()
    Path("peft/adapter_config.json").write_text(json.dumps({"r": 4, "lora_alpha": 8} | settings))
    with pytest.raises(InputError, match=message):
        evaluate(tiny, lora="peft", data="sample")


def reworked(folder, change):
    for shard in folder.glob("*.safetensors"):
        save_file(change(load_file(shard)), shard)


@pytest.mark.parametrize(
    ("settings", "change", "way_out"),
    [
        ({"model_type": "m2m_100"}, None, "cannot run tuned: it lacks the architecture m2m_100"),
        ({"hidden_act": "gelu"}, None, "cannot run tuned: its hidden_act is gelu"),
        ({"quantization_config": {"quant_method": "awq"}}, None, "16-bit original"),
        ({"quantization_config": {"quant_method": "new"}}, None, "16-bit original"),
        ({}, lambda t: t | {"mlp.down_proj.SCB": np.zeros(4, np.float32)}, "into the 16-bit base"),
        (
            {},
            lambda t: {k.replace("q_proj.", "q_proj.base_layer."): t[k] for k in t},
            "merge_and_unload",
        ),
    ],
)
def test_a_dead_end_names_the_real_way_out(settings, change, way_out):
    folder = checkpoints.build(Path("tuned"), **settings)
    reworked(folder, change or dict)
    with pytest.raises(InputError, match=way_out) as caught:
        pull(folder)
    assert "convert_hf" not in str(caught.value)


def test_a_tokenizer_that_llama_cpp_would_not_match_is_refused(tmp_path):
    tokenizer = checkpoints.tokenizer_json("bytes") | {"normalizer": {"type": "Lowercase"}}
    with pytest.raises(InputError, match="how that tokenizer splits words"):
        pull(checkpoints.build(tmp_path / "tuned", tokenizer))
    assert {path.suffix for path in (tmp_path / "store").iterdir()} <= {".lock"}


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


def test_a_pickle_that_holds_code_is_not_run():
    folder = checkpoints.build(Path("tuned"))
    for path in folder.glob("model*"):
        path.unlink()
    with zipfile.ZipFile(folder / "pytorch_model.bin", "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps(Touch(), 2))
        archive.writestr("a/version", "3")
    with pytest.raises(InputError, match="no code is run"):
        pull(folder)
    assert not Path("ran").exists()


def test_what_cannot_run_is_refused_before_its_weights_are_fetched(hub):
    hub.repos["me/other"] = {"config.json": b'{"model_type": "m2m_100"}', "model.safetensors": b"x"}
    assert "gguf-bleu score" in commands.error("eval", "me/other", "--data", "sample")
    assert [name for name, _ in hub.downloads] == ["config.json"]


def test_a_killed_conversion_leaves_nothing_that_is_taken_for_whole(real, tmp_path):
    folder, store = files_of(real, "openai-community/gpt2"), tmp_path / "store"
    process = commands.start("pull", folder)
    commands.wait_for(lambda: any(p.stat().st_size for p in store.glob(".*.unfinished")))
    children = psutil.Process(process.pid).children()
    process.kill()
    commands.finish(process, None)
    commands.wait_for(lambda: all(not c.is_running() or c.status() == "zombie" for c in children))
    assert children and not [*store.glob("[!.]*"), *store.glob(".*.unfinished")]
    (whole,) = pull(folder)
    assert whole.stat().st_size > 240e6
