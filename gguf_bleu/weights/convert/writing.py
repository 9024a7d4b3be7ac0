"""Writing the GGUF file, a tensor at a time, once its tokenizer is known to be right."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np

from gguf_bleu.engine import tasks
from gguf_bleu.events import Listener, Stage
from gguf_bleu.weights import levels
from gguf_bleu.weights.convert import architectures, vocabulary
from gguf_bleu.weights.convert.checkpoint import Checkpoint

_TYPES: dict[str, np.dtype[Any]] = {
    "F32": np.dtype("f4"),
    "F16": np.dtype("f2"),
    "BF16": np.dtype(ml_dtypes.bfloat16),
}
# Model-written, to reach the places where tokenizers differ.
_PROBES = (
    "English: They'd've paid $1,234,567.89 on 03/04/2021, wouldn't they?\nGerman:",
    "German: „Größere Übungsräume“ kosten 12345 € – z. B. in Köln.\n\nEnglish: It's OK!",
    "I'M sure that McDonald's iPhone12 (v2.0) isn't #1... e-mail me@example.org;  two  spaces",
    "L'élève a dit : « Ça va très bien ! » ¿Dónde está el niño? Țară, şi õun.",
    "Привет, мир! Это 42-й тест.",
    "今天天气很好，我们去公园散步。 東京は晴れです。 안녕하세요.",
    "नमस्ते दुनिया। مرحبا بالعالم. สวัสดีครับ",
)


def _write_header(writer: gguf.GGUFWriter, path: Path) -> None:
    writer.write_header_to_file(path)
    writer.write_kv_data_to_file()


def _check_tokenizer(checkpoint: Checkpoint, encode: vocabulary.Encode, path: Path) -> None:
    model = tasks.tokenizer(path).model
    for probe in _PROBES:
        text = probe.replace("\n", " ") if model.has_encoder else probe  # its prompts are one line
        if model.tokenize(text) != encode(text):
            problem = f"it would split {text[:24]!r}... unlike the checkpoint's own tokenizer"
            # Its own converter knows more ways to split words for BPE, and checks no other kind.
            is_bpe = model.metadata("tokenizer.ggml.model") == "gpt2"
            raise checkpoint.not_light(problem) if is_bpe else checkpoint.cannot_run(problem)


def convert(emit: Listener, name: str, files: Mapping[str, Path], level: str, path: Path) -> None:
    checkpoint = Checkpoint(name, files)
    if not (known := architectures.light(checkpoint)):
        raise checkpoint.not_light("it is neither Llama nor T5")
    architecture, describe = known
    writer = gguf.GGUFWriter(None, architecture)
    writer.add_file_type(levels.file_type(level))
    try:
        tensors = describe(checkpoint, writer)
        encode = vocabulary.write(checkpoint, writer, tensors["token_embd.weight"].shape[0])
    except (KeyError, TypeError, ValueError) as error:
        raise checkpoint.not_light(f"its config or tokenizer is unusual ({error!r})") from None
    # A writer forgets its metadata once that is written, so a twin writes the trial file.
    trial = gguf.GGUFWriter(None, architecture)
    trial.kv_data = [dict(writer.kv_data[0])]
    _write_header(trial, path)
    trial.close()
    _check_tokenizer(checkpoint, encode, path)

    kinds = {key: level if len(tensor.shape) > 1 else "F32" for key, tensor in tensors.items()}
    for key, tensor in tensors.items():
        stored, kind = _TYPES[kinds[key]], gguf.GGMLQuantizationType[kinds[key]]
        writer.add_tensor_info(
            key, tensor.shape, stored, math.prod(tensor.shape) * stored.itemsize, kind
        )
    _write_header(writer, path)
    writer.write_ti_data_to_file()
    for n, (key, tensor) in enumerate(tensors.items()):
        emit(Stage("convert", name, n / len(tensors)))
        values, stored = tensor.load(), _TYPES[kinds[key]]
        if (
            not max(values.max(), -values.min())
            <= np.finfo("f2" if kinds[key] == "F16" else "f4").max
        ):
            raise checkpoint.damaged(f"{key} holds NaN or values beyond the range of {level}")
        writer.write_tensor_data(values.astype(stored).view(f"u{stored.itemsize}"))
    writer.close()
