"""A tiny random model, to check a device or to time the CPU. This runs in a worker process."""

import time
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from gguf_bleu.engine import native, quantizing
from gguf_bleu.engine.sampling import Logits
from gguf_bleu.engine.work import KernelSpeeds, Plan, ProbeKind

_WIDTH, _HEAD_WIDTH, _VOCABULARY = 256, 128, 256
_TIMED_WIDTH, _TIMED_TOKENS, _TIMED_PASSES = 1024, 64, 21
_DISTINCT_ROWS = 256  # quantizing is slow, so a larger matrix repeats them
# Faulty kernels go wrong at the edges of their tiles, so no pass has a round number of tokens.
_PREFIX, _SEQUENCES, _PROMPT, _FEW = 301, 37, 3, 5
_EXPERTS = 2  # both are always used, so that no near tie in the routing can differ


def _rows_of_matrices(width: int) -> dict[str, int]:
    return {
        "blk.0.attn_q": width,
        "blk.0.attn_k": width // 2,
        "blk.0.attn_v": width // 2,
        "blk.0.attn_output": width,
        "blk.0.ffn_gate": width,
        "blk.0.ffn_up": width,
        "blk.0.ffn_down": width,
        "output": _VOCABULARY,
        "token_embd": _VOCABULARY,
    }


def _write(path: Path, tensor_type: Type, experts: int = 0, width: int = _WIDTH) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(512)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(width // _HEAD_WIDTH)
    writer.add_head_count_kv(width // _HEAD_WIDTH // 2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(_VOCABULARY)
    for name in ("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    random = np.random.default_rng(0)
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(experts)
        router = random.standard_normal((experts, width), np.float32) / np.float32(width)
        writer.add_tensor("blk.0.ffn_gate_inp.weight", router)
    for name, rows in _rows_of_matrices(width).items():
        copies = experts if experts and ".ffn_" in name else 1
        distinct = min(rows, _DISTINCT_ROWS)
        values = random.standard_normal((copies * distinct, width), np.float32)
        data = quantizing.quantize_matrix(values / np.float32(width**0.5), tensor_type)
        data = np.tile(data, (rows // distinct, 1))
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


def _pass_seconds(context: native.Context) -> float:
    began = time.perf_counter()
    context.decode([(n, 0, n, True) for n in range(_TIMED_TOKENS)], _TIMED_TOKENS)
    context.clear()
    return time.perf_counter() - began


def kernel_speeds(tensor_type: str) -> KernelSpeeds:
    """The variants take turns pass by pass, so that other programs slow all of them alike."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder, ExitStack() as stack:
        for name in {"F16", tensor_type}:
            _write(Path(folder, name), Type[name], width=_TIMED_WIDTH)
        contexts = []
        for name, repack in (("F16", False), (tensor_type, False), (tensor_type, True)):
            plan = Plan({}, _TIMED_TOKENS, _TIMED_TOKENS, 256, 256, threads=1, repack=repack)
            model = stack.enter_context(closing(native.Model(Path(folder, name), plan)))
            contexts.append(stack.enter_context(closing(native.Context(model, plan))))
        seconds = np.array([list(map(_pass_seconds, contexts)) for _ in range(_TIMED_PASSES)])
    operations = 2 * _TIMED_TOKENS * _TIMED_WIDTH * sum(_rows_of_matrices(_TIMED_WIDTH).values())
    _, plain, repacked = np.median(seconds[:, :1] / seconds, axis=0).tolist()
    return KernelSpeeds(operations / float(np.median(seconds[:, 0])), plain, repacked)
