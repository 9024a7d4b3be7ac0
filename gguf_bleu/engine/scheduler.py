"""Which tokens go into which pass.

llama.cpp's results depend on the batch and on the KV cache's layout. So a block is cut into waves
that each start from a cache holding only the prefix, and all choices within a wave follow from
the plan and the tokens. A wave that is run again is therefore computed in exactly the same way.
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gguf_bleu.engine.kv_cache import KvCache
from gguf_bleu.engine.sampling import Logits
from gguf_bleu.engine.work import MAX_OUTPUTS, Block, Plan, Request

if TYPE_CHECKING:
    from gguf_bleu.engine.native import BatchToken, Context

_REFILL_PARTS = 8  # where prompts get passes of their own, they wait for one slot in so many


def waves(block: Block, plan: Plan) -> list[list[int]]:
    """Its sentences' numbers in equally full waves, longest first, so that a wave ends all at once."""
    numbers = sorted(block.requests, key=lambda n: -block.requests[n].length)
    lengths = np.array([block.requests[n].length for n in numbers])
    # A sequence takes a slot, or its share of the KV cache if that is more and nothing refills.
    room = plan.cells - len(block.prefix)
    shares = np.maximum(room, lengths * (0 if plan.refills else plan.wave))
    round_count = math.ceil(shares.sum() / (room * plan.wave * plan.lanes))
    round_of = (shares.cumsum() - shares) * round_count // shares.sum()
    rounds = np.split(np.array(numbers), np.flatnonzero(np.diff(round_of)) + 1)
    return [
        members[lane :: plan.lanes].tolist()
        for members in rounds
        for lane in range(min(plan.lanes, len(members)))
    ]


@dataclass(eq=False)
class Sequence:
    index: int
    request: Request
    tokens: list[int]
    """The decoder's tokens after the prefix."""
    outputs: int = 1
    """How many of the last tokens need their logits."""
    cached: int = 0
    slot: int = 0
    done: bool = False
    reasoned: int = 0
    """How many of the generated tokens were reasoning."""
    draft_tokens: list[int] = field(default_factory=list)
    """Tokens that may follow. Each that a pass takes gives another row of logits."""

    def __post_init__(self) -> None:
        self.given = len(self.tokens)

    @property
    def unread(self) -> int:
        return len(self.tokens) - self.cached

    @property
    def claim(self) -> int:
        """The cells to keep for it: what it will probably need, and at least what it has."""
        return max(len(self.tokens), self.given + self.request.expected)

    @property
    def share_done(self) -> float:
        """It keeps rising when an output turns out longer than expected."""
        if self.done:
            return 1.0
        generated = len(self.tokens) - self.given - self.reasoned
        probably_left = max(self.request.expected - generated, 0) + generated / 3
        left = min(self.request.limit - generated, probably_left)
        return self.cached / (len(self.tokens) + left)


@dataclass
class WaveState[S: Sequence]:
    """With the KV cache's content, this is all that the rest of a wave depends on."""

    prefix: list[int] = field(default_factory=list)
    sequences: list[S] = field(default_factory=list)
    waiting: deque[S] = field(default_factory=deque)
    running: list[S] = field(default_factory=list)
    cache: KvCache = field(default_factory=KvCache)

    @property
    def length_left(self) -> float:
        return sum([s.request.length * (1 - s.share_done) for s in self.sequences])


