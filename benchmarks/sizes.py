"""Downloads, and commands on inputs of many times the usual size."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from benchmarks import peers
from benchmarks.targets import read_lines, seconds, show
from benchmarks.workloads import BUILD, DATA
from gguf_bleu.runs import codec
from gguf_bleu.runs.schema import End, Translation
from tests.support import random_models
from tests.support.hub import Hub


def _fresh(*arguments, **settings):
    """Seconds, with nothing cached or downloaded."""
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        places = dict.fromkeys(("GGUF_BLEU_HOME", "GGUF_BLEU_MODELS", "HF_HOME"), folder)
        return peers.timed([sys.executable, "-m", *arguments], env=os.environ | places | settings)[
            0
        ]


def downloads():
    hub, model = Hub(), random_models.build(BUILD / "tiny.gguf").read_bytes()
    hub.repos["acme/boat"] = {"boat.Q8_0.gguf": model + random.Random(0).randbytes(250_000_000) * 2}
    for hub.rate, name in ((25e6, "25 MB/s for each connection"), (None, "no limit")):
        ours = _fresh("gguf_bleu", "pull", "acme/boat", HF_ENDPOINT=hub.url)
        theirs = _fresh("huggingface_hub.cli.hf", "download", "acme/boat", HF_ENDPOINT=hub.url)
        show(f"500 MB from a loopback Hub, {name}", f"{ours:.1f} s; `hf download` {theirs:.1f} s")
    hub.stop()


def _numbered(path, count):
    lines = read_lines(path)
    return [f"{lines[n % len(lines)].strip()} {n}" for n in range(count)]


def scoring():
    names = ["t5-ladder/F16.de", "t5-ladder/Q4_K_M.de"]
    names += [f"ntrex/newstest2019-{side}.txt" for side in ("src.eng", "ref.deu")]
    paths = [BUILD / f"large-{n}.txt" for n in range(4)]
    for name, path in zip(names, paths, strict=True):
        path.write_text("\n".join(_numbered(DATA / name, 100_000)), "utf-8")
    took = _fresh("gguf_bleu", "score", *paths[:2], "--source", paths[2], "--reference", paths[3])
    show("`score` of 2 files of 100,000 lines", f"{took:.1f} s")


def listing():
    shutil.rmtree(home := BUILD / "many", ignore_errors=True)
    usual, os.environ["GGUF_BLEU_HOME"] = os.environ["GGUF_BLEU_HOME"], str(home)
    data = "--data", DATA / "mlqe/test20.ende.tsv", "--max-tokens", 1
    peers.command("eval", random_models.build(BUILD / "tiny.gguf"), *data)
    like = codec.read(next(home.glob("runs/*.jsonl")))
    lines = read_lines(DATA / "llama2-outputs/llama2-7b.de")
    for seed in range(1, 500):
        spec = structs.replace(like.spec, seed=seed)
        head = structs.replace(like.head, id=codec.run_id(spec), spec=spec)
        rows = (Translation(n, f"{line} {seed}", 1, False) for n, line in enumerate(lines))
        records = map(codec.line, [like.placements[0], *rows, End()])
        opening = codec.opening(replace(like, head=head))
        (home / f"runs/{head.id}.jsonl").write_bytes(opening + b"".join(records))
    first = peers.command("runs")[0]
    show("`runs` with 500 runs", f"{seconds('runs')}; {first:.1f} s if none was ever scored")
    os.environ["GGUF_BLEU_HOME"] = usual


_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def table():
    sides = (_numbered(DATA / f"mlqe/scored.{code}", 1_000_000 - 1) for code in ("en", "de"))
    with (path := Path(BUILD, "huge.tsv")).open("w", encoding="utf-8") as out:
        out.write("en\tde\nHello 🙂\tHallo 🙂\n")
        for source, reference in zip(*sides, strict=True):
            out.write(f"{source} and so on and on, or so it seems\t{reference} und so weiter\n")
    command = ["-m", "gguf_bleu", "eval", random_models.build(BUILD / "tiny.gguf"), "--data", path]
    peak = subprocess.check_output(
        [sys.executable, "-c", _PEAK, sys.executable, *command, "--limit", "1"]
    )
    megabytes = int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6
    show(f"Peak memory for a table of {path.stat().st_size / 1e6:.0f} MB", f"{megabytes:,.0f} MB")
    path.unlink()


def main():
    for part in (downloads, scoring, listing, table):
        part()
