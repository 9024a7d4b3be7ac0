"""Checkpoints that no converter handles, or handles rightly, each with its real way out."""

from gguf_bleu.errors import InputError
from gguf_bleu.weights.convert.checkpoint import Checkpoint

# llama.cpp has these built in, and its converter does not look at them.
_Allowed = dict[str, tuple[object, ...]]
_LLAMA: _Allowed = {
    "hidden_act": ("silu",),
    "partial_rotary_factor": (1, None),
    "rope_interleaved": (False,),
}
_T5: _Allowed = {
    "feed_forward_proj": ("relu", "gated-gelu"),
    "relative_attention_max_distance": (128,),
}
_FIXED = {"llama": _LLAMA, "mistral": _LLAMA, "t5": _T5, "mt5": _T5}
_QUANTIZED_TENSORS = (".SCB", ".absmax", ".quant_map")
_UNREADABLE_METHODS = (
    "bitsandbytes",
    "awq",
    "hqq",
    "exl2",
    "exl3",
    "aqlm",
    "eetq",
    "quanto",
    "torchao",
)


def already_quantized(checkpoint: Checkpoint, method: str) -> InputError:
    return InputError(
        f"{checkpoint.name} is already quantized by {method}, which llama.cpp cannot read.\n"
        "Give the 16-bit original. For a fine-tune, merge its adapter into the 16-bit base."
    )


def quantization(checkpoint: Checkpoint) -> str | None:
    settings = checkpoint.config.get("quantization_config")
    if not isinstance(settings, dict):
        return None
    is_bitsandbytes = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    return str(settings.get("quant_method") or ("bitsandbytes" if is_bitsandbytes else "MLX"))


def check_config(checkpoint: Checkpoint) -> None:
    config = checkpoint.config
    if (method := quantization(checkpoint)) in (*_UNREADABLE_METHODS, "MLX"):
        raise already_quantized(checkpoint, str(method))
    for key, allowed in _FIXED.get(str(config.get("model_type")), {}).items():
        if config.get(key, allowed[0]) not in allowed:
            raise checkpoint.cannot_run(f"its {key} is {str(config[key])[:60]}")


def check_tensors(checkpoint: Checkpoint) -> None:
    names = checkpoint.tensor_names()
    if any(name.endswith(_QUANTIZED_TENSORS) for name in names):
        raise already_quantized(checkpoint, "bitsandbytes")
    if any(".base_layer." in name or ".lora_A." in name for name in names):
        raise InputError(
            f"{checkpoint.name} was saved with its adapter still unmerged.\n"
            "Call merge_and_unload() before save_pretrained(), or save the adapter alone for --lora."
        )
