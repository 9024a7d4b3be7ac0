"""Android's strings.xml."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gguf_bleu.data import markup
from gguf_bleu.data.catalogs.catalog import TARGET, Entry, Message
from gguf_bleu.data.files import DataFile
from gguf_bleu.data.testset import MAX_PAIRS, too_many
from gguf_bleu.errors import InputError

if TYPE_CHECKING:
    from moz.l10n.model import Expression, Markup, Pattern

_TEXT_RESOURCES = ("string", "plurals", "string-array")


def _text_resources(file: DataFile) -> bytes:
    """The file without its colours, sizes and comments, which moz.l10n would refuse."""
    from lxml import etree

    content = markup.content(file)
    data = content.encode() if isinstance(content, str) else content
    if data.count(b"<") > 4 * MAX_PAIRS:
        raise too_many(str(file.path))
    if b"<!ENTITY" in data:
        raise markup.has_entities(file)
    encoding = "utf-8" if isinstance(content, str) else None
    options = {"resolve_entities": False, "remove_comments": True, "remove_pis": True}
    root = etree.fromstring(data, etree.XMLParser(encoding=encoding, **options))
    root[:] = [e for e in root if e.tag in _TEXT_RESOURCES and e.get("translatable") != "false"]
    # It would also log any stray text between the entries.
    root.text = None
    for element in (*root, *root.iterfind("*/item")):
        element.tail = None
    return bytes(etree.tostring(root, encoding="utf-8"))


def _code(part: Expression | Markup) -> str:
    """A placeholder or a tag, as a translator sees it."""
    from moz.l10n.model import Markup

    if isinstance(part, Markup):
        attributes = "".join(f' {name}="{value}"' for name, value in part.options.items())
        return f"</{part.name}>" if part.kind == "close" else f"<{part.name}{attributes}>"
    if part.function == "reference":  # to another resource
        return ""
    return str(part.attributes.get("source", part.arg))


def _text(pattern: Pattern) -> str:
    return "".join(part if isinstance(part, str) else _code(part) for part in pattern)


def read(file: DataFile) -> Iterator[Entry]:
    from moz.l10n.formats.android import android_parse

    try:
        resource = android_parse(_text_resources(file), ascii_spaces=True)
    except (SyntaxError, ValueError) as error:
        raise InputError(
            f"{file.path} is not valid as Android's strings: {str(error)[:120]}\nCorrect it."
        ) from None
    for entry in resource.all_entries():
        forms = {"".join(map(str, keys)): _text(pattern) for keys, pattern in entry.value}
        message: Message = forms.get("", forms)
        if message:
            key = ".".join(filter(None, [*entry.id, entry.get_meta("product")]))
            yield Entry(key, {TARGET: message})
