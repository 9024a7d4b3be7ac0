"""Untranslated prose, split into sentences. With references, the lines must stay as they are."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from gguf_bleu.data.languages import Language
from gguf_bleu.data.testset import MAX_PAIRS, check_size, too_many
from gguf_bleu.text import one_line

MARKDOWN_ENDINGS = (".md", ".markdown", ".mdx")
_FRONT_MATTER = re.compile(r"\A(---|\+\+\+)[ \t]*\n.*?\n\1[ \t]*(\n|\Z)", re.S)
_SENTENCE_END = re.compile(r"[.!?…。！？؟।][\"'»“”’)\]]*$")
_WRAPPED_SHARE = 0.1  # of the lines, that stop within a sentence
_FULL_STOP = re.compile(r"[.!?।](\s|$)")
_PUNCTUATED_SHARE = 0.2  # of the lines. Chat messages and search queries have no full stops.
_RUNNING_SHARE = 0.4  # of the text, that is in lines of several sentences
_NARROWEST = 40


def markdown_blocks(text: str) -> list[str]:
    """Its headings, paragraphs, list items and table cells, with their inline markup, and no code."""
    from markdown_it import MarkdownIt

    tokens = MarkdownIt("commonmark").enable("table").parse(_FRONT_MATTER.sub("", text))
    return [
        " ".join(token.content.split())
        for token in tokens
        if any(c.type == "text" and any(map(str.isalpha, c.content)) for c in token.children or ())
    ]


def _is_wrapped(lines: Sequence[str]) -> bool:
    """Its lines are broken at some width, wherever a sentence has got to."""
    breaks = sum(
        len(line) > _NARROWEST and not _SENTENCE_END.search(line) and following[:1].islower()
        for line, following in pairwise(lines)
    )
    with_ends = sum(bool(_FULL_STOP.search(line)) for line in lines)
    count = sum(map(bool, lines))
    return breaks > _WRAPPED_SHARE * count and with_ends > _PUNCTUATED_SHARE * count


def _unwrapped(lines: Sequence[str]) -> Iterator[str]:
    started: list[str] = []
    for line in (*lines, ""):
        started.append(line)
        if len(line) <= _NARROWEST or _SENTENCE_END.search(line):
            yield " ".join(started).strip()
            started = []


def sentences(paragraphs: Sequence[str], language: Language, where: str) -> list[list[str]]:
    """Those of each paragraph."""
    import sentencex

    if len(paragraphs) > MAX_PAIRS:
        raise too_many(where)
    found = []
    for number, paragraph in enumerate(paragraphs, 1):
        check_size(len(paragraph), where, "paragraph", number)
        found.append(list(filter(None, map(one_line, sentencex.segment(language.base, paragraph)))))
    return found


def split(lines: Sequence[str], language: Language, where: str) -> list[str] | None:
    """The sentences of a text file. None if it has about one to a line already."""
    is_wrapped = _is_wrapped(lines)
    paragraphs = list(_unwrapped(lines)) if is_wrapped else lines
    by_paragraph = sentences(paragraphs, language, where)
    running = sum(len(line) for line, own in zip(paragraphs, by_paragraph, strict=True) if own[1:])
    if not is_wrapped and running <= _RUNNING_SHARE * sum(map(len, lines)):
        return None
    return [sentence for own in by_paragraph for sentence in own]
