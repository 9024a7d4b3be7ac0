"""Choosing plans for described machines, by the formulas or by scripted figures."""

import struct
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gguf_bleu import InputError
from gguf_bleu.engine import footprint, placement, processor
from gguf_bleu.engine.machine import Device, Machine
from gguf_bleu.engine.plan_space import PlacementOptions
from gguf_bleu.engine.work import PROTOCOL_LENGTHS
from gguf_bleu.experiment.machine import require_plan
from gguf_bleu.weights import catalogue
from gguf_bleu.weights.candidates import Candidate, Quantization
from scripts.what_fits import GIB, MACHINES

FAMILIES = (catalogue.SEVEN, catalogue.THIRTEEN, catalogue.SEVENTY)
SEVEN, THIRTEEN, SEVENTY = (family.shape(family.size("Q4_K_M")) for family in FAMILIES)


def choose(shape, machine, *options, simulate=None):
    return placement.best_plan(
        shape, machine, PROTOCOL_LENGTHS, PlacementOptions(*options), simulate
    )


def with_card(name, gibibytes, ram=60):
    memory = int(gibibytes * GIB)
    return Machine((Device(name, "", memory, memory),), ram * GIB, ram * GIB, 8)


def test_a_partly_offloaded_model_spends_memory_on_few_full_passes():
    sized = choose(SEVENTY, MACHINES["24 GB GPU"])
    assert (sized.plan.parallel, sized.plan.batch, sized.plan.refills) == (255, 2048, True)
    assert 30 < sized.plan.layers["CUDA0"] < 42 and sized.pinned


def test_a_cuda_card_gets_a_second_lane_only_if_both_can_be_full():
    large = choose(SEVEN, with_card("CUDA0", 48))
    assert (large.plan.lanes, large.plan.parallel) == (2, 255)
    single = choose(SEVEN, with_card("CUDA0", 48), "auto", 255)
    assert single.plan.lanes == 1
    assert large.footprint.cache["CUDA0"] == 2 * single.footprint.cache["CUDA0"]
    assert large.footprint.compute["CUDA0"] == 2 * single.footprint.compute["CUDA0"]
    assert choose(SEVEN, with_card("CUDA0", 8)).plan.lanes == 1
    assert choose(SEVEN, with_card("Vulkan0", 48)).plan.lanes == 1


def test_attention_over_the_whole_cache_makes_waves_smaller():
    cuda, vulkan, rocm = (choose(SEVEN, with_card(f"{n}0", 24)) for n in ("CUDA", "Vulkan", "ROCm"))
    assert cuda.plan.lanes * cuda.plan.parallel >= 255 and cuda.footprint.per_sequence
    assert 32 <= vulkan.plan.parallel == rocm.plan.parallel <= 128
    assert choose(SEVEN, MACHINES["64 GB Mac"]).plan.parallel <= 64


@given(st.sampled_from([SEVEN, THIRTEEN, SEVENTY]), st.floats(1.5, 24), st.integers(4, 64))
def test_no_gpu_is_left_idle_if_a_plan_that_uses_it_fits(shape, card, ram):
    machine = with_card("CUDA0", card, ram)
    if choose(shape, machine, "auto", 32):
        plan = choose(shape, machine).plan
        assert plan.layers and (plan.parallel >= 32 or plan.layers["CUDA0"] == shape.layer_count)


def test_the_batch_from_which_a_gpu_takes_over_follows_llama_cpps_variable(monkeypatch):
    sized = choose(SEVENTY, MACHINES["24 GB GPU"], "auto", 16)
    assert sized.leaves_gpu_idle
    slow = sized.typical_seconds
    monkeypatch.setenv("GGML_OP_OFFLOAD_MIN_BATCH", "16")
    assert not sized.leaves_gpu_idle and sized.typical_seconds < slow


def test_only_memory_that_is_free_is_pinned():
    tight = choose(SEVENTY, MACHINES["12 GB GPU"])
    assert tight.is_tight and not tight.pinned
    assert not choose(SEVEN, MACHINES["24 GB GPU"]).pinned
    assert not choose(SEVENTY, with_card("RPC0", 24)).pinned


def test_the_users_sized_plans_are_kept_or_refused():
    machine = MACHINES["8 GB GPU"]
    plan = choose(THIRTEEN, machine, 10, 7, 3).plan
    assert (plan.layers, plan.parallel, plan.threads) == ({"CUDA0": 10}, 7, 3)
    assert choose(THIRTEEN, machine, 0).plan.layers == {}
    with pytest.raises(InputError, match="Leave out --gpu-layers"):
        everything = PlacementOptions("all")
        require_plan(
            Candidate("m", Quantization(None), ()), THIRTEEN, machine, PROTOCOL_LENGTHS, everything
        )


