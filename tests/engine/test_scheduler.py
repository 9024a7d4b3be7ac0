"""The scheduler's properties, on a context that only keeps the books that llama.cpp would."""

import math
from itertools import groupby
from operator import itemgetter
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from gguf_bleu.engine import scheduler
from gguf_bleu.engine.work import MAX_OUTPUTS, Request
from tests.support import engine


class Ledger:
    """Fails where llama.cpp would, or where a sequence would see tokens that are not its own."""

    model = SimpleNamespace(
        has_encoder=False, can_forget=True, can_save_cache=True, window=math.inf
    )

    def __init__(self, plan):
        self.plan, self.prefix, self.slots, self.passes = plan, [], {}, []
        self.cells = {}
        """The slot and the position of each that is in use. A token takes the lowest free one."""

    def clear(self):
        assert not self.slots
        self.prefix, self.cells = [], {}

    def share_prefix(self, slot):
        assert slot not in self.slots and 0 <= slot < self.plan.parallel
        self.slots[slot] = []

    def drop(self, slot, start=None):
        self.cells = {
            n: at for n, at in self.cells.items() if at[0] != slot or at[1] < (start or 0)
        }
        if start is None:
            del self.slots[slot]
        else:
            del self.slots[slot][start - len(self.prefix) :]

    def decode(self, entries, outputs=0):
        assert 0 < len(entries) <= self.plan.batch
        assert outputs == sum(wanted for *_, wanted in entries) <= MAX_OUTPUTS
        contexts, free = [], (n for n in range(self.plan.cells) if n not in self.cells)
        for token, position, slot, wanted in entries:
            (self.prefix if slot == self.plan.parallel else self.slots[slot]).append(token)
            context = self.prefix + self.slots.get(slot, [])
            assert position == len(context) - 1
            self.cells[next(free)] = slot, position
            contexts += [context] if wanted else []
        assert len(self.prefix) + sum(map(len, self.slots.values())) <= self.plan.cells
        self.passes.append(entries)
        return contexts


@st.composite
def work(draw):
    tokens = st.lists(st.integers(0, 99), min_size=1, max_size=12)
    requests = st.builds(Request, tokens, limit=st.integers(1, 25), expected=st.integers(1, 6))
    prefix = draw(st.lists(st.integers(0, 99), max_size=20))
    parallel = draw(st.integers(1, 9))
    plan = engine.plan(
        parallel,
        wave=parallel * draw(st.integers(1, 2)),
        cells=len(prefix) + draw(st.integers(37, 120)),
        batch=draw(st.integers(parallel + 1, 30)),
        lanes=draw(st.integers(1, 2)),
        layers=draw(st.sampled_from([{}, {"CUDA0": 1}])),
    )
    return engine.block(prefix, draw(st.lists(requests, min_size=1, max_size=30))), plan


def follower(context):
    return sum(context) % 100


def draft_tokens(context, count):
    """Right for a while, and then often wrong."""
    tokens = []
    for _ in range(count):
        right = follower(context + tokens)
        tokens.append(right + (right % 4 == 0))
    return tokens


def run_wave(lane, block, wave):
    """Each output runs to its limit. Gives the passes that the wave took."""
    sequences = [
        scheduler.Sequence(n, block.requests[n], list(block.requests[n].tokens)) for n in wave
    ]
    lane.begin(block.prefix, sequences)
    before = len(lane.context.passes)
    while step := lane.step():
        for owner, rows in groupby(zip(*step, strict=True), key=itemgetter(0)):
            for (_, context), drafted in zip(rows, [*owner.draft_tokens, None], strict=False):
                assert context == [*block.prefix, *owner.tokens]
                owner.tokens.append(follower(context))
                if owner.tokens[-1] != drafted:
                    break
            left = owner.given + owner.request.limit - len(owner.tokens)
            owner.done = not left
            count = (left - 1) * (owner.index % 2)
            owner.draft_tokens = draft_tokens([*block.prefix, *owner.tokens], count)
        if lane.can_be_saved:
            assert max(lane.context.cells) == len(lane.context.cells) - 1
    assert all(sequence.done for sequence in sequences) and not lane.context.slots
    return lane.context.passes[before:]


@given(work())
def test_waves_hold_each_sentence_once_and_no_more_than_the_plan_allows(work):
    block, plan = work
    waves = scheduler.waves(block, plan)
    assert sorted(n for wave in waves for n in wave) == list(block.requests)
    assert all(0 < len(wave) <= plan.wave for wave in waves)


@given(work())
def test_every_sequence_ends_within_the_plan_and_a_wave_runs_alike_after_any_other(work):
    block, plan = work
    used = scheduler.Scheduler(Ledger(plan))
    run_wave(used, engine.block([7], [Request([1], limit=2)]), [0])
    for wave in scheduler.waves(block, plan):
        assert run_wave(used, block, wave) == run_wave(
            scheduler.Scheduler(Ledger(plan)), block, wave
        )
