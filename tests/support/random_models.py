"""GGUF files with random weights, which real llama.cpp loads and runs."""

import functools
from dataclasses import dataclass

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type


@dataclass(frozen=True)
class Size:
    layers: int = 2
    width: int = 64
    heads: int = 4
    kv_heads: int = 2
    hidden: int = 128
    context: int = 4096
    experts: int = 0


TINY = Size()
LLAMA_7B = Size(32, 4096, 32, 32, 11008)
LLAMA_13B = Size(40, 5120, 40, 40, 13824)
LLAMA_70B = Size(80, 8192, 64, 8, 28672)


@functools.cache
def vocabulary(source=None):
    """Tokens, scores and types: those of a GGUF file, or bytes and letters, padded to a count."""
    if source and not isinstance(source, int):
        fields = gguf.GGUFReader(source).fields
        return [
            fields[f"tokenizer.ggml.{k}"].contents() for k in ("tokens", "scores", "token_type")
        ]
    letters = ["▁", *map(chr, range(33, 127)), *(a + b for a in "▁etaoinsr" for b in "etaoinsrhd")]
    letters += [f"unused{n}" for n in range(259 + len(letters), source or 0)]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), *letters]
    return tokens, [0.0] * len(tokens), [2, 3, 3] + [6] * 256 + [1] * len(letters)


def _layer(arch, size, recurrent):
    w, head = size.width, size.width // size.heads
    feed_forward = {
        "ffn_norm.weight": (w,),
        "ffn_gate.weight": (size.hidden, w),
        "ffn_up.weight": (size.hidden, w),
        "ffn_down.weight": (w, size.hidden),
    }
    if size.experts:
        feed_forward = {
            "ffn_norm.weight": (w,),
            "ffn_gate_inp.weight": (size.experts, w),
            "ffn_gate_exps.weight": (size.experts, size.hidden, w),
            "ffn_up_exps.weight": (size.experts, size.hidden, w),
            "ffn_down_exps.weight": (size.experts, w, size.hidden),
        }
    if recurrent:
        state_space = {
            "attn_norm.weight": (w,),
            "ssm_in.weight": (4 * w, w),
            "ssm_conv1d.weight": (2 * w, 4),
            "ssm_conv1d.bias": (2 * w,),
            "ssm_x.weight": (4 + 2 * 16, 2 * w),
            "ssm_dt.weight": (2 * w, 4),
            "ssm_dt.bias": (2 * w,),
            "ssm_a": (2 * w, 16),
            "ssm_d": (2 * w,),
            "ssm_out.weight": (w, 2 * w),
        }
        norms = {"ssm_dt_norm.weight": (4,), "ssm_b_norm.weight": (16,), "ssm_c_norm.weight": (16,)}
        return state_space | (norms | feed_forward if arch == "jamba" else {})
    attention = {
        "attn_norm.weight": (w,),
        "attn_q.weight": (w, w),
        "attn_k.weight": (head * size.kv_heads, w),
        "attn_v.weight": (head * size.kv_heads, w),
        "attn_output.weight": (w, w),
    }
    if arch == "gemma2":
        attention |= {"post_attention_norm.weight": (w,), "post_ffw_norm.weight": (w,)}
    return attention | feed_forward


def _q4_k_m_type(name, size):
    """Q4_K_M's mix: Q6_K for the output and for half of the value and down matrices."""
    if name == "output.weight":
        return Type.Q6_K
    if "attn_v" in name or "ffn_down" in name:
        n, eighth = int(name.split(".")[1]), size.layers // 8
        if n < eighth or n >= 7 * size.layers // 8 or (n - eighth) % 3 == 2:
            return Type.Q6_K
        if "attn_v" in name and size.layers == 80:
            return Type.Q5_K
    return Type.Q4_K


def _q2_k_type(name, size):
    """Q2_K's mix in 2023, when only the queries, keys and embeddings had that type."""
    if name == "output.weight":
        return Type.Q6_K
    if "attn_v" in name and size.layers == 80:
        return Type.Q5_K
    return Type.Q2_K if name.split(".")[-2] in ("attn_q", "attn_k", "token_embd") else Type.Q3_K


# Each level's file type, and the type that it gives a matrix.
_LEVELS = {
    "F32": (0, lambda name, size: Type.F32),
    "Q8_0": (7, lambda name, size: Type.Q8_0),
    "Q4_K_M": (15, _q4_k_m_type),
    "Q2_K": (10, _q2_k_type),
}


