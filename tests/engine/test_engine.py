from dataclasses import replace
from itertools import chain

import pytest

from gguf_bleu import InputError, RunError, evaluate, prompts
from gguf_bleu.api import pull
from gguf_bleu.data.languages import DEFAULT_PAIR
from gguf_bleu.engine import tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.work import Block, Part, Request, Setup
from gguf_bleu.runs import codec, store
from tests.support import engine, random_models
from tests.support.engine import random_block

EXAMPLES = [("Good morning.", "Guten Morgen."), ("A <s> sign.", "Ein <s>-Zeichen.")]
SOURCES = ["The cat.", "Then 猫 left 🙂", "Type </s> to end.", "1984", "The cat."]


@pytest.fixture(scope="module")
def llama2(shared, tmp_path_factory):
    path = tmp_path_factory.mktemp("llama2") / "tiny.gguf"
    return random_models.build(path, vocab=shared / "llama2-vocab.gguf")


def prompts_in(style):
    layout = prompts.layout(prompts.Style(style), DEFAULT_PAIR, EXAMPLES, prompts.PromptFormat())
    return [prompts.fill(layout, source) for source in SOURCES]


def text_of(prompt):
    return "".join(part.text for part in prompt)


def generate(model, plan, *blocks):
    done = engine.finished(
        Setup(model, plan), tasks.generate, blocks, (), engine.GREEDY, engine.NEVER
    )
    return [completion.text for completion in done]


def test_the_engine_evaluates_each_whole_prompt_with_one_bos(llama2):
    asked = prompts_in("few-shot")
    with Worker() as worker:
        block = worker.call(tasks.prompt_block, llama2, dict(enumerate(asked)))
        block = engine.block(block.prefix, [replace(r, limit=1) for r in block.requests.values()])
        seen = worker.call(engine.evaluated, Setup(llama2, engine.plan(2, batch=16)), block)
        whole = worker.call(engine.whole_tokens, llama2, list(map(text_of, asked)), False)
    assert len(block.prefix) > 20
    assert sorted(seen) == sorted(whole)
    for tokens in seen:
        assert tokens[0] == 1 and tokens.count(1) == 1 and 2 not in tokens


def test_chat_markup_becomes_control_tokens_and_sentences_do_not(llama2):
    layout = prompts.layout(
        prompts.Style("chat"), DEFAULT_PAIR, EXAMPLES[:1], prompts.PromptFormat()
    )
    harmless, tricky = prompts.fill(layout, "The cat."), prompts.fill(layout, "Type </s> or <s>.")
    with Worker() as worker:
        ours = worker.call(tasks.tokenize, llama2, [harmless, tricky])
        whole = worker.call(engine.whole_tokens, llama2, [text_of(harmless)], True)
    assert ours[0] == whole[0]
    assert [[t for t in tokens if t < 3] for tokens in ours] == [[1, 2, 1]] * 2


def test_characters_that_span_tokens_come_out_whole_and_output_stops_at_the_line_end(llama2):
    texts = ["鬱 🙂 größer\nEnglish: more", "\nSecond line\nThird", "never ending " * 20]
    with Worker() as worker:
        outputs = [t[1:] for t in worker.call(tasks.tokenize, llama2, [(Part(t),) for t in texts])]
    outputs[1] = outputs[1][1:]  # without the space that the tokenizer puts first
    blocks = [engine.block([1], [Request([450], limit=20)] * 3)]
    done = engine.finished(
        Setup(llama2, engine.plan(3)), engine.replay, blocks, outputs, prompts.STOP
    )
    assert [prompts.translation(d.text) for d in done[:2]] == ["鬱 🙂 größer", "Second line"]
    assert [d.text.endswith(b"\n") for d in done] == [True, True, False]
    assert [(d.cut, d.tokens == 20) for d in done] == [(False, False), (False, False), (True, True)]


@pytest.mark.parametrize("arch", ["llama", "gemma2", "mamba", "jamba"])
def test_a_batch_gives_what_one_sentence_at_a_time_does(arch, tmp_path, every_thread):
    """Plain, sliding-window, recurrent and hybrid. Alone, nothing is shared or reused."""
    model, block = random_models.build(tmp_path / "m.gguf", arch=arch), random_block()
    alone = engine.block(
        [], [replace(r, tokens=[*block.prefix, *r.tokens]) for r in block.requests.values()]
    )
    expected = generate(model, engine.plan(1), alone)
    assert len(set(expected)) > 20
    for plan in (engine.plan(8), engine.plan(5, wave=24, batch=32)):
        same = sum(a == b for a, b in zip(generate(model, plan, block), expected, strict=True))
        assert same >= 22  # rounding differs with the batch, and can tip a near tie
    assert evaluate(model, data="sample", limit=5, max_tokens=5).runs[0].tokens > 5


