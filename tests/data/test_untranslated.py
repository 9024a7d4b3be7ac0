"""Text without references, in each format."""

import json
import textwrap
from pathlib import Path

import pytest

from gguf_bleu import InputError, score
from gguf_bleu.data.loading import DataOptions, load
from tests.support import catalogs
from tests.support.examples import REFERENCES, SOURCES

SOME = SOURCES[:12]


def source(name, text=None, **options):
    if text is not None:
        Path(name).write_text(text, "utf-8")
    return load(DataOptions(source=Path(name), pair="en-de", **options))


def po(translations):
    entries = (
        f"msgid {json.dumps(s, ensure_ascii=False)}\nmsgstr {json.dumps(t, ensure_ascii=False)}\n"
        for s, t in translations.items()
    )
    return 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n\n' + "\n".join(entries)


def test_one_sentence_a_line_keeps_its_lines():
    found = source("a.txt", "\n".join([*SOME[:3], "", "Save file", "Stop. Go.", *SOME[3:]]))
    assert found.sources == [*SOME[:3], "Save file", "Stop. Go.", *SOME[3:]]
    assert (found.kind, list(found.gaps), found.notes) == ("sampled", [3], ())


def test_messages_without_full_stops_are_not_joined():
    messages = [text.lower().rstrip(".?!") for text in SOME]
    assert source("a.txt", "\n".join(messages)).sources == messages
    assert source("a.txt", " ".join(SOME), force=True).count == 1


@pytest.mark.parametrize("width", [10_000, 100, 60])
def test_paragraphs_are_split_into_sentences_however_they_are_wrapped(width):
    paragraphs = (
        textwrap.fill(" ".join(SOME[n : n + 4]), width, break_on_hyphens=False) for n in (0, 4, 8)
    )
    found = source("a.txt", "A title\n\n" + "\n\n".join(paragraphs))
    assert found.sources == ["A title", *SOME] and "split into 13 sentences" in found.notes[0]


def test_markdown_gives_its_prose_with_inline_markup_and_no_code():
    text = """---
title: Left out
---
# Getting started

Dr. Lee wrote it. Read the [guide](https://example.org/a.html) before you
run `make`.

```sh
make install
```

- First you wait.
- `only_code`

| Name | 7 |
|---|---|
| The red door | 8 |
"""
    assert source("a.md", text).sources == [
        "Getting started",
        "Dr. Lee wrote it.",
        "Read the [guide](https://example.org/a.html) before you run `make`.",
        "First you wait.",
        "Name",
        "The red door",
    ]


def test_chinese_is_split_at_its_own_marks():
    Path("a.txt").write_text("今天下雨。我们留在家里！你呢？\n", "utf-8")
    assert load(DataOptions(source=Path("a.txt"), pair="zh-en")).count == 3


@pytest.mark.parametrize("name", ["values-{}/strings.xml", "{}.json", "{}/main.ftl", "{}.yml"])
def test_a_catalog_gives_its_messages(name):
    path = catalogs.write(name, "en", {f"text_{n}": line for n, line in enumerate(SOME)})
    assert source(path).sources == SOME


def test_subtitles_give_their_cues():
    path = catalogs.write(
        "film.{}.srt", "en", [(n * 900, n * 900 + 800, s) for n, s in enumerate(SOME)]
    )
    assert source(path).sources == SOME


@pytest.mark.parametrize(
    "name, header, row, options",
    [
        ("a.tsv", "source\n", "{}\n", {}),
        ("a.csv", "text\n", '"{}"\n', {}),
        ("a.csv", "id,English,note\n", '7,"{}",x\n', {}),
        ("a.csv", "id,words\n", '7,"{}"\n', {"source_column": "words"}),
        ("a.tsv", "", "7\t{}\n", {"source_column": "2"}),
        ("a.jsonl", "", '{{"text": "{}", "source": "web"}}\n', {}),
    ],
)
def test_a_table_gives_its_source_column(name, header, row, options):
    assert source(name, header + "".join(map(row.format, SOME)), **options).sources == SOME


def test_data_with_no_translations_is_untranslated_text():
    Path("a.pot").write_text(po(dict.fromkeys(SOME, "")), "utf-8")
    unit = '<trans-unit id="{}"{}><source>{}</source></trans-unit>'
    units = [unit.format(n, "", text) for n, text in enumerate(SOME)]
    units.append(unit.format("x", ' translate="no"', "Leave this alone"))
    file = '<file source-language="en" target-language="de">'
    Path("a.xlf").write_text(f"<xliff>{file}<body>{''.join(units)}</body></file></xliff>", "utf-8")
    Path("a.tsv").write_text("en\tde\n" + "".join(f"{text}\t\n" for text in SOME), "utf-8")
    for options in (DataOptions("a.pot", pair="en-de"), DataOptions("a.xlf"), DataOptions("a.tsv")):
        found = load(options)
        assert (found.sources, found.kind, found.pair, found.notes) == (
            SOME,
            "sampled",
            "en-de",
            (),
        )
    with pytest.raises(InputError, match=r"a\.xlf has no translations"):
        score([["Ein Boot."]], data="a.xlf")


def test_a_half_translated_catalog_keeps_its_other_half_apart():
    Path("de.po").write_text(
        po(dict.fromkeys(SOME, "") | dict(zip(SOME[:5], REFERENCES, strict=False))), "utf-8"
    )
    found = load(DataOptions("de.po"))
    assert (found.sources, found.without_reference, found.kind) == (SOME[:5], SOME[5:], "unknown")


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("a.txt", "\n \n", "has no sentences"),
        ("a.md", "```\ncode\n```\n", "has no sentences"),
        ("a.csv", "id,words\n7,A boat.\n", "which column of a.csv to translate"),
        ("a.txt", "\n".join(REFERENCES[:40]), "is in German"),
        ("a.md", "word " * 5000, "paragraph 1 has 24,999 characters"),
    ],
    ids=range(5),
)
def test_bad_text_is_refused_with_its_cause(name, text, message):
    with pytest.raises(InputError, match=message):
        source(name, text)


def test_the_target_language_is_never_guessed():
    Path("text.en").write_text(SOME[0])
    with pytest.raises(InputError, match="--pair"):
        load(DataOptions(source=Path("text.en")))