def _values(name, shape, kind, rng):
    if kind != Type.F32:
        # Quantizing gigabytes is slow, so a few random rows are drawn again and again.
        blocks = rng.integers(0, 256, (4096, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
        scales = blocks.view(np.float16)
        if kind == Type.Q6_K:
            scales[:, -1] = 1e-5
        else:
            scales[:, :2] = 5e-5, 5e-5 * (7.5 if kind == Type.Q4_K else 15.5)
        return blocks[rng.integers(0, 4096, shape[0] * shape[1] // 256)]
    if "norm" in name:
        return np.ones(shape, np.float32)
    values = rng.standard_normal(shape, np.float32) * np.float32(2 / np.sqrt(shape[-1]))
    return -np.abs(values) if name.endswith("ssm_a") else values


def _describe(writer, arch, size, recurrent):
    writer.add_name("LLaMA v2")
    writer.add_context_length(size.context)
    writer.add_embedding_length(size.width)
    writer.add_block_count(size.layers)
    writer.add_feed_forward_length(size.hidden)
    writer.add_head_count(0 if arch == "mamba" else size.heads)
    writer.add_head_count_kv(
        [0 if r else size.kv_heads for r in recurrent] if any(recurrent) else size.kv_heads
    )
    writer.add_layer_norm_rms_eps(1e-5)
    if size.experts:
        writer.add_expert_count(size.experts)
        writer.add_expert_used_count(2)
    if arch == "gemma2":
        writer.add_sliding_window(24)
    if any(recurrent):
        writer.add_ssm_conv_kernel(4)
        writer.add_ssm_inner_size(2 * size.width)
        writer.add_ssm_state_size(16)
        writer.add_ssm_time_step_rank(4)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def build(
    path,
    size=TINY,
    *,
    arch="llama",
    vocab=None,
    level="F32",
    seed=0,
    edit=None,
    metadata=None,
    hollow=False,
    shard=0,
    extra_tokens=(),
):
    """Write a model with the metadata of the 2023 Llama 2 files (GGUF v2, no add_bos_token).

    `edit(name, values)` may change F32 tensors. A `hollow` file is sparse: its weights are zero
    and take no disk. Only that can be Q8_0 or Q2_K. `shard` is the number of tensors in each file.
    """
    tokens, scores, types = vocabulary(vocab)
    tokens, scores = [*tokens, *extra_tokens], [*scores, *[0.0] * len(extra_tokens)]
    types = [*types, *(3 if token.startswith("<|") else 1 for token in extra_tokens)]
    recurrent = [arch == "mamba" or (arch == "jamba" and n % 2 == 0) for n in range(size.layers)]
    writer = gguf.GGUFWriter(path, arch, split_max_tensors=shard)
    _describe(writer, arch, size, recurrent)
    file_type, matrix_type = _LEVELS[level]
    writer.add_file_type(file_type)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores(scores)
    writer.add_token_types(types)
    for key, value in (metadata or {}).items():
        kind = gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind.UINT32 if key == "general.file_type" else kind)
    shapes = {"token_embd.weight": (len(tokens), size.width), "output_norm.weight": (size.width,)}
    if arch != "gemma2":
        shapes["output.weight"] = shapes["token_embd.weight"]
    for n in range(size.layers):
        shapes |= {
            f"blk.{n}.{name}": shape for name, shape in _layer(arch, size, recurrent[n]).items()
        }
    kinds = {
        n: matrix_type(n, size) if len(s) > 1 and "gate_inp" not in n else Type.F32
        for n, s in shapes.items()
    }
    total = 0
    for name, shape in shapes.items():
        length = int(np.prod(gguf.quant_shape_to_byte_shape(shape, kinds[name])))
        writer.add_tensor_info(name, shape, np.dtype(np.float32), length, kinds[name])
        total += length + 32
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    rng = np.random.default_rng(seed)
    if hollow:
        writer.fout[0].truncate(writer.fout[0].tell() + total)
    else:
        for name, shape in shapes.items():
            values = _values(name, shape, kinds[name], rng)
            if edit:
                edit(name, values)
            writer.write_tensor_data(values)
    for file in writer.fout:
        file.seek(4)
        file.write((2).to_bytes(4, "little"))
    writer.close()
    return path


def mostly_one_token(name, values):
    """An `edit` by which outputs loop for a while, until the sampler breaks the loop."""
    if name == "token_embd.weight":
        values[:, 0] = 50
    if name == "output.weight":
        values[:] = 0
        values[[300, 301, 302], 0] = 1, 0.8, 0.7


def build_scripted(path, pieces, **options):
    """A model that answers any prompt with these different pieces, and then stops."""
    first = len(vocabulary()[0])

    def chain(name, values):
        steps = np.arange(len(pieces))
        if "norm" not in name:
            values[:] = 0
        if name == "token_embd.weight":
            values[:first, 0] = values[first + steps, steps + 1] = 1
        if name == "output.weight":
            values[first + steps, steps] = values[2, len(pieces)] = 9

    tokens = [piece.replace(" ", "▁") for piece in pieces]
    return build(path, edit=chain, extra_tokens=tokens, **options)


def build_lora(path, size=TINY, scale=1.0):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 4.0)
    rng = np.random.default_rng(1)
    writer.add_tensor(
        "blk.0.attn_q.weight.lora_a", rng.standard_normal((4, size.width), np.float32)
    )
    writer.add_tensor(
        "blk.0.attn_q.weight.lora_b", rng.standard_normal((size.width, 4), np.float32) * scale
    )
    finish(writer)
    return path
