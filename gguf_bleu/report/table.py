"""The comparison table, the same in a terminal, on a page and in Markdown."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from gguf_bleu.report.phrases import bound, figure
from gguf_bleu.results.result import Result, Scored, Untried
from gguf_bleu.scoring.assessment import Interval
from gguf_bleu.text import printable, size, size_up

Maker = Callable[[Scored], str]
GAP = 2
_USUAL_WIDTH = 80
_GIVEN = "Real references"
_SPEED, _ASKED, _EXTRA = 3.5, 4, 5


@dataclass(frozen=True)
class Column:
    title: str
    cells: list[str]
    rank: float
    """Where space is short, the columns with the lowest ranks stay in front."""

    @property
    def is_optional(self) -> bool:
        """It was asked for, and does not decide."""
        return self.rank == _ASKED

    @property
    def is_extra(self) -> bool:
        """It can be left out, for it neither decides nor was asked for."""
        return self.rank >= _EXTRA

    @property
    def width(self) -> int:
        return max(map(len, [self.title, *self.cells]))


def _by_model(result: Result) -> list[Scored]:
    """The best model first, and each one's levels from the largest down."""
    pair = result.by_pair[0]
    from_best = sorted(pair.runs, key=partial(quality, pair), reverse=True)
    models = list(dict.fromkeys(run.model for run in from_best))
    return sorted(pair.runs, key=lambda run: (models.index(run.model), -(run.size or 0)))


def quality(pair: Result, run: Scored) -> float:
    """The baseline's score less the run's loss. Scores on different sentences would not compare."""
    score = pair.runs[0].scores[pair.metric].score
    left = score - (found.loss if (found := pair.finding(run)) else 0)
    return max(0, left) if score >= 0 else left


def rows(result: Result) -> list[Scored | Untried]:
    """A search's are by size, with the levels that it has no figures for."""
    runs = result.by_pair[0].runs
    if not result.search:
        return list(runs)
    if result.across_models:
        return list(_by_model(result))
    every: list[Scored | Untried] = [*runs, *result.search.untried]
    return sorted(every, key=lambda row: -(row.size or 0))


def chosen_row(result: Result) -> int | None:
    chosen = result.recommended_run
    return next((n for n, row in enumerate(rows(result)) if row is chosen), None)


def _field(name: str, form: Callable[[Any], str]) -> Maker:
    return lambda run: "" if (value := getattr(run, name)) is None else form(value)


_KL_FORM = ".3g"
_KL = _field("kl", lambda kl: f"{kl.mean:{_KL_FORM}}")


def _of_finding(result: Result, name: str, form: Callable[[float, float], str]) -> Maker:
    margin = result.verdict.margin if result.verdict else 1
    return lambda run: form(getattr(found, name), margin) if (found := result.finding(run)) else ""


def _speed(tokens_per_second: float) -> str:
    return f"{tokens_per_second:,.{0 if tokens_per_second >= 10 else 1}f} t/s"


def _column(
    result: Result,
    title: str,
    rank: float,
    make: Maker,
    otherwise: Callable[[Untried], str] = lambda _: "",
) -> Column:
    cells = [make(row) if isinstance(row, Scored) else otherwise(row) for row in rows(result)]
    return Column(title, cells, rank)


def _subject(result: Result) -> str:
    runs = result.by_pair[0].runs
    if not runs[0].model:
        return "File"
    return "Level" if all(run.label == run.quant for run in runs) else "Model"


def _names(result: Result) -> list[Column]:
    return [
        _column(
            result, _subject(result), 0, lambda run: printable(run.label), lambda level: level.label
        ),
        _column(result, "Memory", 0, _field("memory", size_up))
        if result.across_models
        else _column(result, "Size", 3, _field("size", size), lambda level: size(level.size)),
    ]


def _broken(result: Result) -> Column:
    """In all language pairs together. It is left out if no output is broken."""
    runs = [run for pair in result.by_pair for run in pair.runs]

    def count(run: Scored) -> str:
        namesakes = (other for other in runs if other.label == run.label)
        return f"{sum(other.broken for other in namesakes) if result.pairs else run.broken:,}"

    is_needed = any(run.broken for run in runs)
    return _column(result, "Broken", 2, count if is_needed else lambda run: "")


def _on_given_references(result: Result) -> Maker:
    """The loss, and the number of sentences that have such a reference."""
    margin = result.verdict.margin if result.verdict else 1
    return _field("on_given_references", lambda g: f"{figure(g.loss, margin)} on {g.sentences:,}")


def _remarks(result: Result) -> Column:
    likely = result.verdict.likely if result.verdict else None
    has_reached_all = not result.across_models or result.across_models.has_reached_all

    def remark(run: Scored) -> str:
        if run is result.recommended_run:
            return "<- for now" if likely or not has_reached_all else "<- use this"
        return "<- likely" if run is result.named_in_verdict(likely) else ""

    return _column(result, "", 0, remark, lambda level: level.reason)


def _of_search(result: Result) -> list[Column]:
    column, unit = partial(_column, result), result.titles[result.metric]

    def score(run: Scored) -> str:
        return f"{quality(result, run):.{result.decimals}f}" if result.shows_scores else ""

    is_across = result.across_models is not None
    made = [
        *_names(result),
        column(unit if is_across else f"Quality ({unit})", 0, score),
        column("Behind" if is_across else "Loss", 0, _of_finding(result, "loss", figure)),
        column("At most", 0, _of_finding(result, "at_most", bound)),
        column(_GIVEN, 1, _on_given_references(result)),
        column("Sentences", _EXTRA if is_across else 0, _field("n", "{:,}".format)),
        _broken(result),
        column("Speed", _SPEED, _field("chat_tokens_per_second", _speed)),
        _remarks(result),
    ]
    if sum(shown.width + GAP for shown in made if any(shown.cells)) - GAP > _USUAL_WIDTH:
        made[2] = column(unit, 0, score)
        if is_across:  # the verdict's first line has the words
            made[-1] = column("", 0, lambda run: "<-" if run is result.answer else "")
    return made


