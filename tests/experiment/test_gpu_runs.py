"""Whole runs on stand-in devices that compute, soundly or not."""

import re

import gguf
import pytest

from gguf_bleu import RunError, compare, evaluate, storage
from gguf_bleu.engine import driver_check
from gguf_bleu.engine.client import Worker
from gguf_bleu.events import Cell, Log, Note, Stage
from gguf_bleu.experiment import inventory
from gguf_bleu.experiment.machine import this_machine
from gguf_bleu.runs import codec, store
from gguf_bleu.weights import catalogue
from tests.support import commands, random_models
from tests.support.commands import make_bench
from tests.support.data_files import parquet
from tests.support.examples import FILE, SEVEN, SEVENTY
from tests.support.published import brief, serve_test_set

OPTIONS = {"data": "sample", "limit": 40, "shots": 1, "max_tokens": 4, "temperature": 0}
SMALL = ["--data", "sample", "--limit", 2, "--max-tokens", 2]


def run(model, **options):
    """The run, its one plan, and llama.cpp's log."""
    events = []
    found = evaluate(model, on_event=events.append, verbose=True, **OPTIONS | options).runs[0]
    (placement,) = codec.read(store.path(found.id)).placements
    return found, placement.plan, "".join(e.text for e in events if isinstance(e, Log | Note))


def agreement(first, second):
    return sum(a == b for a, b in zip(first.translations, second.translations, strict=True))


@pytest.mark.parametrize("device", ["CUDA0", "MTL0"])
def test_partial_offload_keeps_flash_attention_and_agrees_with_the_cpu(gpus, tiny, device):
    gpus(**{device: 10**9})
    offloaded, plan, log = run(tiny, gpu_layers=2, parallel=40)
    assert plan.layers == {device: 2} and agreement(offloaded, run(tiny, gpu_layers=0)[0]) >= 38
    assert re.findall(r"flash_attn += (\w+)", log)[-1] == "enabled"
    is_pinned = "CPU_Mapped" not in log.partition("Plan:")[2]
    assert is_pinned == (device == "CUDA0")


def test_two_lanes_share_a_device_and_repeat_their_translations(gpus, tiny):
    gpus(CUDA0=10**9)
    offloaded, plan, _ = run(tiny, limit=200)
    assert (plan.lanes, list(plan.layers)) == (2, ["CUDA0"])
    assert agreement(offloaded, run(tiny, limit=200, gpu_layers=0)[0]) >= 190
    assert run(tiny, limit=200, fresh=True)[0].translations == offloaded.translations


def test_experts_that_do_not_fit_stay_on_the_host(gpus, tmp_path):
    size = random_models.Size(4, 256, 4, 2, 512, experts=16)
    model = random_models.build(tmp_path / "moe.gguf", size)
    gpus(CUDA0=120_000_000)
    offloaded, plan, log = run(model)
    assert plan.layers == {"CUDA0": 5} and 0 < plan.host_experts < 4
    assert f"the experts of {plan.host_experts} in RAM" in log
    assert agreement(offloaded, run(model, gpu_layers=0)[0]) >= 38
    assert not re.search(r"CPU\w* model buffer", log.partition("Plan:")[2])  # they are pinned


def test_a_fault_in_the_experts_kernels_stops_only_models_with_experts(gpus, tiny, tmp_path):
    gpus("experts", CUDA0=10**9)
    assert run(tiny)[0].backend.startswith("CUDA0")
    with pytest.raises(RunError, match="computes wrongly"):
        run(random_models.build(tmp_path / "moe.gguf", random_models.Size(experts=4)))


def test_a_run_with_nothing_done_takes_a_gpu_that_has_become_free(gpus, tiny):
    def stop(event):
        if isinstance(event, Note) and event.text.startswith("Plan: CPU"):
            raise KeyboardInterrupt

    gpus(CUDA0=1000)
    with pytest.raises(KeyboardInterrupt):
        evaluate(tiny, on_event=stop, **OPTIONS)
    gpus(CUDA0=10**9)
    assert evaluate(tiny, **OPTIONS).runs[0].backend.startswith("CUDA0")


def test_a_comparison_across_back_ends_says_so(gpus, tiny):
    gpus(CUDA0=10**9)
    ids = [run(tiny, gpu_layers=layers)[0].id for layers in (0, "all")]
    assert "different back ends" in " ".join(compare(ids).notes)


def test_t5_runs_on_a_device(gpus, real):
    gpus(CUDA0=10**10)
    options = {"models_dir": real("google-t5/t5-small"), "limit": 8, "max_tokens": 20}
    offloaded, cpu = (run("google-t5/t5-small", gpu_layers=n, **options)[0] for n in ("auto", 0))
    assert offloaded.backend.startswith("CUDA0") and agreement(offloaded, cpu) >= 7


