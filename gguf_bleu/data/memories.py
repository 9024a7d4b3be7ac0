"""Translation memories and catalogs: TMX, XLIFF 1.2 and 2, and PO."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from xml.etree.ElementTree import Element

from gguf_bleu.data import markup
from gguf_bleu.data.files import DataFile
from gguf_bleu.data.languages import DEFAULT_PAIR, Language, Pair
from gguf_bleu.data.testset import Table, collect
from gguf_bleu.errors import InputError
from gguf_bleu.text import listed

Entry = dict[str, str]
"""Texts by the code of their language, the source first."""
_SOURCE, _TARGET = "source", "target"  # in place of a code that the file does not give
_PENDING = ("new", "needs-translation")


def _tmx(root: Element) -> Iterator[Entry]:
    stated = next((header.get("srclang", "") for header in root.iter("header")), "").lower()
    for unit in root.iter("tu"):
        texts = {v.get("lang", "").lower(): markup.text(v.find("seg")) for v in unit.findall("tuv")}
        yield dict(sorted(texts.items(), key=lambda item: item[0] != stated))


def _xliff(root: Element) -> Iterator[Entry]:
    for file in root.iter("file"):
        source_code = file.get("source-language") or root.get("srcLang") or _SOURCE
        target_code = file.get("target-language") or root.get("trgLang") or _TARGET
        for unit in (element for element in file.iter() if element.tag in ("trans-unit", "unit")):
            for segment in unit.findall("segment") or [unit]:
                source, target = segment.find("source"), segment.find("target")
                original, translation = markup.text(source), markup.text(target)
                is_pending = target is not None and target.get("state") in _PENDING
                is_copy = segment.get("state") == "initial" and translation == original
                if is_pending or is_copy or unit.get("translate") == "no":
                    translation = ""
                own_code = _TARGET if target_code == source_code else target_code
                yield {source_code.lower(): original, own_code.lower(): translation}


def _po(file: DataFile) -> Iterator[Entry]:
    from babel.messages.pofile import PoFileError, read_po

    if not file.encoding and not re.search(rb"(?i)charset=(utf|charset)|\A\xef\xbb\xbf", file.data):
        declared = re.search(rb"charset=([\w-]+)", file.data)
        file = replace(file, encoding=declared[1].decode() if declared else None)
    text = file.text
    try:
        catalog = read_po(io.StringIO(text), abort_invalid=True)
    except (PoFileError, ValueError, LookupError) as error:
        cause = str(error).partition("\n")[0][:120]
        raise InputError(
            f"{file.path} is not a valid PO file: {cause}\nCheck it with msgfmt."
        ) from None
    stated = dict(re.findall(r'"(Language|X-Source-Language): *([\w@-]+)', text))
    source_code = stated.get("X-Source-Language", _SOURCE)
    target_code = stated.get("Language", _TARGET).replace("@latin", "-Latn").partition("@")[0]
    for message in catalog:
        sources = [message.id] if isinstance(message.id, str) else message.id
        targets = [message.string] if isinstance(message.string, str) else message.string or ()
        # Only where a language has two forms, as English does, is its second one the plural.
        forms = 2 if len(targets) == 2 else 1
        for source, target in zip(sources[:forms], targets, strict=False) if message.id else ():
            yield {source_code: source, target_code: "" if message.fuzzy else target}


def _code_for(language: Language, codes: list[str]) -> str | None:
    """The closest, or else the only one of another region."""
    found = {code: Language.parse(code, certain=True) for code in codes}
    closest = max(codes, key=lambda code: language.likeness(found[code]))
    kin = [code for code, own in found.items() if own and own.family == language.family]
    return closest if language.likeness(found[closest]) else kin[0] if len(kin) == 1 else None


def _choose(codes: list[str], pair: Pair | None, where: str) -> tuple[str, str]:
    if pair:
        source, target = (_code_for(language, codes) for language in pair)
        if source and target and source != target:
            return source, target
        if len(codes) == 2 and (source == codes[1] or target == codes[0]) and _SOURCE in codes:
            return codes[1], codes[0]
    if len(codes) == 2:
        return codes[0], codes[1]
    raise InputError(f"{where} has the languages {listed(codes)}.\nChoose two, with --pair.")


def read(file: DataFile, pair: Pair | None) -> Table:
    if file.format == "po":
        entries = list(_po(file))
    else:
        entries = list((_tmx if file.format == "tmx" else _xliff)(markup.parse(file)))
    if not (codes := list(dict.fromkeys(code for entry in entries for code in entry))):
        raise InputError(f"{file.path} has no sentences.\nCheck that it is the right file.")
    chosen = _choose(codes, pair, str(file.path))
    rows = ([entry.get(code) for code in chosen] for entry in entries)
    table = collect(enumerate(rows, 1), [f"{file.path}, {code}" for code in chosen], "entry")
    source, target = (Language.parse(code, certain=True) for code in chosen)
    if file.format == "po" and not source:
        source = pair.source if pair else DEFAULT_PAIR.source  # by gettext's convention
    return table._replace(pair=Pair(source, target) if source and target else None)
