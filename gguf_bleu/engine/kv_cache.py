"""Freeing the KV cache's cells so that those in use stay contiguous.

llama.cpp's results depend on where each token is in the cache, and it restores a saved cache
without its gaps. So only a cache that has none can be saved. New tokens take the lowest free cells,
and so an ended sequence keeps its cells until a pass needs just that many.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gguf_bleu.engine.native import Context


@dataclass
class KvCache:
    prefix_length: int = 0
    ended: dict[int, int] = field(default_factory=dict)
    """By slot, the cells after the prefix that an ended sequence still has."""
    gaps: int = 0
    """The cells that have been freed, and not taken again."""

    def begin_sequence(self, context: Context, slot: int) -> None:
        if slot in self.ended:
            self._free(context, slot, self.ended[slot])
        context.share_prefix(slot)

    def end_sequence(self, context: Context, slot: int, cells: int) -> None:
        self.ended[slot] = cells
        if not context.model.can_save_cache:
            self._free(context, slot, cells)

    def shorten_sequence(self, context: Context, slot: int, cells: int, kept: int) -> None:
        context.drop(slot, start=self.prefix_length + kept)
        self.gaps += cells - kept

    def make_room(self, context: Context, tokens: int) -> None:
        """For the next pass."""
        while self.ended and self.gaps < tokens:
            slot, cells = next(iter(self.ended.items()))
            self._free(context, slot, min(cells, tokens - self.gaps))
        self.gaps = max(0, self.gaps - tokens)

    def keep_only_prefix(self, context: Context) -> None:
        """Once every sequence has ended."""
        for slot in self.ended:
            context.drop(slot)
        self.ended, self.gaps = {}, 0

    def _free(self, context: Context, slot: int, count: int) -> None:
        if kept := self.ended[slot] - count:
            self.shorten_sequence(context, slot, self.ended[slot], kept)
            self.ended[slot] = kept
        else:
            context.drop(slot)
            self.gaps += self.ended.pop(slot)
