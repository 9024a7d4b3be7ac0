"""Subtitles: SRT, WebVTT and ASS."""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

from gguf_bleu.data.files import DataFile
from gguf_bleu.data.formats import Format
from gguf_bleu.data.testset import MAX_PAIRS, too_many
from gguf_bleu.errors import InputError

FORMATS = {Format.SRT: "srt", Format.WEBVTT: "vtt", Format.ASS: "ass"}
"""With the names that pysubs2 has for them."""
_WORD_TIME = re.compile(r"<[\d:.]+>")
_RUBY_TEXT = re.compile(r"<rt>[^<]*(?:</rt>)?")


class Span(NamedTuple):
    """In milliseconds."""

    start: int
    end: int

    @property
    def duration(self) -> int:
        return self.end - self.start

    def overlap(self, other: Span) -> int:
        return max(0, min(self.end, other.end) - max(self.start, other.start))

    def agreement(self, other: Span) -> float:
        """From 0 to 1: the time that they share, over the time that either takes."""
        shared = self.overlap(other)
        either = self.duration + other.duration - shared
        return shared / either if shared else float(self == other)


def _webvtt_cues(text: str) -> Iterator[str]:
    """pysubs2 would take the notes and the cues' names for text."""
    for block in re.split(r"\n{2,}", _RUBY_TEXT.sub("", _WORD_TIME.sub("", text))):
        if "-->" in block:
            yield block[block.rfind("\n", 0, block.index("-->")) + 1 :]


def read(file: DataFile, file_format: Format) -> list[tuple[Span, str]]:
    """The cues in their order of time, without styling."""
    import warnings

    import pysubs2

    text = file.text
    if text.count("-->") + text.count("\nDialogue:") > MAX_PAIRS:
        raise too_many(str(file.path))
    if file_format is Format.WEBVTT:
        text = "\n\n".join(_webvtt_cues(text))
    try:
        with warnings.catch_warnings(action="ignore"):
            events = pysubs2.SSAFile.from_string(text, FORMATS[file_format]).events
            cues = [(Span(e.start, e.end), e.plaintext) for e in events if e.is_text]
    except (pysubs2.Pysubs2Error, ValueError, TypeError, IndexError) as error:
        raise InputError(
            f"{file.path} is not valid as {file_format.value}: {str(error)[:120]}\nSave it again."
        ) from None
    if file_format is Format.WEBVTT:
        cues = [(span, html.unescape(line)) for span, line in cues]
    if not (cues := [(span, " ".join(line.split())) for span, line in cues if line.strip()]):
        raise InputError(f"{file.path} has no subtitles.\nCheck that it is the right file.")
    return sorted(cues, key=lambda cue: cue[0])
