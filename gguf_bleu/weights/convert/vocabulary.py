"""A checkpoint's tokenizer as GGUF metadata."""

import base64
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf
from gguf import TokenType

from gguf_bleu.engine.tokenizing import SPACE_PREFIX_KEY
from gguf_bleu.weights.convert.checkpoint import Checkpoint

Vocabulary = dict[int, tuple[str, float, TokenType]]
Encode = Callable[[str], list[int]]
"""The checkpoint's own tokenizer, adding no special tokens."""

# llama.cpp has its word splitters built in, by name. The first whose signs all occur is tried.
_SPLITTERS = (
    ("gpt-4o", (r"\\p{Lu}", r"\\p{N}{1,3}")),
    ("tekken", (r"\\p{Lu}",)),
    ("llama-bpe", (r"\\p{N}{1,3}",)),
    ("qwen2", ("(?i:",)),
    ("deepseek-llm", ("A-Za-z", "Digits")),
    ("deepseek-coder", ("Split", "Digits")),
    ("smollm", ("Digits",)),
    ("gpt-2", ()),
)


def _components(value: Any) -> Iterator[dict[str, Any]]:
    """A normalizer or pre-tokenizer, and the ones nested in it."""
    if value:
        yield value
        for inner in value.get("normalizers") or value.get("pretokenizers") or []:
            yield from _components(inner)


def _kind(token: str) -> TokenType:
    return TokenType.BYTE if re.fullmatch(r"<0x[0-9A-F]{2}>", token) else TokenType.NORMAL


def _special_vocab(checkpoint: Checkpoint, size: int) -> gguf.SpecialVocab:
    # It reads one folder, and a checkpoint's files can lie in two.
    read = {"config.json", "tokenizer.json", "tokenizer_config.json"}
    with TemporaryDirectory() as folder:
        for name in read.intersection(checkpoint.files):
            Path(folder, name).write_text(json.dumps(checkpoint.json(name)))
        return gguf.SpecialVocab(folder, True, ("bos", "eos"), size)


def _from_sentencepiece(processor: Any, writer: gguf.GGUFWriter) -> Vocabulary:
    writer.add_tokenizer_model("llama")
    writer.add_add_space_prefix(processor.encode_as_pieces("a")[0].startswith("▁"))
    tests = (
        (processor.is_unknown, TokenType.UNKNOWN),
        (processor.is_control, TokenType.CONTROL),
        (processor.is_unused, TokenType.UNUSED),
        (processor.is_byte, TokenType.BYTE),
    )
    return {
        n: (
            processor.id_to_piece(n),
            processor.get_score(n),
            next((kind for test, kind in tests if test(n)), TokenType.NORMAL),
        )
        for n in range(processor.get_piece_size())
    }


