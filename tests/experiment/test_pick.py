"""`pick` on real llama.cpp, with levels whose answers are scripted."""

import json
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from gguf_bleu import InputError, compare, pick, report
from gguf_bleu.api import pull
from gguf_bleu.data import known
from gguf_bleu.data.languages import Pair
from gguf_bleu.engine import contention
from gguf_bleu.events import Bounds, Stage, Translating
from gguf_bleu.experiment.machine import chat_memory
from gguf_bleu.experiment.pick.time_budget import TimeBudget
from gguf_bleu.report import table
from gguf_bleu.runs import store
from gguf_bleu.settings import amounts
from gguf_bleu.weights.model import inspect
from scripts import kill_and_resume
from tests.support import commands, random_models
from tests.support.commands import invoke
from tests.support.data_files import parquet
from tests.support.ladders import GOOD, SOURCES, ladder, write_set

pytestmark = pytest.mark.slow

BAD = " Das Boot legt nie."
ANSWERS = {"F16": GOOD, "Q8_0": GOOD, "Q5_K_M": GOOD, "Q4_K_M": GOOD, "Q4_K_S": GOOD}
ANSWERS |= {"Q3_K_M": BAD, "Q2_K": "\n\n"}
SET = {"data": "set.tsv", "margin": 4}
OPTIONS = ["--data", "set.tsv", "--margin", 4]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return ladder(tmp_path_factory.mktemp("pick") / "m", ANSWERS)


@pytest.fixture(autouse=True)
def test_set(isolated):
    write_set()


def labels(result):
    return [run.label for run in result.runs]


def recommended(result):
    return next(run.label for run in result.runs if run.id == result.verdict.recommended)


def test_it_names_the_level_having_fetched_only_what_it_needed(model, hub):
    hub.repos["me/m"] = {path.name: path.read_bytes() for path in model.iterdir()}
    out, err = commands.run("pick", "me/m", *OPTIONS, "--report", "r.md")
    fetched = {re.search(r"m\.(\w+)\.gguf", name)[1] for name, _ in hub.downloads}
    assert fetched == {"F16", "Q4_K_M", "Q3_K_M"}
    assert re.search(r"Q4_K_M .* <- use this\n", out) and re.search(r"Q3_K_M .* 200\b", out)
    assert "Use Q4_K_M: 67% smaller than F16. It loses 0.0 BLEU, and at most" in out
    *wrapped, file, _ = out.splitlines()
    assert len(wrapped) < 22 and max(map(len, wrapped)) <= 80
    assert (
        Path(file.removeprefix("File:").strip()).read_bytes() == hub.repos["me/m"]["m.Q4_K_M.gguf"]
    )
    assert re.search(r"Q4_K_M on 200 sentences loses 0.0, at most", err)
    assert "Use Q4_K_M" in Path("r.md").read_text("utf-8")
    assert (
        "Q4_K_M scores 100"
        in commands.run(*re.search(r"gguf-bleu (runs show \w+)", out)[1].split())[0]
    )


def test_the_result_counts_what_was_translated_and_stored_runs_give_the_same_verdict(model):
    result = pick(model, on_event=(events := []).append, output="out.txt", **SET)
    assert (labels(result), result.search.stopped_by) == (["F16", "Q4_K_M", "Q3_K_M"], None)
    translated = sum(len(event.latest) for event in events if isinstance(event, Translating))
    assert sum(run.n for run in result.runs) == translated and 200 < result.runs[1].n < 900
    bounds = [e.levels[0].at_most for e in events if isinstance(e, Bounds) and e.latest == "Q4_K_M"]
    assert bounds == sorted(bounds, reverse=True) and bounds[-2] > 4 > bounds[-1]
    assert bounds[-1] == result.verdict.findings[0].at_most
    assert all(run.preset == "greedy" and run.chat_tokens_per_second > 0 for run in result.runs)

    stored = compare([run.id for run in result.runs], margin=4)
    assert stored.verdict.findings == result.verdict.findings and recommended(stored) == "Q4_K_M"
    pick(model, fit="8GB", **SET)  # it looks at fewer of the baseline's sentences
    assert compare([run.id for run in result.runs], margin=4) == stored and not result.notes
    assert "sentences at random" in invoke("runs", "show", result.runs[1].id).stdout
    report.write(result, "r.html")
    assert (
        "use this" in Path("r.html").read_text("utf-8")
        and "searched 200/900" in invoke("runs", "--json").stdout
    )

    written = Path("out.Q3_K_M.txt").read_text("utf-8").splitlines()
    places = {SOURCES.index(source) - 2 for source in result.test_set.sources[:200]}
    assert len(written) == 900 and {n for n, line in enumerate(written) if line} == places
    assert max(places) > 800

    again = pick(model, on_event=(events := []).append, **SET)
    assert again == result and {e.name for e in events if isinstance(e, Stage)} == {"data"}
    assert pick(model, seed=1, **SET).test_set.sources[:9] != result.test_set.sources[:9]


