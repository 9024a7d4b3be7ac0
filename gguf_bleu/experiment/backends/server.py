"""The back end that has an OpenAI-compatible server translate, several sentences at a time."""

import math
import time
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import cached_property
from multiprocessing.pool import ThreadPool
from typing import Any

from msgspec import structs

from gguf_bleu import prompts
from gguf_bleu.engine.work import Ending, Progress, Usage
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener, Note
from gguf_bleu.experiment.backends import (
    REASONING_TOKENS,
    Backend,
    Description,
    KlBaseline,
    Update,
    translation_of,
)
from gguf_bleu.experiment.backends.openai_api import Answer, Client, Messages, RefusedError
from gguf_bleu.experiment.backends.served_model import ServedModel
from gguf_bleu.experiment.jobs import Job
from gguf_bleu.runs.run import Run
from gguf_bleu.runs.schema import Translation
from gguf_bleu.settings import ARTICLE_TOKENS, USUAL_CONTEXT

USUAL_REQUESTS = 8
_HARMLESS = "1"  # a source that no server refuses for its length or its content
_NO_REASONING = {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}}


class ServerBackend(Backend):
    def __init__(self, job: Job, model: ServedModel, client: Client, emit: Listener) -> None:
        self._job, self._model, self._client, self._emit = job, model, client, emit
        self._style = job.recipe.style
        if self._style.name == "auto":
            self._style = prompts.Style("few-shot" if model.continues_text else "chat")
        self._chat_answers = job.chat_answers(self._style)
        self._further_fields: dict[str, object] = {}

    def describe(self) -> Description:
        job, is_chat = self._job, bool(self._chat_answers)
        format_ = prompts.TRANSCRIPT if is_chat else prompts.PromptFormat()
        spec = job.spec(self._model.digest, None, job.layout(format_, self._style), is_chat, {})
        return Description(
            spec=structs.replace(spec, placement={}),
            info=job.info_with(self._style),
            file_shape=None,
            adapter_size=0,
            has_chat_template=True,
        )

    def first_prompt(self) -> str:
        parts = self.describe().spec.prompt
        return "".join(part[0] if part else self._job.test_set.sources[0] for part in parts)

    def translate(self, run: Run, count: int) -> Iterator[Update]:
        if not (missing := [n for n in range(count) if n not in run.rows]):
            return
        if not (self._chat_answers or self._model.continues_text):
            self._emit(Note(f"{self._client.address} may put this prompt into its own template."))
        began, tokens, done = time.monotonic(), 0, count - len(missing)
        self._further_fields = self._accepted_fields()
        # Its threads do not keep the process from ending, so Ctrl-C does not wait for the server.
        with ThreadPool(self._job.recipe.placement.parallel or USUAL_REQUESTS) as pool:
            for row in pool.imap_unordered(self._translated, missing):
                tokens, done = tokens + row.tokens, done + 1
                usage = Usage(tokens, time.monotonic() - began)
                speed = tokens / max(usage.seconds, 1e-3)
                progress: Progress[Any] = Progress(done / count, usage, [], speed=speed)
                yield Update([row], progress, count)
        yield Update([run.cost_with(usage, was_busy=False)])

    def measure(self, run: Run, wanted: Set[int], baseline: KlBaseline | None) -> Iterator[Update]:
        raise InputError(f"{self._client.address} gives no likelihoods.\nLeave out --likelihood.")

    def _prompt(self, source: str) -> str | Messages:
        job = self._job
        if self._chat_answers:
            return prompts.messages(job.test_set.languages, job.recipe.examples, source)
        return "".join(part.text for part in prompts.fill(self._layout, source))

    @cached_property
    def _layout(self) -> prompts.Layout:
        return self._job.layout(prompts.PromptFormat(), self._style)

    def _accepted_fields(self) -> dict[str, object]:
        """Those beyond OpenAI's own, which a strict server refuses."""
        sampling = self._job.recipe.sampling
        further = sampling.for_llama_server(USUAL_CONTEXT)
        further |= _NO_REASONING if self._chat_answers else {}
        with suppress(RefusedError):
            self._model.complete(self._client, self._prompt(_HARMLESS), further | {"max_tokens": 1})
            return further
        if sampling.top_k or sampling.repeat_penalty != 1:
            self._emit(Note(f"{self._client.address} takes neither top-k nor a repeat penalty."))
        return {"temperature": sampling.temperature, "top_p": sampling.top_p}

    @cached_property
    def _ratio(self) -> float:
        """Of a translation's bytes to its source's."""
        profile = self._job.profile
        sides = profile.opening_references, profile.opening_sources
        references, sources = (len("".join(texts).encode()) for texts in sides)
        return references / sources

    def _limit(self, n: int) -> int:
        """The tokenizer is unknown, but no token is shorter than a byte."""
        length = len(self._job.test_set.sources[n].encode()) * max(1, self._ratio)
        return self._job.recipe.max_tokens or max(ARTICLE_TOKENS, math.ceil(length))

    def _ask(self, n: int, limit: int, **fields: object) -> Answer:
        seed = self._job.recipe.seed * 1_000_003 + self._job.test_set.held_out + n
        fields |= self._further_fields | {"max_tokens": limit, "seed": seed % 2**31}
        source = self._job.test_set.sources[n]
        try:
            return self._model.complete(self._client, self._prompt(source), fields)
        except RefusedError as error:
            cause = str(error).partition("\n")[0]
            raise RefusedError(
                f"For the sentence {source[:60]!r}, {cause}\nCheck the model's name and --prompt. "
                "If only this sentence fails, give the server a longer context, or remove it."
            ) from None

    def _translated(self, n: int) -> Translation:
        limit, ending = self._limit(n), self._chat_answers or prompts.STOP
        if self._chat_answers:
            answer = self._ask(n, limit)
            if answer.reached_limit and _is_reasoning(answer, ending, n):
                answer = self._ask(n, limit + REASONING_TOKENS)
        else:
            answer = self._ask(n, limit, stop=["\n"])
            if not answer.text:  # the protocol skips a line break at the very start
                answer = self._ask(n, limit)
        output = answer.text.encode(errors="replace")
        is_cut = answer.reached_limit and not ending.is_complete(n, output)
        return translation_of(
            n, output, answer.tokens.completion_tokens, is_cut, self._chat_answers
        )


def _is_reasoning(answer: Answer, ending: Ending, n: int) -> bool:
    """Some servers keep the reasoning out of the answer, which is then empty."""
    return not answer.text or ending.is_reasoning(n, answer.text.encode(errors="replace"))
