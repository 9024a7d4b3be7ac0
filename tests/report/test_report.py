"""The page in a real browser, and the Markdown."""

import hashlib
import re
import shlex
import shutil
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import pytest

from gguf_bleu import compare, evaluate, report, score
from gguf_bleu.data.testset import TestSet
from gguf_bleu.results.result import Scored
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.settings import ScoringSettings
from tests.support import ROOT, commands, random_models
from tests.support.examples import REFERENCES, SHORTER, SOURCES
from tests.support.systems import judged, summarized

pytestmark = pytest.mark.slow

NASTY = "</script><script>document.title='owned'</script> [/bold] \x1b[31m <!-- <img src=x>"
SMALL = ["--data", "sample", "--limit", 30, "--max-tokens", 6]


@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser):
    """Opens a result's page, or the one that a command has written."""
    page, problems = browser.new_context(offline=True).new_page(), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("request", lambda asked: asked.url.startswith("file:") or problems.append(asked.url))

    def opened(result=None):
        if result:
            report.write(result, "r.html")
        page.goto(Path("r.html").absolute().as_uri())
        page.wait_for_selector("#count:not(:empty)")
        return page

    yield opened
    page.context.close()
    assert problems == []


def ladder(long_names=""):
    """Q2_K empties one sentence, changes a number in another, and shortens all the rest."""
    ruined = ["", *SHORTER[1:]]
    number = next(n for n, line in enumerate(REFERENCES) if n and re.search(r"\d{4}", line))
    ruined[number] = re.sub(r"\d{4}", "7777", REFERENCES[number])
    slight = [*REFERENCES[:-1], SHORTER[-1]]
    levels = {
        "F16": (REFERENCES, 900),
        "Q8_0": (REFERENCES, 500),
        "Q4_K_M": (slight, 300),
        "Q2_K": (ruined, 200),
    }
    systems = [
        Scored(level, long_names + level, lines, quant=level, size=size * 10**6)
        for level, (lines, size) in levels.items()
    ]
    test_set = TestSet(SOURCES, [REFERENCES], pair="en-de", name="news", kind="human")
    return summarized(systems, test_set, Scoring.of(ScoringSettings(margin=10), test_set))


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def box(page, selector):
    return page.locator(selector).first.bounding_box()


def test_a_newcomer_is_told_what_the_words_mean(show):
    page = show(ladder())
    terms = dict(zip(texts(page, "#terms dt"), texts(page, "#terms dd"), strict=True))
    assert "Higher is better" in terms["BLEU"] and "F16 is the model at full" in terms["Level"]
    assert "10.0% of the baseline's score" in terms["Margin"]
    assert page.inner_text("#verdict").startswith("Use Q4_K_M") and "Run" not in texts(page, "th")


def test_no_rough_reading_comes_from_few_or_model_written_sentences(show):
    assert "As a rough guide" in show(score(SHORTER, reference=REFERENCES)).inner_text("#verdict")
    few = show(score(SHORTER[:4], reference=REFERENCES[:4]))
    assert "only 4 sentences" in few.inner_text(
        "#verdict"
    ) and "human agreement" not in few.inner_text("body")
    sample = show(score(SHORTER, data="sample", shots=0))
    assert "model-written sample" in sample.inner_text("#verdict")
    assert "rough" not in sample.inner_text("body")


def test_every_changed_sentence_is_there_with_the_worst_first(show):
    page = show(ladder())
    assert page.inner_text("#count").startswith(f"{len(SOURCES) + 1} of {3 * len(SOURCES)} ")
    while page.is_visible("#more"):
        page.click("#more")
    headings = texts(page, "article h3")
    assert (
        len(headings) == len(SOURCES) + 1
        and headings[0] == "Q2_K loses 100.0 chrF++ sentence 1empty"
    )
    is_broken = [not heading[-1].isdigit() for heading in headings]
    assert is_broken == sorted(is_broken, reverse=True)
    losses = [float(heading.split()[2]) for heading in headings if heading[-1].isdigit()]
    assert losses == sorted(losses, reverse=True)
    page.select_option("#filter", "number")
    assert "7777" in page.inner_text("#list") and set(texts(page, ".check")) == {"wrong number"}


