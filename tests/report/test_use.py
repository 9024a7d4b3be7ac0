"""`use`. What it prints is run on the real programs."""

import ast
import json
import re
import shutil
from pathlib import Path

import pytest

from gguf_bleu import InputError, evaluate, use
from tests.support import ROOT, commands, ladders, programs, random_models
from tests.support.examples import SMOL, T5

pytestmark = pytest.mark.slow

BRIEF = {"data": "sample", "limit": 8, "max_tokens": 6, "preset": "greedy"}
HOSTILE = 'a"""b\\ {{ .System }} $(touch x) `id` \'c\' \x1b[2J \u202e a\u00a0b {0} %s'


@pytest.fixture(params=programs.BY_NAME)
def program(request):
    if request.param != "python" and not shutil.which(request.param):
        pytest.skip(f"needs {request.param} on the PATH")
    return request.param


def same_lines(result, program):
    (run,) = result.runs
    lines = programs.translate(program, use(run.id, with_=program), result.test_set.sources)
    return sum(a == b for a, b in zip(lines, run.translations, strict=True))


def test_each_program_gives_a_real_models_translations(real, program):
    options = BRIEF | {"max_tokens": 16, "limit": 6, "shots": 2}
    assert same_lines(evaluate(SMOL, models_dir=real(SMOL), **options), program) >= 5


@pytest.mark.parametrize("program", ["llama-server", "ollama"])
def test_the_stock_programs_run_a_tuned_file(program):
    size = random_models.Size(1, 256, 4, 4, 256)
    model = random_models.build_scripted(Path("m.gguf"), [" Das", " Boot"], size=size)
    result = evaluate(f"{model}:tuned-Q3_K_M", data="sample", limit=2, preset="greedy", shots=0)
    assert result.runs[0].translations == ["Das Boot"] * 2 and same_lines(result, program) == 2


def test_python_runs_t5_and_is_its_default(real):
    result = evaluate(T5, models_dir=real(T5), **BRIEF | {"max_tokens": 60})
    assert same_lines(result, "python") == 8
    assert use(result.runs[0].id) == use(result.runs[0].id, with_="python")
    for program in ("llama-server", "ollama"):
        with pytest.raises(
            InputError, match=r"cannot run .* encoder-decoder model.\nUse --with py"
        ):
            use(result.runs[0].id, with_=program)


def test_python_has_the_runs_penalty_adapter_and_kv_cache():
    size = random_models.Size(1, 128, 2, 2, 256)
    random_models.build(Path("m.gguf"), size)
    random_models.build_lora(Path("tuned.gguf"), size)
    options = {"preset": "llama-precise", "top_k": 1, "lora": "tuned.gguf", "kv_cache": "q8_0"}
    result = evaluate("m.gguf", **BRIEF | options | {"shots": 1})
    printed = use(result.runs[0].id, with_="python")
    lines = programs.translate("python", printed, result.test_set.sources)
    # Random weights write stray bytes, which each side counts and spells in its own way.
    letters = [
        [re.sub(r"[^!-~]", "", text)[:2] for text in texts]
        for texts in (lines, result.runs[0].translations)
    ]
    assert sum(a == b for a, b in zip(*letters, strict=True)) >= 6, letters


def request_of(printed):
    return json.loads(printed[printed.index("\n{\n") : printed.rindex("END")])


def test_a_chat_templates_own_bos_is_not_sent_twice():
    template = "{{ bos_token }}{% for m in messages %}[{{ m.content }}]{% endfor %}"
    model = random_models.build(Path("m.gguf"), metadata={"tokenizer.chat_template": template})
    (run,) = evaluate(model, prompt="chat", shots=0, **BRIEF).runs
    assert run.provenance.prompt.startswith("<s>[")
    assert request_of(use(run.id))["prompt"].startswith("[Translate")


def test_a_chat_model_that_introduces_its_translation_is_not_stopped_at_the_first_line():
    template = {"tokenizer.chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}"}
    pieces = ["Here is the translation:", "\n", "Das Boot legt ab."]
    model = random_models.build_scripted(Path("m.gguf"), pieces, metadata=template)
    printed = use(evaluate(model, prompt="chat", **BRIEF).runs[0].id)
    assert request_of(printed)["stop"] == [] and "8 of 8 outputs had other text" in printed


@pytest.fixture
def hostile_run(tiny):
    shutil.copy(tiny, model := "it's $(a) coding:utf-7.gguf")
    sides = {"source": [HOSTILE, HOSTILE + "!"], "reference": [HOSTILE, "b"], "pair": "en-de"}
    return evaluate(model, **sides, shots=1, max_tokens=2).runs[0]


def test_foreign_text_stays_text_in_the_request(hostile_run):
    printed = use(hostile_run.id)
    expected = hostile_run.provenance.prompt.replace("{source}", HOSTILE + "!")
    assert request_of(printed)["prompt"] == expected
    assert "\x1b" not in printed and "\u202e" not in printed


def test_foreign_text_stays_text_in_python(hostile_run):
    tree = ast.parse(use(hostile_run.id, with_="python").encode())
    texts = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    assert f"English: {HOSTILE}\n" in texts


def test_foreign_text_stays_text_in_a_modelfile(hostile_run):
    template = use(hostile_run.id, with_="ollama").split('"""')[1]
    actions = [line.removeprefix("{{- ").removesuffix(" }}") for line in template.split("\n")]
    text = "".join("{source}" if action == ".Prompt" else json.loads(action) for action in actions)
    assert text == hostile_run.provenance.prompt and "".join(actions).isprintable()


def test_the_file_is_found_from_any_folder_and_only_if_it_is_unchanged(tiny, monkeypatch, tmp_path):
    shutil.copy(tiny, path := tmp_path / "m.gguf")
    (run,) = evaluate("m.gguf", **BRIEF).runs
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    assert f"--model {path} " in use(run.id)
    shutil.copy(path, moved := tmp_path / "home/m.gguf")
    random_models.build(path, seed=7)
    assert "is not here or has changed" in commands.invoke("use", run.id, status=2).output
    assert f"--model {moved} " in use(run.id, models_dir=moved.parent)


def test_a_run_of_format_1_names_the_file_that_it_lacks():
    run = ROOT / "tests/fixtures/format-1.jsonl"
    with pytest.raises(InputError, match=r"\.gguf, is not here"):
        use(run)


def test_an_unknown_program_is_refused():
    with pytest.raises(InputError, match=r"--with cannot be vllm.\nChoose from llama-server"):
        use("3f9a", with_="vllm")


def test_pick_points_to_it_and_it_has_picks_context():
    folder = ladders.ladder(Path("m"), dict.fromkeys(["F16", "Q4_K_M"], ladders.GOOD))
    arguments = "pick", folder, *ladders.write_set(), "--margin", 4, "--context", 512
    arguments += "--quants", "Q4_K_M"
    last = commands.invoke(*arguments, "--report", "r.html").stdout.splitlines()[-1]
    title, command = last.split(":  gguf-bleu ")
    assert title == "Run it" and f"gguf-bleu {command}</pre>" in Path("r.html").read_text("utf-8")
    assert "m.Q4_K_M.gguf --ctx-size 512\n" in commands.invoke(*command.split()).stdout
