import csv
import datetime
import io
import json
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gguf_bleu import InputError
from gguf_bleu.data import files, testset
from gguf_bleu.data.languages import Pair
from gguf_bleu.data.loading import DataOptions, load
from tests.support.data_files import pairs, read

ROWS = [
    ("Hello, world; again", "Hallo, Welt; nochmal"),
    ('"Quoted" at the start', 'Endet mit "Zitat"'),
    ("NA", "null"),
    ("007", "1.50"),
    ("It's 5 °C", "Größe 猫"),
]
RECORDS = [{"en": source, "de": target} for source, target in ROWS]
TSV = "en\tde\n" + "".join(f"{source}\t{target}\n" for source, target in ROWS)


def table(rows=ROWS, header=("en", "de"), **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows([header, *rows])
    return text.getvalue()


def parallel(source, *references, **options):
    paths = [Path(name) for name in ("a.en", "a.de", "b.de")[: 1 + len(references)]]
    for path, content in zip(paths, (source, *references), strict=True):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(DataOptions(source=paths[0], references=paths[1:], **options))


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save("a.xlsx")
    return "a.xlsx"


FORMS = {
    "unquoted.tsv": TSV,
    "quoted.tsv": table(delimiter="\t"),
    "all-quoted.txt": table(delimiter="\t", quoting=csv.QUOTE_ALL),
    "plain.csv": table(),
    "semicolons.csv": table(delimiter=";"),
    "hint.csv": "sep=;\n" + table(delimiter=";"),
    "header.csv": table(header=(" English ", "GERMAN")),
    "codes.csv": table(header=("eng_Latn", "de-DE")),
    "title.csv": "My test set, 2026\n,\n" + table(),
    "blank-rows.csv": table() + ",\n\n , \n",
    "other-columns.csv": table(
        [(n, t, "x", s) for n, (s, t) in enumerate(ROWS)], ("id", "de", "no", "en")
    ),
    "list.json": json.dumps(RECORDS, indent=1),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps({"en": [s for s, _ in ROWS], "de": [t for _, t in ROWS]}),
    "pandas.json": json.dumps({c: {n: r[c] for n, r in enumerate(RECORDS)} for c in ("en", "de")}),
    "lines.jsonl": "".join(json.dumps(r, ensure_ascii=False) + "\n" for r in RECORDS),
    "nested.jsonl": "".join(json.dumps({"id": 1, "translation": r}) + "\n" for r in RECORDS),
}
SAVINGS = {
    "clean": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "blank lines": lambda text: (text + "\n \n").encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", FORMS)
def test_every_form_saved_every_way_gives_the_same_pairs(name, saving):
    found = read(name, SAVINGS[saving](FORMS[name]))
    assert pairs(found) == ROWS and (found.languages.source.name, found.languages.target.name) == (
        "English",
        "German",
    )


@pytest.mark.parametrize("saving", SAVINGS)
def test_parallel_files_saved_every_way(saving):
    source, target = ("".join(f"{text}\n" for text in column) for column in zip(*ROWS, strict=True))
    assert pairs(parallel(SAVINGS[saving](source), target, target)) == [(s, t, t) for s, t in ROWS]


def test_parquet_and_xlsx():
    pyarrow.parquet.write_table(pyarrow.table({"translation": RECORDS}), "a.parquet")
    assert pairs(read("a.parquet")) == ROWS
    assert pairs(
        read(workbook([["notes"]], [["Title"], [], ["EN", "DE"], *ROWS, [7, 8.5], [None]]))
    ) == [*ROWS, ("7", "8.5")]


@pytest.mark.parametrize("odd", ["\r", "\u2028", "\x85", "\x0c", "\x1e"])
def test_odd_line_breaks_never_shift_the_alignment(odd):
    expected = [("a b", "c"), ("d", "e")]
    assert pairs(parallel(f"a{odd}b\nd\n", "c\ne\n")) == expected
    assert pairs(read("a.tsv", f"en\tde\na{odd}b\tc\nd\te\n")) == expected
    assert pairs(read("a.csv", f"en,de\na{odd}b,c\nd,e\n")) == expected


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_line_break_inside_a_cell_becomes_a_space(delimiter):
    assert pairs(read("a.csv", table([("a\nGerman: b", "c")], delimiter=delimiter))) == [
        ("a German: b", "c")
    ]


def test_quotes_in_unquoted_tsv_stay_text():
    rows = [('"Opens here', "a"), ('closes here"', "b"), ('"Whole"', '"Ganz"')]
    assert pairs(read("a.tsv", "en\tde\n" + "\n".join(map("\t".join, rows)))) == rows


@given(
    st.lists(
        st.tuples(*[st.text('ab",; ü', min_size=1, max_size=6).filter(str.strip)] * 2),
        min_size=1,
        max_size=4,
    )
)
def test_whatever_a_csv_writer_wrote_is_read_back(rows):
    expected = [(source.strip(), target.strip()) for source, target in rows]
    for delimiter in ",;\t":
        assert pairs(read("a.csv", table(rows, delimiter=delimiter), force=True)) == expected


def test_usual_names_several_references_and_columns_by_option():
    text = table([("a", "x", "b", "c")], ("Original", "Translation", "Reference 1", "reference_2"))
    assert pairs(read("a.csv", text, pair="en-fr")) == [("a", "b", "c")]
    chosen = {"source_column": "translation", "reference_columns": ["ORIGINAL"]}
    assert pairs(read("a.csv", pair="fr-en", **chosen)) == [("x", "a")]
    numbered = {"source_column": "2", "reference_columns": ["1"]}
    assert pairs(read("a.tsv", "a\tb\nc\td\n", pair="fr-en", **numbered)) == [
        ("b", "a"),
        ("d", "c"),
    ]
    assert pairs(read("a.en-fr.jsonl", '{"src": "a", "references": ["b", "c"]}')) == [
        ("a", "b", "c")
    ]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.csv", "left,right\na,b\n", r"1 'left', 2 'right'.*\n.*--source-column"),
        ("a.csv", "source,target\na,b\n", "languages of a.csv are not clear.\n.*--pair"),
        ("a.csv", "src,ref1,ref2\na,b,c\nd,,e\n", "a.csv, column ref1, line 3 is empty"),
        ("a.tsv", "en\tde\na\tb\nc\n", "a.tsv, line 3 has 1 cell, not 2"),
        ("a.csv", "en,de\nHi, you,Hallo\n", "a.csv, line 2 has 3 cells, not 2"),
        ("a.csv", 'en,de\na,b\n"c,d\ne,f\n', "a.csv, line 3 is not valid CSV"),
        (
            "a.csv",
            "en,de\na,Größe\n".encode("cp1252"),
            "a.csv, line 2 is not UTF-8.*\n.*--encoding",
        ),
        ("a.tsv", 'en\tde\n"a, b"\tc\n', "unclear whether the quotes"),
        ("a.csv", "en,de\n", "no sentences"),
        ("a.jsonl", '{"en": "a", "de": "b"}\n{"en": "c",\n', "a.jsonl, line 3 is not valid JSON"),
        ("a.jsonl", '{"en": null, "de": "a"}\n{"de": "c"}\n', "No row has both"),
        ("a.xlsx", "en,de\n", "not a valid xlsx"),
        ("a.parquet", "en,de\n", "not a valid parquet"),
        ("a.csv", "en,de\na," + "b" * 20001, "line 2 has 20,001 characters"),
        ("nothing.csv", None, "neither a file nor a known test set"),
    ],
)
def test_bad_tables_are_named(name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_bad_workbooks_are_named():
    with pytest.raises(InputError, match="column de, row 2 holds a datetime"):
        read(workbook([["en", "de"], ["1 May", datetime.date(2026, 5, 1)]]))
    with pytest.raises(InputError, match="several sheets"):
        read(workbook(*[[["en", "de"], ["a", "b"]]] * 2))


def test_bad_parallel_files_are_named():
    with pytest.raises(InputError, match=r"a.de has 1 line, and a.en has 2.\nLine 2"):
        parallel("a\nb\n", "c\n")
    with pytest.raises(InputError, match=r"a\.de, line 2 is empty"):
        parallel("a\nb\nc\n", "c\n\nd\n")
    assert pairs(parallel("a", "Größe".encode("cp1252"), encoding="cp1252")) == [("a", "Größe")]


def test_files_past_the_limits_are_refused():
    with open("big.csv", "wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 256 MB"):
        read("big.csv")
    with pytest.raises(InputError, match="more than 1,000,000 rows"):
        read("long.csv", "en,de\n" + "a,b\n" * (testset.MAX_PAIRS + 2000))


def test_the_original_mlqe_file_is_the_hubs_set(shared):
    original, hubs = (
        read(str(shared / "mlqe/test20.ende.tsv")),
        read(str(shared / "wmt20_mlqe_task1")),
    )
    assert pairs(original) == pairs(hubs) and len(original.sources) == 1000
    assert original.article and original.kind == hubs.kind == "machine"


def test_the_sample_says_what_it_is_and_stands_in_for_nothing():
    sample = read("sample")
    assert len(set(sample.sources)) > 200 and "model-written" in sample.name
    assert read("sample", pair="de-en").sources == sample.references[0]
    with pytest.raises(InputError, match="English and German only"):
        read("sample", pair="en-fr")


@pytest.mark.parametrize(
    "text, names",
    [
        ("en-de", ("English", "German")),
        ("EN-DE", ("English", "German")),
        ("eng_Latn-deu_Latn", ("English", "German")),
        ("en-pt-BR", ("English", "Brazilian Portuguese")),
        ("zh-CN-en", ("Chinese", "English")),
        ("si:zh_TW", ("Sinhala", "Traditional Chinese")),
        ("pes_Arab-prs_Arab", ("Persian", "Dari")),
        ("arb_Arab-cmn_Hans", ("Arabic", "Chinese")),
    ],
)
def test_language_names(text, names):
    pair = Pair.parse(text)
    assert (pair.source.name, pair.target.name) == names and Pair.parse(str(pair)) == pair


@pytest.mark.parametrize("text", ["en", "en-xx", "en-pt-br", "english-german"])
def test_an_unclear_pair_is_refused(text):
    with pytest.raises(InputError, match="--pair"):
        Pair.parse(text)


@pytest.mark.parametrize(
    "text, options, message",
    [
        ("Ref,Source,Target\n1,a,b\n", {}, "unclear which columns"),
        ("source,text,translation\nweb,a,b\n", {}, "unclear which columns"),
        ("a,b\nc,d\n", {"source_column": "a", "reference_columns": ["x"]}, "no column x"),
        (
            "en,de\na,b\n",
            {"source_column": "de", "reference_columns": ["en"]},
            "by its name the source of a.csv is German",
        ),
        (
            "Englisch,Deutsch\nIt is late.,Es ist spät.\n",
            {"source_column": "1", "reference_columns": ["2"]},
            "like a header",
        ),
    ],
)
def test_a_plausible_wrong_reading_is_refused(text, options, message):
    with pytest.raises(InputError, match=message):
        read("a.csv", text, pair="en-de", **options)