def test_search_finds_and_highlights_sentences_and_not_labels(show):
    page = show(ladder())
    page.fill("#search", "vulkan")
    assert page.locator("article").count() == 1 and "Vulkan" in texts(page, "#list mark")
    assert "Under “All”, 3 match" in page.inner_text("#count")
    for label in ("Q2_K", "Reference", "loses 100", "(.*"):
        page.fill("#search", label)
        assert page.locator("article").count() == 0


def test_all_references_count(show):
    references = [
        ["Das Boot legt ab.", "Es regnet."],
        ["Der Kahn fährt los.", "Es gießt heute sehr."],
    ]
    page = show(score(["Der Kahn fährt los.", "Es gießt heute."], reference=references))
    assert page.locator("article").count() == 1 and "Reference 2" in page.inner_text("article")
    assert "".join(texts(page, "#list .lost")).split() == ["heute", "sehr."]
    page.select_option("#filter", "all")
    assert "scores 100.0" in texts(page, "article h3")[1]


def test_its_command_gives_the_same_run_elsewhere(show, hub, tiny, tmp_path, monkeypatch):
    hub.repos["acme/boat"] = {"boat.Q8_0.gguf": tiny.read_bytes()}
    Path("my prompt.txt").write_text("Say it in German.\n{examples}<b>{source}</b> =")
    options = [
        *SMALL,
        "--prompt",
        tmp_path / "my prompt.txt",
        "--shots",
        2,
        "--seed",
        7,
        "-o",
        "out.txt",
    ]
    (run,) = commands.run_json("eval", "acme/boat", *options)["runs"]
    commands.run("report", run["id"], "--tokenize", "char", "-o", "r.html")
    page = show()
    facts = dict(zip(texts(page, ".facts dt"), texts(page, ".facts dd"), strict=True))
    assert facts["SHA-256"] == hashlib.sha256(tiny.read_bytes()).hexdigest()
    assert (facts["Repository"], facts["Date"]) == ("acme/boat", str(datetime.now(UTC).date()))
    assert "llama-cpp-python 0.3" in facts["Software"] and "core" in facts["Hardware"]
    prompt = page.text_content("details pre")
    assert (
        prompt.startswith("Say it in German.")
        and REFERENCES[1] in prompt
        and "<b>{source}" in prompt
    )
    assert str(tmp_path) not in page.content()

    name, *arguments = shlex.split(page.inner_text(".command"))
    monkeypatch.setenv("GGUF_BLEU_HOME", str(tmp_path / "elsewhere"))
    (again,) = commands.run_json(*arguments)["runs"]
    assert (name, again["id"]) == ("gguf-bleu", run["id"])
    assert "tok:char" in again["scores"]["bleu"]["signature"]


def test_a_report_names_no_other_model_and_no_home_folder(tmp_path):
    names = ("a", "secret", "bb")
    models = [random_models.build(tmp_path / f"{name}.gguf", seed=len(name)) for name in names]
    first, _, last = evaluate(models, data="sample", limit=2, max_tokens=1).runs
    (command,) = compare([last.id, first.id]).commands
    assert command.startswith("gguf-bleu eval ./bb.gguf ./a.gguf --data")
    for folder in ("old", "new"):
        Path(folder).mkdir()
        Path(folder, "app.de").write_text(f"Das ist {folder}.")
    files = [tmp_path / "old/app.de", tmp_path / "new/app.de"]
    report.write(score(files, reference=files[0]), "r.html")
    assert str(tmp_path) not in Path("r.html").read_text("utf-8")


def test_runs_show_reads_as_text(tiny):
    (run,) = evaluate(tiny, data="sample", limit=2, shots=1).runs
    out, _ = commands.run("runs", "show", run.id)
    assert f"German: {REFERENCES[0]}\n" in out and "To repeat it:\ngguf-bleu eval" in out
    assert "Hardware" in out and not re.search(r'[{[]"|null', out)


