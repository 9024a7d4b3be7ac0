"""Qt Linguist's .ts files."""

from collections.abc import Iterator
from functools import cache
from xml.etree.ElementTree import Element

from babel import UnknownLocaleError
from babel.messages.plurals import get_plural

from gguf_bleu.data import markup
from gguf_bleu.data.catalogs.catalog import SOURCE, TARGET, Entry, Message
from gguf_bleu.data.catalogs.po import plural_forms
from gguf_bleu.data.files import DataFile


@cache
def _plural_rule(code: str) -> str:
    try:
        return get_plural(code.replace("-", "_").partition("@")[0]).plural_expr
    except UnknownLocaleError, ValueError:
        return ""


def _text(element: Element | None) -> str:
    """Of several lengths, the first is the full one. A `<byte>` is a control character."""
    if element is None:
        return ""
    return " ".join(next(element.iter("lengthvariant"), element).itertext())


def _translation(element: Element | None, code: str) -> Message:
    if element is None or element.get("type") == "unfinished":
        return ""
    if forms := element.findall("numerusform"):
        return plural_forms(_plural_rule(code), dict(enumerate(map(_text, forms))))["other"]
    return _text(element)


def read(file: DataFile) -> Iterator[Entry]:
    context = ""
    for entry in markup.entries(file, "name", "message"):
        element, stated = entry.element, entry.inherited
        if element.tag == "name":
            context = element.text or ""
            continue
        translation = element.find("translation")
        if translation is not None and translation.get("type") in ("obsolete", "vanished"):
            continue
        source_code, target_code = stated("sourcelanguage") or SOURCE, stated("language") or TARGET
        target_code = TARGET if target_code == source_code else target_code
        source = _text(element.find("source"))
        key = element.get("id") or "\0".join((context, source, element.findtext("comment", "")))
        yield Entry(key, {source_code: source, target_code: _translation(translation, target_code)})
