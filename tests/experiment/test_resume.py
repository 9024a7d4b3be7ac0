"""Faults, with real processes."""

import json
import os
import resource
import signal
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from gguf_bleu import InputError, compare, evaluate
from gguf_bleu.api import pull
from gguf_bleu.runs import codec, store
from scripts import kill_and_resume
from tests.support import commands, random_models

pytestmark = pytest.mark.slow

OPTIONS = ["--data", "sample", "--limit", 96, "--shots", 1, "--parallel", 12, "--max-tokens", 30]


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    """A quantized model that takes a second or two, and whose output depends on the batch."""
    folder = tmp_path_factory.mktemp("slow")
    source = random_models.build(folder / "slow.gguf", random_models.Size(6, 256, 4, 4, 512))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GGUF_BLEU_HOME", str(folder))
        path = pull(f"{source}:Q8_0", models_dir=folder)[0]
        commands.run("eval", path, *OPTIONS, "--output", folder / "calm.txt")
    return path


def finishes_like_the_calm_run(slow, **options):
    _, err = commands.run("eval", slow, *OPTIONS, "--output", "out.txt", **options)
    assert Path("out.txt").read_bytes() == (slow.parent / "calm.txt").read_bytes()
    assert commands.stored_rows() == 96 and len(store.paths()) == 1
    return err


def under_way(*arguments, rows=15):
    process = commands.start("eval", *arguments)
    commands.wait_for(lambda: commands.stored_rows() >= rows)
    return process


def test_this_models_output_does_depend_on_the_batch(slow):
    options = [*OPTIONS[:2], "--limit", 48, "--shots", 1, "--parallel", 13, *OPTIONS[8:]]
    commands.run("eval", slow, *options, "--output", "out.txt")
    assert not (slow.parent / "calm.txt").read_bytes().startswith(Path("out.txt").read_bytes())


@pytest.mark.extended
def test_killed_at_seeded_moments(slow, tmp_path, every_thread):
    calm, rough, landed = kill_and_resume.run(tmp_path, slow, 6, *OPTIONS[2:])
    assert calm == rough and landed >= 5


@pytest.mark.parametrize(
    "whom, number, status, message",
    [
        ("parent", signal.SIGINT, 130, "run the same command again"),
        ("parent", signal.SIGTERM, 143, "run the same command again"),
        ("parent", signal.SIGKILL, -9, ""),
        ("worker", signal.SIGKILL, 1, "memory ran out"),
        ("worker", signal.SIGABRT, 1, "llama.cpp crashed (Abort"),
    ],
)
def test_each_ending_is_explained_marked_partial_and_resumed(slow, whom, number, status, message):
    process = under_way(slow, *OPTIONS)
    assert message in kill_and_resume.kill(process, whom, number) and process.returncode == status
    (listed,) = commands.run_json("runs")["runs"]
    assert listed["status"].startswith("partial") and listed["bleu"] is None
    with pytest.raises(InputError, match="is partial"):
        compare(listed["id"])
    assert "Resuming" in finishes_like_the_calm_run(slow)


@pytest.mark.parametrize("tail", [b'{"type": "row", "n": 3, "transl', b"\0" * 99, None])
def test_a_torn_last_line(slow, tail):
    kill_and_resume.kill(under_way(slow, *OPTIONS), "parent", signal.SIGKILL)
    (file,) = store.paths()
    file.write_bytes(file.read_bytes() + tail if tail else file.read_bytes()[:-1])
    finishes_like_the_calm_run(slow)


def test_a_full_disk(slow):
    def limit_file_size():
        size = next(slow.parent.glob("runs/*.jsonl")).stat().st_size * 3 // 4
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    message = commands.error("eval", slow, *OPTIONS, status=1, preexec_fn=limit_file_size)
    assert "cannot be saved" in message and 0 < commands.stored_rows() < 96
    finishes_like_the_calm_run(slow)


def test_more_free_memory_on_resume_keeps_the_stored_plan_and_less_is_recorded(slow, monkeypatch):
    options = [*OPTIONS[:2], "--limit", 200, "--shots", 1, *OPTIONS[8:]]

    def interrupt(gigabytes, rows):
        monkeypatch.setenv("GGUF_BLEU_MEMORY_GB", gigabytes)
        kill_and_resume.kill(under_way(slow, *options, rows=rows), "parent", signal.SIGKILL)
        return codec.read(store.paths()[0]).placements

    (first,) = interrupt("0.16", 10)
    assert interrupt("8", first.plan.parallel + 10) == [first] and first.plan.parallel < 128
    result = commands.run_json("eval", slow, *options, env={"GGUF_BLEU_MEMORY_GB": "0.125"})
    second = codec.read(store.paths()[0]).placements[1]
    assert second.plan.parallel < first.plan.parallel and second.after > first.plan.parallel
    assert "the stored plan no longer fits" in result["notes"][0]