def _of_pairs(result: Result) -> list[Column]:
    """Levels by language. The rows are the first pair's runs, and stand for their namesakes."""
    column = partial(_column, result)

    def in_pair(pair: Result, make: Maker) -> Maker:
        by_label = {run.label: run for run in pair.runs}
        return lambda run: make(by_label[run.label])

    def loss_or_score(pair: Result, run: Scored) -> str:
        if not (pair.verdict and (found := pair.finding(run))):
            if not pair.shows_scores:
                return "baseline"
            return f"{run.scores[pair.metric].score:.{pair.decimals}f} {pair.titles[pair.metric]}"
        margin, mark = pair.verdict.margin, "" if found.outcome == "within" else "! "
        return f"{mark}{figure(found.loss, margin)} ({bound(found.at_most, margin)})"

    made = _names(result)
    for pair in result.pairs:
        made.append(column(str(pair.test_set.pair), 1, in_pair(pair, partial(loss_or_score, pair))))
    made.append(_broken(result))
    for pair in result.pairs:
        given = in_pair(pair, _on_given_references(pair))
        made.append(column(f"{_GIVEN} {pair.test_set.pair}", _ASKED, given))
        made.append(column(f"KL {pair.test_set.pair}", _ASKED, in_pair(pair, _KL)))
    if result.search:
        made.append(column("Sentences", _EXTRA, _field("n", "{:,}".format)))
        made.append(column("Speed", _EXTRA, _field("chat_tokens_per_second", _speed)))
    return [*made, _remarks(result)]


def _ranged(value: float, ci: Interval | None, form: str) -> str:
    return f"{value:{form}}" + (f" [{ci[0]:{form}}, {ci[1]:{form}}]" if ci else "")


def _of_likelihood(result: Result) -> list[tuple[str, Maker]]:
    def perplexity(run: Scored) -> str:
        return _ranged(run.perplexity, run.perplexity_ci, ".4g") if run.perplexity else ""

    def top_token(run: Scored) -> str:
        if run is result.runs[0] or run.top_token_agreement is None:
            return ""
        return _ranged(run.top_token_agreement, run.top_token_agreement_ci, ".1%")

    return [
        ("KL [95%]", _field("kl", lambda kl: _ranged(kl.mean, kl.ci, _KL_FORM))),
        ("KL median", _field("kl", lambda kl: f"{kl.median:{_KL_FORM}}")),
        ("KL 99%", _field("kl", lambda kl: f"{kl.p99:{_KL_FORM}}")),
        ("Perplexity", perplexity),
        ("Top token", top_token),
    ]


def _of_comparison(result: Result) -> list[Column]:
    def with_interval(run: Scored) -> str:
        score = run.scores[result.metric]
        return _ranged(score.score, score.ci, f".{result.decimals}f")

    def p_value(run: Scored) -> str:
        if not (comparison := result.against_baseline(run)):
            return ""
        return "<0.001" if comparison.p_adjusted < 0.001 else f"{comparison.p_adjusted:.3f}"

    def metric(name: str) -> Maker:
        return only_if(result.shows_scores, lambda run: f"{run.scores[name].score:.1f}")

    def only_if(condition: bool, make: Maker) -> Maker:
        return make if condition else lambda run: ""

    def throughput(run: Scored) -> str:
        is_known = run.tokens_per_second is not None and not run.was_busy
        return f"{run.tokens_per_second:,.0f}" if is_known else ""

    column, runs = partial(_column, result), result.runs
    machines = {run.provenance and run.provenance.machine for run in runs}
    several, uneven = len(runs) > 1, len({run.n for run in runs}) > 1
    others = {name: title for name, title in result.titles.items() if name != result.metric}
    return [
        *_names(result),
        column("Bits", 9, _field("bits", "{:.2f}".format)),
        column(
            f"{result.titles[result.metric]} [95%]", 1, only_if(result.shows_scores, with_interval)
        ),
        column("Loss", 2, _of_finding(result, "loss", figure)),
        column("At most", 2, _of_finding(result, "at_most", bound)),
        column(_GIVEN, 2, _on_given_references(result)),
        column("Sentences", 2, only_if(uneven, _field("n", "{:,}".format))),
        _broken(result),
        column("p", _EXTRA, p_value),
        *(column(t, _ASKED if t == "TER" else _EXTRA, metric(n)) for n, t in others.items()),
        column("Same", 7, only_if(several, _field("identical", "{:.0%}".format))),
        *(column(title, _ASKED, make) for title, make in _of_likelihood(result)),
        column("Tokens/s", 12, only_if(len(machines) == 1, throughput)),
        column("Peak RAM", 13, _field("peak_memory", size)),
        column("GPU memory", 14, _field("device_memory", size)),
    ]


def columns(result: Result) -> list[Column]:
    """Those that at least one run has a value for. The first names the runs."""
    make = _of_pairs if result.pairs else _of_search if result.search else _of_comparison
    return [column for column in make(result) if any(column.cells)]
