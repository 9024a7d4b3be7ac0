"""Which of a folder's or a repo's files are a checkpoint."""

import json
import re
from collections.abc import Callable, Collection
from pathlib import Path

from gguf_bleu.errors import InputError

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_SHARD = re.compile(r"model-\d+-of-\d+\.safetensors")
_TOKENIZER_FILES = (
    "generation_config.json", "tokenizer.json", "tokenizer.model", "tokenizer_config.json",
    "added_tokens.json", "chat_template.jinja", "chat_template.json", "special_tokens_map.json",
    "spiece.model", "vocab.json", "merges.txt", "tekken.json", "hf_quant_config.json",
)  # fmt: skip


def is_among(names: Collection[str]) -> bool:
    return CONFIG in names and any(
        name.endswith(".safetensors") or name.startswith("pytorch_model") for name in names
    )


def has_bf16(config: Path) -> bool:
    return re.search(rb'dtype"\s*:\s*"bfloat16"', config.read_bytes()) is not None


def _indexed(index: Path, names: Collection[str], where: str) -> list[str]:
    try:
        shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    except ValueError, TypeError, LookupError, AttributeError:
        shards = []
    missing = [name for name in shards if name not in names]
    if missing or not shards:
        problem = f"the shard {missing[0]} is missing" if missing else f"{index.name} is unreadable"
        raise InputError(f"{where} is damaged: {problem}.\nSave or download it again.")
    return shards


def _weights(names: Collection[str], where: str, fetch: Callable[[str], Path]) -> list[str]:
    """In transformers' order of preference, so that leftovers of an earlier save do not count."""
    for whole in _WEIGHTS:
        if whole in names:
            return [whole]
        if (index := f"{whole}.index.json") in names:
            return [index, *_indexed(fetch(index), names, where)]
    return sorted(filter(_SHARD.fullmatch, names))


def names_among(names: Collection[str], where: str, fetch: Callable[[str], Path]) -> list[str]:
    """The configuration first. No code is among them. `fetch` gives a small file by its name."""
    if CONFIG in names and (weights := _weights(names, where, fetch)):
        return [CONFIG, *(name for name in _TOKENIZER_FILES if name in names), *sorted(weights)]
    if ADAPTER_CONFIG in names:
        raise InputError(
            f"{where} is a LoRA adapter, not a model.\n"
            "Give its base model as MODEL, and the adapter's folder as --lora."
        )
    is_repo = "/" in where
    elsewhere = f"If its files are on a branch, name that: {where.partition('@')[0]}@BRANCH. "
    raise InputError(
        f"{where} has no GGUF file, and no config.json with safetensors or PyTorch weights.\n"
        f"{elsewhere if is_repo else ''}Give a model as transformers saves it, or a GGUF file."
    )
