"""What a GGUF file holds, and whether it is a model that can be run."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gguf_bleu import storage
from gguf_bleu.engine.footprint import Shape
from gguf_bleu.engine.work import EXPERT_TENSORS
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener
from gguf_bleu.weights import header, levels, receipts
from gguf_bleu.weights.header import Header, TensorInfo

SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.I)
IMATRIX_KEY = "quantize.imatrix.file"
REQUANTIZED_KEY = "gguf_bleu.requantized_from"
CALIBRATION_KEY = "gguf_bleu.calibration"
TUNED_FOR_KEY = "gguf_bleu.tuning.languages"
TUNING_TOKENS_KEY = "gguf_bleu.tuning.tokens"
GENERAL_KL_KEY = "gguf_bleu.tuning.general_kl"
STOCK_GENERAL_KL_KEY = "gguf_bleu.tuning.stock_general_kl"
PRE_TOKENIZER_KEY = "tokenizer.ggml.pre"
_LAYER = re.compile(r"(?:enc\.|dec\.)?blk\.(\d{1,4})\.")


@dataclass(frozen=True)
class ModelFile:
    files: list[Path]
    level: str
    size: int
    shape: Shape
    tensor_types: list[str]
    """Those of its matrices."""
    chat_template: str | None
    bos: str
    eos: str
    language_tags: list[str]
    """The `de` of each `<2de>` token, by which MADLAD-400 is told its target."""
    imatrix: str | None
    """The name of the importance matrix that it was made with."""
    requantized_from: str | None
    identity: str
    """The same for all levels of one model."""
    lacks_pre_tokenizer: bool = False
    """Its vocabulary is byte-level BPE, and it does not say how text is split before that."""
    calibration: str | None = None
    """The id of the sentences that it was calibrated on."""
    tuned_for: str | None = None
    """The language pairs of a tuned file."""
    general_kl: float | None = None
    stock_general_kl: float | None = None
    """These two are a tuned file's KL divergence on general text, and its stock level's."""

    @property
    def logit_scale(self) -> float:
        """T5 scales its logits when it reuses the embedding for them. llama.cpp leaves that out."""
        return self.shape.width**-0.5 if self.shape.encoder and self.shape.tied else 1.0

    def sha256(self, emit: Listener) -> str:
        hashes = [receipts.sha256(file, emit) for file in self.files]
        return hashes[0] if len(hashes) == 1 else storage.digest(hashes)


@dataclass(frozen=True)
class Outline:
    """What a plan needs to know of a file, which may not exist yet."""

    size: int
    shape: Shape


def shards(path: Path) -> list[Path]:
    if not (match := SHARD.search(path.name)):
        return [path]
    names = (SHARD.sub(f"-{n + 1:05}-of-{match[2]}", path.name) for n in range(int(match[2])))
    return [path.with_name(name) for name in names] or [path]


def _shape(path: Path, found: Header) -> Shape:
    architecture = found.metadata["general.architecture"]
    layers: Counter[int] = Counter()
    experts: Counter[int] = Counter()
    types: Counter[str] = Counter()
    others = {}
    for tensor in found.tensors:
        types[tensor.type] += tensor.size
        if match := _LAYER.match(tensor.name):
            layers[int(match[1])] += tensor.size
            experts[int(match[1])] += tensor.size if re.search(EXPERT_TENSORS, tensor.name) else 0
        else:
            others[tensor.name] = tensor.size

    def numbers(key: str, default: int = 0) -> list[int]:
        value = found.metadata.get(f"{architecture}.{key}", default)
        values = value if isinstance(value, list) else [value] * len(layers)
        if not values or not all(isinstance(v, int) and v >= 0 for v in values):
            raise header.damaged(path, f"its {key} is not a count")
        return (values + [0] * len(layers))[: len(layers)]

    def number(key: str, default: int = 0) -> int:
        return max(numbers(key, default))

    if not layers or max(number("block_count"), number("decoder_block_count")) > 2 * len(layers):
        raise header.damaged(path, "it lacks the weights of its layers")
    width, heads = number("embedding_length"), number("attention.head_count")
    head = width // max(heads, 1)
    pair = number("attention.key_length", head) + number("attention.value_length", head)
    cache = [2 * pair * count for count in numbers("attention.head_count_kv", heads)]
    state = number("ssm.inner_size") * (number("ssm.state_size") + number("ssm.conv_kernel"))
    state = 4 * (state + width * number("wkv.head_size"))
    weights = sum(math.prod(tensor.shape) for tensor in found.tensors)
    is_hybrid = not all(cache)
    is_tied = "output.weight" not in others
    reused_embedding = others.get("token_embd.weight", 0) if is_tied else 0
    embedding = sum(count for name, count in others.items() if "token_embd" in name)
    return Shape(
        weights=[layers[n] for n in sorted(layers)],
        cache_per_token=cache,
        state=[0 if is_hybrid and attends else state for attends in cache],
        embedding=embedding,
        output=sum(others.values()) - embedding + reused_embedding,
        tied=is_tied,
        width=width,
        hidden=max(number("feed_forward_length"), 2 * number("ssm.inner_size")),
        heads=heads,
        vocabulary=len(found.metadata["tokenizer.ggml.tokens"]),
        context=number("context_length"),
        encoder=any(tensor.name.startswith("enc.") for tensor in found.tensors),
        bits=8 * sum(types.values()) / max(weights, 1),
        experts=[experts[n] for n in sorted(layers)],
        expert_share=number("expert_used_count") / max(number("expert_count"), 1),
        main_type=types.most_common(1)[0][0],
    )


def _check_kind(path: Path, found: Header) -> None:
    metadata = found.metadata
    kind, architecture = metadata.get("general.type"), metadata.get("general.architecture")
    if kind == "adapter":
        problem = f"a LoRA adapter, not a model.\nGive its base model, with --lora {path.name}"
    elif kind == "mmproj" or architecture == "clip":
        problem = "a projector for images or sound, not a language model.\nGive the model beside it"
    elif kind == "imatrix":
        problem = f"an importance matrix, not a model.\nGive a model, with --imatrix {path.name}"
    elif metadata.get("split.count", 0) not in (0, 1) and not SHARD.search(path.name):
        problem = (
            "one shard of several.\nKeep them apart, under names like NAME-00001-of-00002.gguf"
        )
    elif not found.tensors:
        problem = "a vocabulary with no weights.\nGive a whole model"
    elif not (architecture and isinstance(metadata.get("tokenizer.ggml.tokens"), list)):
        raise header.damaged(path, "it names no architecture or has no vocabulary")
    elif metadata.get(f"{architecture}.attention.causal") is False:
        problem = "a model that does not write from left to right.\nGive one that generates text"
    else:
        return
    raise InputError(f"{path.name} is {problem}.")


def _level(path: Path, found: Header) -> str:
    named = levels.split_name(SHARD.sub("", path.name).removesuffix(".gguf"))[1]
    if named and levels.is_publishers_own(named):
        return named  # a publisher's own, which the header cannot state
    stated = levels.of_file_type(found.metadata.get("general.file_type"))
    if stated and TUNED_FOR_KEY in found.metadata:
        return levels.tuned(stated)
    largest = max(found.tensors, key=lambda tensor: tensor.size)
    return stated or named or largest.type


def _joined(headers: list[Header]) -> Header:
    return Header(headers[0].metadata, [tensor for h in headers for tensor in h.tensors])


def _joined_header(files: list[Path]) -> Header:
    return _joined([header.read(file) for file in files])


def outline_of(path: Path, headers: list[Header], size: int) -> Outline:
    """From the headers of a file's shards."""
    _check_kind(path, found := _joined(headers))
    return Outline(size, _shape(path, found))


