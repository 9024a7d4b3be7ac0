"""Real models against what transformers gives."""

import pytest

from gguf_bleu import evaluate
from gguf_bleu.api import pull
from gguf_bleu.weights import model
from tests.support import checkpoints, commands, engine
from tests.support.examples import SMOL, T5


def matching(lines, path):
    expected = path.read_text("utf-8").split("\n")[: len(lines)]
    return sum(a == b for a, b in zip(lines, expected, strict=True))


def test_smollm2_gives_the_lines_of_transformers(shared, real, tmp_path):
    options = ["--data", shared / "wmt20_mlqe_task1", "--limit", 40, "--temperature", 0]
    options += ["--threads", 1]
    commands.run("eval", SMOL, *options, "--output", "out.txt", "--models-dir", real(SMOL))
    lines = (tmp_path / "out.txt").read_text("utf-8").split("\n")[:-1]
    assert matching(lines, shared / "transformers-outputs/smollm2-135m-instruct.de") >= 38


def test_t5_gives_the_lines_of_transformers_and_loses_quality_at_two_bits(shared, real):
    options = {"data": shared / "wmt20_mlqe_task1", "limit": 48, "preset": "greedy", "threads": 1}
    result = evaluate(T5, quants="Q2_K,F16", models_dir=real(T5), **options)
    full, two = result.runs
    assert matching(full.translations, shared / "transformers-outputs/t5-small.de") >= 46
    assert result.verdict.findings[0].outcome == "beyond" and two.bits < 4.5


def test_t5_probabilities_are_those_of_transformers(real, recorded):
    made = model.inspect(pull(T5, models_dir=real(T5))[0])
    nll = engine.nll(made, checkpoints.TOKENS[:24], checkpoints.TOKENS[24:])
    assert nll == pytest.approx(recorded["t5_nll"][T5], rel=0.002)


def test_the_models_own_chat_template_is_used(real):
    result = evaluate(
        SMOL, data="sample", prompt="chat", shots=1, dry_run=True, models_dir=real(SMOL)
    )
    assert result.previews[0].prompt.endswith(
        "<|im_start|>assistant\nDie Bibliothek schließt an Wochentagen um acht Uhr.<|im_end|>\n"
        "<|im_start|>user\nTranslate this from English to German. Reply with the translation only."
        "\n\nAfter the storm, several roads in the valley remained closed.<|im_end|>\n"
        "<|im_start|>assistant\n"
    )
