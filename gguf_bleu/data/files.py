"""A file's bytes and text, within the limits."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from gguf_bleu.data.testset import MAX_PAIRS, too_many
from gguf_bleu.errors import InputError
from gguf_bleu.text import size

MAX_BYTES = 256_000_000
_GZIP = b"\x1f\x8b"
_ARCHIVES = (b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")
_MOST_LINES = MAX_PAIRS + 1000
_MOST_JSON_VALUES = 10 * MAX_PAIRS
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_HEAD = 1 << 16


def check_bytes(path: Path, count: int) -> None:
    if count > MAX_BYTES:
        raise InputError(
            f"{path} holds more than the limit of {size(MAX_BYTES)}.\nGive a part of it."
        )


def _unpacked(path: Path) -> bytes:
    if not path.exists() or path.is_dir():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}.\nGive the path of a file.")
    check_bytes(path, path.stat().st_size)
    with path.open("rb") as file:
        if file.peek(8).startswith(_ARCHIVES):
            raise InputError(f"{path} is compressed, and only gzip is read.\nUnpack it first.")
        try:
            stream = gzip.open(file) if file.peek(2).startswith(_GZIP) else file  # noqa: SIM115
            data = stream.read(MAX_BYTES + 1)
        except gzip.BadGzipFile, EOFError, zlib.error:
            raise InputError(f"{path} is a damaged gzip file.\nGet it again.") from None
    check_bytes(path, len(data))
    return data


@dataclass(frozen=True)
class DataFile:
    """It is read once, since it may be a pipe."""

    path: Path
    encoding: str | None = None

    @cached_property
    def data(self) -> bytes:
        return _unpacked(self.path)

    @property
    def ending(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @cached_property
    def head(self) -> str:
        """Enough of its start to tell its format, whatever its encoding."""
        return self.data[:_HEAD].decode(json.detect_encoding(self.data), errors="ignore")

    @contextmanager
    def _decoding(self) -> Iterator[str]:
        """Gives its encoding."""
        encoding = self.encoding or json.detect_encoding(self.data)
        try:
            yield encoding
        except LookupError:
            raise InputError(
                f"--encoding {self.encoding} is unknown.\nTry cp1252 or gb18030."
            ) from None
        except UnicodeError:
            before = self.data.decode(encoding, "replace").partition("\ufffd")[0]
            line = before.count("\n") + 1
            raise InputError(
                f"{self.path}, line {line} is not {self.encoding or 'UTF-8'} text.\n"
                "Save it as UTF-8, or name its encoding, as in --encoding cp1252."
            ) from None

    def _ended_lines(self) -> Iterator[str]:
        """One at a time: as one string, a file with a single emoji takes four times its size."""
        with self._decoding() as encoding:
            stream = io.TextIOWrapper(io.BytesIO(self.data), encoding, newline="\n")
            first = stream.readline().removeprefix("\ufeff")
            second = next((line for line in stream if line != "\n"), None)
            # CR alone ends lines only where LF never does.
            has_line_feeds = second is not None or first.endswith("\r\n")
            newline = "\n" if has_line_feeds else None
            stream = io.TextIOWrapper(io.BytesIO(self.data), encoding, newline=newline)
            for line in chain([stream.readline().removeprefix("\ufeff")], stream):
                if "\0" in line:
                    raise InputError(
                        f"{self.path} holds NUL characters.\n"
                        "Save it as UTF-8 text, or name its --encoding."
                    )
                yield line[:-1].rstrip("\r") + "\n" if line.endswith("\r\n") else line

    @property
    def text(self) -> str:
        """Every line of it ends in LF, and nothing else ends a line."""
        return "".join(self._ended_lines())

    def check_json_size(self) -> None:
        """A JSON document is built whole, at some 60 bytes for each value however short."""
        if self.data.count(b",") <= _MOST_JSON_VALUES:
            return
        if _JSON_STRING.sub(b"", self.data).count(b",") > _MOST_JSON_VALUES:
            raise InputError(
                f"{self.path} holds more than {_MOST_JSON_VALUES:,} values.\n"
                "Give a part of it, or save it as JSON Lines."
            )

    def take_lines(self) -> list[str]:
        """Its `lines`, for a reader that needs nothing more of it. That frees its bytes."""
        lines = self.lines
        del vars(self)["data"]
        return lines

    @property
    def lines(self) -> list[str]:
        ended = islice(filter(None, self._ended_lines()), _MOST_LINES + 1)
        if len(lines := [line.removesuffix("\n") for line in ended]) > _MOST_LINES:
            raise too_many(str(self.path))
        return lines
