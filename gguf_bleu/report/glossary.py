"""What a newcomer needs to know to read a page. Only the terms that it uses are explained."""

from gguf_bleu.report.loss_chart import outcome_word
from gguf_bleu.report.phrases import figure
from gguf_bleu.results.result import Result
from gguf_bleu.weights import levels

_METRICS = {
    "bleu": "How many of a translation's words and phrases are in a reference translation, "
    "from 0 to 100. Higher is better. Even good human translations stay far below 100.",
    "chrf++": "How much of a translation's spelling and wording is in a reference translation, "
    "from 0 to 100. Higher is better.",
    "comet": "A neural model's estimate of how people would rate a translation, from about 0 to 1. "
    "Higher is better.",
}
_OUTCOMES = {
    "within": "Even the most that it could lose is less than the margin.",
    "undecided": "There are too few sentences to tell whether it loses less than the margin.",
    "clearly worse": "It does lose something, but there are too few sentences to tell whether that "
    "is less than the margin.",
    "breaks more": "It has clearly more broken outputs than the baseline, whatever its score.",
    "too much": "Even the least that it could lose is more than the margin.",
}
_SAMPLED = (
    "The text has no references, so the model drew a translation of each sentence at random to stand "
    "in for one. These are no model answers. They only show how much a smaller file loses."
)
_COLUMNS = {
    "KL": "How far the model's choice of each next word drifts from the baseline's. 0 is not at all.",
    "Perplexity": "How surprised the model is by the references. Lower is better.",
    "Top token": "How often the model's first choice of a word is the baseline's.",
    "p": "How often chance alone would give a difference this large.",
    "TER": "The share of words that would have to be edited. Lower is better.",
    "Real references": "The loss on only those sentences that have a real reference, and their number.",
    "Bits": "For each weight in the file, on average.",
    "Same": "The share of translations that equal the baseline's.",
    "Tokens/s": "With many sentences at once, which is faster than a chat. It is left out where "
    "other programs kept the machine busy.",
}


def _levels(result: Result) -> str | None:
    baseline = result.by_pair[0].runs[0]
    if not baseline.quant:
        return None
    if baseline.quant in levels.UNQUANTIZED:
        bits = round(levels.bits(baseline.quant))
        original = (
            f"{baseline.quant} is the model at full precision, with {bits} bits for each weight. "
        )
    else:
        original = ""
    return (
        f"{original}A quantized level keeps fewer bits, about as many as the digit after its Q. "
        "That makes the file smaller, and can cost quality."
    )


def _margin(result: Result, margin: float) -> str:
    """Whether that is much shows against this very test."""
    pair, unit = result.by_pair[0], result.titles[result.metric]
    score, where = pair.runs[0].scores[result.metric], ""
    text = f"The loss that was accepted: {margin:g} {unit}."
    if score.score <= margin or not pair.shows_scores:
        return text
    if result.pairs:
        where = f" in {pair.test_set.pair}"
    spread = figure((score.ci[1] - score.ci[0]) / 2, margin)
    return (
        f"{text} That is {margin / score.score:.1%} of the baseline's score{where}. For scale, other "
        f"sentences of the same kind would move that score by up to {spread}."
    )


def _outcomes(result: Result) -> list[tuple[str, str]]:
    verdicts = (pair.verdict for pair in result.by_pair if pair.verdict)
    findings = (
        found for verdict in verdicts if verdict.has_sound_baseline for found in verdict.findings
    )
    used = set(map(outcome_word, findings))
    return [(word.capitalize(), text) for word, text in _OUTCOMES.items() if word in used]


def main_terms(result: Result) -> list[tuple[str, str]]:
    meaning = _METRICS.get(result.metric, "A score by a function of the user's. Higher is better.")
    terms = [(result.titles[result.metric], meaning), ("Level", _levels(result))]
    if result.verdict and result.verdict.findings:
        baseline = result.by_pair[0].runs[0].label
        terms += [
            (
                "Loss",
                f"How much lower a score is than that of the baseline, {baseline}, on the same "
                "sentences. “At most” is how large it could really be, 95% sure.",
            ),
            ("Margin", _margin(result, result.verdict.margin)),
            *_outcomes(result),
        ]
    if not result.shows_scores:
        terms.append(("Sampled reference", _SAMPLED))
    if result.sentence_metric != result.metric:
        use = "It scores single sentences here, which BLEU is too coarse for."
        terms.append((result.titles[result.sentence_metric], f"{_METRICS['chrf++']} {use}"))
    if any(run.broken for pair in result.by_pair for run in pair.runs):
        faults = "is empty, cut off, loops or is in the wrong language"
        terms.append(
            ("Broken", f"An output that {faults}, or loses a number, placeholder, tag or URL.")
        )
    return [(name, text) for name, text in terms if text]


def column_terms(titles: list[str]) -> list[tuple[str, str]]:
    return [
        (name, text)
        for name, text in _COLUMNS.items()
        if any(title == name or (name == "KL" and title.startswith("KL ")) for title in titles)
    ]
