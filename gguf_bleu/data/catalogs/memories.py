"""The exchange formats of translation tools: TMX, and XLIFF 1.2 and 2."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from gguf_bleu.data import markup
from gguf_bleu.data.catalogs import inline
from gguf_bleu.data.catalogs.catalog import SOURCE, TARGET, Entry, is_key
from gguf_bleu.data.files import DataFile

_PENDING = ("new", "needs-translation")


def read_tmx(file: DataFile) -> Iterator[Entry]:
    source_code = ""
    for unit, _ in markup.entries(file, "header", "tu"):
        if unit.tag == "header":
            source_code = unit.get("srclang", "").lower()
            continue
        variants = unit.findall("tuv")
        texts = {v.get("lang", "").lower(): inline.text(v.find("seg")) for v in variants}
        texts = dict(sorted(texts.items(), key=lambda item: item[0] != source_code))
        yield Entry(next(iter(texts.values()), ""), texts)


def _segments(unit: Element) -> Iterator[tuple[Element | None, Element | None, Element | None]]:
    """Each segment's source and target, and the element that has its state."""

    def marked(side: Element | None) -> dict[str | None, Element]:
        marks = () if side is None else side.iter("mrk")
        return {mark.get("mid"): mark for mark in marks if mark.get("mtype") == "seg"}

    target = unit.find("target")
    if segments := unit.findall("segment"):
        yield from ((part.find("source"), part.find("target"), part) for part in segments)
    elif (sources := marked(unit.find("seg-source"))) and (targets := marked(target)):
        yield from ((source, targets.get(number), target) for number, source in sources.items())
    else:
        yield unit.find("source"), target, target


def _is_translated(source: Element | None, target: Element | None, holder: Element | None) -> bool:
    if source is None or target is None or holder is None:
        return False
    original, translation = ("".join(side.itertext()).strip() for side in (source, target))
    state = holder.get("state", "")
    if state in _PENDING or (
        state.startswith("needs") and holder.get("state-qualifier") == "fuzzy-match"
    ):
        return False
    is_copy = translation == original and state.startswith(("needs", "initial"))
    return bool(translation) and not is_copy


def read_xliff(file: DataFile) -> Iterator[Entry]:
    for entry in markup.entries(file, "trans-unit", "unit"):
        unit, stated = entry.element, entry.inherited
        source_code = (stated("source-language") or stated("srcLang") or SOURCE).lower()
        target_code = (stated("target-language") or stated("trgLang") or TARGET).lower()
        target_code = TARGET if target_code == source_code else target_code
        is_locked = stated("translate") == "no"
        codes = inline.codes_by_name(unit)
        for source, target, holder in _segments(unit):
            counts = _is_translated(source, target, holder) and not is_locked
            original = "" if is_locked else inline.text(source, codes)
            translation = inline.text(target, codes) if counts else ""
            # An id may be no more than a position, so the source must agree too.
            key = " ".join(original.split())
            key = key if is_key(key) else f"{unit.get('id', '')}\0{key}"
            yield Entry(key, {source_code: original, target_code: translation})
