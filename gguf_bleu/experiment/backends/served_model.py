"""What can be found out about a server's model before it translates."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from gguf_bleu import storage
from gguf_bleu.errors import InputError
from gguf_bleu.experiment.backends.openai_api import Answer, Client, Messages, RefusedError
from gguf_bleu.text import listed, nearest

_PROBE = "a"
_QUESTION = "In German, a quiet harbour at dawn would be described like this:"
_MOST_TOKENS_OF_PROBE = 3  # with BOS and a space
_CLOCK_TICK = 1.05  # seconds


def _entry(client: Client, name: str) -> dict[str, Any]:
    """The server's description of that model, or of its only one."""
    try:
        entries = {str(entry.get("id")): entry for entry in client.models()}
    except RefusedError:
        if name:
            return {}
        raise
    if not name and len(entries) != 1:
        raise InputError(
            f"{client.address} has {listed(entries) or 'no model'}.\n"
            f"Name one, as in {client.address}#{next(iter(entries), 'NAME')}"
        )
    matches = (entries[known] for known in (name, f"{name}:latest") if known in entries)
    if entry := next(matches, None):
        return entry
    if len(entries) > 1:
        advice = nearest(name, entries) or f"It has {listed(entries)}."
        raise InputError(f"{client.address} has no model {name}.\n{advice}")
    return next(iter(entries.values()), {})  # llama-server answers to any name


def _stable_entry(client: Client, name: str) -> dict[str, Any]:
    """Without what changes by itself: some servers give the present time as the model's date."""
    first = _entry(client, name)
    time.sleep(_CLOCK_TICK)
    return {key: value for key, value in _entry(client, name).items() if first.get(key) == value}


def _stable_answer(client: Client, name: str, continues_text: bool) -> str | None:
    """It tells of an adapter or template that the description lacks. None if it varies by itself."""
    prompt = _QUESTION if continues_text else [{"role": "user", "content": _QUESTION}]
    fields = {"model": name, "max_tokens": 16, "temperature": 0, "seed": 0}
    try:
        first, second = (client.complete(prompt, fields).text for _ in range(2))
    except RefusedError:
        return None
    return first if first == second else None


@dataclass(frozen=True)
class ServedModel:
    name: str
    """As requests give it."""
    digest: str
    """It changes with the address, the server's description of the model, and its answer to a question."""
    continues_text: bool
    """It takes a prompt as it is. Ollama puts even plain text into the model's chat template."""

    @classmethod
    def ask(cls, client: Client, name: str) -> Self:
        entry = _stable_entry(client, name)
        name = name or str(entry.get("id"))
        try:
            answer = client.complete(_PROBE, {"model": name, "max_tokens": 1})
            continues_text = 0 < answer.tokens.prompt_tokens <= _MOST_TOKENS_OF_PROBE
        except RefusedError:
            continues_text = False
        example = _stable_answer(client, name, continues_text)
        return cls(name, storage.digest([client.address, name, entry, example]), continues_text)

    def complete(self, client: Client, prompt: str | Messages, fields: Mapping[str, Any]) -> Answer:
        return client.complete(prompt, {"model": self.name, **fields})
