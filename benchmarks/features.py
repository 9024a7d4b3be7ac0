"""Each feature through the command and through Python, at a usual size and at ten times that.

A tiny model translates, so that what is timed is everything but the model.
"""

import gzip
import json
import os
import shutil
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch
from xml.sax.saxutils import escape

import polib

import gguf_bleu
from benchmarks import peers
from benchmarks.targets import read_lines, show
from benchmarks.workloads import BUILD, DATA, NTREX
from gguf_bleu import report
from gguf_bleu.settings.declaration import flag
from tests.support import ladders, random_models
from tests.support.openai_server import Server

SIZES = 1_000, 10_000
TEXTS = {
    "set.en": NTREX["source"],
    "set.de": NTREX["reference"],
    "set.zh": DATA / "ntrex/newstest2019-ref.zho-CN.txt",
    "old.de": DATA / "t5-ladder/F16.de",
    "new.de": DATA / "t5-ladder/Q4_K_M.de",
}
FILES = {"source": "set.en", "reference": "set.de"}
BRIEF = FILES | {"max_tokens": 4, "shots": 0}
SEARCH = {"data": "boats.tsv", "shots": 0, "margin": 2}
UNTRANSLATED = {"source": "boats.en", "pair": "en-de", "shots": 0}
CALIBRATED = BRIEF | {"limit": 200}
SYSTEMS, MODEL = ["old.de", "new.de"], ["tiny.gguf"]
# Each has its command, its arguments and its options.
FEATURES = {
    "`score`, with the checks": ("score", SYSTEMS, FILES),
    "With a page": ("score", SYSTEMS, FILES | {"report": "page.html"}),
    "`--metric chrf++`": ("score", SYSTEMS, FILES | {"metric": "chrf++"}),
    "`--ter`": ("score", SYSTEMS, FILES | {"ter": True}),
    "A gzipped table with documents": ("score", SYSTEMS, {"data": "set.tsv.gz", "shots": 0}),
    "TMX": ("score", SYSTEMS, {"data": "set.tmx", "shots": 0, "pair": "en-de"}),
    "XLIFF": ("score", SYSTEMS, {"data": "set.xlf", "shots": 0}),
    "PO": ("score", SYSTEMS, {"data": "set.po", "shots": 0, "pair": "en-de"}),
    "`eval --dry-run`": ("eval", MODEL, BRIEF | {"dry_run": True}),
    "`eval`": ("eval", MODEL, BRIEF),
    "`--prompt chat --output`": ("eval", MODEL, BRIEF | {"prompt": "chat", "output": "out.csv"}),
    "Two pairs": (
        "eval",
        MODEL,
        BRIEF | {"pair": "en-de,en-zh", "reference": ["set.de", "set.zh"]},
    ),
    "Two levels, `--likelihood`": (
        "eval",
        MODEL,
        BRIEF | {"quants": "F16,Q8_0", "likelihood": True},
    ),
    "`pick --dry-run`": ("pick", MODEL, BRIEF | {"dry_run": True}),
    "JSON catalogs": ("score", SYSTEMS, {"source": "en.json", "reference": "de.json", "shots": 0}),
    "`pick` of one model": ("pick", ["a"], SEARCH),
    "`pick` of two models": ("pick", ["a", "b"], SEARCH),
    "Two levels, no references": ("eval", ["a"], UNTRANSLATED | {"quants": "F16,Q8_0"}),
    "A server as the model": ("eval", ["SERVER"], BRIEF | {"pair": "en-de"}),
    "`--imatrix auto`": ("eval", ["wide.gguf:Q4_K_M"], CALIBRATED | {"imatrix": "auto"}),
    "A tuned level": ("eval", ["wide.gguf:tuned-Q4_K_M"], CALIBRATED),
}
FUNCTIONS = {"score": gguf_bleu.score, "eval": gguf_bleu.evaluate, "pick": gguf_bleu.pick}


