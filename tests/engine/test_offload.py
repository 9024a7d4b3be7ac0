"""Offload against the CPU: on this machine's GPU with `make test-gpu`, else on RPC devices."""

import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from gguf_bleu import evaluate
from gguf_bleu.engine import builds, tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.sampling import Sampling
from gguf_bleu.engine.work import Setup
from gguf_bleu.experiment.machine import this_machine
from gguf_bleu.runs import codec, store
from tests.support import ROOT, commands, engine, random_models
from tests.support.engine import random_block


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def devices(request, monkeypatch):
    if request.config.getoption("--gpu"):
        found = this_machine().devices
        assert found, "llama.cpp sees no GPU: run gguf-bleu doctor"
        yield found
        return
    if "ggml-rpc" not in builds.libraries():
        pytest.skip("needs llama.cpp built with -DGGML_RPC=on")
    with ExitStack() as stack:
        ports = []
        for _ in range(2):
            with socket.create_server(("127.0.0.1", 0)) as probe:
                ports.append(probe.getsockname()[1])
            command = [sys.executable, ROOT / "tests/support/rpc_server.py", str(ports[-1])]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            stack.callback(stack.enter_context(subprocess.Popen(command, **quiet)).kill)
            commands.wait_for(lambda: listens(ports[-1]))
        monkeypatch.setenv("GGUF_BLEU_RPC", ",".join(f"127.0.0.1:{port}" for port in ports))
        yield this_machine().devices


@pytest.fixture
def model(tmp_path):
    return random_models.build(tmp_path / "m.gguf", random_models.Size(4, 128, 2, 2, 256))


def test_partial_and_full_offload_agree_with_the_cpu(devices, model):
    def run(layers, **more):
        options = {
            "data": "sample",
            "limit": 40,
            "max_tokens": 4,
            "temperature": 0,
            "likelihood": True,
        }
        found = evaluate(model, gpu_layers=layers, **options, **more).runs[0]
        return found, codec.read(store.path(found.id)).placements[0].plan

    cpu, plan = run(0)
    assert (cpu.backend, plan.layers) == ("CPU", {})
    for layers, count in ((2, 2), ("all", 5), ("auto", 5)):
        offloaded, plan = run(layers)
        assert sum(plan.layers.values()) == count and offloaded.backend.split()[0] in plan.layers
        assert offloaded.perplexity == pytest.approx(cpu.perplexity, rel=0.01)
        assert (
            sum(a == b for a, b in zip(offloaded.translations, cpu.translations, strict=True)) >= 34
        )
    assert run("auto", fresh=True)[0].translations == offloaded.translations


def test_a_whole_block_is_repeatable_and_agrees_with_the_cpu(devices, model):
    """A CUDA card runs it in two lanes."""
    options = {"data": "sample", "shots": 0, "max_tokens": 4, "temperature": 0, "fresh": True}
    cpu, first, second = (
        evaluate(model, gpu_layers=layers, **options).runs[0].translations
        for layers in (0, "all", "all")
    )
    assert first == second
    assert sum(a == b for a, b in zip(first, cpu, strict=True)) >= 0.85 * len(cpu)


def test_a_quantized_cache_agrees_with_the_cpus(devices, model):
    options = {"data": "sample", "limit": 40, "max_tokens": 4, "likelihood": True}
    cpu, offloaded = (
        evaluate(model, kv_cache="f16,q8_0,q4_0", gpu_layers=layers, **options).runs[1:]
        for layers in (0, "all")
    )
    for ours, theirs in zip(offloaded, cpu, strict=True):
        assert ours.kl.mean == pytest.approx(theirs.kl.mean, rel=0.5)


@pytest.mark.parametrize("layers", [1, 3])
def test_draft_tokens_change_no_output(devices, layers, tmp_path):
    model = random_models.build(tmp_path / "m.gguf", edit=random_models.mostly_one_token)
    plan = engine.plan(4, wave=8, layers={devices[0].name: layers})
    (plain, plain_passes), (drafted, passes) = (
        engine.generate(model, plan, engine.looping_block(), Sampling(0.5, 3, 1, 1), drafts)
        for drafts in (False, True)
    )
    assert drafted == plain and passes != plain_passes


def test_a_real_model_translates_as_on_the_cpu(devices, real):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    options = {"data": "sample", "limit": 4, "shots": 1, "max_tokens": 12, "temperature": 0}
    cpu, partial, full = (
        evaluate(name, models_dir=real(name), gpu_layers=layers, **options).runs[0]
        for layers in (0, 15, "all")
    )
    assert cpu.backend == "CPU" != partial.backend == full.backend and all(cpu.translations)
    for offloaded in (partial, full):
        pairs = zip(offloaded.translations, cpu.translations, strict=True)
        assert sum(a == b for a, b in pairs) >= 3  # rounding can tip a near tie


def test_lavapipes_faulty_kernels_give_no_score(devices, model, monkeypatch):
    if "llvmpipe" not in devices[0].description:
        pytest.skip("needs lavapipe: make test-vulkan")
    arguments = ["eval", model, "--data", "sample", "--limit", 2, "--max-tokens", 2]
    commands.run(*arguments)
    monkeypatch.delenv("GGML_VK_DISABLE_COOPMAT")
    message = commands.error(*arguments, "--gpu-layers", 2, status=1)
    assert "computes wrongly" in message and "GGML_VK_DISABLE_COOPMAT=1" in message
    assert "FAILS its check" in " ".join(commands.run("doctor", status=1)[0].split())
    assert len(store.paths()) == 1


def test_llama_cpp_puts_each_layer_where_the_plan_says(devices, model):
    layers = {device.name: n + 1 for n, device in enumerate(devices[:2])}
    log = []
    with Worker(log.append, verbose=True) as worker:
        worker.call(tasks.load, Setup(model, engine.plan(4, layers=layers)))
        *_, last = worker.stream(tasks.generate, [random_block(4)], (), engine.GREEDY, engine.NEVER)
        assert last.usage.tokens > 4
    lines = [getattr(event, "text", "") for event in log]
    places = [
        line.split("device ")[1].split(",")[0] for line in lines if "assigned to device" in line
    ]
    places = places[:5]  # the probe for flash attention loads a simulated model next
    offloaded = [name for name, count in layers.items() for _ in range(count)]
    assert places == ["CPU"] * (5 - len(offloaded)) + offloaded