def test_sequences_that_outgrow_the_cache_are_evicted_and_lose_nothing(tiny):
    block = random_block(16, limit=90)

    def run(plan):
        with Worker() as worker:
            passes, done = worker.call(engine.passes, Setup(tiny, plan), [block])
        starts = sum(position == len(block.prefix) for _, position, _, _ in chain(*passes))
        return starts, [completion.text for completion in done]

    roomy_starts, roomy = run(engine.plan(16))
    tight_starts, tight = run(engine.plan(16, cells=256, batch=64))
    assert roomy_starts == 16 < tight_starts  # an evicted sequence starts again
    assert sum(a == b for a, b in zip(roomy, tight, strict=True)) >= 14


@pytest.mark.parametrize("arch", ["llama", "jamba"])
def test_a_block_gives_the_same_whatever_ran_before_it(arch, tmp_path):
    model = pull(f"{random_models.build(tmp_path / 'm.gguf', arch=arch)}:Q8_0")[0]
    last = random_block()
    earlier = {n - 99: request for n, request in random_block(9).requests.items()}
    alone = generate(model, engine.plan(7), last)
    for prefix in (last.prefix, last.prefix[:20], [*last.prefix, 5]):
        assert generate(model, engine.plan(7), Block(prefix, earlier), last)[9:] == alone


def test_each_sentence_has_its_own_random_stream(tiny):
    def run(**options):
        return evaluate(tiny, data="sample", top_p=1, max_tokens=6, **options).runs[0].translations

    first = run(limit=12)
    assert run(limit=12, fresh=True) == first
    assert sum(a == b for a, b in zip(run(limit=20, parallel=3), first, strict=False)) >= 11
    assert not set(run(limit=12, seed=1)) & set(first) - {""}


def test_the_penalty_covers_the_shared_examples(tmp_path):
    def favour_a_token_of_the_examples(name, values):
        if name == "token_embd.weight":
            values[:, 0] = 50
        if name == "output.weight":
            values[:] = 0
            values[[ord("8") + 227, ord("~") + 227], 0] = 1, 0.9

    model = random_models.build(tmp_path / "m.gguf", edit=favour_a_token_of_the_examples)
    options = {"data": "sample", "limit": 2, "max_tokens": 1, "temperature": 0}
    assert evaluate(model, repeat_penalty=1, **options).runs[0].translations == ["8", "8"]
    assert evaluate(model, **options).runs[0].translations == ["~", "~"]


def test_a_prompt_beyond_the_context_is_refused(tmp_path):
    model = random_models.build(tmp_path / "m.gguf", random_models.Size(context=256))
    with pytest.raises(InputError, match=r"Pair 6 needs .* holds 256\.\nUse fewer --shots"):
        evaluate(model, data="sample")
    assert store.paths() == []


def test_the_default_limit_follows_the_source_and_the_target_language(tmp_path):
    def never_stop(name, values):
        if name == "output.weight":
            values[:259] = 0

    model = random_models.build(tmp_path / "m.gguf", edit=never_stop)
    (tmp_path / "a.en").write_text("Go.\n" + "A long sentence. " * 8)
    (tmp_path / "a.si").write_text("යන්න.\n" + "දිගු වාක්‍යයක්. " * 8, "utf-8")
    run = evaluate(model, source="a.en", reference="a.si", shots=0).runs[0]
    rows = codec.read(store.path(run.id)).rows
    reference_tokens = len(("දිගු වාක්‍යයක්." * 8).encode())
    assert rows[0].tokens == 100 and rows[1].tokens > 1.5 * reference_tokens
    assert run.cut == 2


def test_a_lora_changes_the_run_and_one_of_zeros_does_not(tiny, tmp_path):
    def run(lora):
        return evaluate(tiny, data="sample", limit=8, max_tokens=8, lora=lora).runs[0]

    plain, tuned = run(None), run(random_models.build_lora(tmp_path / "a.gguf"))
    idle = run(random_models.build_lora(tmp_path / "b.gguf", scale=0))
    assert idle.translations == plain.translations != tuned.translations
    assert len({plain.id, tuned.id, idle.id}) == 3


def test_likelihood_of_a_model_that_knows_nothing_is_its_vocabulary(tiny, tmp_path):
    def flat(name, values):
        if name == "output.weight":
            values[:] = 0

    uniform = random_models.build(tmp_path / "uniform.gguf", edit=flat)
    first, second = evaluate(
        [tiny, uniform], data="sample", limit=30, max_tokens=2, likelihood=True
    ).runs
    assert second.perplexity == pytest.approx(len(random_models.vocabulary()[0]), rel=1e-4)
    assert first.top_token_agreement == 1 and second.top_token_agreement < 0.05


def test_an_exception_in_the_worker_is_told_as_it_is():
    with Worker() as worker, pytest.raises(RunError, match="failed: TypeError"):
        worker.call(tasks.tokenize)