@pytest.mark.skipif(sys.platform != "linux", reason="needs an enforced limit on address space")
def test_a_failed_allocation_steps_down(tmp_path):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    # Wide keys make its cache 0.1 MB a token, and its best plan gigabytes.
    size = random_models.Size(200, 128, 2, 2, 32)
    model = random_models.build(tmp_path / "m.gguf", size, hollow=True)
    Path("long.csv").write_text("en,de\n" + "".join(f"{n} {'x' * 500},b\n" for n in range(16)))
    options = ["--data", "long.csv", "--shots", 0, "--max-tokens", 1]
    process = commands.start("eval", model, *options, preexec_fn=limit_memory)
    commands.wait_for(commands.stored_rows)
    assert "Trying a smaller plan" in kill_and_resume.kill(process, "parent", signal.SIGINT)
    first, *_, last = codec.read(store.paths()[0]).placements
    assert last.plan.cells < first.plan.cells and last.reason == "memory ran out"


def test_two_commands_share_one_run(slow):
    first = under_way(slow, *OPTIONS, rows=1)
    first.send_signal(signal.SIGSTOP)
    second = commands.start("eval", slow, *OPTIONS)
    assert any("Waiting for another" in line for line in second.stderr)
    assert "Stop it first" in commands.error(
        "runs", "remove", store.id_of(store.paths()[0]), status=1
    )
    first.send_signal(signal.SIGCONT)
    assert commands.finish(first)[0] == commands.finish(second)[0]
    assert "Translate" not in finishes_like_the_calm_run(slow)


def test_an_interrupted_fresh_run_costs_nothing_and_resumes(slow):
    finishes_like_the_calm_run(slow)
    kill_and_resume.kill(under_way(slow, *OPTIONS, "--fresh", rows=110), "parent", signal.SIGKILL)
    assert "Translate" not in commands.run("eval", slow, *OPTIONS)[1]
    assert "Resuming" in commands.run("eval", slow, *OPTIONS, "--fresh")[1]
    finishes_like_the_calm_run(slow)


@pytest.fixture
def bulky(tmp_path):
    return random_models.build(tmp_path / "bulky.gguf", random_models.Size(4, 1024, 8, 8, 2048))


def leftovers():
    return [
        path.name for path in Path("store").glob("*") if path.suffix not in (".lock", ".receipt")
    ]


@pytest.mark.parametrize("whom", ["parent", "worker", "both"])
def test_an_interrupted_quantization_leaves_nothing(bulky, tiny, whom):
    process = commands.start("pull", f"{bulky}:Q4_K_M", start_new_session=True)
    commands.wait_for(leftovers)
    if whom == "both":
        os.killpg(process.pid, signal.SIGKILL)
        commands.finish(process, -9)
        assert leftovers()[0].startswith(".")
        commands.run("pull", tiny)
    else:
        kill_and_resume.kill(process, whom, signal.SIGKILL)
    assert leftovers() == []


def test_two_commands_quantize_once(bulky):
    both = [commands.start("pull", f"{bulky}:Q4_K_M") for _ in range(2)]
    (first, log), (second, other_log) = map(commands.finish, both)
    assert (
        first == second
        and ("Quantize" in log) != ("Quantize" in other_log)
        and len(leftovers()) == 1
    )


def test_a_model_replaced_under_its_name_is_a_new_run(tmp_path):
    def run(seed):
        random_models.build(path := tmp_path / "m.gguf", seed=seed)
        os.utime(path, (0, 0))
        time.sleep(0.02)
        return evaluate(path, data="sample", limit=4, max_tokens=8).runs[0]

    first, second = run(0), run(1)
    assert first.id != second.id and first.translations != second.translations and run(0) == first


def test_nan_logits_fail_their_cell_and_the_grid_goes_on(tiny, tmp_path):
    def poison(name, values):
        if name == "output.weight":
            values[200, 0] = np.nan

    broken = random_models.build(tmp_path / "broken.gguf", edit=poison)
    arguments = ["eval", broken, tiny, "--data", "sample", "--limit", 4]
    assert "broken failed: The model gave NaN" in commands.run(*arguments, status=1)[0]
    result = json.loads(commands.run(*arguments, "--json", status=1)[0])
    assert [run["model"] for run in result["runs"]] == ["tiny"] and len(result["failures"]) == 1


def test_ctrl_c_restores_the_terminal_and_leaves_no_process(slow):
    import pty

    ours, theirs = pty.openpty()
    process = commands.start(
        "eval", slow, *OPTIONS, stderr=theirs, env={"TERM": "xterm"}, start_new_session=True
    )
    os.close(theirs)
    screen = b""
    while b"tokens/s, BLEU so far" not in screen:
        screen += os.read(ours, 4096)
    workers = psutil.Process(process.pid).children()
    os.killpg(process.pid, signal.SIGINT)
    while b"Stopped" not in screen:
        screen += os.read(ours, 4096)
    commands.finish(process, 130)
    os.close(ours)
    assert screen.rindex(b"\x1b[?25h") > screen.rindex(b"\x1b[?25l")
    assert workers and not any(worker.is_running() for worker in workers)
