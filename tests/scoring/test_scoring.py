from dataclasses import replace

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from gguf_bleu import InputError, score
from gguf_bleu.data.files import DataFile
from gguf_bleu.data.languages import Language
from gguf_bleu.data.testset import TestSet
from gguf_bleu.report import table
from gguf_bleu.results.evidence import reading
from gguf_bleu.results.result import Scored
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.scoring import sacre, significance, tokenizers
from gguf_bleu.scoring.metrics import Metric
from gguf_bleu.settings import ScoringSettings
from tests.support.systems import summarized

LLAMAS = {
    "llama2-70b.de": (34.1957, 60.9800),
    "llama2-7b.de": (27.3922, 54.8891),
    "llama2-13b.de": (31.6938, 58.5997),
    "llama-2-13b-chat-german.de": (33.8974, 60.0890),
}


def test_the_known_figures_and_conclusions(shared):
    result = score(
        [shared / "llama2-outputs" / n for n in LLAMAS], reference=shared / "mlqe/scored.de"
    )
    found = {r.label: tuple(round(s.score, 4) for s in r.scores.values()) for r in result.runs}
    assert found == LLAMAS
    assert result.against_baseline(result.runs[2]).p < 0.001
    assert result.against_baseline(result.runs[3]).p == pytest.approx(0.62, abs=0.03)
    assert [finding.outcome for finding in result.verdict.findings] == [
        "beyond",
        "beyond",
        "undecided",
    ]


def test_two_references_and_chinese_without_being_told(shared):
    folder = shared / "wmt24"
    german = score(
        folder / "Llama3-70B.de", reference=[folder / "refA.de", folder / "refB.de"]
    ).runs[0]
    chinese = score(folder / "Llama3-70B.zh", reference=folder / "refA.zh").runs[0]
    assert (round(german.bleu.score, 4), round(chinese.bleu.score, 4)) == (41.3532, 37.6594)
    assert "nrefs:2" in german.bleu.signature and "tok:zh" in chinese.bleu.signature


def test_data_holds_out_the_examples_as_eval_does(shared):
    hypotheses, data = shared / "llama2-outputs/llama2-7b.de", shared / "mlqe/test20.ende.tsv"
    assert round(score(hypotheses, data=data).runs[0].bleu.score, 4) == 27.3922
    with pytest.raises(InputError, match=r"has 995 lines, and test20.ende.tsv has 1,000"):
        score(hypotheses, data=data, shots=0)


@pytest.fixture
def swapped(shared):
    """Two real systems' statistics, with their lines swapped at random: truly equal systems."""
    bleu = sacre.bleu("13a", 1)
    systems = [DataFile(shared / "llama2-outputs" / name).lines for name in list(LLAMAS)[:2]]
    a, b = bleu.statistics(TestSet([], [DataFile(shared / "mlqe/scored.de").lines]), systems)
    return bleu, a, b, np.random.default_rng(1)


def test_false_alarms_stay_near_five_percent(swapped):
    bleu, a, b, rng = swapped
    swaps = rng.random((600, len(a), 1)) < 0.5
    pairs = [((bleu.scores, np.where(swap, a, b)), np.where(swap, b, a)) for swap in swaps]
    assert 0.03 <= np.mean(np.array(significance.p_values(pairs, 1000)) < 0.05) <= 0.07


@pytest.mark.parametrize("swap_share", [0.5, 0])
def test_intervals_cover_near_95_percent(swapped, swap_share):
    """Test sets are drawn from the 995 sentences, whose own difference is then the truth."""
    bleu, a, b, rng = swapped
    truth = 0 if swap_share else bleu.score(a) - bleu.score(b)
    series = []
    for _ in range(500):
        rows, swap = rng.integers(0, len(a), 200), rng.random((200, 1)) < swap_share
        series += [(bleu.scores, np.where(swap, y[rows], x[rows])) for x, y in ((a, b), (b, a))]
    samples = significance.bootstrap(series, 1000)
    intervals = [
        significance.interval(x - y) for x, y in zip(samples[::2], samples[1::2], strict=True)
    ]
    assert 0.92 <= np.mean([low <= truth <= high for low, high in intervals]) <= 0.975


sentences = st.lists(st.sampled_from(["a", "b", "cd", "ab."]), max_size=7).map(" ".join)


