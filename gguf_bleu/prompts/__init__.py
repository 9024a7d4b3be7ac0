"""A test set and a style give prompts, and a model's output gives a translation."""

from gguf_bleu.prompts.answers import STOP, ChatAnswers, translation
from gguf_bleu.prompts.chat import TRANSCRIPT, PromptFormat, messages
from gguf_bleu.prompts.layouts import Examples, Layout, Style, fill, gap, layout

__all__ = [
    "STOP",
    "TRANSCRIPT",
    "ChatAnswers",
    "Examples",
    "Layout",
    "PromptFormat",
    "Style",
    "fill",
    "gap",
    "layout",
    "messages",
    "translation",
]
