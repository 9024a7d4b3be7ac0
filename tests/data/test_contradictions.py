"""Inputs that contradict each other, and real ones that must not be taken for that."""

import json
from pathlib import Path

import pytest

from gguf_bleu import InputError, evaluate, score
from gguf_bleu.data import file_names, identification
from gguf_bleu.data.files import DataFile
from gguf_bleu.data.languages import Language, Pair
from gguf_bleu.data.loading import DataOptions, load
from scripts import false_alarms
from tests.support import ROOT
from tests.support.commands import invoke

pytestmark = pytest.mark.slow

SAMPLE = load(DataOptions("sample")).part(0, 40)
ENGLISH, GERMAN = SAMPLE.sources, SAMPLE.references[0]
CODES = json.loads((ROOT / "tests/fixtures/languages.json").read_text())


def write(**files):
    for name, lines in files.items():
        Path(name.replace("_", ".")).write_text("\n".join(lines) + "\n")


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--source t.en --reference t.de --pair en-fr", "by its name t.de is German"),
        ("--source t.en --reference t.de --pair de-en", "Swap the source and the reference"),
        ("--source s.txt --reference r.txt --pair de-en", "s.txt is in English"),
        ("--source s.txt --reference r.txt --pair en-es", "r.txt is in German"),
        ("--source s.txt --reference r.txt --pair en-sat", "not in the script of Santali"),
        ("--source s.txt --reference t.en --pair en-de", "same sentences as the source"),
        ("--source s.txt --reference t.de --reference wrong.de --pair en-de", "same sentences"),
        ("--source t.en --reference wrong.fr", "wrong.fr is in German"),
        ("--data swapped.tsv", "the source of swapped.tsv is in German"),
        ("--data t.tsv --source-column en --reference-column de --pair en-it", "by its name"),
    ],
)
def test_a_contradicted_pair_is_refused_unless_forced(tiny, options, cause):
    write(t_en=ENGLISH, t_de=GERMAN, s_txt=ENGLISH, r_txt=GERMAN, wrong_de=ENGLISH, wrong_fr=GERMAN)
    rows = list(map("\t".join, zip(ENGLISH, GERMAN, strict=True)))
    write(t_tsv=["en\tde", *rows], swapped_tsv=["de\ten", *rows])
    arguments = ["eval", tiny, *options.split(), "--dry-run"]
    message = invoke(*arguments, status=2).stderr
    assert cause in message and "--force" in message
    invoke(*arguments, "--force")


def test_an_ending_that_only_looks_like_a_language_is_overruled_by_the_text():
    write(a_en=ENGLISH, a_it=GERMAN)
    assert (
        str(load(DataOptions(source=Path("a.en"), references=[Path("a.it")], pair="en-de")).pair)
        == "en-de"
    )


def test_short_strings_names_and_code_raise_no_alarm():
    strings = [
        "OK",
        "Download",
        "%s von %d",
        "Microsoft Windows Update",
        "git commit --amend",
        "E-Mail",
    ]
    assert identification.contradiction(strings * 5, Language("de")) is None
    assert (
        identification.contradiction(["Brod polazi iz luke rano ujutru."] * 9, Language("sr"))
        is None
    )


@pytest.mark.extended
def test_no_real_set_is_refused_or_altered_and_every_dropped_line_is_found(shared):
    sets = list(false_alarms.public_sets())
    counts = false_alarms.languages(sets)
    assert "refused" not in counts and counts["caught"] == counts["long ones as another language"]
    assert false_alarms.altered(sets)["altered"] == 0
    shifts = false_alarms.shifts()
    assert shifts["refused"] == 0 and shifts["named within 1"] == shifts["dropped lines"] > 100


@pytest.mark.parametrize(
    "lines, options, message",
    [
        ([*GERMAN[:20], *GERMAN[21:], "Ende."], {}, "from line 21 on.*1 line later"),
        ([*GERMAN[:9], "Hallo.", "", *GERMAN[9:-2]], {}, "from line 10 on.*2 lines earlier"),
        (GERMAN[:20], {"shots": 15, "limit": 20}, "from line 1 on.*\nGive --shots 0"),
    ],
)
def test_shifted_translations_are_refused_by_their_line(lines, options, message):
    with pytest.raises(InputError, match=message):
        score(lines, reference=GERMAN, **options)
    assert score(lines, reference=GERMAN, force=True, **options).runs[0].bleu.score < 60


