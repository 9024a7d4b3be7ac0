"""A result on the screen. What it can do without is left out if it would not fit 24 rows."""

from collections.abc import Iterator, Sequence

from rich.console import Console

from gguf_bleu.cli.output import fact_lines, table_lines, text_lines
from gguf_bleu.report import table, wording
from gguf_bleu.report.table import Column
from gguf_bleu.results.result import Result, SearchEnd
from gguf_bleu.text import listed, printable

_ROWS = 23  # and one for the prompt


def _tables(result: Result, is_brief: bool) -> list[str]:
    """What matters most comes first. Columns that the width cannot hold follow in another table."""
    names, *left = table.columns(result)
    lines: list[str] = []
    while left and not (is_brief and lines and all(column.is_extra for column in left)):
        room = Console().width - names.width
        fitting: list[Column] = []
        for column in sorted(left, key=lambda column: column.rank):
            if (room := room - column.width - table.GAP) < 0 and fitting:
                break
            fitting.append(column)
        shown = [names, *(column for column in left if column in fitting)]
        rows = list(zip(*(column.cells for column in shown), strict=True))
        titles = [column.title for column in shown]
        lines += [*table_lines(titles, rows, numeric=True, bold=table.chosen_row(result)), ""]
        left = [column for column in left if column not in fitting]
    return lines


def _remarks(result: Result) -> list[str]:
    failures = [f"{failure.label} failed: {failure.error}" for failure in result.failures]
    return [line for remark in [*failures, *result.notes] for line in text_lines(remark, "yellow")]


def _answer(result: Result) -> list[str]:
    numbered = enumerate(wording.answer(result))
    return [line for n, text in numbered for line in text_lines(text, "" if n else "bold")]


def _details(result: Result) -> str | None:
    shown = result.answer or result.by_pair[0].runs[0]
    return f"gguf-bleu runs show {shown.id[:6]}" if shown.model else None


def _of_search(result: Result, end: SearchEnd, is_brief: bool) -> list[str]:
    """It ends in what to do. Commands and paths are not wrapped, so that they can be copied."""
    lines = _tables(result, is_brief) if result.by_pair else []
    lines += [*_remarks(result), *_answer(result), ""]
    use = wording.use_command(result.by_pair[0], result) if result.by_pair else None
    pointers = {"File": end.file, "Get it": end.pull, "Run it": use, "Go on": end.command}
    if result.by_pair:
        lines += text_lines(f"Tested on {wording.sentences(result)}.", "dim")
        pointers = {"Details": _details(result)} | pointers
    return lines + [printable(f"{name + ':':<9}{text}") for name, text in pointers.items() if text]


def _facts(result: Result, is_brief: bool) -> Sequence[tuple[str, str]]:
    """Those without which its figures would mislead. `runs show` has the rest."""
    is_legend_needed = result.pairs or not is_brief
    unwrapped = sum(run.unwrapped or 0 for run in result.runs)
    facts = [
        ("Broken", None if is_brief else wording.broken(result)),
        ("Table", wording.legend(result) if is_legend_needed else None),
        *wording.published(result),
        ("Test set", wording.sentences(result)),
        ("References", None if result.test_set.kind == "unknown" else wording.references(result)),
        ("Unwrapped", f"{unwrapped:,} taken out of other text" if unwrapped else None),
        ("Back end", listed(dict.fromkeys(run.backend or "" for run in result.by_pair[0].runs))),
        ("Details", _details(result)),
    ]
    if not _details(result):
        facts += [(result.titles[name], s.signature) for name, s in result.runs[0].scores.items()]
    return [(name, text) for name, text in facts if text]


def _of_comparison(result: Result, has_all_columns: bool, has_all_facts: bool) -> list[str]:
    facts = fact_lines(_facts(result, not has_all_facts))
    return [*_tables(result, not has_all_columns), *facts, "", *_remarks(result), *_answer(result)]


def _of_previews(result: Result) -> list[str]:
    lines = []
    for preview in result.previews:
        lines += text_lines(f"{preview.label}\nPlan: {preview.plan}", "bold")
        lines.append(
            printable(
                f"\n{preview.prompt or 'The prompt depends on the model, which is not here yet.'}\n"
            )
        )
    return lines + _remarks(result)


def _forms(result: Result) -> Iterator[list[str]]:
    """From the fullest to the briefest."""
    if result.search:
        yield _of_search(result, result.search, is_brief=False)
        yield _of_search(result, result.search, is_brief=True)
    else:
        yield _of_comparison(result, has_all_columns=True, has_all_facts=True)
        yield _of_comparison(result, has_all_columns=False, has_all_facts=True)
        yield _of_comparison(result, has_all_columns=False, has_all_facts=False)


def lines(result: Result) -> list[str]:
    if not (result.search or result.by_pair):
        return _of_previews(result)
    for form in _forms(result):
        if len(form) <= _ROWS:
            break
    return form


def in_full(result: Result) -> list[str]:
    """Of one run."""
    facts = fact_lines([*wording.facts(result), ("Id", result.runs[0].id)])
    return [*_answer(result), "", *_tables(result, False), *_remarks(result), *facts]
