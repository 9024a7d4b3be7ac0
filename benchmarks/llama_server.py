"""llama-server, built from the source that llama-cpp-python vendors, as a peer."""

import json
import shlex
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from gguf_bleu.engine import builds
from gguf_bleu.install import ways
from scripts import llama_source
from tests.support.commands import free_port

# By default it also copies each slot's cache to the host between requests.
SPLIT, UNIFIED, PLAIN = (
    f"{flags} --cache-ram 0" for flags in ("-fa on -no-kvu", "-fa on -kvu", "-fa off -no-kvu")
)
# gguf-bleu drafts repetitions and does not repack K-quants, so the server gets to try both.
DRAFTING, UNPACKED = f"{SPLIT} --spec-type ngram-simple", f"{SPLIT} --no-repack"


def describe(setting):
    return f"llama-server -np {setting[0]} {setting[1]}"


def build(folder):
    binary = folder / "llama.cpp/bin/llama-server"
    if not binary.exists():
        flags = ["-DCMAKE_BUILD_TYPE=Release", *shlex.split(ways.cmake_args(builds.built()))]
        llama_source.build(binary.parent.parent, binary.name, flags)
    return binary


def _ask(url, body=None):
    data = body and json.dumps(body).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(
        urllib.request.Request(url, data, {"Content-Type": "application/json"})
    ) as reply:
        return json.load(reply)


@contextmanager
def serving(binary, arguments):
    port = free_port()
    command = [binary, "--host", "127.0.0.1", "--port", port, *arguments]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(12000):
                if process.poll() is not None:
                    raise RuntimeError(f"llama-server ended: {shlex.join(map(str, command))}")
                with suppress(OSError):
                    _ask(f"{url}/health")
                    break
                time.sleep(0.05)
            yield url
        finally:
            process.kill()


def translate(binary, task, setting, is_warm=False):
    """Seconds from its start to the last translation, and the tokens generated.

    If it `is_warm`, the time begins only when every slot has read the prompts' shared prefix.
    """
    slots, flags = setting
    # As much cache as the work can need: each slot's prompt and limit.
    cells = slots * (max(len(p) + n for p, n in zip(task.tokens, task.limits, strict=True)) + 8)
    arguments = [
        "-m",
        task.setup.model,
        "-t",
        task.threads,
        "-np",
        slots,
        "-c",
        cells,
        *flags.split(),
    ]

    arguments += ["-ngl", sum(task.setup.plan.layers.values())]

    def complete(prompt, limit):
        ending = {"ignore_eos": True} if task.outputs else {"stop": ["\n"]}
        body = {"prompt": prompt, "n_predict": limit, "cache_prompt": True} | ending
        greedy = {"temperature": 0, "top_k": 1, "samplers": ["top_k"]}
        return _ask(f"{url}/completion", body | greedy)["tokens_predicted"]

    began = time.perf_counter()
    with serving(binary, arguments) as url, ThreadPoolExecutor(slots) as pool:
        if is_warm:
            list(pool.map(complete, [task.blocks[0].prefix] * slots, [1] * slots))
            began = time.perf_counter()
        tokens = sum(pool.map(complete, task.tokens, task.limits))
        return time.perf_counter() - began, tokens
