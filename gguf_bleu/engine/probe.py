"""A tiny random model, run on a device and on the CPU. This runs in a worker process."""

from contextlib import closing
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from gguf_bleu.engine import native, quantizing
from gguf_bleu.engine.sampling import Logits
from gguf_bleu.engine.work import Plan, ProbeKind

_WIDTH, _HEADS, _KV_HEADS, _VOCABULARY = 256, 2, 1, 256
# Faulty kernels go wrong at the edges of their tiles, so no pass has a round number of tokens.
_PREFIX, _SEQUENCES, _PROMPT, _FEW = 301, 37, 3, 5
_EXPERTS = 2  # both are always used, so that no near tie in the routing can differ
_MATRICES = {
    "blk.0.attn_q": _WIDTH,
    "blk.0.attn_k": _WIDTH // _HEADS * _KV_HEADS,
    "blk.0.attn_v": _WIDTH // _HEADS * _KV_HEADS,
    "blk.0.attn_output": _WIDTH,
    "blk.0.ffn_gate": _WIDTH,
    "blk.0.ffn_up": _WIDTH,
    "blk.0.ffn_down": _WIDTH,
    "output": _VOCABULARY,
    "token_embd": _VOCABULARY,
}


def _write(path: Path, tensor_type: Type, experts: int) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(512)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_head_count(_HEADS)
    writer.add_head_count_kv(_KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(_VOCABULARY)
    for name in ("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(_WIDTH, np.float32))
    random = np.random.default_rng(0)
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(experts)
        router = random.standard_normal((experts, _WIDTH), np.float32) / np.float32(_WIDTH)
        writer.add_tensor("blk.0.ffn_gate_inp.weight", router)
    for name, rows in _MATRICES.items():
        copies = experts if experts and ".ffn_" in name else 1
        values = random.standard_normal((copies * rows, _WIDTH), np.float32) / np.float32(
            _WIDTH**0.5
        )
        data = quantizing.quantize_matrix(values, tensor_type)
        if copies > 1:
            name, data = f"{name}_exps", data.reshape(copies, rows, -1)
        writer.add_tensor(f"{name}.weight", data, raw_dtype=tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class _WithoutFlashAttention(native.Model):
    """As T5 runs."""

    has_flash_attention = False


def _logits(path: Path, layers: dict[str, int], kind: ProbeKind) -> Logits:
    """Of each kind of pass in a run, since each has kernels of its own."""
    plan = Plan(layers, _SEQUENCES, _SEQUENCES, cells=512, batch=512, threads=1, repack=False)
    random, sequences, end = np.random.default_rng(1), range(_SEQUENCES), _PREFIX + _PROMPT

    load = _WithoutFlashAttention if kind == "encoder" else native.Model

    def decode(places: list[tuple[int, int]], outputs: int) -> Logits:
        entries = [
            (int(random.integers(_VOCABULARY)), position, sequence, n >= len(places) - outputs)
            for n, (sequence, position) in enumerate(places)
        ]
        return context.decode(entries, outputs).copy()

    with (
        closing(load(path, plan)) as model,
        closing(native.Context(model, plan)) as context,
    ):
        prefix = decode([(plan.parallel, n) for n in range(_PREFIX)], 1)
        for sequence in sequences:
            context.share_prefix(sequence)
        prompts = decode([(s, n) for s in sequences for n in range(_PREFIX, end)], _SEQUENCES)
        full = decode([(s, end) for s in sequences], _SEQUENCES)
        thin = decode([(s, end + 1) for s in range(_FEW)], _FEW)
        last = decode([(0, end + 2)], 1)
    return np.concatenate([prefix, prompts, full, thin, last])


def deviation(folder: Path, device: str, tensor_type: str, kind: ProbeKind) -> float:
    """The largest distance of a row of logits from the CPU's, as a share of that row's length."""
    _write(path := folder / "probe.gguf", Type[tensor_type], _EXPERTS if kind == "experts" else 0)
    expected = _logits(path, {}, kind)
    # With its layer on the device, and with that on the host for the device to take over.
    found = np.array([_logits(path, {device: count}, kind) for count in (2, 1)])
    with np.errstate(all="ignore"):
        distances = np.linalg.norm(found - expected, axis=2) / np.linalg.norm(expected, axis=1)
    return float(distances.max())
