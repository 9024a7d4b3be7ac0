"""From a model's output to its translation, and the point from which more output is needless."""

from collections.abc import Sequence
from dataclasses import dataclass

from gguf_bleu.engine.work import StopAt
from gguf_bleu.prompts import reasoning
from gguf_bleu.prompts.wrapping import Unwrapper
from gguf_bleu.text import one_line

STOP = StopAt(rb"(?s).\n")
"""The first line is complete at any line break but one that leads the output."""


def translation(output: bytes) -> str:
    """The article's rule: the first line."""
    text = output.decode(errors="replace")
    return one_line((text[1:] if text[:1].isspace() else text).partition("\n")[0])


@dataclass(frozen=True)
class ChatAnswers:
    """The rule for chat prompts: the translation that the model gave, less what it put around it."""

    sources: Sequence[str]
    language_names: Sequence[str]
    shown_controls: str = reasoning.MARKS

    def _read(self, index: int, output: bytes) -> tuple[str, bool]:
        """The translation, and whether further lines would leave it as it is."""
        unwrapper = Unwrapper(self.sources[index], self.language_names)
        answer = reasoning.without(output.decode(errors="replace"), unwrapper.source)
        lines = [text for line in answer.split("\n") if (text := unwrapper.content(one_line(line)))]
        if not lines:
            return "", False
        text, *rest = lines
        while rest and unwrapper.is_lead_in(text, rest[0]):
            text = rest.pop(0)
        if not rest and unwrapper.may_be_lead_in(text):
            return unwrapper.bare(text), False
        while unwrapper.is_incomplete(unwrapper.bare(text)):
            if not rest:
                return unwrapper.bare(text), False
            if unwrapper.is_remark(rest[0]):
                break
            text += f" {rest.pop(0)}"
        return unwrapper.bare(text), True

    def translation(self, index: int, output: bytes) -> str:
        return self._read(index, output)[0]

    def is_complete(self, index: int, output: bytes) -> bool:
        return self._read(index, output[: output.rfind(b"\n") + 1])[1]

    def is_reasoning(self, output: bytes) -> bool:
        return reasoning.is_open(output.decode(errors="replace"))
