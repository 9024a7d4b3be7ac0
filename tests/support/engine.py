"""Tasks that look inside the engine. Like its own, they run in a worker process."""

import re
from contextlib import closing

from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.work import Job, Plan, Request, Sampling, StopAt, Workload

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


def finished(task, job, *arguments):
    found = []
    with Worker() as worker:
        worker.call(task, job, *arguments, on_step=lambda step: found.extend(step.finished))
    return sorted(found, key=lambda item: item.index)


def nll(model, prompt, target):
    workload = Workload([], [Request(prompt, target=target)])
    return finished("measure", Job(model.files[0], None, plan(1), workload, model.logit_scale))[
        0
    ].nll


def evaluated(send, job):
    """The tokens in each sequence's cache when its first logits are taken."""
    from gguf_bleu.engine import native, tasks

    caches, prompts, decode = {}, [], native.Context.decode

    def watched(context, entries, outputs=0):
        for token, position, sequence, wanted in entries:
            cache = caches.setdefault(sequence, list(caches.get(job.plan.parallel, [])))
            assert position == len(cache)
            cache.append(token)
            if wanted:
                prompts.append(caches.pop(sequence))
        return decode(context, entries, outputs)

    native.Context.decode = watched
    tasks.generate(send, job, GREEDY, NEVER, ())
    return prompts


def reserved(send, path, plan):
    """Load for real. Gives the bytes that llama.cpp reserves in each place, and its log."""
    from gguf_bleu.engine import devices, library, native

    log, before = [], devices.measure()
    with library.watching(log.append):
        model = native.Model(path, plan)
    assert model.has_flash_attention  # its probe logs buffers of its own
    with library.watching(log.append), closing(model), closing(native.Context(model, plan)):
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


def replay(send, job, outputs, stop):
    """Run the real passes, but take the given tokens in place of sampled ones."""
    from gguf_bleu.engine import decoding, tasks

    class Replay(decoding.Generator):
        def next_tokens(self, owners, logits):
            return [outputs[s.index][len(s.tokens) - s.given] for s in owners]

    return tasks.drive(send, job, lambda model: Replay(model, job.workload, GREEDY, stop))
