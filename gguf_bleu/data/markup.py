"""XML, parsed with no entity ever expanded or fetched."""

from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from gguf_bleu.data.files import DataFile
from gguf_bleu.errors import InputError

# These hold a piece of the original document's code, such as `<b>` or `%s`.
_CODE = ("bpt", "ept", "it", "ph", "ut")
_DEEPEST = 100
_SPANS = ("g", "pc")
_ANNOTATIONS = ("hi", "mrk", "sm", "em")


def _is_too_deep(root: Element) -> bool:
    level = [root]
    for _ in range(_DEEPEST):
        level = [child for element in level for child in element]
    return bool(level)


def parse(file: DataFile) -> Element:
    """Its tags and attributes lose their namespaces."""
    try:
        root: Element = ElementTree.fromstring(file.text.lstrip() if file.encoding else file.data)
    except DefusedXmlException:
        raise InputError(
            f"{file.path} declares entities, which are not expanded.\nExport it without them."
        ) from None
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(
            f"{file.path} is not valid XML: {error}.\nExport it again, or name its --encoding."
        ) from None
    if _is_too_deep(root):
        raise InputError(f"{file.path} is nested more than {_DEEPEST} deep.\nExport it again.")
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
    return root


def codes_by_id(unit: Element) -> dict[str, str]:
    """The code that each placeholder stands for, which XLIFF may give on one side only."""
    data = {item.get("id"): item.text for item in unit.iter("data")}
    found = {}
    for element in unit.iter():
        get = element.get
        if code := get("equiv-text") or get("equiv") or data.get(get("dataRef", "")):
            found[element.tag + get("id", "")] = code
    return found


def _inline(element: Element, codes: Mapping[str, str]) -> Iterator[str]:
    tag, get = element.tag, element.get
    name = tag + (get("id") or get("startRef") or get("x") or get("i") or "")
    if tag in _ANNOTATIONS:
        yield text(element, codes)
    elif tag in _CODE and (code := "".join(element.itertext())):
        yield code
    elif tag == "cp":  # a character that XML cannot hold
        yield " "
    elif tag in _SPANS or element.text or len(element):
        yield f"<{name}>{text(element, codes)}</{name}>"
    else:
        yield codes.get(name, f"<{name}/>")
    yield element.tail or ""


def text(element: Element | None, codes: Mapping[str, str] | None = None) -> str:
    """A segment's text. Its inline tags stay, as the code that they stand for or as placeholders."""
    if element is None:
        return ""
    pieces = (piece for child in element for piece in _inline(child, codes or {}))
    return (element.text or "") + "".join(pieces)


def unknown(file: DataFile) -> InputError:
    return InputError(
        f"{file.path} is markup, but not TMX, XLIFF or WMT's XML or SGML.\n"
        "Export it as one of those, or as text of one sentence a line."
    )
