"""Each architecture's settings and tensors, under llama.cpp's names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gguf
import numpy as np

from gguf_bleu.weights.convert.checkpoint import Checkpoint, Tensor, Values

Tensors = dict[str, Tensor]


def _renamed(
    checkpoint: Checkpoint, tensors: Tensors, arch: gguf.MODEL_ARCH, layers: int
) -> Tensors:
    names, renamed = gguf.get_tensor_name_map(arch, layers), {}
    for name, tensor in tensors.items():
        if not (known := names.get_name(name, try_suffixes=(".weight", ".bias"))):
            raise checkpoint.not_light(f"it has the unknown tensor {name}")
        renamed[known] = tensor
    if "token_embd.weight" not in renamed:
        raise checkpoint.damaged("it has no token embedding")
    return renamed


def _interleave(values: Values, head: int) -> Values:
    """transformers rotates a head's two halves against each other, llama.cpp its neighbours."""
    halves = np.arange(len(values)).reshape(-1, 2, head // 2)
    return values[halves.transpose(0, 2, 1).ravel()]


def _llama3_divisors(rope: dict[str, Any], base: float, head: int) -> Values:
    """Slow rotations are stretched by the whole factor, fast ones not at all."""
    turns = rope["original_max_position_embeddings"] / (
        2 * np.pi * base ** (np.arange(0, head, 2) / head)
    )
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), np.float32)


def _rope(checkpoint: Checkpoint, writer: gguf.GGUFWriter, head: int) -> Tensors:
    config = checkpoint.config
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    kind = rope.get("rope_type", rope.get("type", "default"))
    base = float(rope.get("rope_theta", config.get("rope_theta", 10000)))
    writer.add_rope_freq_base(base)
    writer.add_rope_dimension_count(head)
    plain = {"rope_type", "type", "rope_theta", "factor", "original_max_position_embeddings"}
    if kind == "llama3":
        return {
            "rope_freqs.weight": Tensor((head // 2,), lambda: _llama3_divisors(rope, base, head))
        }
    if kind not in ("default", "dynamic", "linear", "yarn") or set(rope) - plain - {"finetuned"}:
        raise checkpoint.not_light(f"its rope scaling is {rope}")
    if kind in ("linear", "yarn"):  # dynamic scaling sets in only beyond the context length
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(float(rope["factor"]))
    if kind == "yarn":
        original = rope.get("original_max_position_embeddings", config["max_position_embeddings"])
        writer.add_rope_scaling_orig_ctx_len(original)
    return {}


def llama(checkpoint: Checkpoint, writer: gguf.GGUFWriter) -> Tensors:
    config = checkpoint.config
    heads, layers = config["num_attention_heads"], config["num_hidden_layers"]
    head = config.get("head_dim") or config["hidden_size"] // heads
    context = config["max_position_embeddings"]
    # llama.cpp's Llama has no sliding window, so it is right only as far as the window reaches.
    writer.add_context_length(min(context, config.get("sliding_window") or context))
    writer.add_block_count(layers)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    stored = {
        n: t for n, t in checkpoint.tensors().items() if not n.endswith("rotary_emb.inv_freq")
    }
    tensors = _renamed(checkpoint, stored, gguf.MODEL_ARCH.LLAMA, layers)
    if "output.weight" not in tensors and not config.get("tie_word_embeddings"):
        raise checkpoint.damaged("it has no lm_head")
    for name, tensor in tensors.items():
        if ".attn_q." in name or ".attn_k." in name:
            tensors[name] = tensor.changed(partial(_interleave, head=head))
    return tensors | _rope(checkpoint, writer, head)


def t5(checkpoint: Checkpoint, writer: gguf.GGUFWriter) -> Tensors:
    config = checkpoint.config
    layers = config["num_layers"]
    decoder_layers = config.get("num_decoder_layers") or layers
    writer.add_context_length(config.get("n_positions", 512))
    writer.add_block_count(layers)
    writer.add_decoder_block_count(decoder_layers)
    writer.add_embedding_length(config["d_model"])
    writer.add_feed_forward_length(config["d_ff"])
    writer.add_head_count(config["num_heads"])
    writer.add_key_length(config["d_kv"])
    writer.add_value_length(config["d_kv"])
    writer.add_layer_norm_rms_eps(config["layer_norm_epsilon"])
    writer.add_relative_attn_buckets_count(config["relative_attention_num_buckets"])
    writer.add_decoder_start_token_id(config.get("decoder_start_token_id") or 0)
    stored = checkpoint.tensors()
    for alias in ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight"):
        if alias in stored:
            stored.setdefault("shared.weight", stored.pop(alias))
    tensors = _renamed(checkpoint, stored, gguf.MODEL_ARCH.T5, max(layers, decoder_layers))
    # The engine scales the logits of a file with no output layer. Where the checkpoint wants it
    # the other way, the last norm makes up the difference.
    wants_scaling = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
    engine_scales = "output.weight" not in tensors
    if engine_scales != bool(wants_scaling):
        factor = np.float32(config["d_model"] ** (0.5 if engine_scales else -0.5))
        norm = "dec.output_norm.weight"
        tensors[norm] = tensors[norm].changed(lambda values: values * factor)
    return tensors


def light(
    checkpoint: Checkpoint,
) -> tuple[str, Callable[[Checkpoint, gguf.GGUFWriter], Tensors]] | None:
    """Its architecture and what describes that, if it is one of ours. These are all there will be."""
    if checkpoint.config.get("quantization_config"):
        return None
    if (kind := checkpoint.config.get("model_type")) in ("llama", "mistral"):
        return "llama", llama
    return ("t5", t5) if kind in ("t5", "mt5") else None
