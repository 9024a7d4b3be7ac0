"""The comparison table, the same in a terminal, on a page and in Markdown."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gguf_bleu.results.result import Result, Scored, Untried
from gguf_bleu.results.standing import bound, figure
from gguf_bleu.text import printable, size

Maker = Callable[[Scored], str]
GAP = 2
_USUAL_WIDTH = 80


@dataclass(frozen=True)
class Column:
    title: str
    cells: list[str]
    rank: int
    """Where space is short, the columns with the lowest ranks stay in front."""

    @property
    def width(self) -> int:
        return max(map(len, [self.title, *self.cells]))


def rows(result: Result) -> list[Scored | Untried]:
    """A search's are by size, with the levels that it has no figures for."""
    if not result.search:
        return list(result.runs)
    every: list[Scored | Untried] = [*result.runs, *result.search.untried]
    return sorted(every, key=lambda row: -(row.size or 0))


def chosen_row(result: Result) -> int | None:
    recommended = result.verdict.recommended if result.verdict else None
    ids = [row.id if isinstance(row, Scored) else "" for row in rows(result)]
    return ids.index(recommended) if recommended else None


def _field(name: str, form: Callable[[Any], str]) -> Maker:
    return lambda run: "" if (value := getattr(run, name)) is None else form(value)


def _of_finding(result: Result, name: str, form: Callable[[float, float], str]) -> Maker:
    margin = result.verdict.margin if result.verdict else 1
    return lambda run: form(getattr(found, name), margin) if (found := result.finding(run)) else ""


def _speed(tokens_per_second: float) -> str:
    return f"{tokens_per_second:,.{0 if tokens_per_second >= 10 else 1}f} t/s"


def _of_search(result: Result) -> list[Column]:
    baseline = result.runs[0]

    def quality(run: Scored) -> str:
        """Scores on different sentences would not compare."""
        loss = found.loss if (found := result.finding(run)) else 0
        return f"{max(0, baseline.scores[result.metric].score - loss):.1f}"

    def remark(run: Scored) -> str:
        if result.verdict and run.id == result.verdict.recommended:
            return "<- safe" if result.verdict.likely else "<- use this"
        if result.verdict and run.id == result.verdict.likely:
            return "<- likely"
        return f"{run.broken:,} broken" if run.broken else ""

    def column(
        title: str, make: Maker, otherwise: Callable[[Untried], str] = lambda _: ""
    ) -> Column:
        cells = [make(row) if isinstance(row, Scored) else otherwise(row) for row in rows(result)]
        return Column(title, cells, rank=1 if title == "Speed" else 0)

    made = [
        column("Level", lambda run: run.label, lambda level: level.label),
        column("Size", _field("size", size), lambda level: size(level.size)),
        column(f"Quality ({result.titles[result.metric]})", quality),
        column("Loss", _of_finding(result, "loss", figure)),
        column("At most", _of_finding(result, "at_most", bound)),
        column("Sentences", _field("n", "{:,}".format)),
        column("Speed", _field("chat_tokens_per_second", _speed)),
        column("", remark, lambda level: level.reason),
    ]
    if sum(column.width + GAP for column in made) - GAP > _USUAL_WIDTH:
        made[2] = column(result.titles[result.metric], quality)
    return made


def columns(result: Result) -> list[Column]:
    """Those that at least one run has a value for. The first names the runs."""
    if result.search:
        return [column for column in _of_search(result) if any(column.cells)]

    def with_interval(run: Scored) -> str:
        score = run.scores[result.metric]
        return f"{score.score:.1f} [{score.ci[0]:.1f}, {score.ci[1]:.1f}]"

    def p_value(run: Scored) -> str:
        if not (comparison := result.against_baseline(run)):
            return ""
        return "<0.001" if comparison.p_adjusted < 0.001 else f"{comparison.p_adjusted:.3f}"

    def metric(name: str) -> Maker:
        return lambda run: f"{run.scores[name].score:.1f}"

    def only_if(condition: bool, make: Maker) -> Maker:
        return make if condition else lambda run: ""

    several, uneven = len(result.runs) > 1, len({run.n for run in result.runs}) > 1
    others = {name: title for name, title in result.titles.items() if name != result.metric}
    makers: list[tuple[str, int, Maker]] = [
        ("Run" if result.runs[0].model else "File", 0, lambda run: printable(run.label)),
        ("Size", 3, _field("size", size)),
        ("Bits", 9, _field("bits", "{:.2f}".format)),
        (f"{result.titles[result.metric]} [95%]", 1, with_interval),
        ("Loss", 2, _of_finding(result, "loss", figure)),
        ("At most", 2, _of_finding(result, "at_most", bound)),
        ("Sentences", 2, only_if(uneven, _field("n", "{:,}".format))),
        ("p", 4, p_value),
        *((title, 5, metric(name)) for name, title in others.items()),
        ("Same", 7, only_if(several, _field("identical", "{:.0%}".format))),
        ("Perplexity", 10, _field("perplexity", "{:.4g}".format)),
        ("Top token", 11, only_if(several, _field("top_token_agreement", "{:.1%}".format))),
        ("Tokens/s", 12, _field("tokens_per_second", "{:,.0f}".format)),
        ("Peak RAM", 13, _field("peak_memory", size)),
        ("GPU memory", 14, _field("device_memory", size)),
    ]
    made = (Column(title, list(map(make, result.runs)), rank) for title, rank, make in makers)
    return [column for column in made if any(column.cells)]
