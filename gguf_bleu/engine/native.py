"""A model and a context of llama.cpp. This runs in a worker process."""

import ctypes as c
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gguf_bleu.engine import backends, devices
from gguf_bleu.engine.library import can_repack, errors, failure, ggml, llama, watching
from gguf_bleu.engine.sampling import Logits
from gguf_bleu.engine.work import EXPERT_TENSORS, MAX_OUTPUTS, MAX_PARALLEL, USUAL_CACHE, Plan
from gguf_bleu.errors import InputError

BatchToken = tuple[int, int, int, bool]
"""A token, its position, its sequence, and whether its logits are wanted."""
Sharers = Mapping[int, Sequence[int]] | None
"""For some tokens of a batch, by their places, the further sequences that they belong to."""
_CACHE_TYPES = {"f16": 1, "bf16": 30, "q8_0": 8, "q5_1": 7, "q5_0": 6, "q4_1": 3, "q4_0": 2}
_ALL_LAYERS = 10_000
_SPECIAL = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN


class _Override(c.Structure):
    _fields_ = (("pattern", c.c_char_p), ("buffer_type", c.c_void_p))


def _expert_overrides(count: int) -> c.Array[_Override]:
    """llama.cpp's list that keeps the experts of the first `count` layers on the host."""
    overrides = (_Override * 2)()
    layers = "|".join(map(str, range(count)))
    overrides[0].pattern = rf"^blk\.({layers}){EXPERT_TENSORS}".encode()
    overrides[0].buffer_type = ggml("ggml-base", "ggml_backend_cpu_buffer_type", c.c_void_p)()
    return overrides


class Model:
    """A model placed by a plan or, without one, its vocabulary alone.

    With `pinned`, the host's weights are read into memory that the GPU has pinned. A `simulated`
    model reads no weights and allocates nothing: its contexts only log what they would.
    Without `space_prefix`, its tokenizer puts no space before a text, whatever its file says.
    """

    def __init__(
        self,
        path: Path,
        plan: Plan | None = None,
        progress: Callable[[float], None] = lambda fraction: None,
        *,
        pinned: bool = False,
        simulated: bool = False,
        space_prefix: bool = True,
    ) -> None:
        def report(fraction: float, _: object) -> bool:
            progress(fraction)
            return True

        layers = plan.layers if plan else {}
        self.path, self._device_names = path, list(layers)
        params = llama.llama_model_default_params()
        params.vocab_only = plan is None
        self._devices = (c.c_void_p * (len(layers) + 1))(
            *(devices.handles()[name] for name in layers)
        )
        self._split = (c.c_float * llama.llama_max_devices())(*layers.values())
        self._progress = llama.llama_progress_callback(report)
        params.devices = c.cast(self._devices, c.c_void_p)
        params.tensor_split = self._split
        params.n_gpu_layers = sum(layers.values())
        params.progress_callback = self._progress
        params.use_extra_bufts = bool(plan and plan.repack) and can_repack
        params.no_alloc = simulated
        if not space_prefix:
            params.kv_overrides = self._settings = (llama.llama_model_kv_override * 2)()
            self._settings[0].tag = llama.LLAMA_KV_OVERRIDE_TYPE_BOOL
            self._settings[0].key = b"tokenizer.ggml.add_space_prefix"
        if plan and plan.host_experts:
            self._overrides = _expert_overrides(plan.host_experts)
            params.tensor_buft_overrides = c.cast(self._overrides, c.c_void_p)
        # A mapped file cannot be pinned, and would hold repacked weights twice.
        if params.use_extra_bufts or pinned or simulated:
            params.load_mode = llama.LLAMA_LOAD_MODE_NONE
        errors.clear()
        self.handle = llama.llama_model_load_from_file(os.fsencode(path), params)
        if not self.handle:
            advice = (
                "The file is damaged, or newer than this llama.cpp. Get it again, or try another."
            )
            if path.name.startswith("sha256-"):
                advice = "Some of Ollama's files run only in Ollama. Take that model's GGUF from the Hub."
            raise failure(f"load {path.name}", advice)
        self._vocab = llama.llama_model_get_vocab(self.handle)
        self.vocabulary: int = llama.llama_vocab_n_tokens(self._vocab)
        self.has_encoder: bool = llama.llama_model_has_encoder(self.handle)
        has_state = llama.llama_model_is_recurrent, llama.llama_model_is_hybrid
        self.can_forget = not any(test(self.handle) for test in has_state)
        """A sequence's last tokens can be taken out of the KV cache again."""
        self.can_save_cache = self.can_forget and not self.has_encoder
        self.window: float = llama.llama_model_n_swa(self.handle) or math.inf
        """The tokens that its layers with a sliding window attend to."""
        self.eos: int = llama.llama_vocab_eos(self._vocab)
        adds_bos = llama.llama_vocab_get_add_bos(self._vocab)
        self.bos: int | None = llama.llama_vocab_bos(self._vocab) if adds_bos else None
        if not llama.llama_model_has_decoder(self.handle):
            raise InputError(f"{path.name} has no decoder.\nGive a model that generates text.")

    def close(self) -> None:
        llama.llama_model_free(self.handle)

    def open_context(self, params: Any) -> Any:
        errors.clear()
        if not (handle := llama.llama_init_from_model(self.handle, params)):
            if params.type_k != _CACHE_TYPES[USUAL_CACHE]:
                raise failure("make that cache for this model", "Choose another --kv-cache.")
            raise failure("prepare the model", "The file may be damaged. Get it again.")
        errors.clear()
        return handle

    @property
    def has_flash_attention(self) -> bool:
        if self.has_encoder:  # T5 aborts with flash attention on a unified cache
            return False
        return all(_has_flash_attention(self.path, device) for device in self._device_names)

    @property
    def decoder_start(self) -> int:
        token = llama.llama_model_decoder_start_token(self.handle)
        return int(token if token >= 0 else llama.llama_vocab_bos(self._vocab))

    def tokenize(self, text: str) -> list[int]:
        """Plain text: nothing is added, and nothing in it becomes a control token."""
        data = text.encode()
        room = len(data) + 8
        while True:
            tokens = (c.c_int32 * room)()
            count = llama.llama_tokenize(self._vocab, data, len(data), tokens, room, False, False)
            if count >= 0:
                return list(tokens[:count])
            room = -count

    def piece(self, token: int) -> bytes | None:
        """A token's bytes, or None if it ends generation."""
        if llama.llama_vocab_is_eog(self._vocab, token):
            return None
        length = -llama.llama_token_to_piece(self._vocab, token, None, 0, 0, False)
        buffer = c.create_string_buffer(length)
        llama.llama_token_to_piece(self._vocab, token, buffer, length, 0, False)
        return buffer.raw

    def control_text(self, token: int) -> str:
        return str(llama.llama_vocab_get_text(self._vocab, token).decode(errors="replace"))

    def is_unknown(self, token: int) -> bool:
        """For a token of plain text. Some files have `<unk>` as a control token."""
        return bool(llama.llama_vocab_get_attr(self._vocab, token) & _SPECIAL)

    def metadata(self, key: str) -> str:
        """Empty if its file has no such key."""
        value = c.create_string_buffer(256)
        llama.llama_model_meta_val_str(self.handle, key.encode(), value, len(value))
        return value.value.decode(errors="replace")

    def without_space_prefix(self) -> Model:
        return Model(self.path, space_prefix=False)

    @cached_property
    def specials(self) -> dict[str, tuple[int, bool, bool]]:
        """Each control token's id by text, and whether it swallows space on its left and right."""
        found = {}
        for token in range(self.vocabulary):
            kind = llama.llama_vocab_get_attr(self._vocab, token)
            if kind & _SPECIAL:
                text = self.control_text(token)
                left, right = llama.LLAMA_TOKEN_ATTR_LSTRIP, llama.LLAMA_TOKEN_ATTR_RSTRIP
                found[text] = (token, bool(kind & left), bool(kind & right))
        found.pop("", None)
        return found