@pytest.mark.parametrize("device", ["CUDA0", "MTL0"])
def test_the_headline_commands_use_the_gpu(gpus, hub, tmp_path, device):
    gpus(**{device: 10**9})
    model = random_models.build(tmp_path / "m.gguf", edit=brief).read_bytes()
    hub.repos[SEVENTY] = {"llama-2-70b.Q4_K_M.gguf": model}
    hub.repos[SEVEN] = {f"llama-2-7b.{level}.gguf": model for level in ("Q2_K", "Q4_K_M", "Q8_0")}
    pairs = [{"en": f"A {n}.", "de": f"B {n}."} for n in range(300)]
    serve_test_set(hub, parquet(translation=pairs))
    out, err = commands.run("eval", "llama-2-70b.Q4_K_M.gguf")
    assert f"{device} (stand-in)" in out and err.index("Check") < err.index("Download llama")
    bench = make_bench(tmp_path)
    assert bench.returncode == 0 and f"{device} (stand-in)" in (tmp_path / "bench.html").read_text(
        "utf-8"
    )


def test_a_faulty_driver_gives_no_score_and_costs_no_download(gpus, tiny, hub):
    gpus("garbage", CUDA0=10**9)
    hub.repos[SEVEN] = {FILE: tiny.read_bytes()}
    for model in (tiny, FILE):
        message = commands.error("eval", model, *SMALL, status=1)
        assert "CUDA0 (stand-in) computes wrongly" in message and "--gpu-layers 0" in message
    assert store.paths() == [] and hub.downloads == []
    assert "computes wrongly" in commands.run("doctor", status=1)[0]
    commands.run("eval", tiny, *SMALL, "--gpu-layers", 0)


def test_a_device_is_checked_once_and_again_by_doctor_or_with_other_settings(
    gpus, tiny, monkeypatch
):
    def checks():
        evaluate(tiny, on_event=(events := []).append, fresh=True, **OPTIONS)
        return events.count(Stage("check", "CUDA0"))

    gpus(CUDA0=10**9)
    assert (checks(), checks()) == (2, 0)  # F16, and the model's own F32
    monkeypatch.setenv("GGML_CUDA_FORCE_CUBLAS", "1")
    assert checks() == 2 and "agrees with the CPU" in commands.run("doctor")[0]
    gpus("garbage", CUDA0=10**9)
    commands.run("doctor", status=1)
    with pytest.raises(RunError, match="computes wrongly"):
        checks()


@pytest.mark.extended
def test_a_sound_device_passes_with_every_type_of_weights(gpus):
    gpus(CUDA0=10**9)
    types, events = [kind.name for kind in gguf.GGMLQuantizationType], []
    with Worker() as worker:
        driver_check.require(worker, worker.machine().devices[0], types, events.append)
    assert len(events) == sum(map(bool, map(driver_check.CHECKED_TYPES.fullmatch, types))) > 24


def test_a_pass_that_fails_only_in_the_log_is_never_sampled(gpus, tiny, monkeypatch):
    gpus("late", MTL0=10**9)
    monkeypatch.setenv("STAND_IN_FAILS_AT", str(len(random_models.vocabulary()[0])))
    with pytest.raises(RunError, match="could not run a batch: error: command buffer 0 failed"):
        evaluate(tiny, **OPTIONS | {"max_tokens": 1, "limit": 2})
    assert commands.stored_rows() == 0


def test_a_run_goes_on_when_its_gpu_is_gone(gpus, tiny, monkeypatch):
    def stop(event):
        if getattr(event, "done", 0):
            raise KeyboardInterrupt

    gpus(CUDA0=10**9)
    with pytest.raises(KeyboardInterrupt):
        evaluate(tiny, parallel=4, on_event=stop, **OPTIONS)
    monkeypatch.setenv("STAND_IN_DEVICES", "")
    result = evaluate(tiny, parallel=4, **OPTIONS)
    assert result.runs[0].backend == "CPU" and "changed its plan" in " ".join(result.notes)


@pytest.mark.parametrize("capability, per_sequence", [("6.1", False), ("7.5", True)])
def test_a_card_older_than_turing_pays_for_the_whole_cache(
    gpus, monkeypatch, capability, per_sequence
):
    gpus(CUDA0=11 << 30)
    monkeypatch.setenv("STAND_IN_CAPABILITY", capability)
    shape = catalogue.SEVEN.shape(catalogue.SEVEN.size("Q4_K_M"))
    sized = inventory.usual_plan(shape, this_machine())
    assert sized.plan.layers == {"CUDA0": 33} and sized.footprint.per_sequence == per_sequence


@pytest.mark.parametrize("has_gpu", [True, False])
def test_a_file_is_hashed_in_its_turn_or_while_a_gpu_translates(gpus, has_gpu, tmp_path):
    def listen(event):
        if isinstance(event, Cell):
            if has_gpu and seen:
                commands.wait_for(lambda: storage.is_hashed(files[1]))
            seen.append(list(map(storage.is_hashed, files)))

    if has_gpu:
        gpus(CUDA0=10**9)
    files, seen = [random_models.build(tmp_path / f"{n}.gguf", seed=n) for n in range(2)], []
    evaluate(files, dry_run=True, **OPTIONS)
    evaluate(files, on_event=listen, **OPTIONS)
    assert seen == [[False, False], [True, has_gpu]]
