"""Every sentence of a result, as the data that the page's script searches and shows."""

import json
from collections.abc import Sequence
from typing import Any

from gguf_bleu.results.result import Result, Scored
from gguf_bleu.scoring.checks import CHECKS
from gguf_bleu.text import printable


def _shown(lines: Sequence[str]) -> list[str]:
    return list(map(printable, lines))


def _run(run: Scored, baseline: Scored, decimals: int) -> dict[str, Any]:
    """0 stands for the baseline's translation."""
    pairs = zip(run.translations, baseline.translations, strict=False)
    return {
        "label": printable(run.label),
        "texts": [
            printable(ours) if run is baseline or ours != theirs else 0 for ours, theirs in pairs
        ],
        "scores": [round(score, decimals) for score in run.sentence_scores],
        "faults": {
            n: {check: printable(detail) for check, detail in found.items()}
            for n, found in run.faults.items()
        },
    }


def _pair(result: Result) -> dict[str, Any]:
    test_set, runs = result.test_set, result.runs
    return {
        "name": test_set.pair,
        "sources": _shown(test_set.sources or []),
        "references": [] if test_set.kind == "none" else list(map(_shown, test_set.references)),
        "referenceTitle": "Sampled reference" if test_set.kind == "sampled" else "Reference",
        "runs": [_run(run, runs[0], result.decimals) for run in runs],
    }


def checks_failed(result: Result) -> dict[str, str]:
    """Their titles, by name."""
    runs = [run for pair in result.by_pair for run in pair.runs]
    found = {name for run in runs for name, tally in run.checks.items() if tally.count}
    return {name: check.title for name, check in CHECKS.items() if name in found}


def as_json(result: Result) -> str:
    """It has no `<`, so nothing in it can end the element that holds it."""
    data = {
        "unit": printable(result.titles[result.sentence_metric]),
        "decimals": result.decimals,
        "checks": checks_failed(result),
        "pairs": list(map(_pair, result.by_pair)),
    }
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
