"""`--tune`: which tuned levels follow the search among stock ones. It sees nothing but the evidence."""

import math
from collections.abc import Hashable, Mapping

from gguf_bleu.experiment.pick.search import Search, Step, could_be_shown
from gguf_bleu.scoring.sequential import Schedule
from gguf_bleu.scoring.verdict import RISK

SHARE = 0.5
"""Of the risk, for each of the two searches."""


def _could_show_any[C: Hashable](stock: Search[C], schedule: Schedule) -> bool:
    return any(
        could_be_shown(found.evidence, schedule, RISK * SHARE, stock.margin)
        for found in stock.evidence.values()
    )


def are_worth_suggesting[C: Hashable](plain: Search[C], held_out: int) -> bool:
    """Not if holding out so many sentences, and halving the risk, could cost the plain search's answer."""
    if (total := plain.schedule.total - held_out) <= 0:
        return False
    rest = Schedule(total, min(total, plain.schedule.limit))
    return not plain.seeks_smallest or (
        _could_show_any(plain, rest) and plain.would_hold(rest, SHARE)
    )


def search_after[C: Hashable](stock: Search[C], tuned: Mapping[C, C]) -> Search[C]:
    """`tuned` has the tuned form of each stock level that has one."""
    tuned = {level: form for level, form in tuned.items() if form not in stock.candidates}
    if not stock.seeks_smallest:  # the largest that fits, unless the baseline does
        levels = [level for level in stock.candidates if level in tuned and stock.tried][:1]
    elif _could_show_any(stock, stock.schedule):
        levels = stock.below_best()
    else:
        levels = []
    candidates = list(dict.fromkeys(tuned[level] for level in levels if level in tuned))
    # A level takes long to tune, and so the first miss ends the way down.
    return Search(
        candidates,
        stock.margin,
        stock.schedule,
        seeks_smallest=stock.seeks_smallest,
        share=SHARE,
        misses=1,
    )


def step_to_tell_apart[C: Hashable](stock: Search[C], tuned: Search[C]) -> Step[C] | None:
    """With a memory budget, more sentences may show that a tuned level loses less than its stock one."""
    if stock.seeks_smallest or not tuned.usable or stock.tried[0] not in stock.usable:
        return None
    both = [(stock, stock.tried[0]), (tuned, tuned.usable[0])]
    old, new = (search.findings[candidate] for search, candidate in both)
    if "within" in (old.outcome, new.outcome) or new.breaks or new.at_most < old.at_least:
        return None
    counts, limit = [search.evidence[each].sentences for search, each in both], stock.schedule.limit
    widths = old.loss - old.at_least, new.loss - new.at_least
    at_limit = sum(w * math.sqrt(count / limit) for w, count in zip(widths, counts, strict=True))
    if min(counts) == limit or at_limit >= old.loss - new.loss:
        return None
    return Step(both[counts.index(min(counts))][1], stock.schedule.after(min(counts)))