def test_right_to_left_text_reads_from_the_right(show):
    lines = {"old": ["Linux هو نظام تشغيل حر"], "new": ["Linux هو نظام حر"]}
    page = show(score(lines, source=["Linux is a free system"], reference=lines["old"]))
    page.fill("#search", "Linux")
    assert page.eval_on_selector_all("article p", "all => all.map(p => p.dir)") == [
        "ltr",
        *["rtl"] * 3,
    ]
    first_word, later_word = box(page, "article p:nth-of-type(3) mark"), box(page, "#list .lost")
    assert first_word["x"] > later_word["x"]


@pytest.mark.parametrize(
    ("old", "new", "lost", "added"),
    [
        ("the cat sat", "the dog sat", " cat", " dog"),
        ("ไม่ดี", "ไมดี", "ม่", "ม"),
        ("किताब है", "कताब है", "किताब", "कताब"),
        ("ça va !", "ça va\u00a0!", " ", "\u00a0"),
    ],
)
def test_every_difference_is_marked_even_in_forced_colours(show, old, new, lost, added):
    page = show(score({"old": [old], "new": [new]}, reference=[old]))
    page.emulate_media(forced_colors="active")
    assert (texts(page, "#list .lost"), texts(page, "#list .added")) == ([lost], [added])
    style = (
        "e => { const s = getComputedStyle(e); return [s.borderBottomStyle, s.textDecorationLine] }"
    )
    styles = [page.eval_on_selector(f"#list .{kind}", style) for kind in ("lost", "added")]
    assert (
        styles == [["dotted", "none"], ["solid", "none"]] and box(page, "#list .added")["width"] > 2
    )
    assert texts(page, "#key .lost, #key .added") == [
        "only in the baseline or reference",
        "only in this translation",
    ]


def test_the_first_chart_has_named_paired_bounds_against_the_margin(show):
    page = show(result := ladder())
    assert texts(page, "figure h2")[0] == "Loss against size"
    assert texts(page, ".losses .name bdi") == ["F16", "Q8_0", "Q4_K_M", "Q2_K"]
    assert "use this" in page.inner_text(".row.chosen") and "Q4_K_M" in page.inner_text(
        ".row.chosen"
    )

    def middle(selector):
        return box(page, selector)["x"] + box(page, selector)["width"] / 2

    zero, margin, bar = middle(".baseline .point"), middle(".margin"), box(page, ".beyond .bar")
    ends = [10 * (x - zero) / (margin - zero) for x in (bar["x"], bar["x"] + bar["width"])]
    finding = result.verdict.findings[2]
    assert ends == pytest.approx([finding.at_least, finding.at_most], abs=0.3)
    assert sorted(texts(page, ".series text")) == ["F16", "Q2_K", "Q4_K_M", "Q8_0"]
    heights = sorted(label.bounding_box()["y"] for label in page.locator(".series text").all())
    assert all(below - above > 12 for above, below in pairwise(heights))


def test_shots_are_whole_and_one_system_has_no_chart_of_one_point(show, tiny):
    options = {"data": "sample", "limit": 8, "max_tokens": 6}
    page = show(evaluate(tiny, shots="0,1,2", **options))
    assert texts(page, "figure h2") == ["BLEU by number of examples"]
    assert texts(page, "text.x") == ["0", "1", "2"]
    assert show(evaluate(tiny, **options)).locator("figure").count() == 0


@pytest.mark.parametrize(
    ("media", "scheme", "width"), [("screen", "dark", 340), ("print", "light", 700)]
)
def test_no_figure_is_covered_or_cut_on_a_phone_or_on_paper(show, media, scheme, width):
    page = show(ladder(long_names="Meta-Llama-3.1-70B-Instruct-abliterated-v2 "))
    page.emulate_media(media=media, color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 3000})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    is_seen = """cell => {
        cell.scrollIntoView({inline: "start"});
        const at = cell.getBoundingClientRect();
        return cell.closest(".scroll").scrollLeft == 0 && at.right <= innerWidth
            && document.elementFromPoint(at.left + 9, at.top + 5) == cell;
    }"""
    cells = page.locator("td:visible").all()
    assert len(cells) > 20 and all(cell.evaluate(is_seen) for cell in cells)


