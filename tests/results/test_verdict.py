"""The verdict, in every command: its bounds, its evidence and its words."""

import json
import math
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gguf_bleu import compare, evaluate, score
from gguf_bleu.data.files import DataFile
from gguf_bleu.data.testset import TestSet
from gguf_bleu.report.phrases import brief_change
from gguf_bleu.report.verdict import worded
from gguf_bleu.results import diagnosis
from gguf_bleu.results.result import Result, Scored
from gguf_bleu.results.verdict import Procedure, RankedRun, Ranking, decide
from gguf_bleu.scoring import sequential, verdict
from gguf_bleu.scoring.assessment import Score
from gguf_bleu.scoring.verdict import Finding
from tests.support.systems import even, losses

Z = NormalDist().inv_cdf(0.95)


@pytest.mark.parametrize("ruined, count", [(0, 100), (0, 995), (1, 200), (5, 995), (30, 2000)])
def test_rare_failures_get_the_exact_binomial_bound(ruined, count):
    share = losses([100] * ruined + [0] * (count - ruined)).at_most(Z) / 100
    as_few = sum(
        math.comb(count, k) * share**k * (1 - share) ** (count - k) for k in range(ruined + 1)
    )
    assert as_few == pytest.approx(0.05, abs=0.006)


def test_an_even_loss_gets_nearly_the_normal_bound():
    found, error = even(0.5, 20_000), 7 / math.sqrt(20_000)
    assert found.at_most(Z) == pytest.approx(0.5 + Z * error, abs=0.01)
    assert found.at_least(Z) == pytest.approx(0.5 - Z * error, abs=0.01)


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=40), st.floats(1, 4))
def test_bounds_enclose_the_loss_and_widen_with_certainty(values, z):
    found = losses(values)
    assert found.at_least(z) <= found.loss <= found.at_most(z) <= found.at_most(z + 0.5) + 1e-6


@given(st.integers(1, 50_000))
def test_looks_rise_along_block_edges_to_the_end(count):
    schedule = sequential.Schedule(count, count).counts
    assert schedule[-1] == count and list(schedule) == sorted(set(schedule)) and len(schedule) < 22
    assert all(n % 200 == 0 for n in schedule[:-1])


