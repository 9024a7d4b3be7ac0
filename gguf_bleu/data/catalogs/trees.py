"""Catalogs that are trees of keys: JSON in its many conventions, and Rails's YAML."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gguf_bleu.data.catalogs.catalog import PLURAL_CATEGORIES, TARGET, Entry, Message
from gguf_bleu.data.files import DataFile
from gguf_bleu.data.languages import Language
from gguf_bleu.data.testset import MAX_PAIRS, too_many
from gguf_bleu.errors import InputError

_DEEPEST = 100
_MOST_NODES = 10 * MAX_PAIRS
_COMMENT_LINE = re.compile(r"(?m)^[ \t]*//.*$")  # web extensions allow these
# YAML's values that are no text, and Ruby's symbols.
_NOT_TEXT = re.compile(r"true|false|null|~|-?[\d.]+|:\w+")
# Web extensions, FormatJS and Transifex keep a message beside remarks for its translator.
_TEXT_FIELDS = ("message", "defaultMessage", "string")
_REMARK_FIELDS = ("description", "placeholders", "context", "developer_comment", "comment", "hash")
_OTHER_FIELDS = ("id", "character_limit", "file", "start", "end", "meaning")


def _described_text(node: Mapping[str, Any]) -> Any:
    """The text of an object that holds one message, and nothing else to translate."""
    fields = node.keys() - {*_REMARK_FIELDS, *_OTHER_FIELDS}
    return node[field] if len(fields) == 1 and (field := fields.pop()) in _TEXT_FIELDS else None


def _has_described_messages(tree: Mapping[str, Any]) -> bool:
    """In a catalog of another kind, "message" and "description" are both keys of texts."""
    nodes = [node for key, node in tree.items() if not key.startswith(("@", "$"))]
    return bool(nodes) and all(
        isinstance(node, dict) and isinstance(_described_text(node), str) for node in nodes
    )


def _is_plural(node: Mapping[str, Any]) -> bool:
    has_categories = "other" in node and all(key in PLURAL_CATEGORIES for key in node)
    return has_categories and all(isinstance(form, str) for form in node.values())


def _with_suffixes_joined(node: Mapping[str, Any]) -> Mapping[str, Any]:
    """i18next has a key for each plural form: days_one, days_other."""
    stems = [key.removesuffix("other") for key in node if key.endswith("_other")]
    joined = dict(node) if stems else {}
    for stem in stems:
        keys = {name: stem + name for name in PLURAL_CATEGORIES if stem + name in node}
        joined[stem + "other"] = {name: node[key] for name, key in keys.items()}
        for name in keys.keys() - {"other"}:
            joined.pop(keys[name], None)
    return joined or node


def _messages(tree: Mapping[str, Any], where: str) -> Iterator[tuple[str, Message]]:
    """Each under its keys joined by dots, so that a nested catalog pairs with a flat one."""
    if _has_described_messages(tree):
        tree = {key: _described_text(node) for key, node in tree.items() if isinstance(node, dict)}
    pending: list[tuple[str, Any]] = [("", tree)]
    for _ in range(_MOST_NODES):  # YAML's aliases can multiply them without end
        if not pending:
            return
        path, node = pending.pop()
        if isinstance(node, list):
            node = {str(n): item for n, item in enumerate(node)}
        if isinstance(node, str):
            if not _NOT_TEXT.fullmatch(node):
                yield path[1:], node
        elif isinstance(node, dict) and path and _is_plural(node):
            yield path[1:], node
        elif isinstance(node, dict):
            is_joined = path.endswith("_other")
            children = reversed(list((node if is_joined else _with_suffixes_joined(node)).items()))
            # ARB and MediaWiki mark their metadata with @, and JSON Schema with $.
            pending += [(f"{path}.{key}", child) for key, child in children if key[:1] not in "@$"]
    raise too_many(where)


def _entries(tree: Any, file: DataFile) -> Iterator[Entry]:
    """Rails and i18next can have a language's code at the root, or those of several."""
    if not isinstance(tree, dict):
        raise InputError(f"{file.path} is no catalog of messages by key.\nCheck the file.")
    has_languages = all(Language.parse(key) and isinstance(tree[key], dict) for key in tree)
    trees = tree if has_languages else {str(tree.get("@@locale", TARGET)): tree}
    by_key: dict[str, dict[str, Message]] = {}
    for code, subtree in trees.items():
        for key, message in _messages(subtree, str(file.path)):
            by_key.setdefault(key, {})[code] = message
            if len(by_key) > MAX_PAIRS:
                raise too_many(str(file.path))
    return (Entry(key, messages) for key, messages in by_key.items())


def parse_json(file: DataFile) -> Any:
    file.check_json_size()
    try:
        return json.loads(_COMMENT_LINE.sub("", file.text), strict=False)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{file.path}, line {error.lineno} is not valid JSON: {error.msg}.\nCorrect it."
        ) from None
    except RecursionError, ValueError:
        raise InputError(f"{file.path} is not valid JSON.\nCorrect it.") from None


def read_json(file: DataFile) -> Iterator[Entry]:
    return _entries(parse_json(file), file)


def _check_yaml_size(text: str, file: DataFile) -> None:
    """Before the tree is built, which libyaml does by recursion."""
    import yaml

    depth = 0
    for count, event in enumerate(yaml.parse(text, yaml.CBaseLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _DEEPEST:
            raise InputError(f"{file.path} is nested more than {_DEEPEST} deep.\nCheck the file.")
        if count > 3 * MAX_PAIRS:
            raise too_many(str(file.path))


def read_yaml(file: DataFile) -> Iterator[Entry]:
    import yaml

    text = file.text
    try:
        _check_yaml_size(text, file)
        # The base loader builds nothing but text, so "No" stays a word and "no" a language.
        tree = yaml.load(text, yaml.CBaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file.path}, line {mark.line + 1}" if mark else str(file.path)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise InputError(f"{place} is not valid YAML: {problem}.\nCorrect it.") from None
    return _entries(tree, file)