@cache
def _has_flash_attention(path: Path, device: str) -> bool:
    """Whether the device has that kernel for this model.

    llama.cpp's own probe takes it for a lack of the kernel when a GPU takes over a host layer's
    attention, and its fallback needs gigabytes. So it is shown the whole model on the device.
    """
    plan = Plan({device: _ALL_LAYERS}, 1, 1, cells=2, batch=2, threads=1, repack=False)
    params = llama.llama_context_default_params()
    params.n_ctx = params.n_batch = params.n_ubatch = plan.batch
    log: list[str] = []
    with closing(Model(path, plan, simulated=True)) as model, watching(log.append):
        llama.llama_free(model.open_context(params))
    return any(line.endswith("Flash Attention enabled\n") for line in log)


class Context:
    """One cache for all sequences, in which sharing a prefix only tags its cells."""

    def __init__(
        self,
        model: Model,
        plan: Plan,
        lora: Path | None = None,
        on_node: Any = None,
        outputs: int = MAX_OUTPUTS,
    ) -> None:
        """`on_node` is llama.cpp's evaluation callback. A pass can give `outputs` rows of logits."""
        if not (0 < plan.parallel <= MAX_PARALLEL and plan.parallel < plan.batch <= plan.cells):
            raise ValueError(f"llama.cpp would abort on {plan}")
        self.model, self.plan = model, plan
        params = llama.llama_context_default_params()
        params.n_ctx = plan.cells
        params.n_batch = params.n_ubatch = plan.batch
        params.n_seq_max = plan.parallel + 1
        params.n_outputs_max = min(outputs, plan.batch)
        if on_node:
            params.cb_eval = on_node
        params.n_threads = params.n_threads_batch = plan.threads
        params.type_k = params.type_v = _CACHE_TYPES[plan.kv_cache]
        params.kv_unified = params.swa_full = True
        if model.has_flash_attention:
            params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
        else:
            params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        if any(backends.of(name) is backends.METAL for name in plan.layers):
            # To attend per sequence, Metal reserves a copy of the layer's cache for each of them.
            os.environ["LLAMA_KV_ROWS_DISABLE"] = "1"
        else:
            os.environ.pop("LLAMA_KV_ROWS_DISABLE", None)
        self._handle = model.open_context(params)
        self._memory = llama.llama_get_memory(self._handle)
        if not self._memory:
            raise InputError(
                "This model does not generate text token by token.\nGive one that does."
            )
        self._batch = llama.llama_batch_ext_init(self._handle)
        self._adapter = self._apply(lora) if lora else None

    def close(self) -> None:
        llama.llama_batch_ext_free(self._batch)
        llama.llama_free(self._handle)
        if self._adapter:
            llama.llama_adapter_lora_free(self._adapter)

    def _apply(self, lora: Path) -> Any:
        if not (adapter := llama.llama_adapter_lora_init(self.model.handle, os.fsencode(lora))):
            raise failure(f"apply {lora.name}", "Give the base model that it was trained on.")
        adapters = (llama.llama_adapter_lora_p_ctypes * 1)(adapter)
        llama.llama_set_adapters_lora(self._handle, adapters, 1, (c.c_float * 1)(1.0))
        errors.clear()
        return adapter

    def _process(self, kind: int, entries: Sequence[BatchToken], sharers: Sharers = None) -> None:
        batch, position = self._batch, c.c_int32()
        add, place = llama.llama_batch_ext_add_token, llama.llama_batch_ext_set_pos
        want, pointer = llama.llama_batch_ext_set_output_logits, c.pointer(position)
        llama.llama_batch_ext_clear(batch)
        for token, position.value, sequence, wanted in entries:
            # This rejects a full batch, a bad token and a bad sequence, on which a pass aborts.
            if (index := add(batch, sequence, token)) < 0:
                raise failure(f"take token {token}", "The file may be damaged. Get it again.")
            place(batch, index, pointer)
            if wanted:
                want(batch, index, True)
        for index, sequences in (sharers or {}).items():
            for sequence in sequences:
                llama.llama_batch_ext_add_seq(batch, index, sequence)
        status = llama.llama_process(self._handle, kind, batch)
        llama.llama_synchronize(self._handle)
        # Metal only logs that a pass failed, and leaves the logits of the one before.
        if status or errors:
            raise failure("run a batch", "Run again with --verbose for its log.")

    def encode(self, entries: Sequence[BatchToken]) -> None:
        """Replace the encoder's output."""
        self._process(llama.LLAMA_PROCESS_TYPE_ENCODE, entries)

    def decode(
        self, entries: Sequence[BatchToken], outputs: int = 0, sharers: Sharers = None
    ) -> Logits:
        """Make one pass. The logits are llama.cpp's own buffer, valid until the next."""
        if outputs > MAX_OUTPUTS:
            raise ValueError(f"llama.cpp would abort on {outputs} outputs")
        self._process(llama.LLAMA_PROCESS_TYPE_DECODE, entries, sharers)
        shape = (outputs, self.model.vocabulary)
        if not outputs:
            return np.empty(shape, np.float32)
        return np.ctypeslib.as_array(llama.llama_get_logits(self._handle), shape)

    def share_prefix(self, sequence: int) -> None:
        """Start a sequence as a whole copy of the last one, which recurrent models allow too."""
        llama.llama_memory_seq_cp(self._memory, self.plan.parallel, self._checked(sequence), -1, -1)

    def clear(self) -> None:
        llama.llama_memory_clear(self._memory, False)

    def drop(self, sequence: int, start: int = -1) -> None:
        """All of it, or its tokens from the position `start` on."""
        if not llama.llama_memory_seq_rm(self._memory, self._checked(sequence), start, -1):
            raise failure("shorten a sequence", "Run again with --verbose for its log.")

    def saved_size(self) -> int:
        return int(llama.llama_state_get_size(self._handle))

    def save(self, path: Path) -> bool:
        """Write the KV cache to a file, and tell whether that has worked."""
        is_saved = llama.llama_state_save_file(self._handle, os.fsencode(path), None, 0)
        errors.clear()
        return bool(is_saved)

    def restore(self, path: Path) -> bool:
        name, token_count = os.fsencode(path), c.pointer(c.c_size_t())
        if not (
            is_restored := llama.llama_state_load_file(self._handle, name, None, 0, token_count)
        ):
            llama.llama_memory_clear(self._memory, True)
        errors.clear()
        return bool(is_restored)

    def _checked(self, sequence: int) -> int:
        if not 0 <= sequence < self.plan.parallel:
            raise ValueError(f"llama.cpp would abort on sequence {sequence}")
        return sequence