def test_after_back_the_controls_and_the_sentences_agree(show):
    page = show(ladder())
    page.select_option("#run", label="Q4_K_M against F16")
    Path("other.html").write_text("elsewhere")
    page.goto(Path("other.html").absolute().as_uri())
    page.go_back()
    page.wait_for_selector("#count:has-text('1 of')")
    assert page.input_value("#run") == "2" and set(texts(page, "article h3 bdi")) == {"Q4_K_M"}


def test_several_pairs_have_a_chart_each_and_one_list(show):
    page = show(judged([REFERENCES] * 3, [REFERENCES, REFERENCES, SHORTER]))
    assert texts(page, ".losses h2") == ["Loss against size, en-de", "Loss against size, en-fi"]
    assert "en-fi, sentence" in page.inner_text("article h3")
    page.select_option("#pair", label="en-de")
    assert page.locator("article").count() == 0


def test_foreign_text_stays_text(show):
    result = score({"old": ["a cat"], "<img src=x>": [NASTY]}, source=[NASTY], reference=["a cat"])
    page = show(replace(result, commands=[NASTY]))
    assert page.inner_text("article").count(NASTY.replace("\x1b", "\\x1b")) == 2
    assert page.title() == "Translations on reference" and page.locator("img").count() == 0


def test_markdown_is_a_table_for_a_model_card(tiny):
    from markdown_it import MarkdownIt

    result = evaluate(
        tiny, quants="F16,Q4_0", likelihood=True, data="sample", limit=4, max_tokens=2
    )
    report.write(result, "card.md")
    card = Path("card.md").read_text("utf-8")
    html = MarkdownIt("commonmark").enable("table").render(card)
    titles = re.findall(r"<th[^e>]*?(?:style[^>]*)?>(.*?)</th>", html)
    assert {"File", "Size", "Loss", "KL [95%]", "Importance matrix"} <= set(titles)
    assert "<td>tiny.Q4_0.gguf</td>" in html and not re.search(r"[0-9a-f]{8}|/tmp", card)

    report.write(score({"old": ["a"], "new|<b>": ["b"]}, reference=["a"]), "r.md")
    html = MarkdownIt("commonmark").enable("table").render(Path("r.md").read_text("utf-8"))
    assert "<td>new|&lt;b&gt;</td>" in html and "<b>" not in html and "nrefs:1|case:mixed" in html


def test_a_page_of_files_leads_with_the_advice_and_has_their_checksums(show):
    for name, lines in {"old.de": REFERENCES, "new.de": SHORTER}.items():
        Path(name).write_text("\n".join(lines), "utf-8")
    page = show(score(["old.de", "new.de"], reference="old.de"))
    assert texts(page, "#verdict p")[0] == "Keep old.de."
    facts = dict(zip(texts(page, ".facts dt"), texts(page, ".facts dd"), strict=True))
    assert facts["new.de"] == hashlib.sha256(Path("new.de").read_bytes()).hexdigest()


def test_the_chart_agrees_with_the_verdict_and_its_words_are_explained(show):
    systems = {"old": REFERENCES, "new": [*SHORTER[:40], *REFERENCES[40:]], "same": REFERENCES}
    loss = score(systems, reference=REFERENCES).verdict.findings[0].loss
    page = show(score(systems, reference=REFERENCES, margin=loss + 0.1))
    assert "new is clearly worse" in page.inner_text("#verdict")
    words = [text.rpartition(": ")[2] for text in texts(page, ".row .words")[1:]]
    assert words[0] == "clearly worse"
    assert {*map(str.capitalize, words), "chrF++"} <= set(texts(page, "#terms dt"))


