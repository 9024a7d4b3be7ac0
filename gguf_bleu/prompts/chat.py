"""A model's chat template, rendered up to where its answer begins."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, NoReturn

from gguf_bleu.data.languages import Language, Pair
from gguf_bleu.errors import InputError
from gguf_bleu.prompts import reasoning

_INSTRUCTION = "Translate this from {0} to {1}. Reply with the translation only.\n\n"
_LLAMA_2_CHAT = (
    "{% for m in messages %}{% if m.role == 'user' %}{{ bos_token }}[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content }} {{ eos_token }}{% endif %}{% endfor %}"
)
_DAY = date(2024, 7, 26)  # today's date would change the run daily
_VARIABLES = {
    # Each publisher has its own name for the switch.
    "enable_thinking": False,
    "thinking": False,
    "reasoning": False,
    "thinking_mode": "disabled",
    "thinking_budget": 0,
    "functions": "",
    "datetime": _DAY.isoformat(),
    "strftime_now": _DAY.strftime,
}
SLOT = re.compile("\ue000(\\d+)\ue001")
"""Stands for the text of the turn of that number, so that no sentence can pass for markup."""


@dataclass(frozen=True)
class PromptFormat:
    """What a model's file says about how to prompt it. The defaults are Llama 2's."""

    encoder: bool = False
    chat_template: str | None = None
    bos: str = "<s>"
    eos: str = "</s>"
    language_tags: Sequence[str] = ()


TRANSCRIPT = PromptFormat(
    chat_template="{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
"""Shows the conversation where a server applies the real template."""


def messages(pair: Pair, examples: Sequence[tuple[str, str]], source: str) -> list[dict[str, str]]:
    texts = [*(text for example in examples for text in example), source]
    return [_plain_message(turn, pair, text) for turn, text in enumerate(texts)]


def _plain_message(turn: int, pair: Pair, text: str) -> dict[str, str]:
    if turn % 2:
        return {"role": "assistant", "content": text}
    return {
        "role": "user",
        "content": _INSTRUCTION.format(pair.source.name, pair.target.name) + text,
    }


def _slot(turn: int) -> str:
    return f"\ue000{turn}\ue001"


def _listed_code(language: Language, template: str) -> str:
    """The fullest form of its code that the template's own table has."""
    forms = (str(language), f"{language.base}-{language.written}", language.base)
    return next((form for form in forms if f'"{form}"' in template), language.base)


def _message(turn: int, pair: Pair, template: str) -> dict[str, Any]:
    # TranslateGemma's template writes the instruction itself.
    if turn % 2 == 0 and "source_lang_code" in template:
        source, target = (_listed_code(language, template) for language in pair)
        codes = {"source_lang_code": source, "target_lang_code": target}
        return {"role": "user", "content": [{"type": "text", "text": _slot(turn), **codes}]}
    return _plain_message(turn, pair, _slot(turn))


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _render(prompt_format: PromptFormat, pair: Pair, turns: int) -> str:
    """If the last turn is the user's, the template adds its prompt for an answer."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    text = prompt_format.chat_template or _LLAMA_2_CHAT
    text = re.sub(r"(\{%-? *)(end)?generation( *-?%\})", r"\1\2with\3", text)
    problem = ""
    # Some templates insist that an answer comes with its reasoning, and others would print that.
    for extra in ({}, {"reasoning_content": ""}):
        try:
            rendered = environment.from_string(text).render(
                _VARIABLES,
                messages=[_message(turn, pair, text) | extra for turn in range(turns)],
                add_generation_prompt=turns % 2 == 1,
                bos_token=prompt_format.bos,
                eos_token=prompt_format.eos,
                raise_exception=_refuse,
            )
        except Exception as error:  # a template is a program, and can fail in any way
            problem = problem or f"failed: {str(error)[:200]}"
            continue
        if set(SLOT.findall(rendered)) == set(map(str, range(turns))):
            return rendered
        problem = "leaves out messages."
    raise InputError(
        f"The model's chat template {problem}\nUse --prompt few-shot, or a template file of your own."
    )


def _up_to_answer(prompt_format: PromptFormat, pair: Pair, turns: int) -> str | None:
    """How the template writes the same conversation once it has been answered."""
    try:
        return _render(prompt_format, pair, turns + 1).partition(_slot(turns))[0]
    except InputError:
        return None


def has_space_before_answer(prompt_format: PromptFormat, pair: Pair) -> bool:
    return (_up_to_answer(prompt_format, pair, 1) or "").endswith(" ")


def prompt(prompt_format: PromptFormat, pair: Pair, turns: int) -> str:
    """With a `SLOT` for each turn.

    A template's own prompt may stop where the model would choose a channel or begin to reason. An
    answered conversation shows the headers that lead from there to the answer.
    """
    asking = reasoning.skipped(_render(prompt_format, pair, turns))
    answered = _up_to_answer(prompt_format, pair, turns)
    if answered is None or answered.rstrip() == asking.rstrip():
        return asking
    answered = reasoning.skipped(
        answered.rstrip(" ")
    )  # a space belongs to the answer's first token
    start = reasoning.before_closed_block(asking)
    if start is None or answered.startswith(asking):
        return answered
    header = answered.removeprefix(start) if answered.startswith(start) else ""
    return asking + reasoning.after_closed_block(header).strip()
