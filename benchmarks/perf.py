"""`make perf`: gguf-bleu and its peers on the same work, interleaved, in one run."""

import argparse
import sys
from collections import defaultdict
from functools import partial
from statistics import median

from benchmarks import (
    catalogs,
    features,
    llama_server,
    nodes,
    peers,
    several_models,
    sizes,
    stops,
    targets,
    verdict,
    workloads,
)
from benchmarks.llama_server import DRAFTING, PLAIN, SPLIT, UNIFIED, UNPACKED
from benchmarks.workloads import LARGE_SMOL, NTREX, SMOL, SMOL3, T5, WMT24

FEW = [(8, SPLIT), (16, SPLIT), (16, DRAFTING)]
WIDE = [(16, SPLIT), (32, SPLIT), (32, UNIFIED), (32, DRAFTING)]
MANY = [*FEW, (32, SPLIT), (16, UNIFIED), (16, PLAIN)]
K_QUANT = [(16, UNPACKED), (32, UNPACKED), (16, f"{UNIFIED} --no-repack"), (16, SPLIT)]
EITHER_PACKING = [(16, SPLIT), (16, UNPACKED), (8, UNPACKED)]
ON_GPU = [(64, SPLIT), (128, SPLIT), (64, UNIFIED)]
PARAGRAPHS = {"data": WMT24, "limit": 48, "max_tokens": None}
AS_PICK = {"data": NTREX, "prompt": "chat", "shots": 2, "max_tokens": None}
# Left to themselves, random weights loop, which draft tokens make quick.
AS_7B = {"outputs": "llama2-7b.de"}
# Each has its task, the server settings to try, and its other sides.
WORKLOADS = {
    "smol-q4": ({"name": f"{SMOL}:Q4_0"}, MANY, {"loop", "ceiling", "transformers"}),
    "7b-4-layers": ({"name": 4, **AS_7B}, K_QUANT, {"ceiling"}),
    "smol-q8": ({"name": f"{SMOL}:Q8_0"}, FEW, set()),
    "smol-f16": ({"name": SMOL}, FEW, set()),
    "smol-q4-995": ({"name": f"{SMOL}:Q4_0", "limit": 995}, FEW, set()),
    "smol-q4-wmt24": ({"name": f"{SMOL}:Q4_0", **PARAGRAPHS}, FEW, set()),
    "smol-q4-chat": ({"name": f"{SMOL}:Q4_0", "shots": 0, "prompt": "chat"}, WIDE, set()),
    "smol-q4-10-shot": ({"name": f"{SMOL}:Q4_0", "shots": 10}, FEW, set()),
    "smol-1.7b-q4": ({"name": f"{LARGE_SMOL}:Q4_K_M", "data": NTREX}, K_QUANT, set()),
    "smol3-q4-chat": ({"name": f"{SMOL3}:Q4_K_M", "limit": 48, **AS_PICK}, EITHER_PACKING, set()),
    "t5-q4": ({"name": f"{T5}:Q4_K_M"}, [], {"one at a time"}),
    "7b-32-layers": ({"name": 32, "limit": 128, **AS_7B}, [], {"ceiling"}),
}  # fmt: skip
# These take hours without a GPU, so they run only when named.
GPU_WORKLOADS = {
    "gpu-7b": ({"name": 32, "limit": 995, **AS_7B}, ON_GPU, set()),
    "gpu-70b": ({"name": 80, "limit": 500, "outputs": "llama2-70b.de"}, [], set()),
}

FIGURES = {
    "verdict": verdict.main,
    "models": several_models.main,
    "targets": targets.main,
    "sizes": sizes.main,
    "stops": stops.main,
    "features": features.main,
    "catalogs": catalogs.main,
    "nodes": nodes.main,
}


def one_at_a_time(task):
    seconds, run = peers.evaluation(task, "--fresh", "--parallel", 1)
    return seconds, run["tokens"]


def measure(name, rounds, torch_python, most_settings):
    """The first round tries every server setting, and later ones the best."""
    arguments, settings, others = (WORKLOADS | GPU_WORKLOADS)[name]
    task, found = workloads.task(**arguments), defaultdict(list)
    binary = llama_server.build(workloads.BUILD) if settings else None
    servers = {
        llama_server.describe(s): partial(llama_server.translate, binary, setting=s)
        for s in settings[:most_settings]
    }
    optional = {
        "ceiling": lambda task: peers.ceiling(task, found["gguf-bleu"][-1][1]),
        "loop": peers.loop,
        "one at a time": one_at_a_time,
    }
    once = {}
    if torch_python and "transformers" in others:
        once["transformers"] = partial(peers.transformers, torch_python, SMOL)
    for _ in range(rounds):
        rest = {side: run for side, run in optional.items() if side in others}
        for side, run in ({"gguf-bleu": peers.ours} | servers | rest | once).items():
            found[side].append(run(task))
            print(f"{name}, {side}: {found[side][-1][0]:.1f} s", file=sys.stderr)
        servers, once = {s: servers[s] for s in sorted(servers, key=found.get)[:1]}, {}
    ours = median(seconds for seconds, _ in found["gguf-bleu"])
    for side, results in found.items():
        times, tokens = zip(*results, strict=True)
        spread = f"{min(times):.1f} to {max(times):.1f}" if len(times) > 1 else "one run"
        cells = name, side, f"{median(times):.1f}", spread, f"{median(tokens):,.0f}"
        print(f"| {' | '.join(cells)} | {median(times) / ours:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    known = (
        f"{', '.join(FIGURES)}, {', '.join(WORKLOADS)} (all by default); {', '.join(GPU_WORKLOADS)}"
    )
    parser.add_argument("names", nargs="*", help=known)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--transformers", metavar="PYTHON", help="an interpreter that has it")
    parser.add_argument(
        "--settings", type=int, metavar="N", help="try only the first of the server's"
    )
    options = parser.parse_args()
    workloads.isolate()
    print(
        "| Workload | Side | Median s | Spread | Tokens | Against gguf-bleu |\n" + "|---" * 6 + "|"
    )
    for name in options.names or [*WORKLOADS, *FIGURES]:
        if name in FIGURES:
            FIGURES[name]()
        else:
            measure(name, options.rounds, options.transformers, options.settings)


if __name__ == "__main__":
    main()
