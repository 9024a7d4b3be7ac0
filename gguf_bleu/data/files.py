"""A file's bytes and text, within the limits, and what kind of file it is."""

import gzip
import json
import re
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from gguf_bleu.data.testset import MAX_PAIRS, too_many
from gguf_bleu.errors import InputError
from gguf_bleu.text import size

MAX_BYTES = 256_000_000
TABLES = (".tsv", ".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xlsm")
Format = Literal["tmx", "xliff", "po", "wmt", "sgml", "markup", "text"]
MARKUP = (".tmx", ".xlf", ".xliff", ".sdlxliff", ".xml", ".sgm", ".sgml", ".html", ".htm")
_GZIP = b"\x1f\x8b"
_ARCHIVES = (b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")
_HEAD = 1 << 16
_PROLOG = r"<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*(?:\[.*?\])?\s*>"
_ROOT = re.compile(rf"\s*((?:(?:{_PROLOG})\s*)*+)<(?:\w+:)?(\w+)[\s>]", re.S | re.I)
_ROOTS: dict[str, Format] = {"tmx": "tmx", "xliff": "xliff", "dataset": "wmt", "html": "markup"}
_ROOTS |= dict.fromkeys(("mteval", "srcset", "refset", "tstset", "doc", "seg"), "sgml")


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
        except (gzip.BadGzipFile, EOFError, zlib.error):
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
    def format(self) -> Format:
        """By its content, since markup is often saved as `.txt` or `.de`."""
        head = self.data[:_HEAD].decode(json.detect_encoding(self.data), errors="ignore")
        if root := _ROOT.match(head):
            if known := _ROOTS.get(root[2].lower()):
                return known
            if root[1].lower().startswith(("<?xml", "<!doctype")) or self.ending in MARKUP:
                return "markup"
        is_catalog = re.search(r'(^|[\r\n])msgid ".*?[\r\n]msgstr[ \[]', head, re.S)
        return "po" if is_catalog else "text"

    @property
    def text(self) -> str:
        """Every line of it ends in LF, and nothing else ends a line."""
        path, data = self.path, self.data
        try:
            text = data.decode(self.encoding or json.detect_encoding(data))
        except LookupError:
            raise InputError(
                f"--encoding {self.encoding} is unknown.\nTry cp1252 or gb18030."
            ) from None
        except UnicodeError as error:
            line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise InputError(
                f"{path}, line {line} is not {self.encoding or 'UTF-8'} text.\n"
                "Save it as UTF-8, or name its encoding, as in --encoding cp1252."
            ) from None
        if "\0" in (text := text.removeprefix("\ufeff")):
            raise InputError(
                f"{path} holds NUL characters.\nSave it as UTF-8 text, or name its --encoding."
            )
        # CR alone ends lines only where LF never does.
        has_line_feeds = "\n" in text.rstrip("\n") or text.endswith("\r\n")
        return re.sub("\r+\n", "\n", text) if has_line_feeds else text.replace("\r", "\n")

    @property
    def lines(self) -> list[str]:
        if (text := self.text).count("\n") > MAX_PAIRS + 1000:
            raise too_many(str(self.path))
        return text.removesuffix("\n").split("\n") if text else []