def write_memories(pairs):
    units = [tuple(map(escape, pair)) for pair in pairs]
    tmx = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>'
    body = "".join(tmx.format(*unit) for unit in units)
    Path("set.tmx").write_text(f'<tmx><header srclang="en"/><body>{body}</body></tmx>', "utf-8")
    xliff = "<trans-unit><source>{}</source><target>{}</target></trans-unit>"
    body = "".join(xliff.format(*unit) for unit in units)
    file = f'<file source-language="en" target-language="de"><body>{body}</body></file>'
    Path("set.xlf").write_text(f'<xliff version="1.2">{file}</xliff>', "utf-8")
    catalogue = polib.POFile()
    catalogue.extend(polib.POEntry(msgid=source, msgstr=target) for source, target in pairs)
    catalogue.save("set.po")


def write_inputs(count):
    """Numbered, so that no pair repeats."""
    texts = {}
    for name, path in TEXTS.items():
        lines = read_lines(path)
        texts[name] = [f"{lines[n % len(lines)].strip()} {n}" for n in range(count)]
        Path(name).write_text("\n".join(texts[name]), "utf-8")
    pairs = list(zip(texts["set.en"], texts["set.de"], strict=True))
    rows = (f"{source}\t{target}\td{n // 16}\n" for n, (source, target) in enumerate(pairs))
    Path("set.tsv.gz").write_bytes(gzip.compress(f"en\tde\tdocument\n{''.join(rows)}".encode()))
    write_memories(pairs)
    for code in ("en", "de"):
        catalog = {f"key{n}": line for n, line in enumerate(texts[f"set.{code}"])}
        Path(f"{code}.json").write_text(json.dumps(catalog), "utf-8")
    random_models.build(Path(MODEL[0]))
    random_models.build(Path("wide.gguf"), random_models.Size(1, 256, 4, 4, 256))


def write_search_inputs(count):
    """A search needs models that translate, so these have a scripted answer."""
    sources = [f"Boat {n} leaves." for n in range(count)]
    Path("boats.en").write_text("\n".join(sources), "utf-8")
    rows = (f"{source}\t{ladders.GOOD}\n" for source in sources)
    Path("boats.tsv").write_text(f"en\tde\n{''.join(rows)}", "utf-8")
    levels = dict.fromkeys(("F16", "Q8_0", "Q4_K_M"), ladders.GOOD) | {"Q2_K": " Nein."}
    ladders.ladder(Path("a"), levels, name="a")
    ladders.ladder(Path("b"), dict.fromkeys(levels, " Das Boot legt nie ab."), name="b")


def by_command(name, arguments, options):
    words = []
    for option, given in options.items():
        for value in given if isinstance(given, list) else [given]:
            words += [flag(option)] if value is True else [flag(option), value]
    return peers.command(name, *arguments, *words)[0]


def by_function(name, arguments, options):
    began, options = time.perf_counter(), dict(options)
    page = options.pop("report", None)
    result = FUNCTIONS[name](arguments, **options)
    if page:
        report.write(result, page)
    return time.perf_counter() - began


def main():
    found, server = {feature: [] for feature in FEATURES}, Server(ladders.GOOD)
    for count in SIZES:
        with tempfile.TemporaryDirectory(dir=BUILD) as folder, chdir(folder):
            write_inputs(count)
            write_search_inputs(count)
            for feature, (name, given, options) in FEATURES.items():
                arguments = [server.url if word == "SERVER" else word for word in given]
                for way in (by_command, by_function):
                    shutil.rmtree("home", ignore_errors=True)
                    with patch.dict(os.environ, GGUF_BLEU_HOME="home", GGUF_BLEU_MODELS="home"):
                        found[feature].append(way(name, arguments, options))
    server.stop()
    for feature, times in found.items():
        show(feature, "{:.1f}, {:.1f} | {:.1f}, {:.1f}".format(*times))
