"""Importance matrices and tuned levels, made by real llama.cpp from the test set."""

import os
import shutil
import subprocess
from collections import namedtuple
from pathlib import Path

import gguf
import numpy as np
import pytest

from gguf_bleu import InputError, evaluate, report, storage
from gguf_bleu.api import pull
from gguf_bleu.engine import tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.work import Block, Part, Request
from gguf_bleu.errors import TooLargeError
from gguf_bleu.events import Stage
from gguf_bleu.weights import calibration, header, imatrix, levels, model
from tests.support import commands, random_models
from tests.support.examples import SMALL, SOURCES, T5
from tests.support.random_models import Size

pytestmark = pytest.mark.slow

WIDE = Size(2, 256, 4, 2, 512)
MEASURED = {"data": "sample", "limit": 8, "max_tokens": 1, "shots": 1, "likelihood": True}


@pytest.fixture(autouse=True)
def few_tokens(monkeypatch):
    monkeypatch.setattr(calibration, "TOKENS", 1024)


@pytest.fixture
def wide():
    return random_models.build(Path("m.gguf"), WIDE)


def tensors(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def kl(result):
    return {run.label: run.kl.mean for run in result.runs[1:]}


def test_a_tuned_level_has_the_stock_levels_types_and_is_closer_to_the_original(wide):
    options = {"quants": "F32,Q3_K_M,tuned-q3_k_m", "imatrix": "none,auto"}
    result = evaluate(wide, **options, **MEASURED)
    _, stock, guided, tuned = result.runs
    assert list(kl(result)) == ["Q3_K_M", "Q3_K_M with auto", "tuned-Q3_K_M for en-de"]
    assert (tuned.quant, tuned.tuned_for, guided.imatrix) == ("tuned-Q3_K_M", "en-de", "auto")
    assert tuned.kl.mean < 0.7 * min(stock.kl.mean, guided.kl.mean)

    (stock_file,), (file,) = pull(f"{wide}:Q3_K_M"), Path("store").glob("*.tuned-Q3_K_M.gguf")
    assert sorted(header.read(file).tensors) == sorted(header.read(stock_file).tensors)
    assert 0 < tuned.size - stock.size < 400
    assert not any(source[:20].encode() in file.read_bytes() for source in SOURCES)
    assert not list(Path("store").glob(".*.resumable"))

    assert 0 < tuned.general_kl < tuned.stock_general_kl
    report.write(result, "card.md")
    card = Path("card.md").read_text()
    assert "tuned for translating en-de" in card and "| m.tuned-Q3_K_M.gguf" in card.replace(
        "*", ""
    )
    assert f"KL divergence of {tuned.general_kl:.3g}, against {tuned.stock_general_kl:.3g}" in card


@pytest.mark.parametrize(
    "options",
    [
        {"size": Size(2, 64, 4, 2, 64, experts=4)},
        {"size": Size(2, 64, 4, 2, 128), "arch": "gemma2"},
        {"size": Size(2, 64, 4, 2, 128), "arch": "jamba"},
        {"size": Size(2, 64, 4, 2, 128), "shard": 8},
    ],
    ids=["experts", "norms after each part", "recurrent", "shards"],
)
def test_other_kinds_of_model(options):
    random_models.build(Path("m.gguf"), **options)
    path = min(Path().glob("m*.gguf"))
    found = kl(evaluate(path, quants="F32,Q4_0,tuned-Q4_0", imatrix="none,auto", **MEASURED))
    assert found["tuned-Q4_0 for en-de"] < found["Q4_0"]
    (matrix,) = Path("store").glob("*.imatrix")
    (made,) = Path("store").glob("*.tuned-Q4_0.gguf")
    quantized = (t.name for t in header.read(made).tensors if "blk" in t.name and t.type != "F32")
    assert set(quantized) <= imatrix.read(matrix).keys()


@pytest.mark.extended
def test_t5_is_tuned_in_its_encoder_and_its_decoder(real, monkeypatch):
    monkeypatch.setattr(calibration, "TOKENS", 768)
    found = kl(evaluate(T5, quants="F16,Q4_0,tuned-Q4_0", models_dir=real(T5), **MEASURED))
    assert found["tuned-Q4_0 for en-de"] < 0.8 * found["Q4_0"]


def test_an_expert_that_no_token_reaches_is_quantized_plainly():
    def shun_last_expert(name, values):
        if name == "token_embd.weight":
            values[:, 0] = 30
        if "ffn_norm" in name:
            values[:] = 1
        if "ffn_gate_inp" in name:
            values[-1, 0] = -30

    size = Size(1, 64, 4, 2, 64, experts=4)
    path = random_models.build(Path("m.gguf"), size, edit=shun_last_expert)
    (tuned,), name = pull(f"{path}:tuned-Q4_0", data="sample"), "blk.0.ffn_up_exps.weight"
    original, made = tensors(path)[name].data, tensors(tuned)[name]
    errors = ((gguf.dequantize(made.data, made.tensor_type) - original) ** 2).mean(axis=(1, 2))
    # Fitting an expert to its inputs moves its weights further than plain rounding does.
    assert errors.argmin() == 3 and errors[3] < 0.01 * (original**2).mean()


@pytest.mark.parametrize("experts", [0, 4])
def test_the_matrix_agrees_with_llama_imatrix_and_llama_quantize_takes_it(experts):
    if not shutil.which("llama-imatrix"):
        pytest.skip("needs llama-imatrix")
    path = random_models.build(Path("m.gguf"), Size(2, 256, 4, 2, 256, experts=experts))
    Path("text").write_text(text := " ".join(SOURCES[:20]), "utf-8")
    command = (
        "llama-imatrix -m m.gguf -f text -o theirs.gguf -c 256 -b 256 --chunks 1 --no-ppl -t 1"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    with Worker() as worker:
        (tokens,) = worker.call(tasks.tokenize, path, [(Part(text),)])
        blocks = [Block([], {0: Request(tokens[:256])})]
        found = worker.call(tasks.importance, [path], blocks, 1, "")
    imatrix.write(Path("ours.gguf"), *found, "text", 256)

    ours, theirs = imatrix.read(Path("ours.gguf")), imatrix.read(Path("theirs.gguf"))
    assert ours.keys() == theirs.keys()
    for name in ours:
        assert np.linalg.norm(ours[name] - theirs[name]) < 0.02 * np.linalg.norm(theirs[name]), name
    command = "llama-quantize --imatrix ours.gguf m.gguf made.gguf Q2_K_S 1"
    subprocess.run(command.split(), check=True, capture_output=True)
    assert model.inspect(Path("made.gguf")).imatrix == "ours.gguf"


def test_levels_that_need_a_matrix_get_one_and_share_it():
    path = random_models.build(Path("m.gguf"), Size(1, 256, 4, 4, 256))
    made = pull(path, quants="Q2_K_S,IQ3_XS,tuned-Q2_K_S", data="sample", imatrix="none")
    found = [(file.level, file.imatrix) for file in map(model.inspect, made)]
    assert found == [("IQ3_XS", "auto"), ("Q2_K_S", "auto"), ("tuned-Q2_K_S", None)]
    assert len(list(Path("store").glob("*.imatrix"))) == 1


class Stop(Exception):
    pass


def test_it_goes_on_after_a_stop_and_gives_the_same_bytes(wide, every_thread):
    def stop_late(event):
        if isinstance(event, Stage) and event.name == "tune" and (event.fraction or 0) > 0.6:
            raise Stop

    name, events = f"{wide}:tuned-Q2_K", []
    with pytest.raises(Stop):
        pull(name, data="sample", on_event=stop_late)
    (folder,) = Path("store").glob(".*.resumable")
    assert 0 < len(list(folder.glob("*.npz"))) <= 7 and not list(Path("store").glob("*.gguf"))
    (resumed,) = pull(name, data="sample", on_event=events.append)
    shares = [e.fraction for e in events if getattr(e, "name", "") == "tune" and e.fraction]
    assert (
        shares[0] > 0.25 and shares == sorted(shares) and shares[-1] == pytest.approx(1, abs=0.01)
    )
    (undisturbed,) = pull(name, data="sample", models_dir="other")
    assert resumed.name == undisturbed.name and resumed.read_bytes() == undisturbed.read_bytes()


def test_work_that_nobody_goes_on_with_is_deleted_after_a_week(tmp_path):
    old, recent = (storage.work_folder_of(tmp_path / name) for name in ("a.gguf", "b.gguf"))
    for folder in (old, recent):
        folder.mkdir()
    os.utime(old, (0, 0))
    storage.sweep(tmp_path)
    assert (old.exists(), recent.exists()) == (False, True)


def test_another_text_or_prompt_makes_another_file_and_another_limit_does_not(tiny):
    def file(**options):
        return evaluate(f"{tiny}:tuned-Q4_0", **SMALL | options).runs[0].provenance.sha256

    first = file(shots=2)
    assert file(shots=2, limit=3, seed=5) == first
    assert storage.sha256(pull(f"{tiny}:tuned-Q4_0", data="sample")[0]) == first
    assert len({first, file(shots=1), file(shots=2, pair="de-en")}) == 3


def test_memory_and_disk_are_checked_before_the_work(wide, monkeypatch):
    monkeypatch.setenv("GGUF_BLEU_MEMORY_GB", "0.2")
    with pytest.raises(TooLargeError, match=r"Calibrating m needs \d+ MB of RAM"):
        pull(f"{wide}:tuned-Q2_K", data="sample")
    monkeypatch.delenv("GGUF_BLEU_MEMORY_GB")
    usage = namedtuple("Usage", "free")(wide.stat().st_size)  # enough for the level alone
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(InputError, match=r"free, and [\d.]+ MB are needed"):
        pull(f"{wide}:tuned-Q2_K", data="sample")
    assert not list(Path("store").glob("*.gguf")) and not list(Path("store").glob(".*.resumable"))


def test_only_a_precise_file_is_tuned_from(tiny):
    eight, four = (
        shutil.copy(p, f"{n}.gguf") for n, p in enumerate(pull(tiny, quants="Q8_0,Q5_0"))
    )
    made = model.inspect(pull(f"{eight}:tuned-Q4_0", data="sample")[0])
    assert (made.level, made.requantized_from) == ("tuned-Q4_0", "Q8_0")
    assert model.inspect(Path(shutil.copy(made.files[0], "renamed.gguf"))).level == "tuned-Q4_0"
    assert "no file that is precise enough" in commands.error("pull", f"{four}:tuned-Q4_0")
    with pytest.raises(InputError, match="Q8_0 loses too little"):
        pull(f"{tiny}:tuned-Q8_0")
    with pytest.raises(InputError, match="'Q4_X' is not a quantization level"):
        pull(f"{tiny}:tuned-Q4_X")
    with pytest.raises(InputError, match="has 5 sentences, too few to calibrate"):
        evaluate(f"{tiny}:tuned-Q4_0", source=SOURCES[:5], pair="en-de", shots=0)


def test_a_published_tuned_file_does_not_stand_in_for_its_stock_level(tiny):
    Path("m").mkdir()
    shutil.copy(tiny, "m/m.F32.gguf")
    shutil.copy(pull(f"{tiny}:tuned-Q4_0", data="sample")[0], "m/m.tuned-Q4_0.gguf")
    stock, tuned = pull("m", quants="Q4_0,tuned-Q4_0")
    assert model.inspect(stock).level == "Q4_0" and tuned.samefile("m/m.tuned-Q4_0.gguf")


@pytest.mark.parametrize(
    "stem, expected",
    [
        ("m-1a2b3c4d.tuned-Q3_K_M", ("m-1a2b3c4d", "tuned-Q3_K_M")),
        ("llama-fine-tuned-Q4_K_M", ("llama-fine-tuned", "Q4_K_M")),
    ],
)
def test_only_our_own_names_are_read_as_tuned(stem, expected):
    assert levels.split_name(stem) == expected
