"""The two things done with logits: generating tokens, and measuring given ones."""

import random
import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Protocol

import numpy as np

from gguf_bleu.engine import sampling
from gguf_bleu.engine.divergence import Distributions, LogitSummaries, LogitSummary
from gguf_bleu.engine.repetition import Repetition
from gguf_bleu.engine.sampling import Logits, Sampling, Tokens
from gguf_bleu.engine.scheduler import Sequence
from gguf_bleu.engine.work import (
    MAX_OUTPUTS,
    Block,
    Completion,
    Ending,
    Likelihood,
    Outcome,
    Request,
)

if TYPE_CHECKING:
    from gguf_bleu.engine.native import Model


class Decoder[S: Sequence, T: Outcome](Protocol):
    def start(self, block: Block, numbers: list[int]) -> list[S]: ...

    def consume(self, owners: list[S], logits: Logits) -> list[T]:
        """Extend or finish each row's owner, and give what is finished."""

    def before_report(self, finished: list[T]) -> None:
        """Store whatever must last as long as those outcomes."""
        return


def decoder_prompt(model: Model, request: Request) -> list[int]:
    return [model.decoder_start] if model.has_encoder else list(request.tokens)


class Generation(Sequence):
    def __init__(self, index: int, request: Request, tokens: list[int], prefix: list[int]) -> None:
        super().__init__(index, request, tokens)
        self.text = b""
        self.repetition = Repetition(tokens)
        self._random = random.Random(request.stream)
        self._draws: list[float] = []
        self._seen = np.array(prefix + tokens + [0] * (request.limit + request.reasoning), np.intp)
        self._prefix_length = len(prefix)

    @property
    def generated(self) -> int:
        return len(self.tokens) - self.given

    @property
    def left(self) -> int:
        """How many more tokens its limits allow."""
        reasoning = min(self.reasoned, self.request.reasoning)
        return self.request.limit + reasoning - self.generated

    def draw(self, ahead: int) -> float:
        """Each place in the output has one, whether or not it is reached through a draft."""
        place = self.generated + ahead
        while len(self._draws) <= place:
            self._draws.append(self._random.random())
        return self._draws[place]

    def seen(self, ahead: int) -> Tokens:
        """What the penalty counts, after so many draft tokens."""
        end = self._prefix_length + len(self.tokens) + ahead
        if ahead:
            self._seen[end - ahead : end] = self.draft_tokens[:ahead]
        return self._seen[:end]

    def append(self, token: int) -> None:
        self._seen[self._prefix_length + len(self.tokens)] = token
        self.tokens.append(token)
        self.repetition.add(token)


class Generator(Decoder[Generation, Completion]):
    def __init__(self, model: Model, settings: Sampling, ending: Ending) -> None:
        self.model, self.settings, self.ending = model, settings, ending
        self.piece: Callable[[int], bytes | None] = cache(self._piece)

    def _piece(self, token: int) -> bytes | None:
        if (piece := self.model.piece(token)) != b"":
            return piece
        control = self.model.control_text(token)
        return control.encode() if re.match(self.ending.shown_controls, control) else b""

    def start(self, block: Block, numbers: list[int]) -> list[Generation]:
        requests = ((n, block.requests[n]) for n in numbers)
        return [
            Generation(n, request, decoder_prompt(self.model, request), block.prefix_vocabulary)
            for n, request in requests
        ]

    def next_tokens(self, rows: list[tuple[Generation, int]], logits: Logits) -> list[int]:
        """Each row has its owner, and the count of draft tokens before it."""
        seen = [s.seen(ahead) for s, ahead in rows]
        return sampling.sample(logits, seen, [s.draw(ahead) for s, ahead in rows], self.settings)

    def consume(self, owners: list[Generation], logits: Logits) -> list[Completion]:
        rows = [(s, ahead) for _, group in groupby(owners) for ahead, s in enumerate(group)]
        chosen: dict[Generation, list[int]] = {s: [] for s in owners}
        for s, token in zip(owners, self.next_tokens(rows, logits), strict=True):
            chosen[s].append(token)
        return [done for s, tokens in chosen.items() if (done := self._extend(s, tokens))]

    def _extend(self, s: Generation, tokens: list[int]) -> Completion | None:
        """By these tokens, up to the first that is not the drafted one."""
        for token, drafted in zip(tokens, [*s.draft_tokens, None], strict=False):
            s.append(token)
            piece = self.piece(token)
            s.text += piece or b""
            ended = piece is None or (b"\n" in piece and self.ending.is_complete(s.index, s.text))
            if s.request.reasoning and self.ending.is_reasoning(s.index, s.text):
                s.reasoned = s.generated
            if ended or s.left <= 0:
                s.done = True
                return Completion(s.index, s.text, s.generated, cut=not ended)
            if token != drafted:
                break
        s.draft_tokens = s.repetition.draft_tokens(min(s.left, MAX_OUTPUTS) - 1)
        return None


class Measurement(Sequence):
    def __init__(self, index: int, request: Request, prompt: list[int]) -> None:
        super().__init__(index, request, [*prompt, *request.target[:-1]], len(request.target))
        self.nll = 0.0
        self.top: list[int] = []
        self.kl: list[float] = []
        self.summary: LogitSummary | None = None


class Measurer(Decoder[Measurement, Likelihood]):
    """A baseline writes `summaries`, and a candidate reads them."""

    def __init__(self, model: Model, summaries: LogitSummaries | None, is_baseline: bool) -> None:
        self.model, self.summaries, self.is_baseline = model, summaries, is_baseline
        self._unsaved: dict[int, bytes] = {}

    def start(self, block: Block, numbers: list[int]) -> list[Measurement]:
        stored = self.summaries.packed(numbers) if self.summaries and not self.is_baseline else {}
        return [self._start(n, block.requests[n], stored.get(n)) for n in numbers]

    def _start(self, index: int, request: Request, stored: bytes | None) -> Measurement:
        measurement = Measurement(index, request, decoder_prompt(self.model, request))
        tokens = list(request.target), self.model.vocabulary
        if self.summaries and self.is_baseline:
            measurement.summary = LogitSummary.blank(*tokens)
        elif stored and (summary := LogitSummary.unpacked(stored)).suits(*tokens):
            measurement.summary = summary
        return measurement

    def consume(self, owners: list[Measurement], logits: Logits) -> list[Likelihood]:
        finished, end = [], 0
        for s, count in Counter(owners).items():
            start, end = end, end + count
            for part in sampling.in_parts(logits[start:end]):
                self._measure(s, Distributions(part))
            if len(s.top) == s.outputs:
                s.done = True
                if s.summary and self.is_baseline:
                    self._unsaved[s.index] = s.summary.packed()
                finished.append(Likelihood(s.index, s.nll, list(s.request.target), s.top, s.kl))
        return finished

    def _measure(self, s: Measurement, found: Distributions) -> None:
        places = range(len(s.top), len(s.top) + len(found.top))
        target = np.array(s.request.target[places.start : places.stop])
        s.nll -= float(found.log_probabilities(target[:, None]).sum())
        s.top += found.top.tolist()
        if s.summary and self.is_baseline:
            s.summary.record(places, found, s.index)
        elif s.summary:
            s.kl += [float(f"{kl:.4g}") for kl in s.summary.divergences(places, found).tolist()]

    def before_report(self, finished: list[Likelihood]) -> None:
        packed = {s.index: self._unsaved.pop(s.index) for s in finished if s.index in self._unsaved}
        if self.summaries and packed:
            self.summaries.add(packed)
