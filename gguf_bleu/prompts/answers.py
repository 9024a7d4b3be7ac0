"""From a model's output to its translation, and the point from which more output is needless."""

from collections.abc import Sequence
from dataclasses import dataclass

from gguf_bleu.engine.work import StopAt
from gguf_bleu.prompts import lines, reasoning, wrapping
from gguf_bleu.prompts.cues import Task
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
        task = Task(self.sources[index], self.language_names)
        answer = reasoning.without(output.decode(errors="replace"), task.source)
        contents = (lines.content(task, one_line(line)) for line in answer.split("\n"))
        if not (rest := list(filter(None, contents))):
            return "", False
        text = rest.pop(0)
        while rest and lines.is_lead_in(task, text, rest[0]):
            text = lines.first_item(task, rest.pop(0))
        if not rest and lines.may_be_lead_in(task, text):
            return wrapping.bare(task, text), False
        while lines.is_incomplete(task, wrapping.bare(task, text)):
            if not rest:
                return wrapping.bare(task, text), False
            if lines.is_remark(task, rest[0]):
                break
            text += f" {rest.pop(0)}"
        return wrapping.bare(task, text), True

    def translation(self, index: int, output: bytes) -> str:
        return self._read(index, output)[0]

    def is_complete(self, index: int, output: bytes) -> bool:
        return self._read(index, output[: output.rfind(b"\n") + 1])[1]

    def is_reasoning(self, output: bytes) -> bool:
        return reasoning.is_open(output.decode(errors="replace"))
