"""The comparison table, the same in a terminal, on a page and in Markdown."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gguf_bleu.results.result import Result, Scored
from gguf_bleu.text import printable, size


@dataclass(frozen=True)
class Column:
    title: str
    cells: list[str]
    rank: int
    """Where space is short, the columns with the lowest ranks stay in front."""

    @property
    def width(self) -> int:
        return max(map(len, [self.title, *self.cells]))


def with_interval(run: Scored, metric: str) -> str:
    score = run.scores[metric]
    return f"{score.score:.1f} [{score.ci[0]:.1f}, {score.ci[1]:.1f}]"


def columns(result: Result) -> list[Column]:
    """Those that at least one run has a value for. The first names the runs."""

    def difference(run: Scored) -> str:
        if not (c := result.against_baseline(run)):
            return "baseline"
        return f"{c.delta:+.1f} [{c.ci_adjusted[0]:+.1f}, {c.ci_adjusted[1]:+.1f}]"

    def p_value(run: Scored) -> str:
        c = result.against_baseline(run)
        return "" if not c else "<0.001" if c.p_adjusted < 0.001 else f"{c.p_adjusted:.3f}"

    def field(name: str, form: Callable[[Any], str]) -> Callable[[Scored], str]:
        return lambda run: "" if (value := getattr(run, name)) is None else form(value)

    def metric(name: str) -> Callable[[Scored], str]:
        return lambda run: f"{run.scores[name].score:.1f}"

    several = len(result.runs) > 1
    makers: list[tuple[str, int, Callable[[Scored], str]]] = [
        ("Run" if result.runs[0].model else "File", 0, lambda run: printable(run.label)),
        ("Size", 3, field("size", size)),
        ("Bits", 9, field("bits", "{:.2f}".format)),
        (f"{result.titles[result.metric]} [95%]", 1, lambda run: with_interval(run, result.metric)),
        ("Difference [95%]", 2, lambda run: difference(run) if several else ""),
        ("p", 4, p_value),
        *(
            (title, 5, metric(name))
            for name, title in result.titles.items()
            if name != result.metric
        ),
        ("Same", 7, lambda run: f"{run.identical:.0%}" if several else ""),
        ("Perplexity", 10, field("perplexity", "{:.4g}".format)),
        (
            "Top token",
            11,
            field("top_token_agreement", "{:.1%}".format) if several else lambda run: "",
        ),
        ("Tokens/s", 12, field("tokens_per_second", "{:,.0f}".format)),
        ("Peak RAM", 13, field("peak_memory", size)),
        ("GPU memory", 14, field("device_memory", size)),
    ]
    made = (Column(title, list(map(make, result.runs)), rank) for title, rank, make in makers)
    return [column for column in made if any(column.cells)]
