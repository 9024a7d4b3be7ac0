"""Every example command of the README and the manual runs, if only as a dry run."""

import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openpyxl
import pytest

from gguf_bleu import evaluate
from gguf_bleu.data.loading import DataOptions, load
from gguf_bleu.runs import store
from tests.support import ROOT, catalogs, checkpoints, commands, published, random_models

pytestmark = pytest.mark.slow

_BLOCK = re.compile(r"(?ms)^```sh\n(.*?)^```")
SAMPLE = load(DataOptions("sample")).head(12)
ENGLISH, (GERMAN,) = SAMPLE.sources, SAMPLE.references
FRENCH = [f"Le bateau numéro {n} quitte le port." for n in range(12)]


def examples():
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    blocks = (block for page in pages for block in _BLOCK.findall(page.read_text("utf-8")))
    lines = (line for block in blocks for line in block.splitlines())
    words = (
        tuple(shlex.split(line, comments=True)) for line in lines if line.startswith("gguf-bleu")
    )
    return [list(arguments) for _, *arguments in dict.fromkeys(words)]


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, "utf-8")


def write_texts():
    for name in ("test.en", "app.en"):
        write(name, "\n".join(ENGLISH))
    for name in ("test.de", "app.de", "a.de", "b.de", "old.de", "new.de"):
        write(name, "\n".join(GERMAN))
    for code, folder, lines in (("en", "values", ENGLISH), ("de", "values-de", GERMAN)):
        texts = {f"text_{n}": line for n, line in enumerate(lines)}
        catalogs.write("values-{}/strings.xml", code, texts).parent.rename(folder)
        catalogs.write(
            "film.{}.srt", code, [(n * 900, n * 900 + 800, s) for n, s in enumerate(lines)]
        )
    write("manual.md", f"# Manual\n\n{' '.join(ENGLISH)}")
    write("out.txt", "\n".join(published.sentences("de")[5:]))
    rows = list(zip(ENGLISH, FRENCH, strict=True))
    write("pairs.tsv", "\n".join(map("\t".join, rows)))
    book = openpyxl.Workbook()
    for row in [("source", "target"), *rows]:
        book.active.append(row)
    book.save("pairs.xlsx")
    unit = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="fr"><seg>{}</seg></tuv></tu>'
    write("memory.tmx", f"<tmx><body>{''.join(unit.format(*row) for row in rows)}</body></tmx>")


def write_models():
    for folder in ("my-finetune", "base"):
        checkpoints.build(Path(folder))
    write("my-adapter/adapter_config.json", json.dumps({"r": 4, "lora_alpha": 8}))
    write("my-adapter/adapter_model.safetensors", "")
    # A quantized KV cache needs heads of 32 or more.
    wide = random_models.build(Path("wide.gguf"), random_models.Size(1, 128, 2, 2, 256))
    published.install_in_ollama("llama3.2/3b", wide.read_bytes())
    commands.run("pull", "llama-2-7b:Q2_K", "--models-dir", "removable")


@pytest.fixture
def stand_ins(hub, tiny, gpus):
    """Makes what the examples name, and gives the words that stand for something else."""
    published.serve(hub, tiny.read_bytes())
    gpus(CUDA0=24 << 30)
    write_texts()
    write_models()
    models = [random_models.build(Path(f"{n}.gguf"), seed=n) for n in range(3)]
    first, second, third = evaluate(models, data="sample", limit=2, max_tokens=1).runs
    shutil.copy(store.path(third.id), "from-laptop.jsonl")
    return {"3f9a": first.id, "b71e": second.id, "MODEL": tiny, "head.example:6379": "local"}


def test_each_example_command_runs(stand_ins):
    def run(example):
        arguments = [stand_ins.get(word, word) for word in example]
        if arguments[0] in ("eval", "pick"):
            arguments.append("--dry-run")
        if arguments[:2] == ["models", "remove"]:
            arguments += ["--models-dir", "removable"]
        process = commands.start(*arguments)
        _, err = commands.finish(process, status=None)
        return f"{shlex.join(example)}\n{err}" if process.returncode else None

    assert len(examples()) > 25
    with ThreadPoolExecutor(2) as pool:
        assert list(filter(None, pool.map(run, examples()))) == []
