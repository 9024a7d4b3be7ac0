"""Apple's .strings files, and Xcode's string catalogs."""

from collections.abc import Iterator
from typing import Any

from gguf_bleu.data.catalogs import trees
from gguf_bleu.data.catalogs.catalog import TARGET, Entry, Message
from gguf_bleu.data.files import DataFile
from gguf_bleu.errors import InputError

_UNFINISHED = ("new", "needs_review")


def read_strings(file: DataFile) -> Iterator[Entry]:
    import openstep_plist

    try:
        texts = openstep_plist.loads(file.text)
    except openstep_plist.ParseError as error:
        raise InputError(
            f"{file.path} is not a valid .strings file: {error}\nCorrect it."
        ) from None
    pairs = texts.items() if isinstance(texts, dict) else ()
    return (Entry(key, {TARGET: text}) for key, text in pairs if isinstance(text, str))


def _message(localization: dict[str, Any], is_source: bool) -> Message:
    if unit := localization.get("stringUnit"):
        return str(unit["value"]) if is_source or unit.get("state") not in _UNFINISHED else ""
    variations = localization.get("variations", {})
    if plural := variations.get("plural"):
        forms = {category: _message(form, is_source) for category, form in plural.items()}
        return {category: form for category, form in forms.items() if isinstance(form, str)}
    return (
        _message(other, is_source) if (other := variations.get("device", {}).get("other")) else ""
    )


def _entries(catalog: dict[str, Any]) -> Iterator[Entry]:
    source_code = str(catalog["sourceLanguage"])
    for key, entry in catalog["strings"].items():
        if entry.get("shouldTranslate") is False or entry.get("extractionState") == "stale":
            continue
        localizations = entry.get("localizations", {})
        messages = {
            code: _message(text, code == source_code) for code, text in localizations.items()
        }
        # The key is the source text, unless that language has a text of its own.
        yield Entry(key, {source_code: key} | messages)


def read_xcstrings(file: DataFile) -> list[Entry]:
    try:
        return list(_entries(trees.parse_json(file)))
    except KeyError, AttributeError, TypeError:
        raise InputError(
            f"{file.path} is not a valid string catalog.\nSave it again from Xcode."
        ) from None
