"""gettext's PO and POT files."""

import codecs
import gettext
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache

from gguf_bleu.data.catalogs.catalog import SOURCE, TARGET, TYPICAL_PLURAL, Entry, Message
from gguf_bleu.data.files import DataFile
from gguf_bleu.errors import InputError
from gguf_bleu.text import one_line

_CREDITS = ("translator-credits", "translator_credits", "Your names", "Your emails")
_ESCAPES = re.compile(r"\\\\|(?P<bytes>(?:\\[0-3]?[0-7]{1,2}|\\x[0-9a-fA-F]{2})+)")
_KEYWORD = re.compile(r"\A(msg(?:ctxt|id_plural|id|str))\s*(?:(\[)\s*(\d+)\s*(\]))?\s*")
_STRING_JOINT = re.compile(r'\\.|"\s*"(?=.*")')


@cache
def _positions(rule: str) -> tuple[int, int] | None:
    try:
        position = gettext.c2py(rule)
        return position(1), position(TYPICAL_PLURAL)
    except ValueError, ZeroDivisionError:  # many files leave the rule unfilled
        return None


def plural_forms(rule: str, forms: Mapping[int, str]) -> dict[str, str]:
    """By gettext's rule for their order. In Arabic the first is for none, and Chinese has only one."""
    singular, plural = _positions(rule) or (0, min(1, len(forms) - 1))
    one = forms.get(singular, "") if singular != plural else ""
    return {"one": one, "other": forms.get(plural, "")}


def _with_its_charset(file: DataFile) -> DataFile:
    if file.encoding or re.search(rb"(?i)charset=(utf|charset)|\A\xef\xbb\xbf", file.data):
        return file
    declared = re.search(rb"charset=([\w-]+)", file.data)
    return replace(file, encoding=declared[1].decode()) if declared else file


def _for_polib(line: str, encoding: str) -> str:
    """polib reads neither escaped bytes, nor every comment and spacing that gettext allows."""

    def unescaped(match: re.Match[str]) -> str:
        if not match["bytes"]:
            return match[0]
        text = one_line(f"|{codecs.escape_decode(match[0])[0].decode(encoding)}|")[1:-1]
        return text.replace("\\", "\\\\").replace('"', '\\"')

    if line.startswith(("#", "domain")):
        return "#, fuzzy" if line.startswith("#,") and "fuzzy" in line else "#"
    line = _ESCAPES.sub(unescaped, line) if "\\" in line else line
    if line.count('"') > 2:
        start = line.index('"') + 1
        line = line[:start] + _STRING_JOINT.sub(lambda m: m[0] * (m[0][0] != '"'), line[start:])
    if not line.startswith(('"', 'msgid "', 'msgstr "')):
        line = _KEYWORD.sub(r"\1\2\3\4 ", line)
    return line + '""' if line.endswith(" ") else line


def _lines(file: DataFile) -> Iterator[str]:
    """Without obsolete entries, and without the flags of those."""
    flags = ""
    for line in map(one_line, file.lines):
        if line.startswith("#~"):
            flags = ""
        elif (line := _for_polib(line, file.encoding or "utf-8")) == "#, fuzzy":
            flags, line = f"{line}\n", ""
        if line and not line.startswith("#"):
            line, flags = flags + line, ""
            yield line


def read(file: DataFile) -> Iterator[Entry]:
    import polib

    try:
        catalog = polib.pofile("\n".join(_lines(_with_its_charset(file))) + "\n", encoding="utf-8")
    except OSError, ValueError, IndexError:
        raise InputError(f"{file.path} is not a valid PO file.\nCheck it with msgfmt.") from None
    header = catalog.metadata
    source_code = header.get("X-Source-Language") or SOURCE
    target_code = (header.get("Language") or TARGET).replace("@latin", "-Latn").partition("@")[0]
    target_code = TARGET if target_code == source_code else target_code
    rule = header.get("Plural-Forms", "").partition("plural=")[2].partition(";")[0]
    for entry in catalog:
        if entry.msgid in _CREDITS:
            continue
        source: Message = entry.msgid
        target: Message = entry.msgstr
        if entry.msgid_plural:
            source = {"one": entry.msgid, "other": entry.msgid_plural}
            target = plural_forms(rule, entry.msgstr_plural)
        key = f"{entry.msgctxt}\0{entry.msgid}" if entry.msgctxt else entry.msgid
        yield Entry(key, {source_code: source, target_code: "" if entry.fuzzy else target})
