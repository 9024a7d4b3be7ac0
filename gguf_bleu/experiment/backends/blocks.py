"""A job's sentences as blocks of tokens."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from gguf_bleu import prompts
from gguf_bleu.engine import tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.work import BLOCK, Block, Lengths, Prompt, Request
from gguf_bleu.errors import InputError
from gguf_bleu.experiment.backends import REASONING_TOKENS
from gguf_bleu.experiment.backends.loader import Loader
from gguf_bleu.experiment.backends.prepared import PreparedJob
from gguf_bleu.runs.schema import UnknownLetters
from gguf_bleu.settings import ARTICLE_TOKENS, MAX_TOKENS


def spans(count: int, size: int) -> list[range]:
    """The sentences of each block. Only the last can be short."""
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def _least_room(request: Request) -> int:
    """The tokens that must be able to follow its prompt."""
    return len(request.target) or min(request.limit, request.expected + request.expected // 4)


class Blocks:
    def __init__(self, prepared: PreparedJob, loader: Loader) -> None:
        self.prepared, self.job, self.loader = prepared, prepared.job, loader
        self.path = prepared.model.files[0]
        self.context = prepared.shape.context or math.inf

    @property
    def worker(self) -> Worker:
        return self.loader.worker(self.prepared)

    def to_translate(self, span: range) -> Block:
        block = self._asked({n: self.job.test_set.sources[n] for n in span})
        self._require_room(block)
        return self._within_context(block)

    def to_measure(self, span: range, references: Sequence[str]) -> Block:
        """Without the sentences whose references have no tokens."""
        test_set = self.job.test_set
        asked = self._prompts({n: test_set.sources[n] for n in span})
        gap = prompts.gap(self.prepared.style, asked[span[0]], self.prepared.prompt_format)
        answers = {n: gap + references[n] for n in span}
        block = self.worker.call(tasks.answer_block, self.path, asked, answers)
        self._require_room(block)
        return replace(block, requests={n: r for n, r in block.requests.items() if r.target})

    def planned_lengths(self) -> Lengths:
        """Those of the whole set. A run of less than a block shares nothing, and gets its own."""
        profile, encoder = self.job.profile, self.prepared.shape.encoder
        spread = self._sample(profile.spread) if self.job.count >= BLOCK else None
        if not spread:
            return Lengths.of(self.to_translate(spans(self.job.count, BLOCK)[0]), encoder)
        lengths = replace(Lengths.of(spread, encoder), count=profile.count)
        longest = self._sample(profile.longest)
        return lengths.covering(Lengths.of(longest, encoder)) if longest else lengths

    def unknown_letters(self) -> UnknownLetters:
        sides = self.job.test_set.sources, self.job.test_set.references[0]
        return UnknownLetters(*(self.worker.call(tasks.unknown_share, self.path, s) for s in sides))

    def _prompts(self, sources: Mapping[int, str]) -> dict[int, Prompt]:
        return {n: prompts.fill(self.prepared.layout, source) for n, source in sources.items()}

    def _token_counts(self, texts: list[str]) -> list[int]:
        return self.worker.call(tasks.count_tokens, self.path, texts)

    @cached_property
    def _ratio(self) -> float:
        """A language can take ten times the tokens of another.

        Only this ratio over many sentences is used, so none learns the length of its own reference.
        """
        profile = self.job.profile
        references = sum(self._token_counts(profile.opening_references))
        return references / max(1, sum(self._token_counts(profile.opening_sources)))

    def _asked(self, sources: Mapping[int, str]) -> Block:
        """With the limits that would hold in an endless context."""
        recipe = self.job.recipe
        block = self.worker.call(tasks.prompt_block, self.path, self._prompts(sources))
        requests = {}
        for n, count in zip(sources, self._token_counts(list(sources.values())), strict=True):
            expected = math.ceil(count * self._ratio) + 1
            limit = recipe.max_tokens or max(ARTICLE_TOKENS, 2 * max(expected, count) + 16)
            stream = f"{recipe.seed}:{self.job.test_set.held_out + n}"
            requests[n] = Request(block.requests[n].tokens, limit, expected, stream)
        return replace(block, requests=requests)

    def _sample(self, sources: list[str]) -> Block | None:
        """Of those that fit the context. The others may lie beyond the limit."""
        block = self._asked(dict(enumerate(sources)))
        usable = {n: r for n, r in block.requests.items() if self._has_room(block, r)}
        return self._within_context(replace(block, requests=usable)) if usable else None

    def _room(self, block: Block, request: Request) -> float:
        """How many tokens can follow its prompt."""
        left = self.context - len(block.prefix) - len(request.tokens)
        # An encoder's prompt and its output each have the whole context.
        return self.context if self.prepared.shape.encoder and left >= 0 else left

    def _has_room(self, block: Block, request: Request) -> bool:
        return _least_room(request) <= self._room(block, request)

    def _require_room(self, block: Block) -> None:
        for n, request in block.requests.items():
            if not self._has_room(block, request):
                raise InputError(
                    f"Pair {self.job.test_set.held_out + n + 1} needs "
                    f"{len(block.prefix) + len(request.tokens):,} tokens for its prompt and "
                    f"{_least_room(request):,} for its translation, but the context of "
                    f"{self.job.candidate.label} holds {self.context:,}.\n"
                    "Use fewer --shots, shorter sentences, or a model with a longer context."
                )

    def _within_context(self, block: Block) -> Block:
        requests = {}
        for n, request in block.requests.items():
            room = int(min(self._room(block, request), MAX_TOKENS))
            limit = min(request.limit, room)
            reasoning = min(REASONING_TOKENS, room - limit) if self.prepared.chat_answers else 0
            expected = min(request.expected, limit)
            requests[n] = replace(request, limit=limit, expected=expected, reasoning=reasoning)
        return replace(block, requests=requests)