def test_all_looks_together_take_no_more_than_their_risk():
    planned = sequential.Schedule(2000, 2000)
    sums = np.random.default_rng(5).standard_normal((40_000, 10)).cumsum(axis=1)
    passed = [
        sums[:, n // 200 - 1] / math.sqrt(n / 200) > planned.threshold(n, 0.05)
        for n in planned.counts
    ]
    assert np.any(passed, axis=0).mean() == pytest.approx(0.05, abs=0.004)


@pytest.mark.parametrize("total", [150, 450, 2000, 60_000])
def test_raising_the_limit_any_number_of_times_keeps_the_risk_under_5_percent(total):
    limits = np.unique(
        [*np.geomspace(10, total, 300).astype(int), *sequential.Schedule(total, total).counts]
    )
    steps = np.random.default_rng(5).standard_normal((30_000, len(limits)))
    scores = (steps * np.sqrt(np.diff(limits, prepend=0))).cumsum(axis=1) / np.sqrt(limits)
    thresholds = [sequential.Schedule(total, n).threshold(n, verdict.RISK) for n in limits.tolist()]
    assert 0.035 < (scores > thresholds).any(axis=1).mean() < 0.046


def test_a_level_that_is_shown_hands_its_risk_to_the_next_smaller():
    def outcomes(larger_loss):
        levels = [(9, even(larger_loss, deviation=1), 0.99), (4, even(0.3), 0.01)]
        candidates = [
            verdict.CandidateEvidence("", size, [verdict.Evidence(loss)], share)
            for size, loss, share in levels
        ]
        return [judged.worst.outcome for judged in verdict.judge(candidates, 1)]

    assert (outcomes(0), outcomes(5)) == (["within", "within"], ["beyond", "undecided"])


def said(*levels, available=0):
    """Each level is its saving, outcome, loss, at most, at least and the sentences that it needs."""
    rivals = [
        RankedRun(Scored(f"L{n}", f"L{n}", []), Finding(f"L{n}", *figures), saving)
        for n, (saving, *figures) in enumerate(levels, 1)
    ]
    ranking = Ranking(Scored("F16", "F16", []), rivals, 1, "BLEU")
    decided = decide(ranking, None, Procedure(available=available))
    return worded(Result(TestSet([], []), verdict=decided)).verdict


@pytest.mark.parametrize(
    "loss, at_most, words",
    [
        (0.3, 0.8, "loses 0.3, at most 0.8"),
        (-0.5, 0.2, "gains 0.5, loses at most 0.2"),
        (-0.5, -0.2, "gains 0.5, at least 0.2"),
    ],
)
def test_a_negative_loss_is_called_a_gain(loss, at_most, words):
    assert brief_change(loss, at_most, 1) == words


def test_the_verdict_names_the_smallest_level_shown_and_the_way_to_settle_a_likely_one():
    levels = [(0.4, "within", -0.1, 0.3, -1), (0.6, "within", 0.3, 0.71, -1)]
    levels += [(0.7, "undecided", 0.6, 1.4, 0.1, 4100), (0.8, "beyond", 6.4, 9, 4)]
    found = said(*levels)
    assert (found.recommended, found.likely) == ("L2", "L3")
    assert found.lines == [
        "Use L2: 60% smaller than F16. It loses 0.3 BLEU, and at most 0.8 (95% sure).",
        "L3 is clearly worse, though perhaps within the margin: it loses 0.6 BLEU, and at most 1.4.",
        "L4 loses about 6.4 BLEU, more than the 1 that you allow.",
        "To settle L3, use a test set of about 4,100 sentences, or accept its bound with --margin 1.4.",
    ]
    assert said(*levels, available=5000).lines[-1] == "To settle L3, raise --limit to about 4,100."


def test_a_loss_that_may_be_chance_asks_for_more_sentences():
    assert said((0.7, "undecided", 1.1, 8, -5)).lines[1:] == [
        "L1 loses about 1.1 BLEU, probably more than the 1 that you allow.",
        "To be surer, score more sentences.",
    ]


def test_no_impossible_number_of_sentences_is_asked_for():
    lines = said((0.7, "undecided", 0.95, 1.6, -0.2, 380_000)).lines
    assert lines[0].startswith("Stay with F16 for now") and "380,000" not in " ".join(lines)
    assert lines[-1].endswith("keep F16, or accept its bound with --margin 1.6.")


@pytest.mark.parametrize(
    "finding, step",
    [
        (("within", -2, -1.15, -3), "Take L1."),
        (("within", 0.1, 0.6, -1), "Take whichever costs least of F16, L1."),
        (("undecided", 1.5, 3, -1), "Keep F16."),
    ],
)
def test_files_of_translations_get_a_next_step_too(finding, step):
    found = said((None, *finding))
    assert found.lines[-1] == step and found.recommended is None


@pytest.fixture
def llama(shared):
    return [
        DataFile(shared / name).lines for name in ("llama2-outputs/llama2-70b.de", "mlqe/scored.de")
    ]


def test_identical_outputs_prove_little_until_a_rare_failure_would_have_shown(llama):
    def finding(count):
        lines, references = (column[:count] for column in llama)
        return score([lines, lines], reference=references).verdict.findings[0]

    few, many = finding(100), finding(995)
    assert (few.outcome, many.outcome, few.loss) == ("undecided", "within", 0)
    assert few.at_most > 3 > 0.6 > many.at_most and 300 < few.sentences_needed < 995
    assert finding(few.sentences_needed + 50).outcome == "within"
    assert finding(1).at_most == pytest.approx(
        score(llama[0][:1], reference=llama[1][:1]).runs[0].bleu.score
    )


def test_repeats_add_no_certainty(llama):
    def at_most(times):
        lines, references = (column[:60] * times for column in llama)
        return (
            score([lines, [*lines[:59], ""] * times], reference=references)
            .verdict.findings[0]
            .at_most
        )

    assert at_most(20) == pytest.approx(at_most(1), rel=0.15)


def test_groups_are_documents_and_a_repeat_stays_with_its_original():
    test_set = TestSet(list("abcade"), [list("ABCADE")], ["x", "x", "y", "y", "", ""])
    assert test_set.groups == [0, 0, 1, 0, 2, 3] and test_set.distinct == 5
    assert TestSet(list("ab"), [list("AB")], ["x", "x"]).groups == [0, 1]


@pytest.mark.parametrize("layout", ["tsv", "jsonl", "sgml"])
def test_sentences_of_one_document_are_not_independent(llama, layout):
    lines, references = (column[:400] for column in llama)
    spoilt = ["Nein." if n < 20 else line for n, line in enumerate(lines)]

    def result(document):
        rows = [
            {"doc_id": document(n), "en": f"{n}.", "de": text} for n, text in enumerate(references)
        ]
        if layout == "sgml":
            segments = (
                f'<doc docid="{r["doc_id"]}"><seg id="{r["en"]}">{r["de"]}</seg></doc>'
                for r in rows
            )
            Path("a.sgm").write_text(f"<refset>{''.join(segments)}</refset>", "utf-8")
            return score([lines, spoilt], reference="a.sgm")
        table = ["doc_id\ten\tde", *("\t".join(row.values()) for row in rows)]
        Path(f"a.{layout}").write_text(
            "\n".join(table if layout == "tsv" else map(json.dumps, rows)), "utf-8"
        )
        return score([lines, spoilt], data=f"a.{layout}", shots=0)

    apart, together = result(str), result(lambda n: f"d{n // 20}")
    first, second = (found.verdict.findings[0] for found in (apart, together))
    assert first.loss == pytest.approx(second.loss) and second.at_most > first.at_most + 1
    assert first.at_least > 0 > second.at_least
    assert apart.comparisons[0].p < 0.001 < 0.5 < together.comparisons[0].p
    assert "only 20 documents" in " ".join(together.notes)


def test_a_stored_run_keeps_its_documents(tiny):
    Path("a.csv").write_text("document,en,de\nx,a,b\nx,c,d\ny,e,f\ny,g,h\n")
    run = evaluate(tiny, data="a.csv", shots=1, max_tokens=1).runs[0]
    assert compare(run.id).test_set.documents == ["x", "y", "y"]


ENGLISH = [
    f"The {n} boats that were waiting in the harbour left early this morning with their nets."
    for n in "ABCDEF"
]
ENGLISH += ["We would like to thank everybody who helped us during the difficult winter months."]
GERMAN = ["Die Boote, die im Hafen warteten, liefen heute früh mit ihren Netzen aus."] * 7
FRENCH = [
    f"Les bateaux qui attendaient dans le port sont partis tôt ce matin avec {x}."
    for x in ("leurs filets", "tous les marins", "une grande voile")
]


@pytest.mark.parametrize(
    "translations, bleu, cause",
    [
        ([""] * 7, 0, "are empty, so the prompt is probably wrong. Try --prompt chat."),
        (["<think>"] * 7, 0, "think tags, so the prompt"),
        (ENGLISH, 30, "copies the source, so the prompt"),
        (["und so weiter " * 20] * 7, 1, "run on, so the prompt"),
        ([line.replace("The", "Those") for line in ENGLISH], 6, "answers in English"),
        (FRENCH, 7, "is in French, so it probably lacks the pair en-de"),
        (GERMAN, 3, "The model is probably too weak"),
        (GERMAN, 7, None),
    ],
)
def test_a_baseline_that_cannot_translate_is_told_with_its_likely_cause(translations, bleu, cause):
    run = Scored("", "", translations, scores={"bleu": Score(bleu, (0, 0), "")}, prompt="few-shot")
    found = diagnosis.cause(run, TestSet(ENGLISH, [GERMAN], pair="en-de", name="", kind="human"))
    assert found is None if cause is None else cause in found


@pytest.mark.parametrize(
    "translations, check, cause",
    [
        (FRENCH, None, "is in French"),
        (GERMAN, "loop", "Most of its outputs loop, run on or stay untranslated"),
        (GERMAN, "number", None),
    ],
)
def test_without_references_the_checks_and_the_language_tell(translations, check, cause):
    run = Scored("", "", translations, failed=dict.fromkeys(range(7), (check,)), prompt="chat")
    found = diagnosis.cause(run, TestSet.lacking_references(ENGLISH, "", "en-de"))
    assert found is None if cause is None else cause in found


def test_nothing_is_recommended_against_a_copy_of_the_source_or_with_a_margin_beyond_the_score(
    shared, llama
):
    sources = DataFile(shared / "mlqe/scored.en").lines
    copied = score([sources, sources], source=sources, reference=llama[1]).verdict
    assert (
        copied.lines[0].startswith("No recommendation") and "copies the source" in copied.lines[1]
    )
    lenient = score([llama[0], [""] * 995], reference=llama[1], margin=50).verdict
    assert lenient.lines[-1] == "Even empty output would pass. Lower --margin."
