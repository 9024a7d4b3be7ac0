"""Tiny safetensors checkpoints with seeded weights, made without torch."""

import functools
import io
import json
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

import gguf_bleu

VOCABULARY = 640
TOKENS = [3 + (n * 37) % 500 for n in range(48)]
_LLAMA = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "vocab_size": VOCABULARY,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "tie_word_embeddings": False,
}
_ORIGINAL = {"original_max_position_embeddings": 32}
VARIANTS = {
    "plain": {},
    "tied": {"tie_word_embeddings": True, "num_key_value_heads": 4},
    "biased": {"attention_bias": True, "head_dim": 32},
    "mistral": {"model_type": "mistral", "sliding_window": 1024},
    "linear": {"rope_scaling": {"type": "linear", "factor": 4.0}},
    "yarn": {"rope_scaling": {"rope_type": "yarn", "factor": 64.0, **_ORIGINAL}},
    "llama3": {
        "rope_parameters": {
            "rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0,
            "low_freq_factor": 1.0, "high_freq_factor": 4.0, **_ORIGINAL,
        }
    },
}  # fmt: skip


@functools.cache
def sentencepiece_model(add_dummy_prefix=True):
    import sentencepiece

    text = (Path(gguf_bleu.__file__).parent / "data/sample.tsv").read_text("utf-8").split("\t")
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line.replace("\n", " ") for line in text),
        model_writer=model,
        model_type="bpe",
        vocab_size=600,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=add_dummy_prefix,
        minloglevel=2,
    )
    return model.getvalue()


def tokenizer_json(kind):
    """`spm` is Llama 2's kind, and `bytes` Llama 3's."""
    if kind == "spm":
        alphabet = [*(f"<0x{n:02X}>" for n in range(256)), "▁", *map(chr, range(33, 127))]
        space, splitter = "▁", None
        steps = [
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ]
    else:
        alphabet = [chr(n) for n in (*range(33, 127), *range(161, 173), *range(174, 324))]
        space, steps = "Ġ", []
        words = (
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
            r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        )
        split = {
            "type": "Split",
            "pattern": {"Regex": words},
            "behavior": "Isolated",
            "invert": False,
        }
        level = {
            "type": "ByteLevel",
            "add_prefix_space": False,
            "trim_offsets": True,
            "use_regex": False,
        }
        splitter = {"type": "Sequence", "pretokenizers": [split, level]}
    merges = [[space, "t"], ["h", "e"], [f"{space}t", "he"], ["a", "n"], ["3", "4"], ["1", "2"]]
    specials = ["<unk>", "<s>", "</s>"]
    tokens = [*specials, *alphabet, *map("".join, merges)]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": t, "special": True, **flags} for n, t in enumerate(specials)
        ],
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": splitter,
        "model": {
            "type": "BPE",
            "byte_fallback": kind == "spm",
            "vocab": {token: n for n, token in enumerate(tokens)},
            "merges": merges,
        },
    }


def _shapes(config):
    width, hidden = config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    shapes = {"model.embed_tokens.weight": (VOCABULARY, width), "model.norm.weight": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (VOCABULARY, width)
    attention = {
        "q": (queries, width),
        "k": (keys, width),
        "v": (keys, width),
        "o": (width, queries),
    }
    feed_forward = {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}
    for n in range(config["num_hidden_layers"]):
        layer = {f"self_attn.{k}_proj.weight": s for k, s in attention.items()}
        layer |= {f"mlp.{k}_proj.weight": s for k, s in feed_forward.items()}
        layer |= {f"{k}_layernorm.weight": (width,) for k in ("input", "post_attention")}
        if config.get("attention_bias"):
            layer |= {f"self_attn.{k}_proj.bias": s[:1] for k, s in attention.items()}
        shapes |= {f"model.layers.{n}.{name}": shape for name, shape in layer.items()}
    return shapes


def build(folder, tokenizer=None, seed=0, **settings):
    """Two bf16 shards. Without a `tokenizer.json` value, there is only a SentencePiece model."""
    folder.mkdir(parents=True, exist_ok=True)
    config, rng = _LLAMA | settings, np.random.RandomState(seed)
    shards = {f"model-0000{n}-of-00002.safetensors": {} for n in (1, 2)}
    for n, (name, shape) in enumerate(_shapes(config).items()):
        values = rng.standard_normal(shape) * 0.2 + ("norm" in name)
        list(shards.values())[n % 2][name] = values.astype(ml_dtypes.bfloat16)
    for name, tensors in shards.items():
        save_file(tensors, folder / name)
    index = {"metadata": {}, "weight_map": {key: name for name in shards for key in shards[name]}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "config.json").write_text(json.dumps(config))
    if tokenizer:
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    else:
        (folder / "tokenizer.model").write_bytes(sentencepiece_model())
    return folder
