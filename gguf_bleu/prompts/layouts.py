"""A style, a pair of languages and some examples give the prompt around a source sentence."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gguf_bleu.data.files import DataFile
from gguf_bleu.data.languages import DEFAULT_PAIR, Language, Pair
from gguf_bleu.engine.work import Part, Prompt
from gguf_bleu.errors import InputError
from gguf_bleu.prompts import chat
from gguf_bleu.prompts.chat import PromptFormat
from gguf_bleu.text import listed

STYLES = ("auto", "few-shot", "chat", "alma", "t5", "madlad")

Examples = Sequence[tuple[str, str]]
Layout = tuple[Part | None, ...]
"""A prompt with None where the source sentence goes."""

_TEMPLATES = {
    "few-shot": "{source_language}: {source}\n{target_language}:",
    "alma": "Translate this from {source_language} to {target_language}:\n"
    "{source_language}: {source}\n{target_language}:",
    "t5": "translate {source_language} to {target_language}: {source}",
}
_FIELD = re.compile(r"\{(source|source_language|target_language|examples)\}")


@dataclass(frozen=True)
class Style:
    name: str
    template: str | None = None
    """The text of the user's own template."""

    @classmethod
    def parse(cls, name: str) -> Style:
        if name in STYLES:
            return cls(name)
        if not Path(name).is_file():
            raise InputError(f"--prompt {name} is not a file.\nGive one, or {listed(STYLES)}.")
        # Editors end a file with a line break that its author does not mean as part of the prompt.
        template = DataFile(Path(name)).text.removesuffix("\n")
        if "{source}" not in template:
            raise InputError(f"{name} has no {{source}}.\nPut that where the sentence goes.")
        if unknown := re.search(r"\{\w+\}", _FIELD.sub("", template)):
            raise InputError(
                f"{name} has the unknown field {unknown[0]}.\n"
                "The fields are {source}, {source_language}, {target_language} and {examples}."
            )
        return cls(name, template)

    def settled(self, prompt_format: PromptFormat) -> Style:
        if self.name != "auto":
            return self
        if not prompt_format.encoder:
            return Style("few-shot")
        return Style("madlad" if prompt_format.language_tags else "t5")

    @property
    def content(self) -> str:
        """The same for a template, wherever its file is."""
        return self.template or self.name

    @property
    def takes_examples(self) -> bool:
        return self.name not in ("t5", "madlad")


def fill(layout: Layout, source: str) -> Prompt:
    return tuple(Part(source) if part is None else part for part in layout)


def _from_template(template: str, markup: bool, pair: Pair, examples: Examples) -> Layout:
    names = {"source_language": pair.source.name, "target_language": pair.target.name}
    parts: list[Part | None] = []
    for n, piece in enumerate(_FIELD.split(template)):
        if n % 2 == 0:
            parts.append(Part(piece, markup))
        elif piece == "examples":
            parts += _solved(_from_template(_TEMPLATES["few-shot"], False, pair, []), examples)
        else:
            parts.append(Part(names[piece]) if piece in names else None)
    layout = tuple(parts)
    return layout if "{examples}" in template else (*_solved(layout, examples), *layout)


def _solved(query: Layout, examples: Examples) -> list[Part]:
    """Each example is the query with its answer, followed by a blank line."""
    parts: list[Part] = []
    for source, target in examples:
        asked = fill(query, source)
        parts += [*asked, Part(f"{_space_after(asked)}{target}\n\n")]
    return parts


def _space_after(prompt: Prompt) -> str:
    return "" if "".join(part.text for part in prompt)[-1:].isspace() else " "


def gap(style: Style, prompt: Prompt, prompt_format: PromptFormat) -> str:
    """What stands between a prompt and its translation."""
    if style.name == "chat":
        return (
            _space_after(prompt)
            if chat.has_space_before_answer(prompt_format, DEFAULT_PAIR)
            else ""
        )
    return "" if prompt_format.encoder else _space_after(prompt)


def _chat(pair: Pair, examples: Examples, prompt_format: PromptFormat) -> Layout:
    texts = [*(Part(text) for example in examples for text in example), None]
    pieces = chat.SLOT.split(chat.prompt(prompt_format, pair, len(texts)))
    return tuple(texts[int(p)] if n % 2 else Part(p, markup=True) for n, p in enumerate(pieces))


def _madlad_tag(target: Language, tags: Sequence[str]) -> str:
    variants = [f"{target.base}_{extra}" for extra in (target.territory, target.written) if extra]
    if not (tag := next((t for t in (*variants, target.base) if t in tags), None)):
        raise InputError(
            f"This model has no token <2{target.base}>.\nChoose another --prompt or --pair."
        )
    return f"<2{tag}> "


def layout(style: Style, pair: Pair, examples: Examples, prompt_format: PromptFormat) -> Layout:
    if style.template is not None:
        parts = _from_template(style.template, True, pair, examples)
    elif style.name == "chat":
        parts = _chat(pair, examples, prompt_format)
    elif style.name == "madlad":
        parts = (Part(_madlad_tag(pair.target, prompt_format.language_tags), markup=True), None)
    else:
        if style.name == "t5":  # it knows "English", and would translate the word "American"
            pair = Pair(*(Language(language.base) for language in pair))
        parts = _from_template(_TEMPLATES[style.name], False, pair, examples)
    merged: list[Part | None] = []
    for part in parts:
        if part and merged and (last := merged[-1]) and last.markup == part.markup:
            merged[-1] = Part(last.text + part.text, part.markup)
        elif part is None or part.text:
            merged.append(part)
    return tuple(merged)
