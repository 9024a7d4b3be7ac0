"""The two things done with logits: generating tokens, and measuring given ones."""

import random
import re
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Protocol

import numpy as np

from gguf_bleu.engine import sampling
from gguf_bleu.engine.divergence import Distribution, Sketch, Sketches
from gguf_bleu.engine.sampling import Logits, Sampling
from gguf_bleu.engine.scheduler import S, Sequence
from gguf_bleu.engine.work import Block, Completion, Ending, Likelihood, Outcome, Request

if TYPE_CHECKING:
    from gguf_bleu.engine.native import Model


class Decoder(Protocol[S, Outcome]):
    def start(self, block: Block, index: int) -> S: ...

    def consume(self, owners: list[S], logits: Logits) -> list[Outcome]:
        """Extend or finish each row's owner, and give what is finished."""


def decoder_prompt(model: "Model", request: Request) -> list[int]:
    return [model.decoder_start] if model.has_encoder else list(request.tokens)


class Generation(Sequence):
    def __init__(self, index: int, request: Request, tokens: list[int], prefix: list[int]) -> None:
        super().__init__(index, request, tokens)
        self.random = random.Random(request.stream)
        self.seen = np.array(prefix + tokens + [0] * (request.limit + request.reasoning), np.intp)
        self.seen_count = len(prefix) + len(tokens)
        self.text = b""


class Generator:
    def __init__(self, model: "Model", settings: Sampling, ending: Ending) -> None:
        self.model, self.settings, self.ending = model, settings, ending
        self.piece: Callable[[int], bytes | None] = cache(self._piece)

    def _piece(self, token: int) -> bytes | None:
        if (piece := self.model.piece(token)) != b"":
            return piece
        control = self.model.control_text(token)
        return control.encode() if re.match(self.ending.shown_controls, control) else b""

    def start(self, block: Block, index: int) -> Generation:
        request = block.requests[index]
        prompt = decoder_prompt(self.model, request)
        return Generation(index, request, prompt, block.prefix_vocabulary)

    def next_tokens(self, owners: list[Generation], logits: Logits) -> list[int]:
        seen = [s.seen[: s.seen_count] for s in owners]
        return sampling.sample(logits, seen, [s.random.random() for s in owners], self.settings)

    def consume(self, owners: list[Generation], logits: Logits) -> list[Completion]:
        finished = []
        for s, token in zip(owners, self.next_tokens(owners, logits), strict=True):
            s.tokens.append(token)
            s.seen[s.seen_count] = token
            s.seen_count += 1
            piece = self.piece(token)
            s.text += piece or b""
            ended = piece is None or (b"\n" in piece and self.ending.is_complete(s.index, s.text))
            generated = len(s.tokens) - s.given
            if s.request.reasoning and self.ending.is_reasoning(s.text):
                s.reasoned = generated
            is_spent = generated - s.reasoned >= s.request.limit
            if ended or is_spent or generated == s.request.limit + s.request.reasoning:
                s.done = True
                finished.append(Completion(s.index, s.text, generated, cut=not ended))
        return finished


class Measurement(Sequence):
    def __init__(self, index: int, request: Request, prompt: list[int]) -> None:
        super().__init__(index, request, [*prompt, *request.target[:-1]], len(request.target))
        self.nll = 0.0
        self.top: list[int] = []
        self.kl: list[float] = []
        self.sketch: Sketch | None = None


class Measurer:
    """A baseline writes `sketches`, and a candidate reads them."""

    def __init__(self, model: "Model", sketches: Sketches | None, is_baseline: bool) -> None:
        self.model, self.sketches, self.is_baseline = model, sketches, is_baseline

    def start(self, block: Block, index: int) -> Measurement:
        request = block.requests[index]
        measurement = Measurement(index, request, decoder_prompt(self.model, request))
        tokens = list(request.target), self.model.vocabulary
        if self.sketches and self.is_baseline:
            measurement.sketch = Sketch.blank(*tokens)
        elif self.sketches and (sketch := self.sketches.load(index)) and sketch.suits(*tokens):
            measurement.sketch = sketch
        return measurement

    def _measure(self, s: Measurement, row: Logits) -> None:
        place, top = len(s.top), int(row.argmax())
        sampling.require_finite(row[top])
        row -= row[top]
        distribution = Distribution.of(row)
        s.nll -= float(distribution.log_probabilities(s.request.target[place]))
        s.top.append(top)
        if s.sketch and self.is_baseline:
            s.sketch.record(place, distribution, s.index)
        elif s.sketch:
            s.kl.append(float(f"{s.sketch.divergence(place, distribution):.4g}"))

    def consume(self, owners: list[Measurement], logits: Logits) -> list[Likelihood]:
        finished = []
        for s, row in zip(owners, logits, strict=True):
            self._measure(s, row)
            if len(s.top) == s.outputs:
                s.done = True
                if self.sketches and s.sketch and self.is_baseline:
                    self.sketches.save(s.index, s.sketch)
                finished.append(Likelihood(s.index, s.nll, list(s.request.target), s.top, s.kl))
        return finished
