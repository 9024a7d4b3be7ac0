"""Fluent's .ftl files."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gguf_bleu.data.catalogs.catalog import PLURAL_CATEGORIES, TARGET, Entry, Message
from gguf_bleu.data.files import DataFile
from gguf_bleu.errors import InputError

if TYPE_CHECKING:
    from fluent.syntax import ast

_ENTRY_START = re.compile(r"^(?=-?[A-Za-z][\w-]* *=|#)", re.M | re.A)
# Most messages are one line that is its own text, and the parser takes 20 times as long for those.
_PLAIN_MESSAGE = re.compile(
    r"([A-Za-z][\w-]*) *= *((?:[^{}\n]|\{ [$-]?[A-Za-z][\w-]* \})++)\n*", re.A
)
# These hold a key to press or a style sheet.
_NOT_TEXT = re.compile(r"(?i).*accesskey|key|keycode|style")


def _placeable_text(expression: ast.BaseNode, category: str) -> str:
    from fluent.syntax import ast
    from fluent.syntax.serializer import serialize_expression

    match expression:
        case ast.Placeable():
            return _placeable_text(expression.expression, category)
        case ast.SelectExpression(variants=variants):
            named = (v for v in variants if getattr(v.key, "name", None) == category)
            variant = next(named, None) or next(v for v in variants if v.default)
            return _text(variant.value, category)
        case ast.StringLiteral():
            return str(expression.parse()["value"])
        case ast.TermReference():  # without the arguments by which a language inflects it
            return f"{{ -{expression.id.name} }}"
    assert isinstance(expression, ast.Expression)
    return f"{{ {serialize_expression(expression)} }}"


def _text(pattern: ast.Pattern, category: str) -> str:
    """Each selection gives its variant for this plural category, or else its default."""
    from fluent.syntax import ast

    return "".join(
        part.value if isinstance(part, ast.TextElement) else _placeable_text(part, category)
        for part in pattern.elements
    )


def _message(pattern: ast.Pattern, source: str) -> Message:
    categories = [name for name in PLURAL_CATEGORIES if f"[{name}]" in source]
    forms = {category: _text(pattern, category) for category in (*categories, "other")}
    return forms if len(set(forms.values())) > 1 else forms["other"]


def _parsed(source: str) -> Iterator[Entry]:
    from fluent.syntax import FluentParser, ast

    for item in FluentParser(with_spans=False).parse(source).body:
        if isinstance(item, ast.Junk):
            raise ValueError(item.annotations[0].message)
        if isinstance(item, ast.Message):
            patterns = {item.id.name: item.value} | {
                f"{item.id.name}.{attribute.id.name}": attribute.value
                for attribute in item.attributes
                if not _NOT_TEXT.fullmatch(attribute.id.name)
            }
            for key, pattern in patterns.items():
                if pattern:
                    yield Entry(key, {TARGET: _message(pattern, source)})


def read(file: DataFile) -> Iterator[Entry]:
    line = 1
    for source in _ENTRY_START.split(file.text):
        if plain := _PLAIN_MESSAGE.fullmatch(source):
            yield Entry(plain[1], {TARGET: plain[2]})
        elif not (source.startswith("#") and source.rstrip().count("\n") == 0):
            try:
                yield from _parsed(source)
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"{file.path}, line {line} begins an entry that is not valid Fluent: {error}\n"
                    "Correct it."
                ) from None
        line += source.count("\n")