def test_named_levels_all_appear_and_get_a_baseline(model):
    result = pick(model, quants="Q5_K_M,Q4_K_M,Q4_K_S,Q2_K", **SET)
    assert labels(result) == ["F16", "Q5_K_M", "Q4_K_M", "Q4_K_S", "Q2_K"]
    assert recommended(result) == "Q4_K_S"
    assert labels(pick(model, quants="Q8_0,Q4_K_M", **SET)) == ["Q8_0", "Q4_K_M"]


def test_levels_are_made_only_when_they_are_needed():
    source = random_models.build_scripted(
        Path("m.gguf"), [GOOD], size=random_models.Size(1, 256, 4, 4, 256)
    )
    result = pick(source, **SET)
    made = {path.name.split(".")[-2] for path in Path("store").glob("*.gguf")}
    assert made == {"Q4_K_M", "Q3_K_M", "Q2_K"} and recommended(result) == "Q2_K"


def test_a_baseline_that_would_take_too_long_to_fetch_is_passed_over(model, hub, monkeypatch):
    hub.repos["me/m"] = {path.name: path.read_bytes() for path in model.iterdir()}
    code = "from gguf_bleu import cli, forecast; forecast.USUAL_DOWNLOAD = 2000; cli.main()"
    monkeypatch.setattr(commands, "COMMAND", [commands.COMMAND[0], "-c", code])
    assert commands.run_json("pick", "me/m", *OPTIONS)["runs"][0]["quant"] == "Q8_0"
    assert not any("F16" in name for name, _ in hub.downloads)
    for options in (["--quants", "Q8_0"], ["--fit", "8GB"]):
        runs = commands.run_json("pick", "me/m", *OPTIONS, "--limit", 4, *options)["runs"]
        assert runs[0]["quant"] == "F16"


