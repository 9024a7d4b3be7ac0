"""ggml's tensors, as a graph's nodes and as they lie in GGUF files."""

import ctypes as c
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gguf_bleu.engine import quantizing
from gguf_bleu.engine.library import ggml
from gguf_bleu.engine.quantizing import Packed, Weights
from gguf_bleu.errors import RunError

F32, I32 = 0, 26
Metadata = Mapping[str, str | int | float]
_SETTERS = {str: ("str", c.c_char_p), int: ("u32", c.c_uint32), float: ("f32", c.c_float)}
_DROPPED_KEYS = ("general.alignment", "split.no", "split.count", "split.tensors.count")


class Tensor(c.Structure):
    """`ggml_tensor`, as far as its name."""

    @property
    def address(self) -> int:
        return c.addressof(self)

    @property
    def name(self) -> str:
        return str(self._name.decode(errors="replace"))

    @property
    def operation(self) -> str:
        return str(ggml("ggml-base", "ggml_op_name", c.c_char_p, c.c_int)(self.op).decode())

    @property
    def shape(self) -> tuple[int, ...]:
        """In numpy's order, with all four axes."""
        return tuple(self.ne[::-1])

    def operand(self, number: int) -> Tensor:
        return Tensor.from_address(self.src[number])

    def values(self) -> NDArray[Any]:
        """llama.cpp's own memory, which later nodes overwrite."""
        size = ggml("ggml-base", "ggml_nbytes", c.c_size_t, c.c_void_p)(self.address)
        memory = (c.c_char * size).from_address(self.data)
        kind = {F32: np.float32, I32: np.int32}[self.type]
        return np.ndarray(self.shape, kind, memory, strides=self.nb[::-1])

    def rows(self) -> Weights:
        return self.values().reshape(-1, self.ne[0])


Tensor._fields_ = (
    ("type", c.c_int),
    ("buffer", c.c_void_p),
    ("ne", c.c_int64 * 4),
    ("nb", c.c_size_t * 4),
    ("op", c.c_int),
    ("op_params", c.c_int32 * 16),
    ("flags", c.c_int32),
    ("src", c.c_void_p * 10),
    ("view_src", c.c_void_p),
    ("view_offs", c.c_size_t),
    ("data", c.c_void_p),
    ("_name", c.c_char * 64),
)


class _OpenParams(c.Structure):
    _fields_ = (("no_alloc", c.c_bool), ("tensors", c.POINTER(c.c_void_p)))


def _gguf(name: str, result: Any, *arguments: Any) -> Any:
    """A function whose first argument is a header."""
    return ggml("ggml-base", f"gguf_{name}", result, c.c_void_p, *arguments)


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    offset: int
    tensor: Tensor

    @property
    def row_count(self) -> int:
        """Of all its matrices together."""
        return prod(self.tensor.ne[1:])

    @property
    def size(self) -> int:
        return self.row_count * int(self.tensor.nb[1])

    def packed(self, rows: range | None = None) -> Packed:
        rows, row_size = rows or range(self.row_count), self.tensor.nb[1]
        start = self.offset + rows.start * row_size
        data = np.fromfile(self.path, np.uint8, len(rows) * row_size, offset=start)
        return data.reshape(-1, row_size)

    def weights(self, rows: range) -> Weights:
        if self.tensor.type == F32:
            return self.packed(rows).view(np.float32)
        return quantizing.dequantize_matrix(self.packed(rows), self.tensor.type, self.tensor.ne[0])

    def write(self, packed: Packed, first_row: int = 0) -> None:
        with self.path.open("rb+") as file:
            file.seek(self.offset + first_row * self.tensor.nb[1])
            file.write(packed.data)


class GgufFile:
    """A model's tensors by name, whichever shard has them."""

    def __init__(self, shards: Sequence[Path]) -> None:
        self.path = shards[0]
        self.tensors: dict[str, StoredTensor] = {}
        self._headers = [self._open(path) for path in shards]

    def _open(self, path: Path) -> int:
        tensors = c.c_void_p()
        init = ggml("ggml-base", "gguf_init_from_file", c.c_void_p, c.c_char_p, _OpenParams)
        if not (header := init(os.fsencode(path), _OpenParams(True, c.pointer(tensors)))):
            raise RunError(f"llama.cpp could not read {path.name}.\nGet that file again.")
        find = ggml("ggml-base", "ggml_get_tensor", c.c_void_p, c.c_void_p, c.c_char_p)
        start = _gguf("get_data_offset", c.c_size_t)(header)
        for n in range(_gguf("get_n_tensors", c.c_int64)(header)):
            name = _gguf("get_tensor_name", c.c_char_p, c.c_int64)(header, n)
            offset = _gguf("get_tensor_offset", c.c_size_t, c.c_int64)(header, n)
            tensor = Tensor.from_address(find(tensors, name))
            self.tensors[tensor.name] = StoredTensor(path, start + offset, tensor)
        return int(header)

    def progress(self, report: Callable[[float], None]) -> Callable[[str], None]:
        """A function to call with each tensor's name. It reports the share of the layers so far."""
        left = {name: stored.size for name, stored in self.tensors.items() if "blk." in name}
        total = sum(left.values())

        def on_tensor(name: str) -> None:
            left.pop(name, None)
            report(1 - sum(left.values()) / total)

        return on_tensor

    def header_with(self, types: Mapping[str, int], metadata: Metadata) -> bytes:
        """That of one file with the same tensors, of which some have other types."""
        header = ggml("ggml-base", "gguf_init_empty", c.c_void_p)()
        _gguf("set_kv", None, c.c_void_p)(header, self._headers[0])
        for key in _DROPPED_KEYS:
            _gguf("remove_key", c.c_int64, c.c_char_p)(header, key.encode())
        for key, value in metadata.items():
            suffix, kind = _SETTERS[type(value)]
            setter = _gguf(f"set_val_{suffix}", None, c.c_char_p, kind)
            setter(header, key.encode(), value.encode() if isinstance(value, str) else value)
        for name, stored in self.tensors.items():
            _gguf("add_tensor", None, c.c_void_p)(header, stored.tensor.address)
            retype = _gguf("set_tensor_type", None, c.c_char_p, c.c_int)
            retype(header, name.encode(), types.get(name, stored.tensor.type))
        content = c.create_string_buffer(_gguf("get_meta_size", c.c_size_t)(header))
        _gguf("get_meta_data", None, c.c_void_p)(header, content)
        return content.raw
