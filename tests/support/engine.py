"""Tasks that look inside the engine. Like its own, they run in a worker process."""

import re
import zlib
from contextlib import ExitStack, closing, suppress
from itertools import chain

import numpy as np

from gguf_bleu.engine import tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.sampling import Sampling
from gguf_bleu.engine.work import Block, Plan, Request, Setup, StopAt

GREEDY = Sampling(0, 0, 1, 1.18)
NEVER = StopAt(b"(?!)")


def plan(parallel, **changes):
    usual = {
        "layers": {},
        "wave": parallel,
        "cells": 4096,
        "batch": 512,
        "threads": 1,
        "repack": False,
    }
    return Plan(parallel=parallel, **usual | changes)


def block(prefix, requests):
    return Block(prefix, dict(enumerate(requests)))


def finished(setup, task, *arguments):
    with Worker() as worker:
        worker.call(tasks.load, setup)
        found = [item for progress in worker.stream(task, *arguments) for item in progress.finished]
    return sorted(found, key=lambda item: item.index)


def nll(model, prompt, target):
    setup = Setup(model.files[0], plan(1), logit_scale=model.logit_scale)
    return finished(setup, tasks.measure, [block([], [Request(prompt, target=target)])], ())[0].nll


def passes(send, setup, blocks):
    """Generate. Gives each pass's tokens, as `Context.decode` takes them, and the completions."""
    from gguf_bleu.engine import native

    seen, decode = [], native.Context.decode

    def watched(context, entries, outputs=0):
        seen.append(list(entries))
        return decode(context, entries, outputs)

    native.Context.decode = watched
    tasks.load(send, setup)
    steps = tasks.generate(send, blocks, (), GREEDY, NEVER)
    done = sorted((item for step in steps for item in step.finished), key=lambda item: item.index)
    native.Context.decode = decode
    return seen, done


def evaluated(send, setup, block):
    """The tokens in each sequence's cache when its first logits are taken."""
    caches, prompts = {}, []
    for token, position, sequence, wanted in chain(*passes(send, setup, [block])[0]):
        cache = caches.setdefault(sequence, list(caches.get(setup.plan.parallel, [])))
        assert position == len(cache)
        cache.append(token)
        if wanted:
            prompts.append(caches.pop(sequence))
    return prompts


def reserved(send, path, plan):
    """Load for real. Gives the bytes that llama.cpp reserves in each place, and its log."""
    from gguf_bleu.engine import devices, library, native

    log, before = [], devices.measure()
    with library.watching(log.append):
        model = native.Model(path, plan)
    assert model.has_flash_attention  # its probe logs buffers of its own
    with library.watching(log.append), closing(model), ExitStack() as lanes:
        for _ in range(plan.lanes):
            lanes.enter_context(closing(native.Context(model, plan)))
        after = devices.measure()
    taken = {old.name: old.free - new.free for old, new in zip(before, after, strict=True)}
    on_host = re.findall(r"(?:CPU\w*|CUDA_Host) +\w+ buffer size = +([\d.]+) MiB", "".join(log))
    places = {name: taken[name] for name in plan.layers}
    return places | {"host": sum(map(float, on_host)) * 2**20}, "".join(log)


def whole_tokens(send, path, texts, special):
    """llama.cpp's own tokenization of whole texts."""
    from llama_cpp import Llama

    model = Llama(str(path), vocab_only=True, verbose=False)
    return [model.tokenize(text.encode(), add_bos=not special, special=special) for text in texts]


def replay(send, blocks, outputs, stop):
    """Run the loaded model's passes, but take the given tokens in place of sampled ones."""
    from gguf_bleu.engine import decoding

    class Replay(decoding.Generator):
        def next_tokens(self, rows, logits):
            # Draft tokens can run past an output's end.
            return [[*outputs[s.index][s.generated + ahead :], 0][0] for s, ahead in rows]

    return tasks._engine.run(Replay(tasks._engine.model, GREEDY, stop), blocks, ())


def checkpointed(send, blocks, folder, last_pass=None):
    """Generate with every checkpoint that may be made, and end abruptly after so many passes.

    Gives a digest of each pass's logits, and the completions.
    """
    from gguf_bleu.engine import checkpoints, decoding

    checkpoints._LEAST_SECONDS = checkpoints._WORK_PER_SAVE = checkpoints._SHARE_AT_RISK = 0
    save = checkpoints.Checkpoints._save
    checkpoints.Checkpoints._save = lambda self: (save(self), self._publishing.result())
    digests, completions = [], []

    class Watched(decoding.Generator):
        def consume(self, owners, logits):
            if len(digests) == last_pass:
                raise InterruptedError
            digests.append(zlib.crc32(logits))
            return super().consume(owners, logits)

    with suppress(InterruptedError):
        generator = Watched(tasks._engine.model, GREEDY, NEVER)
        for progress in tasks._engine.run(generator, blocks, (), folder):
            completions += progress.finished
    return digests, completions


def always_draft(send, tokens):
    from gguf_bleu.engine.repetition import Repetition

    Repetition.draft_tokens = lambda self, most: tokens[:most]


def forbid_drafts(send):
    always_draft(send, [])


def generate(model, plan, block, sampling, drafts):
    """The completions, and the number of passes."""
    with Worker() as worker:
        worker.call(tasks.load, Setup(model, plan))
        if not drafts:
            worker.call(forbid_drafts)
        steps = list(worker.stream(tasks.generate, [block], (), sampling, NEVER))
    done = sorted(chain(*(step.finished for step in steps)), key=lambda output: output.index)
    assert steps[-1].usage.tokens == sum(output.tokens for output in done)
    return done, steps[-1].usage.passes


def looping_block():
    """Its limits leave room for long loops."""
    requests = [Request([5, 6 + n], limit=60 + n, expected=20, stream=str(n)) for n in range(12)]
    return block([1, 2], requests)


def random_block(count=24, limit=30):
    rng = np.random.default_rng(0)
    tokens = (rng.integers(3, 400, rng.integers(1, 40)).tolist() for _ in range(count))
    requests = [Request(t, int(rng.integers(1, limit)), 2, str(n)) for n, t in enumerate(tokens)]
    return block(rng.integers(3, 400, 70).tolist(), requests)