def _from_json(
    spec: dict[str, Any], merges: list[str], encode: Encode, writer: gguf.GGUFWriter
) -> Vocabulary:
    model = spec["model"]
    if isinstance(model["vocab"], list):
        writer.add_tokenizer_model("t5")
        writer.add_add_space_prefix(True)
        writer.add_remove_extra_whitespaces(encode("a  b") == encode("a b"))
        writer.add_unk_token_id(model["unk_id"])
        for normalizer in _components(spec["normalizer"]):
            if normalizer.get("precompiled_charsmap"):
                writer.add_precompiled_charsmap(
                    base64.b64decode(normalizer["precompiled_charsmap"])
                )
        return {
            n: (token, float(score), _kind(token))
            for n, (token, score) in enumerate(model["vocab"])
        }
    if model.get("byte_fallback"):
        # SentencePiece merges the pair with the best score, which a merge's rank stands for.
        ranks = {pair.replace(" ", ""): n for n, pair in reversed(list(enumerate(merges)))}
        writer.add_tokenizer_model("llama")
        writer.add_add_space_prefix(encode("a")[0] != model["vocab"].get("a"))
        for step in _components(spec["pre_tokenizer"]):
            if step["type"] == "Metaspace":
                writer.add_string(SPACE_PREFIX_KEY, step.get("prepend_scheme", "always"))
        return {n: (t, -float(ranks.get(t, 1e9)), _kind(t)) for t, n in model["vocab"].items()}
    splitter = json.dumps(spec["pre_tokenizer"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(
        next(n for n, signs in _SPLITTERS if all(s in splitter for s in signs))
    )
    writer.add_token_merges(merges)
    return {n: (token, 0.0, TokenType.NORMAL) for token, n in model["vocab"].items()}


def _added(checkpoint: Checkpoint, spec: dict[str, Any], settings: dict[str, Any]) -> Vocabulary:
    tokens = {n: {"content": text} for text, n in checkpoint.json("added_tokens.json").items()}
    tokens |= {int(n): token for n, token in settings.get("added_tokens_decoder", {}).items()}
    tokens |= {token["id"]: token for token in spec.get("added_tokens", [])}
    kinds = {True: TokenType.CONTROL, False: TokenType.USER_DEFINED}
    return {n: (t["content"], 0.0, kinds[bool(t.get("special"))]) for n, t in tokens.items()}


def _write_specials(
    checkpoint: Checkpoint, special: gguf.SpecialVocab, size: int, writer: gguf.GGUFWriter
) -> None:
    def ids(name: str) -> list[int]:
        """A chat model lists further ones in its configs, which `special` leaves out."""
        found = [special.special_token_ids.get(name)]
        for config in (checkpoint.json("generation_config.json"), checkpoint.config):
            value = config.get(f"{name}_token_id")
            found += value if isinstance(value, list) else [value]
        return list(dict.fromkeys(n for n in found if n is not None and 0 <= n < size))

    for number in ids("bos")[:1]:
        writer.add_bos_token_id(number)
    endings = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for add, number in zip(endings, ids("eos"), strict=False):
        add(number)
    template = special.chat_template
    # As in transformers, and unlike in `special`, this file comes before the tokenizer's config.
    if path := checkpoint.files.get("chat_template.jinja"):
        template = path.read_text(encoding="utf-8")
    if template:
        writer.add_chat_template(template)


def write(checkpoint: Checkpoint, writer: gguf.GGUFWriter, size: int) -> Encode:
    """Add a vocabulary of `size` tokens, and give the tokenizer that it must agree with."""
    spec, settings = checkpoint.json("tokenizer.json"), checkpoint.json("tokenizer_config.json")
    special = _special_vocab(checkpoint, size)
    encode: Encode
    if spec:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(checkpoint.files["tokenizer.json"])).compile()

        def encode(text: str, special: bool = False) -> list[int]:
            found = tokenizer.encode(
                text, add_special_tokens=special, padding=None, truncation=None
            )
            return list(found.ids)

        entries = _from_json(spec, special.merges, encode, writer)
        adds_bos = encode("a", True)[0] != encode("a")[0]
    elif "tokenizer.model" in checkpoint.files and writer.arch == "llama":
        from sentencepiece import SentencePieceProcessor

        processor = SentencePieceProcessor(model_file=str(checkpoint.files["tokenizer.model"]))
        encode, entries = processor.encode, _from_sentencepiece(processor, writer)
        adds_bos = bool(settings.get("add_bos_token", True))
        if settings.get("legacy") is False:
            writer.add_string(SPACE_PREFIX_KEY, "first")
    else:
        raise checkpoint.not_light("it has no tokenizer.json")
    entries |= _added(checkpoint, spec, settings)
    entries = {n: entries.get(n, (f"[PAD{n}]", -1e9, TokenType.UNUSED)) for n in range(size)}
    writer.add_token_list([entry[0] for entry in entries.values()])
    writer.add_token_scores([entry[1] for entry in entries.values()])
    writer.add_token_types([int(entry[2]) for entry in entries.values()])
    writer.add_add_bos_token(adds_bos)
    _write_specials(checkpoint, special, size, writer)
    return encode