@given(st.lists(st.tuples(sentences, sentences, sentences), min_size=1, max_size=4))
def test_the_fast_formulas_are_sacrebleus(rows):
    hypotheses, *references = map(list, zip(*rows, strict=True))
    theirs = (sacrebleu.BLEU(), sacrebleu.CHRF(word_order=2), sacrebleu.TER())
    ours = sacre.bleu("13a", 2), sacre.chrf(2), sacre.ter("13a", references)
    for metric, official in zip(ours, theirs, strict=True):
        (statistics,) = metric.statistics(TestSet([], references), [hypotheses])
        expected = pytest.approx(official.corpus_score(hypotheses, references).score)
        assert metric.score(statistics) == expected
        assert metric.scores(statistics.sum(axis=0, keepdims=True))[0] == expected
        assert metric.signature == str(official.get_signature())


def test_identical_outputs_give_no_difference_and_p_one(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).write_text("the cat sat on a mat\nit rains a lot here\n")
    (tmp_path / "r").write_text("the cat sat on the mat\nit rains a lot\n")
    for comparison in score(["a", "b"], reference="r", ter=True).comparisons:
        assert (comparison.delta, comparison.ci, comparison.p) == (0, (0, 0), 1)


def test_blank_lines_at_the_end_are_translations_only_as_far_as_references_go(tmp_path):
    (tmp_path / "r").write_text("one two three four\nfive\n\n\n")
    (tmp_path / "h").write_text("one two three four\n\n\n")
    assert score("h", reference="r").runs[0].translations == ["one two three four", ""]
    (tmp_path / "h").write_text("one two three four\n")
    with pytest.raises(InputError, match="h has 1 line, and r has 2"):
        score("h", reference="r")


@pytest.mark.parametrize(
    "code, text, expected",
    [
        ("zh-CN", "今天天气很好。", "zh"),
        ("jpn_Jpan", "東京は晴れです。", "ja-mecab"),
        ("ko", "안녕하세요 여러분", "ko-mecab"),
        ("th", "สวัสดีครับ", "char"),
        ("km", "សួស្តី", "char"),
        ("de", "„Tokio“ heißt auf Japanisch 東京.", "13a"),
    ],
)
def test_the_tokenizer_follows_the_language_or_else_the_script(code, text, expected):
    assert (
        tokenizers.for_target(Language.parse(code), [])
        == tokenizers.for_target(None, [text])
        == expected
    )


def test_the_reading_follows_the_printed_score():
    readings = [reading(bleu) for bleu in (9.9, 9.96, 34.2, 99)]
    assert readings == [
        "almost useless",
        "hard to get the gist",
        "understandable to good",
        "often above human agreement",
    ]


def test_a_blank_pair_keeps_its_place_and_a_table_is_not_taken_for_lines(tmp_path):
    for name, text in {
        "s": "a\n\nb\nc\n",
        "r": "w x y z\n\ne f g h\ni\n",
        "h": "w x y z\n\ne f g h\n\n",
    }.items():
        (tmp_path / name).write_text(text)
    assert score("h", reference="r", source="s").runs == score("h", reference="r").runs
    assert score("h", reference="r", limit=1).runs[0].bleu.score == pytest.approx(100)
    (tmp_path / "h").rename(tmp_path / "h.jsonl")
    with pytest.raises(InputError, match="is a table"):
        score("h.jsonl", reference="r")


class KeptWords(Metric):
    """The share of the source's words that the translation keeps."""

    name, title, signature = "kept", "Kept", "words"

    def statistics(self, test_set, systems):
        def row(source, text):
            return len({*source.split()} & {*text.split()}), len(source.split())

        return [
            np.array(list(map(row, test_set.sources, lines, strict=True)), float)
            for lines in systems
        ]

    def scores(self, sums):
        return 100 * sums[:, 0] / sums[:, 1]


def test_any_metric_can_decide_and_lead_the_table():
    sources = [f"Ada {n}" for n in range(400)]
    references = [f"Das ist die Ada {n}" for n in range(400)]
    test_set = TestSet(sources, [references], pair="en-de", name="names", kind="unknown")
    usual = Scoring.of(ScoringSettings(margin=5), test_set)
    scoring = replace(usual, metrics=[*usual.metrics, KeptWords()], deciding=KeptWords())
    systems = [Scored("a", "a", references, size=9), Scored("b", "b", sources, size=1)]
    result = summarized(systems, test_set, scoring)
    assert result.verdict.recommended == "b" and "BLEU" not in " ".join(result.verdict.lines)
    assert [column.title for column in table.columns(result)][2] == "Kept [95%]"
    assert summarized(systems, test_set, usual).verdict.recommended == "a"
