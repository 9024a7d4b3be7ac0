"""A test set and a style give prompts, and a model's output gives a translation."""

from gguf_bleu.prompts.answers import STOP, ChatAnswers, translation
from gguf_bleu.prompts.chat import PromptFormat
from gguf_bleu.prompts.layouts import Examples, Layout, Style, fill, gap, layout

__all__ = [
    "STOP",
    "ChatAnswers",
    "Examples",
    "Layout",
    "PromptFormat",
    "Style",
    "fill",
    "gap",
    "layout",
    "translation",
]