def outline_with_types(path: Path, types: Mapping[str, str]) -> Outline:
    """That of the file if these tensors had these types. The size is right to within a kilobyte."""
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

    def retyped(tensor: TensorInfo) -> TensorInfo:
        if not (kind := types.get(tensor.name)):
            return tensor
        block, block_size = GGML_QUANT_SIZES[GGMLQuantizationType[kind]]
        return tensor._replace(type=kind, size=math.prod(tensor.shape) // block * block_size)

    files = shards(path)
    found = _joined_header(files)
    tensors = list(map(retyped, found.tensors))
    saved = sum(old.size - new.size for old, new in zip(found.tensors, tensors, strict=True))
    size = sum(file.stat().st_size for file in files) - saved
    return Outline(size, _shape(path, Header(found.metadata, tensors)))


def _describe(files: list[Path]) -> dict[str, Any]:
    found = _joined_header(files)
    _check_kind(files[0], found)
    metadata = found.metadata
    tokens = [str(token) for token in metadata["tokenizer.ggml.tokens"]]

    def token(name: str, default: int) -> str:
        number = metadata.get(f"tokenizer.ggml.{name}_token_id", default)
        return tokens[number] if isinstance(number, int) and 0 <= number < len(tokens) else ""

    def divergence(key: str) -> float | None:
        value = metadata.get(key)
        return float(f"{value:.4g}") if isinstance(value, float) and math.isfinite(value) else None

    names = [str(metadata.get(f"general.{key}")) for key in ("name", "finetune", "version")]
    weights = sum(math.prod(tensor.shape) for tensor in found.tensors)
    template = metadata.get("tokenizer.chat_template")
    return {
        "level": _level(files[0], found),
        "size": sum(file.stat().st_size for file in files),
        "shape": asdict(_shape(files[0], found)),
        "tensor_types": sorted({tensor.type for tensor in found.tensors if len(tensor.shape) > 1}),
        "chat_template": template if isinstance(template, str) else None,
        "imatrix": re.split(r"[/\\]", str(metadata.get(IMATRIX_KEY, "")))[-1] or None,
        "requantized_from": str(metadata.get(REQUANTIZED_KEY, "")) or None,
        "calibration": str(metadata.get(CALIBRATION_KEY, "")) or None,
        "tuned_for": str(metadata.get(TUNED_FOR_KEY, ""))[:200] or None,
        "general_kl": divergence(GENERAL_KL_KEY),
        "stock_general_kl": divergence(STOCK_GENERAL_KL_KEY),
        "identity": storage.digest(
            [names, sorted({tensor.name for tensor in found.tensors}), weights]
        ),
        "lacks_pre_tokenizer": (
            metadata.get("tokenizer.ggml.model") == "gpt2" and not metadata.get(PRE_TOKENIZER_KEY)
        ),
        "bos": token("bos", 1),
        "eos": token("eos", 2),
        "language_tags": [t[2:-1] for t in tokens if t.startswith("<2") and t.endswith(">")],
    }


def _facts(path: Path) -> dict[str, Any]:
    files = shards(path)
    for file in files:
        if not file.is_file():
            raise InputError(
                f"{path.name} is one of {len(files)} shards, and {file.name} is missing.\n"
                "Put all of them in one folder."
            )
    return dict(storage.cached("model facts", storage.stamp(files), lambda: _describe(files)))


def _with(path: Path, facts: dict[str, Any]) -> ModelFile:
    fields: dict[str, Any] = facts | {"shape": Shape(**facts["shape"])}
    return ModelFile(shards(path), **fields)


def inspect(path: Path) -> ModelFile:
    return _with(path, _facts(path))


def as_removed(path: Path) -> ModelFile | None:
    """What a file held, if gguf-bleu has removed it."""
    receipt = receipts.of_removed(path)
    with suppress(TypeError):  # the facts of another release
        return _with(path, receipt.facts) if receipt and receipt.facts else None
    return None


def remove(path: Path, emit: Listener) -> int:
    """Delete a file of ours with its other shards, and keep what a stored run needs. Gives the bytes."""
    if path.name.endswith(".index.json"):  # it tells which files a checkpoint had
        return 0
    facts = None
    with suppress(InputError):
        facts = _facts(path) if path.suffix == ".gguf" else None
    return sum(receipts.remove(file, facts, emit) for file in shards(path))
