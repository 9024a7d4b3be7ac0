"""One model in a search across models: its levels, and the memory that each would need."""

from dataclasses import replace

from gguf_bleu.engine.footprint import Shape
from gguf_bleu.events import Listener
from gguf_bleu.experiment import machine
from gguf_bleu.experiment.pick.memory import exact_shape, scaled_shape
from gguf_bleu.results.verdict import MemoryBudget
from gguf_bleu.weights import catalogue, ladder, supply
from gguf_bleu.weights.candidates import Candidate, Quantization, WeightOptions
from gguf_bleu.weights.model import Outline

_MOST_BITS_IN_CHECKPOINT = 2  # times the 16 that its size is taken to stand for


class ModelLevels:
    def __init__(
        self,
        candidates: list[Candidate],
        memory: MemoryBudget,
        kv_cache: str,
        options: WeightOptions,
        emit: Listener,
    ) -> None:
        """`candidates` go from the most precise down."""
        self.candidates, self.name = candidates, candidates[0].name
        self._memory, self._kv_cache, self._options, self._emit = memory, kv_cache, options, emit
        self.first: Candidate | None = None
        """The best level that fits and works, once that has translated."""
        self.outline: Outline | None = None
        """That of some level, from which the others can be estimated."""

    @property
    def origin(self) -> Candidate | None:
        """The file that its levels are made from. A checkpoint's shape is known only from that."""
        made = next((candidate for candidate in self.candidates if candidate.is_made), None)
        if not made or self.outline:
            return None
        return replace(made, quantization=Quantization(made.made_from or made.level))

    def read_published_outline(self) -> None:
        """From the header of one file. Llama 2's shapes are known without that."""
        published = [c for c in self.candidates if c.files and not c.is_made]
        if published and self.name not in catalogue.MODELS:
            small_enough = (each for each in published if each.size <= self._memory.size)
            chosen = next(small_enough, published[-1])
            self.outline = supply.published_outline(chosen, self._options, self._emit)

    def shape(self, candidate: Candidate) -> Shape | None:
        """None for a server's model, and for a checkpoint that has not been converted."""
        if candidate.server:
            return None
        shape = exact_shape(candidate, self._options, self._emit)
        if not shape and self.outline:
            shape = scaled_shape(candidate, self.outline)
        if not shape and self.name in catalogue.MODELS and candidate.level in catalogue.LEVELS:
            family = catalogue.MODELS[self.name].family
            shape = family.shape(family.size(candidate.level))
        return shape.with_cache_type(self._kv_cache) if shape else None

    def need(self, candidate: Candidate) -> int:
        """In bytes. Where the shape is unknown, it is the least that the weights could take."""
        if shape := self.shape(candidate):
            return machine.chat_memory(shape, self._memory.context)
        return candidate.size // (_MOST_BITS_IN_CHECKPOINT if candidate.checkpoint else 1)

    def fits(self, candidate: Candidate) -> bool:
        return self.need(candidate) <= self._memory.size

    @property
    def best_fitting(self) -> Candidate | None:
        return next(filter(self.fits, self.candidates), None)

    def below(self, first: Candidate, keeps_all: bool) -> list[Candidate]:
        """The levels that are worth trying after that one."""
        smaller = self.candidates[self.candidates.index(first) + 1 :]
        return list(filter(self.fits, smaller if keeps_all else ladder.thinned(smaller, first)))