def test_a_test_set_that_is_out_of_step_and_a_script_that_the_model_lacks_are_named(real):
    options = {"models_dir": real("google-t5/t5-small"), "shots": 0, "preset": "greedy"}
    shifted = {"source": ENGLISH[:30], "reference": GERMAN[:10] + GERMAN[11:31], "pair": "en-de"}
    (note,) = evaluate("google-t5/t5-small", **shifted, **options).notes
    assert "out of step from pair 11 on" in note
    arabic = {"source": ["غادر القارب الميناء."], "reference": ["The boat left."], "pair": "ar-en"}
    for _ in ("run", "stored"):
        notes = evaluate("google-t5/t5-small", **arabic, **options).notes
        assert "cannot spell 100% of the letters in the sources" in notes[0]


def test_pre_tokenized_text_is_named():
    tokenized = [line.replace(".", " .").replace(",", " ,") for line in GERMAN]
    note, _ = score({"plain": GERMAN, "moses": tokenized}, reference=GERMAN).notes
    assert "The text of moses looks pre-tokenized" in note


def test_repeats_of_a_pair_are_one_piece_of_evidence(shared):
    names = "llama2-outputs/llama2-70b.de", "llama2-outputs/llama2-7b.de", "mlqe/scored.de"
    columns = [DataFile(shared / name).lines[:20] for name in names]
    once, often = (score([c * n for c in columns[:2]], reference=columns[2] * n) for n in (1, 25))
    assert often.comparisons[0].p == once.comparisons[0].p > 0.01
    assert often.comparisons[0].ci == pytest.approx(once.comparisons[0].ci, abs=0.2)
    assert "Only 20 of the 500" in often.notes[0]


@pytest.mark.parametrize("name", CODES)
def test_every_language_of_flores_and_ntrex_is_read_from_its_file_name(name):
    forms = {"flores+": ["{}.devtest", "dev.{}", "{}.jsonl"], "ntrex": ["newstest2019-ref.{}.txt"]}
    languages = {code: Pair.parse(f"eng_Latn-{code}").target for code in CODES[name].split()}
    for code, language in languages.items():
        assert all(file_names.language(Path(f.format(code))) == language for f in forms[name]), code
        assert Pair.parse(str(pair := Pair(Language("en"), language))) == pair
    assert len({language.name for language in languages.values()}) == len(languages) > 125


@pytest.mark.parametrize(
    "code, config, name",
    [
        ("ko", "kor_Hang", "Korean"),
        ("ps", "pbt_Arab", "Pashto"),
        ("no", "nob_Latn", "Norwegian"),
        ("az", "azj_Latn", "Azerbaijani"),
        ("zh-TW", "cmn_Hant", "Traditional Chinese"),
        ("sr-Cyrl", "srp_Cyrl", "Serbian (Cyrillic script)"),
        ("ca", "cat_Latn", "Catalan"),
        ("ace_Arab", "ace_Arab", "Acehnese (Arabic script)"),
        ("twi_Latn_asan1239", "twi_Latn_asan1239", "Asante Twi"),
    ],
)
def test_everyday_codes_find_their_flores_config(code, config, name):
    language = Language.parse(code, certain=True)
    likeness = {c: language.likeness(Language.parse(c)) for c in CODES["flores+"].split()}
    best = [c for c, value in likeness.items() if value == max(likeness.values())]
    assert (best, language.name) == ([config], name)


def test_flores_files_as_the_hub_has_them():
    for code, text in (("eng_Latn", "The boat."), ("pbt_Arab", "کښتۍ.")):
        Path(f"{code}.jsonl").write_text(json.dumps({"id": 0, "text": text}))
    found = load(DataOptions(source=Path("eng_Latn.jsonl"), references=[Path("pbt_Arab.jsonl")]))
    assert (found.languages.target.name, found.references) == ("Southern Pashto", [["کښتۍ."]])
