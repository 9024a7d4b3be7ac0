"""Whole prompts to tokens, and the prefix that they all share."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from gguf_bleu.engine.work import Block, Part, Prompt, Request

if TYPE_CHECKING:
    from gguf_bleu.engine.native import Model


SPACE_PREFIX_KEY = "gguf_bleu.space_prefix"
"""Set by conversion where a checkpoint adds its leading space less often than llama.cpp does:
`always` adds none to a text that has one, and `first` besides none after a control token.
"""


def _common(first: Sequence[int], second: Sequence[int]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


class Tokenizer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._scheme = model.metadata(SPACE_PREFIX_KEY)
        self._plain = lru_cache(64)(self._stretch)  # chat examples are the same in every prompt

    @cached_property
    def _unprefixed(self) -> Model:
        return self.model.without_space_prefix()

    def _stretch(self, text: str, is_first: bool) -> list[int]:
        has_space = bool(self._scheme) and text.startswith(" ")
        if text and (has_space or (self._scheme == "first" and not is_first)):
            return self._unprefixed.tokenize(text)
        return self.model.tokenize(text)

    def unknown_share(self, texts: Sequence[str]) -> float:
        """The share of their letters that the vocabulary cannot spell."""
        counts = Counter("".join(texts))
        letters = {letter: count for letter, count in counts.items() if letter.isalpha()}
        unknown = [c for c in letters if any(map(self.model.is_unknown, self.model.tokenize(c)))]
        return sum(letters[letter] for letter in unknown) / max(1, sum(letters.values()))

    @cached_property
    def _special(self) -> re.Pattern[str]:
        longest_first = sorted(self.model.specials, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def __call__(self, prompt: Prompt) -> list[int]:
        """Text is tokenized in whole stretches between control tokens, never piece by piece."""
        stretches = [""]
        controls: list[str] = []
        for text, markup in prompt:
            pieces = self._special.split(text) if markup else [text]
            stretches[-1] += pieces[0]
            stretches += pieces[2::2]
            controls += pieces[1::2]
        tokens: list[int] = []
        for n, control in enumerate(controls):
            token, strips_left, strips_right = self.model.specials[control]
            stretch = stretches[n].rstrip() if strips_left else stretches[n]
            tokens += [*self._plain(stretch, n == 0), token]
            if strips_right:
                stretches[n + 1] = stretches[n + 1].lstrip()
        tokens += self._plain(stretches[-1], not controls)
        if self.model.bos is not None and tokens[:1] != [self.model.bos]:
            tokens.insert(0, self.model.bos)
        if self.model.has_encoder and tokens[-1:] != [self.model.eos]:
            tokens.append(self.model.eos)
        return tokens

    def continued(self, prompt: Prompt, continuation: str) -> Request:
        """A prompt with its continuation as the target, tokenized as one text."""
        tokens = self(prompt)
        if self.model.has_encoder:
            return Request(tokens, target=self.model.tokenize(continuation))
        whole = self((*prompt, Part(continuation)))
        given = max(1, _common(tokens, whole))
        return Request(whole[:given], target=whole[given:])

    def factor(self, requests: Iterable[tuple[int, Request]]) -> Block:
        """Split off the common prefix, without ever holding every whole prompt."""
        first: Sequence[int] = []
        rests = {}
        for n, request in requests:
            first = first or request.tokens
            # An encoder shares nothing. A decoder needs one token left, for its logits.
            shared = 0 if self.model.has_encoder else _common(first, request.tokens[:-1])
            rests[n] = shared, array("i", request.tokens[shared:]), array("i", request.target)
        length = min(shared for shared, _, _ in rests.values())
        factored = {
            n: Request(array("i", first[length:shared]) + rest, target=target)
            for n, (shared, rest, target) in rests.items()
        }
        return Block(first[:length], factored)
