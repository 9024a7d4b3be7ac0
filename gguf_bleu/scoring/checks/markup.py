"""What a translation must copy from its source: placeholders, tags and URLs."""

import re
from collections import Counter

_HAS_MARKUP = re.compile(r"[%{<]|://|www\.")
_URL = re.compile(r"(?:(?:https?|ftp)://|www\.)[!#-&(-;=?-z|~]*[A-Za-z0-9/#=_-]")
_TAG = re.compile(r"</?(?:[A-Za-z][\w:.-]*|\d+)(?:\s+[\w:-]+\s*=[^<>]*)?\s*/?>")
_TRANSLATED_ATTRIBUTE = re.compile(r"""(alt|title|label|placeholder)\s*=\s*("[^"]*"|'[^']*')""")
# Not after a digit, as in 100%ig, and with no space, as in 5% of.
_PRINTF = re.compile(
    r"%%|(?<![\d%])%(?:\d+\$)?(\(\w+\))?([-+#0]*\d*(?:\.\d+)?(?:hh?|ll?|z)?[diufeEgGxXoscr@]|\d\b)"
)
_BRACES = re.compile(r"\{\{[^{}]+\}\}|[$%]?\{\s*[\w.\[\]-]*\s*(?:[!:,][^{}]*)?\}")
_ICU_CHOICE = re.compile(r"\{\s*(\w+)\s*,\s*(plural|select|selectordinal)\s*,")
_BRACE = re.compile(r"[{}#]")


def has_any(text: str) -> bool:
    return _HAS_MARKUP.search(text) is not None


def without(text: str) -> str:
    """The prose that is left."""
    for pattern in (_TAG, _URL, _PRINTF, _BRACES):
        text = pattern.sub(" ", text)
    return text


def urls(text: str) -> Counter[str]:
    return Counter(set(_URL.findall(text)))


def tags(text: str) -> Counter[str]:
    bare = (_TRANSLATED_ATTRIBUTE.sub(r"\1", tag) for tag in _TAG.findall(text))
    return Counter("".join(tag.replace("'", '"').split()).replace("/>", ">") for tag in bare)


def _icu_arguments(text: str) -> set[str]:
    """Braces take turns: an argument holds messages, and a message arguments."""
    found, depth = set(), 0
    for mark in _BRACE.finditer(text):
        is_in_message = depth % 2 == 0
        if mark[0] == "#" and depth and is_in_message:
            found.add("#")
        elif mark[0] == "{" and is_in_message:
            argument = _ICU_CHOICE.match(text, mark.start()) or _BRACES.match(text, mark.start())
            found.add("".join(argument[0].split()) if argument else "{")
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
    return found if depth == 0 else set()


def placeholders(text: str) -> Counter[str]:
    """A language may reorder them, and has its own number of plural forms."""
    printf = [match for match in _PRINTF.finditer(_URL.sub(" ", text)) if match[2]]
    unnamed = [f"%{match[2]}" for match in printf if not match[1]]
    named = {match[0] for match in printf if match[1]}
    if _ICU_CHOICE.search(text):
        return Counter([*unnamed, *named, *_icu_arguments(text)])
    braces = ["".join(own.split()) for own in _BRACES.findall(text)]
    named |= {own for own in braces if own != "{}"}
    return Counter([*unnamed, *named, *(own for own in braces if own == "{}")])
