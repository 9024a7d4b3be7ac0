"""A bounds-checked reader of GGUF headers.

The `gguf` package's reader takes seconds on a vocabulary, and trusts every count in the file.
"""

import math
import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gguf_bleu.errors import InputError
from gguf_bleu.text import size

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_MOST_ENTRIES = 1 << 22
_MOST_TEXT = 1 << 26
_AGAIN = "Get it again. For a model from the Hub: gguf-bleu pull MODEL"
_IMPOSTORS = (
    (
        (b"lmgg", b"fmgg", b"tjgg"),
        "an old GGML file, which llama.cpp no longer reads",
        "Get the model's GGUF version.",
    ),
    (
        (b"version https://git-lfs",),
        "a Git LFS pointer, not the weights",
        "Run git lfs pull, or use gguf-bleu pull.",
    ),
    (
        (b"<",),
        "a saved web page, not a model",
        "Give the page's URL as MODEL, and it is downloaded.",
    ),
    (
        (b"PK\x03\x04",),
        "a zip archive or a PyTorch checkpoint",
        "Give a GGUF file or a safetensors checkpoint.",
    ),
)


class TensorInfo(NamedTuple):
    name: str
    shape: tuple[int, ...]
    type: str
    size: int


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: list[TensorInfo]


def damaged(path: Path, detail: str) -> InputError:
    return InputError(f"{path.name} is damaged: {detail}.\n{_AGAIN}")


class _Reader:
    def __init__(self, path: Path, data: mmap.mmap | bytes) -> None:
        self.path, self.data, self.at = path, data, 4

    def advance(self, count: int) -> int:
        start, self.at = self.at, self.at + count
        if self.at > len(self.data):
            raise InputError(f"{self.path.name} is cut short or damaged in its header.\n{_AGAIN}")
        return start

    def number(self, code: str) -> Any:
        return struct.unpack_from(f"<{code}", self.data, self.advance(struct.calcsize(code)))[0]

    def count(self, code: str, most: int) -> int:
        if (value := int(self.number(code))) > most:
            raise damaged(self.path, f"its header has an impossible count at byte {self.at}")
        return value

    def text(self) -> str:
        start = self.advance(self.count("Q", _MOST_TEXT))
        return self.data[start : self.at].decode(errors="replace")

    def value(self, kind: int, nested: bool = False) -> Any:
        if kind in _SCALARS:
            return self.number(_SCALARS[kind])
        if kind == _STRING:
            return self.text()
        if kind != _ARRAY or nested:
            raise damaged(self.path, f"its header has an unknown type at byte {self.at}")
        kind, count = self.number("I"), self.count("Q", _MOST_ENTRIES)
        if code := _SCALARS.get(kind):
            start = self.advance(count * struct.calcsize(code))
            return list(struct.unpack_from(f"<{count}{code}", self.data, start))
        return [self.value(kind, nested=True) for _ in range(count)]

    def tensor(self) -> tuple[int, str, tuple[int, ...], int]:
        name = self.text()
        shape = tuple(self.count("Q", 1 << 40) for _ in range(self.count("I", 4)))
        kind = self.count("I", 255)
        return self.number("Q"), name, shape, kind


def _identify(path: Path, start: bytes) -> InputError:
    for signs, kind, advice in _IMPOSTORS:
        if start.lstrip(b"\xef\xbb\xbf \r\n\t").startswith(signs):
            return InputError(f"{path.name} is {kind}.\n{advice}")
    kind = "not a GGUF file" if start else "empty"
    return InputError(f"{path.name} is {kind}.\nGive a .gguf file, or a checkpoint's folder.")


def _read(reader: _Reader, length: int) -> Header:
    from gguf import GGML_QUANT_SIZES

    path = reader.path
    if (version := reader.number("I")) not in (2, 3):
        raise InputError(
            f"{path.name} is GGUF version {version}, and llama.cpp reads 2 and 3.\n"
            "Get another copy of the model."
        )
    tensor_count, key_count = reader.count("Q", 1 << 20), reader.count("Q", 1 << 16)
    metadata = {reader.text(): reader.value(reader.number("I")) for _ in range(key_count)}
    entries = sorted(reader.tensor() for _ in range(tensor_count))
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        raise damaged(path, "its alignment is impossible")
    start = -(-reader.at // alignment) * alignment
    types = {int(kind): (kind.name, *sizes) for kind, sizes in GGML_QUANT_SIZES.items()}
    ends = [*(entry[0] for entry in entries[1:]), length - start]
    tensors: list[TensorInfo] = []
    for (offset, name, shape, kind), end in zip(entries, ends, strict=False):
        # A type newer than the `gguf` package is taken to reach up to the next tensor.
        label, block, block_size = types.get(kind, ("", 0, 0))
        count = math.prod(shape) // block * block_size if block else max(0, end - offset)
        if len(tensors) + 1 < len(entries) and not 0 <= end - offset - count < alignment:
            raise damaged(path, "its tensors overlap or leave gaps")
        if len(tensors) + 1 == len(entries) and offset + count > end:
            raise InputError(
                f"{path.name} is cut short: it has {size(length)} of "
                f"{size(start + offset + count)}.\n{_AGAIN}"
            )
        tensors.append(TensorInfo(name, shape, label, count))
    return Header(metadata, tensors)


def of_opening(path: Path, data: mmap.mmap | bytes, length: int) -> Header:
    """From the first bytes of a file of that length."""
    if data[:4] != b"GGUF":
        raise _identify(path, data[:256])
    return _read(_Reader(path, data), length)


def read(path: Path) -> Header:
    if not (length := path.stat().st_size):  # an empty file cannot be mapped
        raise _identify(path, b"")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return of_opening(path, data, length)