def test_fit_gives_the_best_level_that_fits_and_what_it_loses(gpus):
    source = random_models.build_scripted(
        Path("m.gguf"), [GOOD], size=random_models.Size(4, 512, 4, 4, 1024)
    )

    def answer(fit, **options):
        return " ".join(pick(source, fit=fit, **SET | {"limit": 20} | options).verdict.lines)

    def need(level, context=4096):
        return chat_memory(inspect(pull(f"{source}:{level}")[0]).shape, context)

    assert answer("8GB").startswith(
        "Use F32, the baseline itself: it fits 8.0 GB with 4,096 tokens"
    )
    assert need("Q6_K") - need("Q6_K", 2048) > 2048 * 4 * 512 * 4
    tight = answer(need("Q8_0") - 1)
    assert re.match(
        r"Use Q6_K: the best that fits .* Against F32 it loses 0.0 BLEU, and at most", tight
    )
    assert answer(need("Q8_0") - 1, context=3072).startswith("Use Q8_0")
    with pytest.raises(
        InputError,
        match=r"No level fits in 5.0 MB with a context of 4,096 tokens: the smallest, Q2_K",
    ):
        answer("5MB")
    previews = pick(source, fit=(need("Q8_0") + need("Q6_K")) // 2, dry_run=True, **SET).previews
    assert [preview.label for preview in previews] == ["F32", "Q6_K"]
    with pytest.raises(InputError, match="sees no GPU"):
        answer("gpu")
    gpus(CUDA0=10**9)
    assert "fits 750 MB" in answer("gpu")


def test_the_time_ends_it_and_the_printed_command_goes_on(model, monkeypatch):
    def hurry(event):
        if isinstance(event, Bounds):
            monkeypatch.setattr(TimeBudget, "left", -1)

    calm = pick(model, **SET)
    store.remove([run.id for run in calm.runs])
    with monkeypatch.context() as monkeypatch:
        cut = pick(model, time="10m", on_event=hurry, **SET)
    assert (cut.search.stopped_by, recommended(cut), labels(cut)) == (
        "time",
        "F16",
        ["F16", "Q4_K_M"],
    )
    assert (
        cut.verdict.likely == cut.runs[1].id
        and "Q4_K_M is the likely answer" in cut.verdict.lines[1]
    )
    assert cut.search.command.endswith("--time 20m")
    resumed = json.loads(invoke(*shlex.split(cut.search.command)[1:], "--json").stdout)
    assert resumed["verdict"] == json.loads(json.dumps(calm.to_dict()["verdict"]))


def test_with_no_time_at_all_it_says_so_and_recommends_nothing(model):
    out = invoke("pick", model, *OPTIONS, "--time", "0.001s", "--report", "r.html").stdout
    assert "before any level was tested" in out and "Go on:" in out and not Path("r.html").exists()
    assert out.endswith("--time 0.002s --report r.html\n")


def test_no_command_is_given_for_sentences_that_are_in_no_file(model):
    Path("set.en").write_text("\n".join(SOURCES))
    options = {"source": "set.en", "pair": "en-de", "time": 0.001}
    assert pick(model, reference=[GOOD] * len(SOURCES), **options).search.command is None
    Path("set.de").write_text("\n".join([GOOD] * len(SOURCES)), "utf-8")
    assert "--reference set.de" in pick(model, reference=["set.de"], **options).search.command


def test_when_the_sentences_run_out_it_says_how_to_get_more(model):
    limited = pick(model, limit=100, **SET)
    assert limited.search.stopped_by == "sentences" and "--limit 900" in limited.search.command
    strict = pick(model, limit=5000, **SET | {"margin": 0.5})
    assert "has only 900 sentences" in strict.notes[0]
    assert strict.search.command is None and "use a test set of about" in strict.verdict.lines[-1]


def test_ctrl_c_shows_what_is_known_and_kills_do_not_alter_the_verdict(model, tmp_path):
    calm = commands.run_json(
        "pick", model, *OPTIONS, env={"GGUF_BLEU_HOME": str(tmp_path / "calm")}
    )
    process = commands.start("pick", model, *OPTIONS)
    assert any(line.startswith("Q4_K_M on 200") for line in process.stderr)
    process.send_signal(signal.SIGINT)
    out, _ = commands.finish(process, 130)
    assert "Q4_K_M is the likely answer" in out and "It was stopped" in out and "Go on:" in out
    for rows, whom in ((500, "parent"), (750, "worker"), (1000, "parent")):
        process = commands.start("pick", model, *OPTIONS)
        commands.wait_for(lambda rows=rows: commands.stored_rows() >= rows)
        kill_and_resume.kill(process, whom, signal.SIGKILL)
    assert commands.run_json("pick", model, *OPTIONS)["verdict"] == calm["verdict"]


def test_a_baseline_that_cannot_translate_ends_it_at_once(tmp_path):
    result = pick(ladder(tmp_path / "m", {"F16": "\n\n", "Q4_K_M": GOOD}), **SET)
    assert (labels(result), result.runs[0].n, result.verdict.recommended) == (["F16"], 200, None)
    assert "the prompt is probably wrong" in result.verdict.lines[1] and result.search.file is None


def test_a_damaged_level_fails_alone(tmp_path):
    folder = ladder(tmp_path / "m", dict.fromkeys(["F16", "Q5_K_M", "Q4_K_M"], GOOD))
    (folder / "m.Q4_K_M.gguf").write_text("<html>")
    out = invoke("pick", folder, *OPTIONS, "--quants", "Q5_K_M,Q4_K_M", status=1).stdout
    assert "Use Q5_K_M" in out and re.search(r"Q4_K_M .* failed\n", out) and "saved web page" in out


def test_one_file_under_two_names_is_tried_once(tmp_path):
    folder = ladder(tmp_path / "m", dict.fromkeys(["F16", "Q4_K_M"], GOOD))
    shutil.copy(folder / "m.Q4_K_M.gguf", folder / "m.Q3_K_M.gguf")
    out = invoke("pick", folder, *OPTIONS, "--quants", "Q4_K_M,Q3_K_M").stdout
    assert re.search(r"Q3_K_M .* same as Q4_K_M\n", out) and "m.Q4_K_M.gguf\n" in out
    assert "Broken" in out.splitlines()[0] and max(map(len, out.splitlines()[:5])) <= 80


def test_on_a_gpu_it_translates_no_more_than_it_looks_at(model, gpus):
    gpus(CUDA0=10**9)
    result = pick(model, quants="F16,Q4_K_M", **SET)
    assert result.runs[0].backend.startswith("CUDA0")
    assert commands.stored_rows() == sum(run.n for run in result.runs) < 1800


def test_a_chat_model_gets_its_chat_prompt(tmp_path):
    template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]"
    folder = ladder(
        tmp_path / "m",
        dict.fromkeys(["F16", "Q4_K_M"], GOOD),
        {"tokenizer.chat_template": template},
    )
    previews = pick(folder, dry_run=True, **SET).previews
    assert [preview.label for preview in previews] == ["F16", "Q4_K_M"] and store.paths() == []
    assert previews[1].prompt.endswith("[assistant]")
    assert [run.prompt for run in pick(folder, limit=4, **SET).runs] == ["chat", "chat"]
    assert pick(folder, limit=4, prompt="few-shot", **SET).runs[0].prompt == "few-shot"


