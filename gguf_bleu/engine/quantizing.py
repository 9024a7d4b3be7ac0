"""llama.cpp's quantizer, for files and for single matrices. This runs in a worker process."""

import ctypes as c
import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gguf_bleu.engine.library import errors, failure, ggml, llama, watching

Weights = NDArray[np.float32]
Packed = NDArray[np.uint8]
_pool = cache(ThreadPoolExecutor)
_NEW_TYPE = re.compile(r"\[ *\d+/ *\d+\] (\S+) .* MiB -> .* MiB \((\w+)\)")


def quantize_file(
    source: Path,
    target: Path,
    file_type: int,
    imatrix: Mapping[str, Weights],
    metadata: Mapping[str, str],
) -> None:
    params = llama.llama_model_quantize_default_params()
    params.ftype, params.allow_requantize = file_type, True
    params.max_buf_size = 1 << 30
    entries = (llama.llama_model_imatrix_data * (len(imatrix) + 1))()
    for entry, (name, values) in zip(entries, imatrix.items(), strict=False):
        entry.name, entry.size = name.encode(), values.size
        entry.data = values.ctypes.data_as(c.POINTER(c.c_float))
    if imatrix:
        params.imatrix = entries
    overrides = (llama.llama_model_kv_override * (len(metadata) + 1))()
    for override, (key, text) in zip(overrides, metadata.items(), strict=False):
        override.tag, override.key = llama.LLAMA_KV_OVERRIDE_TYPE_STR, key.encode()
        override.value.val_str = text.encode("ascii", "backslashreplace")[:127]
    params.kv_overrides = overrides
    errors.clear()
    if llama.llama_model_quantize(os.fsencode(source), os.fsencode(target), c.byref(params)):
        raise failure(f"quantize {source.name}", "Check free disk space, and --imatrix if given.")


def tensor_types(source: Path, file_type: int, has_imatrix: bool) -> dict[str, str]:
    """The new type of each tensor that changes. Only the log of a dry run tells them."""
    params = llama.llama_model_quantize_default_params()
    params.ftype, params.allow_requantize, params.dry_run = file_type, True, True
    if has_imatrix:  # only having one bears on the types
        params.imatrix = (llama.llama_model_imatrix_data * 1)()
    log: list[str] = []
    errors.clear()
    with watching(log.append):
        status = llama.llama_model_quantize(os.fsencode(source), b"", c.byref(params))
    if status:
        raise failure(f"quantize {source.name}", "Choose a level that is published.")
    return {name: kind.upper() for name, kind in _NEW_TYPE.findall("".join(log))}


class TypeTraits(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("block_size", c.c_int64),
        ("interleaved_block_size", c.c_int64),
        ("block_bytes", c.c_size_t),
        ("is_quantized", c.c_bool),
        ("to_float", c.CFUNCTYPE(None, c.c_void_p, c.c_void_p, c.c_int64)),
    )


def traits(tensor_type: int) -> TypeTraits:
    find = ggml("ggml-base", "ggml_get_type_traits", c.c_void_p, c.c_int)
    return TypeTraits.from_address(find(tensor_type))


def quantize_matrix(
    values: Weights, tensor_type: int, importance: Weights | None = None, threads: int = 1
) -> Packed:
    """Each row's bytes in a type of ggml. `importance` has a value for each column."""
    (height, width), kind = values.shape, traits(tensor_type)
    arguments = c.c_int, c.c_void_p, c.c_void_p, c.c_int64, c.c_int64, c.c_int64, c.c_void_p
    convert = ggml("ggml-base", "ggml_quantize_chunk", c.c_size_t, *arguments)
    packed = np.empty((height, width // kind.block_size * kind.block_bytes), np.uint8)
    if importance is None:
        importance = np.ones(width, np.float32)  # the smallest types insist on one
    addresses = values.ctypes.data, packed.ctypes.data

    def convert_rows(start: int, end: int) -> None:
        convert(tensor_type, *addresses, start * width, end - start, width, importance.ctypes.data)

    edges = [height * n // threads for n in range(threads + 1)]
    list(_pool(threads).map(convert_rows, edges, edges[1:]))
    return packed


def dequantize_matrix(packed: Packed, tensor_type: int, width: int) -> Weights:
    values = np.empty((len(packed), width), np.float32)
    traits(tensor_type).to_float(packed.ctypes.data, values.ctypes.data, values.size)
    return values
