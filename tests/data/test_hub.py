"""Hub sets through the real `datasets`, against their documented layouts on loopback."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import gguf_bleu
from gguf_bleu.data import known
from gguf_bleu.data.languages import Pair
from gguf_bleu.data.loading import DataOptions, load
from tests.support import commands, published
from tests.support.data_files import parquet

pytestmark = pytest.mark.slow

LOADER = """
import json, sys
from gguf_bleu.data.loading import DataOptions, load
sets = [load(DataOptions(**options)) for options in json.loads(sys.argv[1])]
print(json.dumps([[s.sources, s.references, s.pair, s.kind] for s in sets]))
"""


def loaded(*options):
    done = subprocess.run(
        [sys.executable, "-c", LOADER, json.dumps(options)], capture_output=True, text=True
    )
    assert done.stderr == ""
    return json.loads(done.stdout)


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def wmt(config, *splits):
    def rows(split):
        return parquet(translation=[{code: f"{code} {split}" for code in config.split("-")}])

    return {config: {s: (f"{config}/{s}-00000-of-00001.parquet", rows(s)) for s in splits}}


def test_a_mirrors_timeout_of_decades_is_accepted(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1500000000")
    hub.add_dataset("wmt/wmt14", wmt("de-en", "test"))
    assert loaded({"data": "wmt14"}) == [[["en test"], [["de test"]], "en-de", "human"]]


def test_wmt_in_either_direction_without_touching_training_data(hub):
    hub.add_dataset(
        "wmt/wmt14", wmt("cs-en", "train", "test") | wmt("de-en", "train", "validation", "test")
    )
    hub.add_dataset("wmt/wmt19", wmt("zh-en", "train", "validation"))
    assert loaded(
        {"data": "wmt14"},
        {"data": "WMT14", "pair": "cs-en"},
        {"data": "wmt/wmt14", "split": "validation"},
        {"data": "wmt19", "pair": "en-zh"},
    ) == [
        [["en test"], [["de test"]], "en-de", "human"],
        [["cs test"], [["en test"]], "cs-en", "human"],
        [["en validation"], [["de validation"]], "en-de", "human"],
        [["en validation"], [["zh validation"]], "en-zh", "human"],
    ]
    assert not any("train" in name for name, _ in hub.downloads)
    hub.requests.clear()
    assert loaded({"data": "wmt14"})[0][0] == ["en test"] and hub.requests == []


def test_wmt24pp_drops_bad_sources_and_tells_variants_apart(hub):
    def config(code):
        rows = [
            {"source": s, "target": f"{s} {code}", "is_bad_source": s == "canary"}
            for s in ("canary", "a")
        ]
        return {"train": (f"en-{code}.jsonl", lines(*rows))}

    hub.add_dataset(
        "google/wmt24pp", {f"en-{code}": config(code) for code in ("de_DE", "pt_BR", "pt_PT")}
    )
    found = loaded(*({"data": "wmt24++", "pair": pair} for pair in (None, "de-en", "en-pt-BR")))
    assert [row[:2] for row in found] == [
        [["a"], [["a de_DE"]]],
        [["a de_DE"], [["a"]]],
        [["a"], [["a pt_BR"]]],
    ]


def test_flores_is_joined_by_id_and_is_gated(hub, monkeypatch):
    def config(code, ids):
        return {
            s: (f"{s}/{code}.parquet", parquet(id=ids, text=[f"{code} {s} {n}" for n in ids]))
            for s in ("dev", "devtest")
        }

    configs = {"eng_Latn": [0, 1], "cmn_Hans": [1, 0], "cmn_Hant": [0, 1]}
    hub.add_dataset(
        "openlanguagedata/flores_plus", {c: config(c, ids) for c, ids in configs.items()}
    )
    hub.token = "hf_secret"
    assert "HF_TOKEN" in commands.error("eval", "x", "--data", "flores+")
    monkeypatch.setenv("HF_TOKEN", hub.token)
    ((sources, (references,), *_),) = loaded({"data": "flores+", "pair": "zh-en"})
    assert sources == ["cmn_Hans devtest 1", "cmn_Hans devtest 0"]
    assert references == ["eng_Latn devtest 1", "eng_Latn devtest 0"]


def test_any_hub_id_with_named_columns(hub):
    hub.add_dataset("me/mine", {"default": {"train": ("a.jsonl", lines({"q": "a", "r": "b"}))}})
    options = {"data": "me/mine", "pair": "en-fr", "source_column": "q", "reference_columns": ["r"]}
    assert loaded(options) == [[["a"], [["b"]], "en-fr", "unknown"]]
    assert "1 'q', 2 'r'" in commands.error("eval", "x", "--data", "me/mine")


def test_an_unreachable_hub_points_to_the_demo(hub, tiny):
    hub.stop()
    message = commands.error("eval", tiny, status=1)
    assert "cannot be reached" in message and "make demo" in message


def test_a_sacrebleu_set_from_its_own_folder(tmp_path, monkeypatch):
    folder = tmp_path / "sacre/wmt17"
    folder.mkdir(parents=True)
    for field in ("src", "ref", "docid", "genre", "origlang"):
        (folder / f"wmt17.en-de.{field}").write_text(f"{field} 1\n{field} 2\n")
    monkeypatch.setenv("SACREBLEU", str(folder.parent))
    expected = [["src 1", "src 2"], [["ref 1", "ref 2"]], "en-de", "human"]
    assert loaded({"data": "wmt17"}, {"data": "sacrebleu:wmt17"}) == [expected] * 2


def test_a_local_folder_is_read_again_when_it_changes(tmp_path):
    (tmp_path / "set").mkdir()
    for text in ("old", "new"):
        (tmp_path / "set/test.jsonl").write_bytes(lines({"en": text, "de": "b"}))
        assert load(DataOptions(data="set")).sources == [text]


MLQE = ["en-de", "en-zh", "et-en", "ne-en", "ro-en", "ru-en", "si-en"]
NTREX = "ntrex/newstest2019-"


@pytest.mark.parametrize(
    "options, pair",
    [
        *(({"data": "wmt20_mlqe_task1", "pair": pair}, pair) for pair in MLQE),
        ({"source": NTREX + "src.eng.txt", "reference": [NTREX + "ref.deu.txt"]}, "en-de"),
        ({"source": NTREX + "src.eng.txt", "reference": [NTREX + "ref.zho-CN.txt"]}, "en-zh"),
        ({"source": "wmt24/source.en", "reference": ["wmt24/refA.de", "wmt24/refB.de"]}, "en-de"),
    ],
)
def test_real_sets_score_as_the_sacrebleu_command_does(
    options, pair, shared, tiny, tmp_path, monkeypatch
):
    monkeypatch.chdir(shared)
    output = tmp_path / "out.txt"
    result = gguf_bleu.evaluate(tiny, shots=1, limit=40, max_tokens=12, output=output, **options)
    references = [tmp_path / f"ref{n}" for n in range(len(result.test_set.references))]
    for n, path in enumerate(references):
        if "reference" in options:
            lines = Path(options["reference"][n]).read_bytes().split(b"\n")
            first = 2 if b"CANARY" in lines[0] else 1
            path.write_bytes(b"\n".join(lines[first : first + 40]))
        else:
            rows = pyarrow.parquet.read_table(f"wmt20_mlqe_task1/{pair}")["translation"].to_pylist()
            path.write_text("\n".join(row[pair[3:]] for row in rows[1:41]), "utf-8")
    command = [sys.executable, "-m", "sacrebleu", *references, "-i", output, "-l", pair, "-w", "8"]
    command += ["-m", "bleu", "chrf", "--chrf-word-order", "2"]
    theirs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    ours = list(result.runs[0].scores.values())
    assert [s.score for s in ours] == pytest.approx([s["score"] for s in theirs], abs=1e-7)
    assert [s.signature for s in ours] == [s["signature"] for s in theirs] and ours[1].score > 0


def test_wmt24pp_gives_the_likeliest_region_and_says_which(hub, tiny):
    published.serve(hub, b"")
    pairs = {
        "en-fr": "fr_FR",
        "en-pt": "pt_BR",
        "ar-en": "en",
        "en-sw": "sw_TZ",
        "en-fr_CA": "fr_CA",
    }
    found = loaded(*({"data": "wmt24++", "pair": pair} for pair in pairs))
    assert [read[1][0] for read in found] == list(map(published.sentences, pairs.values()))
    assert found[2][0] == published.sentences("ar_EG")
    for _ in range(2):  # the second time it comes from the cache
        arguments = ["eval", tiny, "--data", "wmt24++", "--dry-run", "--pair"]
        (note,) = commands.run_json(*arguments, "en-fr")["notes"]
        assert "gives its fr-FR sentences. To change that, put fr-CA in --pair" in note
    assert commands.run_json(*arguments, "en-de")["notes"] == []
    message = commands.error(*arguments, "en-ms")
    assert "--data flores+" in message and "wmt24pp:en-ar_EG" not in message


@pytest.mark.parametrize(
    "pair, name",
    {
        "en-fr": "wmt14", "en-fr_FR": "wmt14", "en-fr_CA": "wmt24++", "en-de_AT": "wmt14",
        "zh_CN-en": "wmt19", "en-zh_TW": "wmt24++", "en-zh_Hant": "wmt24++", "en-pt": "wmt24++",
        "en-nb": "wmt24++", "en-ms": "flores+", "en-sr_Latn": "flores+", "en-es_ES": "flores+",
    }.items(),
)  # fmt: skip
def test_the_default_set_has_the_pair_in_its_variety(pair, name):
    assert known.largest_for(Pair.parse(pair)) == name
