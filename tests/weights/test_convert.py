import json
import struct

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file

from gguf_bleu import InputError, evaluate, pick
from gguf_bleu.api import pull
from gguf_bleu.experiment.executors.local import LocalExecutor
from gguf_bleu.weights import header, imatrix, model
from tests.support import checkpoints, engine, random_models

pytestmark = pytest.mark.slow


def converted(folder, **options):
    return model.inspect(pull(folder, **options)[0])


@pytest.mark.parametrize("variant", checkpoints.VARIANTS)
def test_a_converted_checkpoint_computes_what_transformers_does(variant, tmp_path, recorded):
    made = converted(checkpoints.build(tmp_path / "tuned", **checkpoints.VARIANTS[variant]))
    nll = engine.nll(made, checkpoints.TOKENS[:1], checkpoints.TOKENS[1:])
    assert nll == pytest.approx(recorded["llama_nll"][variant], abs=0.05)
    assert made.level == "F16"


@pytest.mark.parametrize(
    "kind, tokenizer, splitter", [("spm", "llama", None), ("bytes", "gpt2", "llama-bpe")]
)
def test_both_kinds_of_tokenizer_json(kind, tokenizer, splitter, tmp_path):
    made = converted(checkpoints.build(tmp_path / "tuned", checkpoints.tokenizer_json(kind)))
    metadata = header.read(made.files[0]).metadata
    assert (metadata["tokenizer.ggml.model"], metadata.get("tokenizer.ggml.pre")) == (
        tokenizer,
        splitter,
    )
    assert made.shape.vocabulary == checkpoints.VOCABULARY


def test_a_missing_or_short_shard_is_named(tmp_path):
    folder = checkpoints.build(tmp_path / "tuned")
    shard = folder / "model-00002-of-00002.safetensors"
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(InputError, match=f"{shard.name} is cut short"):
        pull(folder)
    shard.unlink()
    with pytest.raises(InputError, match=f"{shard.name} is missing"):
        pull(folder)


def test_conversion_happens_once_and_again_for_new_weights(tmp_path):
    folder, stages = checkpoints.build(tmp_path / "tuned"), []
    first = pull(folder, quants="Q4_0,F16")
    assert pull(folder, quants="F16,Q4_0", on_event=stages.append) == first and stages == []
    assert [model.inspect(path).level for path in first] == ["F16", "Q4_0"]
    checkpoints.build(folder, seed=1)
    assert not set(pull(folder, quants="F16,Q4_0")) & set(first)


def test_a_quantized_file_is_quantized_again_only_if_asked(tiny):
    (eight,) = pull(f"{tiny}:Q8_0")
    with pytest.raises(InputError, match="already quantized"):
        evaluate(eight, quants="Q8_0,Q5_0", data="sample")
    assert converted(eight, quants="Q5_0", requantize=True).level == "Q5_0"


def test_levels_that_need_an_importance_matrix_take_either_format(tmp_path):
    source = random_models.build(tmp_path / "m.gguf", random_models.Size(1, 256, 4, 4, 256))
    names = [t.name for t in header.read(source).tensors if len(t.shape) == 2 and "blk" in t.name]
    sums = np.linspace(1, 9, 256, dtype=np.float32)
    old, new = tmp_path / "old.dat", tmp_path / "new.gguf"
    entries = (
        struct.pack(f"<i{len(n)}sii", len(n), n.encode(), 4, 256) + sums.tobytes() for n in names
    )
    old.write_bytes(struct.pack("<i", len(names)) + b"".join(entries))
    writer = gguf.GGUFWriter(new, "none")
    for name in names:
        writer.add_tensor(f"{name}.in_sum2", sums[None])
        writer.add_tensor(f"{name}.counts", np.array([[4]], np.float32))
    random_models.finish(writer)
    assert imatrix.read(new)[names[0]].tolist() == (sums / 4).tolist()
    made = [pull(f"{source}:Q2_K_S", imatrix=path)[0] for path in (old, new)]
    tensors = ([t.data.tobytes() for t in gguf.GGUFReader(path).tensors] for path in made)
    assert next(tensors) == next(tensors)
    assert [model.inspect(path).imatrix for path in made] == ["old.dat", "new.gguf"]


def test_an_adapter_folder_is_named(tmp_path):
    (tmp_path / "peft").mkdir()
    (tmp_path / "peft/adapter_config.json").write_text(json.dumps({"r": 8}))
    with pytest.raises(InputError, match="LoRA adapter"):
        pull("peft")


def test_bf16_holds_such_a_checkpoints_weights_exactly(tmp_path, recorded):
    folder = checkpoints.build(tmp_path / "tuned")
    made = converted(f"{folder}:BF16")
    theirs = load_file(folder / "model-00001-of-00002.safetensors")["model.embed_tokens.weight"]
    ours = next(t for t in gguf.GGUFReader(made.files[0]).tensors if t.name == "token_embd.weight")
    assert made.level == "BF16" and ours.data.tobytes() == theirs.tobytes()
    nll = engine.nll(made, checkpoints.TOKENS[:1], checkpoints.TOKENS[1:])
    assert nll == pytest.approx(recorded["llama_nll"]["plain"], rel=0.005)
    assert len(list((tmp_path / "store").glob("*.gguf"))) == 1


@pytest.mark.parametrize(
    ("is_faster", "dtype", "quants", "baseline"),
    [
        (True, "bfloat16", None, "BF16"),
        (True, "bfloat16", "Q4_0", "BF16"),
        (True, "bfloat16", "F16,Q4_0", "F16"),
        (True, "float32", None, "F16"),
        (False, "bfloat16", None, "F16"),
    ],
)
def test_pick_takes_bf16_where_it_is_faster_and_nothing_else_is_named(
    is_faster, dtype, quants, baseline, tmp_path, monkeypatch
):
    monkeypatch.setattr(LocalExecutor, "runs_bf16_faster", lambda self: is_faster)
    folder = checkpoints.build(tmp_path / "tuned", dtype=dtype)
    result = pick(folder, quants=quants, data="sample", limit=2, max_tokens=2)
    assert result.runs[0].quant == baseline