def test_a_fault_that_the_baseline_shares_is_told_apart(show):
    old = ["", *REFERENCES[1:]]
    page = show(score({"old": old, "new": ["", "", *old[2:]]}, reference=REFERENCES))
    page.select_option("#filter", "broken")
    assert texts(page, ".check") == ["empty", "empty, in old too"]
    page.select_option("#filter", "harmed")
    assert texts(page, ".check") == ["empty"]


def test_an_address_with_repeat_opens_at_that_heading(show):
    page = show(ladder())
    page.goto("about:blank")
    page.goto(f"{Path('r.html').absolute().as_uri()}#repeat")
    page.wait_for_function("() => new Promise((done) => setTimeout(() => done(true), 100))")
    assert 0 <= page.locator("#repeat").bounding_box()["y"] + 1 < page.viewport_size["height"]


def test_no_two_lines_of_a_chart_look_the_same(show):
    systems = {f"s{n}": [*SHORTER[: 20 * n], *REFERENCES[20 * n :]] for n in range(9)}
    page = show(score(systems, reference=REFERENCES))
    style = "line => ['stroke', 'strokeDasharray'].map((key) => getComputedStyle(line)[key]).join()"
    assert len({line.evaluate(style) for line in page.locator("polyline").all()}) == 9


def test_the_chart_by_length_names_the_side_that_is_measured(show):
    systems = {"whole": REFERENCES, "shorter": SHORTER}
    with_source = show(score(systems, source=SHORTER, reference=REFERENCES))
    assert "Source, in characters" in with_source.content()
    assert "Reference, in characters" in show(score(systems, reference=REFERENCES)).content()


def test_a_card_does_not_claim_that_a_run_of_format_1_had_no_importance_matrix():
    for name, cell in (("format-1", "not recorded"), ("format-2.t5", "none")):
        report.write(compare(ROOT / f"tests/fixtures/{name}.jsonl"), "card.md")
        assert f"| {cell} |" in Path("card.md").read_text("utf-8")


ANSWER = " Das Boot legt heute früh ab."
GRID = ["eval", "m.gguf", "--quants", "F32,Q8_0,Q4_0", "--data", "set.tsv", "--limit", 30]


@pytest.mark.extended
@pytest.mark.parametrize(
    "earlier, command",
    [
        ([], ["pick", "m.gguf", "--quants", "Q8_0", "--data", "set.tsv", "--margin", 40]),
        ([*GRID, "--likelihood"], GRID),
        ([*GRID, "--likelihood"], ["compare", 0, 2, "--margin", 30]),
        (GRID, ["compare", 2, 1]),
        ([], ["score", "a.de", "b.de", "--reference", "a.de", "--metric", "chrf++"]),
    ],
    ids=["pick", "likelihood from the store", "part of a grid", "another baseline", "score"],
)
def test_a_pages_commands_give_its_figures_on_an_empty_store(show, earlier, command):
    def figures():
        cells = show().locator("td[data-title]").all()
        found = ((cell.get_attribute("data-title"), cell.inner_text()) for cell in cells)
        return [cell for cell in found if cell[0] not in ("Speed", "Tokens/s", "Peak RAM")]

    random_models.build_scripted(Path("m.gguf"), [ANSWER])
    rows = (f"Boat {n}.\t{ANSWER}{' Ja.' * (n % 3)}\n" for n in range(60))
    Path("set.tsv").write_text("en\tde\n" + "".join(rows), "utf-8")
    for name, lines in {"a.de": REFERENCES, "b.de": SHORTER}.items():
        Path(name).write_text("\n".join(lines), "utf-8")
    runs = commands.run_json(*earlier)["runs"] if earlier else []
    if command[0] == "compare":
        command = ["compare", *(runs[n]["id"] for n in command[1:3]), *command[3:]]
    commands.run(*command, "--report", "r.html")
    expected, repeats = figures(), texts(show(), "pre.command")
    for folder in ("home", "store"):
        shutil.rmtree(folder, ignore_errors=True)
    for repeat in repeats:
        commands.run(*shlex.split(repeat)[1:], "--report", "r.html")
    assert repeats and len(expected) > 5 and figures() == expected