class Scheduler[S: Sequence]:
    def __init__(self, context: Context) -> None:
        self.context, self.plan = context, context.plan
        self.state: WaveState[S] = WaveState()
        self.encoded = 0
        self.is_reading = True
        """The last pass held mostly prompts."""

    @property
    def prefix(self) -> list[int]:
        return self.state.prefix

    @property
    def waiting(self) -> deque[S]:
        return self.state.waiting

    @property
    def running(self) -> list[S]:
        return self.state.running

    @property
    def room(self) -> int:
        return self.plan.cells - len(self.prefix)

    @property
    def can_be_saved(self) -> bool:
        # llama.cpp reuses the cells that have left a sliding window, which would leave gaps.
        longest = len(self.prefix) + max(s.cached for s in self.state.sequences)
        model = self.context.model
        return model.can_save_cache and not self.state.cache.gaps and longest < model.window

    def begin(self, prefix: Iterable[int], wave: Iterable[S]) -> None:
        """Blocks mostly share their prefix, which is then evaluated only once."""
        tokens, sequences, before = list(prefix), list(wave), self.prefix
        self.state = WaveState(tokens, sequences, deque(sequences), [], KvCache(len(tokens)))
        if tokens != before:
            self.context.clear()
            entries = [(token, n, self.plan.parallel, False) for n, token in enumerate(tokens)]
            for n in range(0, len(entries), self.plan.batch):
                self.context.decode(entries[n : n + self.plan.batch])

    def restore(self, state: WaveState[S], cache_file: Path) -> bool:
        """In place of `begin`. If it fails, the cache is left empty."""
        is_restored = self.context.restore(cache_file)
        self.state = state if is_restored else WaveState()
        return is_restored

    def step(self) -> tuple[list[S], Logits] | None:
        """One pass's logits with their owners, which the caller then extends or finishes.

        An owner's rows follow each other. Those after a rejected draft token mean nothing.
        None once the wave is over.
        """
        for sequence in [s for s in self.running if s.done]:
            self._release(sequence)
        for sequence in [s for s in self.running if s.unread <= 0]:
            self._forget_rejected_draft(sequence)
        if not (self.waiting or self.running):
            self.state.cache.keep_only_prefix(self.context)
            self.is_reading = False
            return None
        self._evict()
        self._admit()
        if self.context.model.has_encoder:
            self._encode()
        return self._decode()

    def _release(self, sequence: S) -> None:
        self.running.remove(sequence)
        self.state.cache.end_sequence(self.context, sequence.slot, sequence.cached)

    def _forget_rejected_draft(self, sequence: S) -> None:
        cells, sequence.cached = sequence.cached, len(sequence.tokens) - 1
        self.state.cache.shorten_sequence(self.context, sequence.slot, cells, sequence.cached)

    def _evict(self) -> None:
        """If outputs outgrow the KV cache, the newest sequence waits and is evaluated again later."""
        while sum([len(s.tokens) for s in self.running]) > self.room:
            sequence = self.running[-1]
            self._release(sequence)
            sequence.cached = 0
            self.waiting.appendleft(sequence)

    def _admit(self) -> None:
        encoder = self.context.model.has_encoder
        if not self.waiting or (encoder and self.running):
            return
        slots = sorted({*range(self.plan.parallel)} - {s.slot for s in self.running})
        worth_a_pass = self.plan.parallel // _REFILL_PARTS
        if not self.plan.mixes and len(slots) < min(len(self.waiting), worth_a_pass):
            return
        claimed, source = sum([s.claim for s in self.running]), 0
        for slot in slots[: len(self.waiting)]:
            claimed += self.waiting[0].claim
            source += len(self.waiting[0].request.tokens) if encoder else 0
            if self.running and (claimed > self.room or source > self.plan.batch):
                break
            sequence = self.waiting.popleft()
            sequence.slot = slot
            self.state.cache.begin_sequence(self.context, slot)
            self.running.append(sequence)
        self.encoded = 0

    def _encode(self) -> None:
        # llama.cpp projects the whole encoder output again in every pass, finished sequences
        # included, so it pays to encode the survivors anew once they are few.
        if self.encoded and 3 * sum(len(s.request.tokens) for s in self.running) > self.encoded:
            return
        # llama.cpp wants positions to go on from the decoder's. T5 sees only their differences.
        entries = [
            (t, n, s.slot, True)
            for s in self.running
            for n, t in enumerate(s.request.tokens, s.cached)
        ]
        self.context.encode(entries)
        self.encoded = len(entries)

    def _room_for_drafts(self, chosen: list[S]) -> int:
        """How many draft tokens a pass of those sequences can take."""
        if not (self.context.model.can_forget and any(s.draft_tokens for s in chosen)):
            return 0
        free_cells = self.room - sum([len(s.tokens) for s in self.running])
        unread = sum([s.unread for s in chosen])
        return max(0, min(free_cells, self.plan.batch - unread, MAX_OUTPUTS - len(chosen)))

    def _choose(self) -> tuple[list[S], int]:
        """The sequences of the next pass, and the most draft tokens that it takes."""
        stepping = [s for s in self.running if s.unread == 1]
        reading = [s for s in self.running if s.unread > 1]
        # A pass of one token a sequence attends per sequence, and a mixed one over everybody's
        # cells. On a CPU, mixing takes 1.7 times as long.
        if self.plan.mixes:
            return stepping + reading, self._room_for_drafts(self.running)
        if reading:
            return reading, 0
        drafting = [s for s in stepping if s.draft_tokens]
        drafted = min(self._room_for_drafts(drafting), sum([len(s.draft_tokens) for s in drafting]))
        # The others wait, so it must be worth one of their passes.
        return (drafting, drafted) if drafted >= len(stepping) else (stepping, 0)

    def _decode(self) -> tuple[list[S], Logits]:
        chosen, spare = self._choose()
        self.is_reading = sum([s.unread for s in chosen]) > 4 * len(chosen)
        start = len(self.prefix)
        entries: list[BatchToken] = []
        owners: list[S] = []
        for s in chosen:
            first_output = len(s.tokens) - s.outputs
            draft_tokens = s.draft_tokens[:spare]
            spare -= len(draft_tokens)
            for n, token in enumerate(s.tokens[s.cached :] + draft_tokens, s.cached):
                if len(entries) == self.plan.batch or len(owners) == MAX_OUTPUTS:
                    return owners, self._run_pass(entries, len(owners))
                entries.append((token, start + n, s.slot, n >= first_output))
                s.cached += 1
                if n >= first_output:
                    owners.append(s)
        return owners, self._run_pass(entries, len(owners))

    def _run_pass(self, entries: list[BatchToken], outputs: int) -> Logits:
        self.state.cache.make_room(self.context, len(entries))
        return self.context.decode(entries, outputs)