@pytest.mark.parametrize(
    "machine, name, suggestion",
    [
        ("8 GB GPU", "llama-2-70b", "llama-2-13b:Q8_0"),
        ("16 GB Mac", "llama-2-70b", "llama-2-13b:Q6_K"),
        ("40 GB", "mine", "Q3_K_L"),
    ],
)
def test_a_model_that_is_too_large_gets_the_largest_that_fits(machine, name, suggestion):
    machine = MACHINES.get(machine) or Machine((), 38 * 10**9, 38 * 10**9, 8)
    with pytest.raises(InputError, match=f"too large.*\nThe largest that fits is {suggestion}"):
        source = Candidate(name, Quantization("Q4_K_M"), ())
        require_plan(source, SEVENTY, machine, PROTOCOL_LENGTHS, PlacementOptions())


@pytest.mark.parametrize("name", ["8 GB GPU", "2 x 24 GB GPU", "16 GB Mac", "16 GB laptop"])
def test_each_step_down_asks_for_less(name):
    sized = choose(SEVEN, MACHINES[name])
    for _ in range(2):
        failed, sized = sized, choose(SEVEN, sized.smaller_machine(on_host=False))
        before, after = failed.footprint.totals, sized.footprint.totals
        assert all(after.get(place, 0) < before[place] for place in failed.plan.layers or before)


def test_a_stored_plan_outlasts_a_busier_desktop_and_a_full_host_is_asked_for_less():
    sized = choose(SEVENTY, machine := MACHINES["24 GB GPU"])
    (card,) = machine.devices
    for taken, fits in ((500_000_000, True), (2_000_000_000, False)):
        busier = replace(machine, devices=(replace(card, free=card.free - taken),))
        assert replace(sized, machine=busier).still_fits == fits
    smaller = choose(SEVENTY, sized.smaller_machine(on_host=True))
    assert smaller.footprint.totals["host"] < sized.footprint.totals["host"]


@given(
    st.sampled_from([SEVEN, THIRTEEN, SEVENTY]),
    st.sampled_from(list(MACHINES.values())),
    st.floats(0.05, 8),
    st.floats(0.2, 12),
)
def test_the_simulated_figure_decides_however_wrong_the_formulas_are(
    shape, machine, cache, compute
):
    asked = []

    def simulate(plan):
        asked.append(plan)
        found = footprint.estimate(shape.with_cache_scaled(cache), plan)
        return replace(found, compute={p: int(n * compute) for p, n in found.compute.items()})

    sized = choose(shape, machine, simulate=simulate)
    assert len(asked) <= 15
    if sized:
        assert sized.plan in asked and sized.footprint == simulate(sized.plan)
        assert placement.fits(sized.footprint.totals, replace(machine, free=machine.capacity))


def test_formulas_alone_refuse_no_file():
    too_fearful, machine = SEVEN.with_cache_scaled(100), MACHINES["16 GB laptop"]
    assert not choose(too_fearful, machine)
    sized = choose(too_fearful, machine, simulate=lambda plan: footprint.estimate(SEVEN, plan))
    assert sized.plan.parallel == choose(SEVEN, machine).plan.parallel == 128


def test_efficiency_cores_are_left_out(tmp_path):
    def windows_record(efficiency_class):
        return struct.pack("<IIBB38x", 0, 48, 0, efficiency_class)

    assert processor.fastest_in_records(b"".join(map(windows_record, [1] * 6 + [0] * 8))) == 6
    assert processor.fastest_in_records(b"".join(map(windows_record, [0] * 8))) == 8
    files = {"cpu_core/cpus": "0-1\n"}
    for thread, siblings in enumerate(["0-1", "0-1", "2", "3"]):
        files[f"system/cpu/cpu{thread}/topology/thread_siblings_list"] = siblings
    for name, text in files.items():
        (path := tmp_path / "sys/devices" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    if sys.platform == "linux":
        assert Machine.measure((), tmp_path).cores == 1


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/a/b",
            "a/memory.max": "3000000",
            "a/memory.stat": "anon 1000000 file 5",
            "a/b/memory.max": "max",
            "a/cpu.max": "100000 100000",
        },
        {
            "proc/self/cgroup": "4:memory:/x\n3:cpu:/x",
            "memory/memory.limit_in_bytes": "2000000",
            "cpu/cpu.cfs_quota_us": "50000",
            "cpu/cpu.cfs_period_us": "100000",
        },
    ],
)
def test_container_limits(files, tmp_path):
    for name, text in files.items():
        path = tmp_path / (name if name.startswith("proc") else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    machine = Machine.measure((), tmp_path)
    assert (machine.free, machine.capacity, machine.cores) == (2_000_000, 2_000_000, 1)
