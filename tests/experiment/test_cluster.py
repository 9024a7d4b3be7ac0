"""`--ray`, on real Ray."""

import ipaddress
import json
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from rich.console import Console

from gguf_bleu import InputError, evaluate, storage
from gguf_bleu.api import pull
from gguf_bleu.cli.board import Board
from gguf_bleu.events import Cell, OnNode, Stage, Translating
from gguf_bleu.experiment import executors
from gguf_bleu.experiment.executors.ray_cluster import Slot
from gguf_bleu.runs import codec, store
from tests.support import commands, ladders, random_models
from tests.support.cluster import Cluster

pytestmark = pytest.mark.slow

SLOW = "--data", "sample", "--parallel", 1, "--max-tokens", 40
QUICK = "--data", "sample", "--limit", 30, "--max-tokens", 8


@pytest.fixture
def cluster(hub, tmp_path, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("Ray has several nodes only on Linux")
    with Cluster(tmp_path / "cluster") as running:
        for name, value in running.settings.items():
            monkeypatch.setenv(name, value)
        yield running


def stored(result, home):
    return [codec.read(home / f"runs/{run['id']}.jsonl") for run in result["runs"]]


def alone(tmp_path, *arguments):
    """The same on one core of this machine, with a store of its own."""
    apart = {"GGUF_BLEU_HOME": str(tmp_path / "alone"), "GGUF_BLEU_MODELS": str(tmp_path / "own")}
    result = commands.run_json("eval", *arguments, "--threads", 1, env=apart)
    return result, stored(result, tmp_path / "alone")


def partial_rows():
    counts = []
    for path in store.paths():
        with suppress(FileNotFoundError):
            counts += [path.read_text().count('{"type": "row"')] if ".partial" in path.name else []
    return counts


def test_a_node_that_is_killed_costs_no_translation_and_alters_none(cluster, hub, tiny, tmp_path):
    hub.repos["acme/boat"] = {
        f"boat.{level}.gguf": pull(f"{tiny}:{level}", models_dir="made")[0].read_bytes()
        for level in ("F16", "Q8_0", "Q4_0")
    }
    survivor, victim = cluster.add(), cluster.add()
    arguments = "acme/boat", "--quants", "F16,Q8_0,Q4_0", *SLOW
    process = commands.start("eval", *arguments, "--ray", cluster.address, "--json")
    commands.wait_for(lambda: sum(10 < count < 190 for count in partial_rows()) == 2, 120)
    victim.kill()
    out, err = commands.finish(process)
    runs, expected = stored(json.loads(out), tmp_path / "home"), alone(tmp_path, *arguments)[1]
    assert [run.rows for run in runs] == [run.rows for run in expected]
    assert [[p.plan for p in run.placements] for run in runs] == [
        [run.placements[0].plan] for run in expected
    ]
    assert commands.stored_rows() == 3 * runs[0].count
    assert " was lost, and " in err
    assert all(f"{level} on " in err for level in ("F16", "Q8_0", "Q4_0"))
    assert (
        len(survivor.weights) == 3 and victim.weights and not list(tmp_path.glob("store/**/*.gguf"))
    )

    cluster.__exit__()
    assert commands.run_json("eval", *arguments, "--ray", cluster.address) == json.loads(out)


@pytest.mark.extended
def test_nodes_copy_the_callers_files_measure_against_each_other_and_discard(
    cluster, tiny, tmp_path
):
    nodes = cluster.add(), cluster.add()
    random_models.build_lora(tmp_path / "tuned.gguf")
    levels = "--quants", "F16,Q8_0,tuned-Q4_0"
    arguments = tiny, *levels, "--lora", "tuned.gguf", "--likelihood", *QUICK
    result = commands.run_json("eval", *arguments, "--ray", cluster.address, "--discard")
    expected = alone(tmp_path, *arguments)[0]
    for field in ("label", "scores", "perplexity", "kl", "lora"):
        assert [run[field] for run in result["runs"]] == [run[field] for run in expected["runs"]]
    assert result["runs"][2]["kl"]["mean"] > 0
    assert {name for node in nodes for name in node.weights} == {"tuned.gguf"}
    assert tiny.exists() and not list(tmp_path.glob("cluster/*/home/cache/distributions"))

    created = [run.head.created for run in stored(result, tmp_path / "home")]
    again = commands.run_json("eval", *arguments, "--ray", cluster.address, "--fresh")
    assert [run["kl"] for run in again["runs"]] == [run["kl"] for run in result["runs"]]
    assert not set(created) & {run.head.created for run in stored(again, tmp_path / "home")}


@pytest.mark.extended
def test_pick_runs_the_baseline_and_a_candidate_at_once_and_gives_the_same_verdict(cluster):
    cluster.add(), cluster.add()
    folder = ladders.ladder(
        Path("m"), {"F16": ladders.GOOD, "Q4_K_M": ladders.GOOD, "Q2_K": "Nein"}
    )
    arguments = "pick", folder, *ladders.write_set(), "--margin", 4, "--threads", 1, "--json"
    arguments += "--quants", "Q4_K_M,Q2_K", "--limit", 400
    out, err = commands.run(*arguments, "--ray", cluster.address)
    expected = json.loads(commands.run(*arguments, env={"GGUF_BLEU_HOME": "alone"})[0])
    result = json.loads(out)
    assert result["verdict"]["lines"] == expected["verdict"]["lines"]
    assert result["search"]["file"] == expected["search"]["file"]
    assert [run["n"] for run in result["runs"]] == [run["n"] for run in expected["runs"]]
    assert len(set(re.findall(r"(?:F16|Q4_K_M) on (\S+:\w{4}):", err))) == 2 and "[2/2]" in err


@pytest.mark.extended
def test_several_models_start_at_once_and_references_are_sampled_on_a_node(cluster):
    cluster.add(), cluster.add()
    answers = {"F16": ladders.GOOD, "Q2_K": " Das Boot legt nie ab."}
    good, poor = (
        ladders.ladder(Path(name), {"Q8_0": answers[name]}, name="m" + name[0]) for name in answers
    )
    options = "--limit", 200, "--margin", 8, "--threads", 1, "--ray", cluster.address
    out, err = commands.run("pick", poor, good, *ladders.write_set(), *options)
    assert "Use mF Q8_0" in out and len(set(re.findall(r"m[FQ] on (\S+:\w{4}):", err))) == 2

    Path("text.en").write_text(
        "\n".join(f"The {word} boat leaves." for word in ("old", "red", "new"))
    )
    text = "--source", "text.en", "--pair", "en-de", "--shots", 0
    result = commands.run_json(
        "eval", ladders.ladder(Path("m"), answers), "--quants", "F16,Q2_K", *text, *options
    )
    assert (
        result["test_set"]["references"] == "sampled"
        and result["verdict"]["findings"][0]["loss"] > 20
    )


@pytest.mark.extended
def test_each_job_has_a_gpu_of_its_own_and_a_failure_of_its_own(cluster, tiny, tmp_path):
    cluster.add(cpus=4, gpus=2)
    (tmp_path / "cut.gguf").write_bytes(tiny.read_bytes()[:-5000])
    (tmp_path / "twin.gguf").write_bytes(tiny.read_bytes())
    arguments = tiny, "twin.gguf", "cut.gguf", *QUICK, "--ray", cluster.address
    out, _ = commands.run("eval", *arguments, "--dry-run", status=1)
    assert (
        " ".join(out.split()).count("on a GPU, 2 CPUs and 2.0 GB of RAM") == 2 and not store.paths()
    )
    out, _ = commands.run("eval", *arguments, "--json", status=1)
    result = json.loads(out)
    assert "cut short" in result["failures"][0]["error"] and len(result["runs"]) == 1  # the twins
    assert stored(result, tmp_path / "home")[0].spec.engine["devices"] == {
        "CUDA_VISIBLE_DEVICES": 1
    }


@pytest.mark.extended
def test_a_job_that_waits_for_its_run_frees_its_node_and_can_be_stopped(cluster, tiny):
    cluster.add()
    arguments = "eval", tiny, *QUICK, "--ray", cluster.address
    taken = store.path(commands.run_json(*arguments)["runs"][0]["id"])
    taken.unlink()
    with storage.locked(taken):
        process = commands.start(*arguments, f"{tiny}:Q8_0")
        assert any("Waiting for another" in line for line in process.stderr)
        commands.wait_for(lambda: commands.stored_rows() == 30)
        process.send_signal(signal.SIGTERM)
        commands.finish(process, status=143, timeout=30)


@pytest.mark.extended
def test_a_failure_in_one_pair_ends_the_work_on_the_others(cluster, tiny, tmp_path):
    cluster.add(cpus=4, gpus=4)
    short = random_models.build(tmp_path / "short.gguf", random_models.Size(context=256))
    rows = [f"Boat {n} leaves.\tBoot {n} fährt.\n" for n in range(400)]
    rows[1] = f"The boat leaves.\t{'Das Boot legt heute ab. ' * 100}\n"
    Path("set.tsv").write_text("en\tde\n" + "".join(rows), "utf-8")
    arguments = short, "--data", "set.tsv", "--pair", "en-de,de-en", "--shots", 0, *SLOW[2:]
    out, _ = commands.run("eval", tiny, *arguments, "--ray", cluster.address, "--json", status=1)
    assert [failure["label"] for failure in json.loads(out)["failures"]] == ["short de-en"]
    assert commands.stored_rows() < 3 * len(rows)


def test_a_local_cluster_is_closed_to_the_network_and_ends_with_its_command(tiny, tmp_path):
    arguments, env = ("eval", tiny, *SLOW, "--ray", "local"), {"RAY_AUTH_TOKEN": "a" * 64}
    process = commands.start(*arguments, env=env)
    commands.wait_for(lambda: commands.stored_rows() > 10, 120)
    family = psutil.Process(process.pid).children(recursive=True)
    pids = {process.pid, *(child.pid for child in family)}
    listening = [c for c in psutil.net_connections() if c.pid in pids and c.status == "LISTEN"]
    process.send_signal(signal.SIGTERM)
    assert "Finished work is kept" in commands.finish(process, status=143)[1]
    addresses = [
        ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:"))
        for connection in listening
    ]
    assert addresses and all(address.is_loopback for address in addresses)
    alive = psutil.wait_procs(family, timeout=20)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert "Resuming run" in commands.run(*arguments, env=env)[1]
    assert not list(tmp_path.glob("store/**/*.gguf"))  # the file is used where it is


@pytest.mark.parametrize(
    "address, status, text",
    [
        ("127.0.0.1:1", 1, "No Ray cluster answers at 127.0.0.1:1"),
        ("head", 2, "HOST:PORT, auto or local"),
        ("", 2, "HOST:PORT, auto or local"),
        ("ray://127.0.0.1:1", 2, "ray start --address"),
    ],
)
def test_a_wrong_address_is_refused_at_once(tiny, address, status, text):
    assert text in commands.error("eval", tiny, *QUICK, "--ray", address, status=status)


def test_without_ray_the_error_says_how_to_get_it(tiny, monkeypatch):
    monkeypatch.setattr(executors, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"needs Ray.*\nRun .*install .*ray>="):
        evaluate(tiny, data="sample", ray="local")


def test_a_slot_is_a_gpu_or_else_the_smallest_node():
    head, small = {"memory": 8e9}, {"CPU": 8, "memory": 16e9}
    large, cards = {"CPU": 32, "memory": 128e9}, {"CPU": 16, "GPU": 4, "memory": 64e9}

    def declared(nodes, wants_gpu=True, threads=None):
        return tuple(Slot.of(nodes, wants_gpu, threads).declared.values())

    assert declared([head, small, large]) == (0, 8, 16e9)
    assert declared([head, small, cards]) == (1, 4, 16e9)
    assert declared([small, cards], wants_gpu=False) == (0, 8, 16e9)
    assert declared([small, large], threads=2) == (0, 2, 4e9)
    assert declared([small, large], threads=99) == (0, 32, 128e9)
    assert Slot.of([cards], True, None).for_plan(None).declared["memory"] == 64e9


def test_the_live_view_has_every_running_job_and_fits_a_terminal():
    board, console = Board(), Console(width=80, record=True)
    for n in range(1, 4):
        board.news(OnNode(Cell(n, 5, f"[b]Q{n}"), "host:1", Stage("download", "a.gguf", 0.5), 0))
    board.news(OnNode(Cell(2, 5, "[b]Q2"), "host:2", Translating(50, 200, 0.25, 9, None, ()), 0))
    board.news(OnNode(Cell(1, 5, "[b]Q1"), "host:1", None, 1))
    console.print(board)
    text = console.export_text()
    assert "1 done, 2 running, 2 waiting" in text and "Q1" not in text
    assert (
        "[b]Q2 on host:2  25%" in text and "Translate 50/200" in text and "Download a.gguf" in text
    )