def test_its_default_set_is_a_large_one_with_human_references(model, hub):
    pairs = [{"en": source, "de": GOOD} for source in SOURCES[:9]]
    hub.add_dataset(
        "wmt/wmt14", {"de-en": {"test": ("de-en/test.parquet", parquet(translation=pairs))}}
    )
    assert commands.run_json("pick", model)["test_set"] == {
        "name": "wmt/wmt14",
        "pair": "en-de",
        "references": "human",
    }
    chosen = [known.largest_for(Pair.parse(pair)) for pair in ("zh-en", "en-fi", "en-ja", "de-fr")]
    assert chosen == ["wmt19", "wmt16", "wmt24++", "flores+"]


def test_one_quantized_file_is_nothing_to_pick_from(tmp_path):
    with pytest.raises(InputError, match="only level available"):
        pick(ladder(tmp_path / "m", {"Q4_K_M": GOOD}) / "m.Q4_K_M.gguf", **SET)


@pytest.mark.parametrize(
    "option, value",
    [
        ("--time", "20"),
        ("--time", "0m"),
        ("--time", "soon"),
        ("--fit", "8"),
        ("--context", 1),
        ("--prompt", "chat,alma"),
    ],
)
def test_unclear_amounts_are_refused_by_name(model, option, value):
    assert option in invoke("pick", model, *OPTIONS, option, value, status=2).stderr


def test_amounts():
    assert list(map(amounts.seconds, ["90s", "1h30m", "1.5 H", "20 minutes", 7])) == [
        90,
        5400,
        5400,
        1200,
        7,
    ]
    assert list(map(amounts.size, ["8GB", "8 GiB", "1.5g", 9])) == [
        8 * 10**9,
        8 << 30,
        15 * 10**8,
        9,
    ]


def test_the_live_view_draws_each_bound_against_the_margin():
    from rich.console import Console

    from gguf_bleu.cli import gauge
    from gguf_bleu.events import Bound

    found = Bound("Q4_K_M", 800, 0.25, 0.75, "within"), Bound("Q2_K", 200, 1.5, 9, "beyond")
    with (console := Console(width=80)).capture() as screen:
        console.print(gauge.drawn(Bounds(1, "BLEU", found, "Q2_K")))
    _, first, second = screen.get().splitlines()
    assert first.startswith("Q4_K_M   ===== |") and "|   ============>" in second


def test_the_recommended_row_shows_its_broken_outputs_too(model):
    out = invoke("pick", model, *OPTIONS).stdout
    broken = {run.label: run.broken for run in pick(model, **SET).runs}
    assert broken["Q4_K_M"] > 100  # the scripted answer lacks its source's number
    assert re.search(rf"Q4_K_M .* {broken['Q4_K_M']} .*<- use this\n", out) and "Broken" in out
    assert "safe" not in invoke("pick", model, *OPTIONS, "--limit", 100).stdout


def test_a_level_fits_exactly_what_it_is_said_to_need():
    source = random_models.build_scripted(
        Path("m.gguf"), [GOOD], size=random_models.Size(2, 96, 3, 3, 160)
    )
    options = SET | {"limit": 4, "quants": "Q8_0,Q3_K_M", "context": 256}
    with pytest.raises(InputError, match="No level fits") as refusal:
        pick(source, fit="1MB", **options)
    need = re.search(r"Q3_K_M, needs ([\d.]+ MB)", str(refusal.value))[1]
    assert pick(source, fit=need, **options).runs[1].label == "Q3_K_M"


def test_a_limit_does_not_change_the_bounds_at_a_look(model):
    def bounds(**options):
        pick(model, on_event=(events := []).append, **SET | options)
        return next(event for event in events if isinstance(event, Bounds)).levels

    assert bounds(limit=200) == bounds()
    limited = pick(model, limit=300, **SET)
    stored = compare([run.id for run in limited.runs], margin=4)
    assert stored.verdict.findings == limited.verdict.findings


def test_numbers_from_python_give_commands_that_work(model):
    stopped = pick(model, time=0.00001, fit=8 * 10**9 + 1, **SET)
    assert stopped.search.command.endswith("--fit 8.000000001GB --time 0.00002s")
    invoke(*shlex.split(stopped.search.command)[1:])
    (command,) = pick(model, time=600, fit=8 * 10**9, discard=0, **SET).commands
    assert "--fit 8GB --time 10m" in command
    invoke(*shlex.split(command)[1:])


def test_a_speed_that_was_measured_on_a_busy_machine_is_neither_shown_nor_kept(model, monkeypatch):
    options = SET | {"limit": 20, "quants": "F16,Q4_K_M"}
    with monkeypatch.context() as patch:
        patch.setattr(contention.Contention, "was_busy", True)
        busy = pick(model, **options)
        stored = compare([run.id for run in busy.runs])
    assert all(run.was_busy and run.chat_tokens_per_second is None for run in busy.runs)
    titles = {column.title for result in (busy, stored) for column in table.columns(result)}
    assert titles.isdisjoint(["Speed", "Tokens/s"])
    assert all(run.chat_tokens_per_second for run in pick(model, **options).runs)
