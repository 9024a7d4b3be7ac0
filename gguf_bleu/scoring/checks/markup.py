"""What a translation must copy from its source: tags and URLs."""

import re
from collections import Counter

from gguf_bleu.text import UNSPACED

_LETTER = rf"[^\W{UNSPACED}\uac00-\ud7af]"
URL = re.compile(rf"(?:(?:https?|ftp)://|www\.)(?:{_LETTER}|[!#-&(-/:;=?@~])*(?:{_LETTER}|[/#=])")
_SWITCHES = (
    "async|autofocus|checked|controls|defer|disabled|download|hidden|multiple|open|readonly"
    "|required|selected"
)
TAG = re.compile(
    rf"<(?P<closes>/?)(?P<name>[A-Za-z][\w:.-]*|\d+)"
    rf"(?P<attributes>\s+(?:[\w:-]+\s*=|(?:{_SWITCHES})\b)[^<>]*?)?\s*(?P<alone>/?)>"
)
_ATTRIBUTE = re.compile(r"""([\w:-]+)(?:\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+)))?""")
_TRANSLATED = re.compile(r"alt|title|(aria-)?label|placeholder|value")
_NEVER_CLOSED = re.compile(r"br|hr|p|li|wbr|\d+", re.I)


def keeps_urls(source: str, translation: str) -> bool:
    """A language may add an ending, as in example.com:sta."""
    return all(
        re.search(rf"{re.escape(url)}(?![A-Za-z0-9/])", translation) for url in URL.findall(source)
    )


def _identity(tag: re.Match[str]) -> tuple[str, ...]:
    attributes = (
        name if _TRANSLATED.fullmatch(name) else f"{name}={''.join(value)}"
        for name, *value in _ATTRIBUTE.findall(tag["attributes"] or "")
    )
    return tag["closes"], tag["name"], *sorted(attributes)


def _closes_first(tags: list[re.Match[str]]) -> bool:
    depths: Counter[str] = Counter()
    for tag in tags:
        depths[tag["name"]] += -1 if tag["closes"] else not tag["alone"]
        if depths[tag["name"]] < 0:
            return True
    return False


def keeps_tags(source: str, translation: str) -> bool:
    """A bare word in angle brackets, such as <Enter>, is text."""
    given, found = list(TAG.finditer(source)), list(TAG.finditer(translation))
    closed = {tag["name"] for tag in given if tag["closes"]}
    real = (
        tag
        for tag in given
        if tag["name"] in closed
        or tag["attributes"]
        or tag["alone"]
        or _NEVER_CLOSED.fullmatch(tag["name"])
    )
    is_one_lost = Counter(map(_identity, real)) - Counter(map(_identity, found))
    return not is_one_lost and (_closes_first(given) or not _closes_first(found))
