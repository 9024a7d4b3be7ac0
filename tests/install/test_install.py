"""Getting llama.cpp, with stand-ins for the drivers' programs on PATH and an index on loopback."""

import os
import platform
import site
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

from gguf_bleu.engine import builds, graphics
from gguf_bleu.engine.graphics import Gpu
from gguf_bleu.install import ways
from tests.support import ROOT, commands, stand_in, wheels

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.system() != "Linux", reason="needs Linux's programs"),
]
VULKAN = "deviceType = PHYSICAL_DEVICE_TYPE_{}_GPU\n\tdeviceName = Intel(R) Arc(TM) A770"


def nvidia_smi(cuda="12.8", capability="8.9"):
    return f"""case "$1" in
        -L) echo 'GPU 0: NVIDIA GeForce RTX 4090 (UUID: GPU-1)' ;;
        --query*) echo '{capability}' ;;
        *) echo '| NVIDIA-SMI 570.86   Driver Version: 570.86   CUDA Version: {cuda}  |' ;;
    esac"""


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Call it with shell scripts by name, which become the only programs on PATH."""

    def provide(**scripts):
        monkeypatch.setenv("PATH", str(tmp_path))
        for name, script in scripts.items():
            (path := tmp_path / name.replace("_", "-")).write_text(f"#!/bin/sh\n{script}\n")
            path.chmod(0o755)

    monkeypatch.delenv("CMAKE_ARGS", raising=False)
    for backend, (program, _, title) in ways.TOOLKITS.items():
        monkeypatch.setitem(ways.TOOLKITS, backend, (program, "", title))
    return provide


def order(gpu):
    """Each wheel's tag, or `compile` and the back end."""
    return [
        f"compile {way.backend}" if way.cmake_args else way.title.split()[2]
        for way in ways.for_machine(gpu)
    ]


@pytest.mark.parametrize(
    "scripts, first",
    [
        ({}, []),
        ({"nvcc": "", "nvidia_smi": "echo No devices were found"}, []),
        ({"nvidia_smi": nvidia_smi()}, ["cu125", "vulkan"]),
        ({"nvidia_smi": nvidia_smi(), "nvcc": ""}, ["cu125", "compile cuda", "vulkan"]),
        ({"nvidia_smi": nvidia_smi("13.1", "12.0")}, ["cu130", "vulkan"]),
        ({"nvidia_smi": nvidia_smi("13.4", "8.6\n6.1")}, ["cu125", "vulkan"]),
        ({"nvidia_smi": nvidia_smi("12.0", "7.5")}, ["cu118", "vulkan"]),
        ({"nvidia_smi": nvidia_smi("12.0", "9.0"), "nvcc": ""}, ["compile cuda", "vulkan"]),
        ({"nvidia_smi": nvidia_smi("12.8", "5.2")}, ["vulkan"]),
        (
            {"rocminfo": "echo '  Name:  gfx1100'", "hipcc": ""},
            ["compile rocm", "rocm72", "vulkan"],
        ),
        ({"vulkaninfo": f"echo '{VULKAN.format('DISCRETE')}'"}, ["vulkan"]),
        ({"vulkaninfo": f"echo '{VULKAN.format('INTEGRATED')}'"}, []),
    ],
)
def test_the_driver_decides(programs, tmp_path, scripts, first):
    programs(**scripts)
    assert order(graphics.find(tmp_path)) == [*first, "compile cpu", "cpu"]


@pytest.mark.parametrize("has_amx", [False, True])
def test_amx_kernels_are_left_out_where_they_would_be_compiled(has_amx, monkeypatch):
    monkeypatch.setattr(ways.processor, "has_amx", lambda: has_amx)
    assert ways.cmake_args("cpu").count("-U__AMX_INT8__") == 2 * has_amx


def test_other_systems_and_flags_of_ones_own(programs, tmp_path, monkeypatch):
    programs(nvcc="")
    (card := tmp_path / "sys/class/drm/card1/device").mkdir(parents=True)
    (card / "mem_info_vram_total").write_text(f"{16 << 30}\n")
    assert graphics.find(tmp_path).backend == "vulkan"
    geforce = Gpu("GeForce", "cuda", (12, 2), (8, 6))
    with monkeypatch.context() as patch:
        patch.setattr(ways, "sys", type("sys", (), {"platform": "win32"}))
        assert order(geforce)[0] == "cu118"
    with monkeypatch.context() as patch:
        patch.setattr(platform, "system", lambda: "Darwin")
        assert order(Gpu("Apple silicon", "metal")) == ["metal", "compile metal"]
    monkeypatch.setenv("CMAKE_ARGS", "-DMINE=on")
    assert order(geforce) == ["compile cuda", "compile cpu"]
    assert ways.for_machine(geforce)[0].cmake_args.endswith("-DMINE=on")


@pytest.fixture
def index(stand_in_built, tmp_path, monkeypatch):
    stand_in.library()  # while the compiler is still on PATH
    (folder := tmp_path / "index").mkdir()
    with wheels.Index(folder) as server:
        settings = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": f"{server.url}/pypi/"}
        settings |= {"GGUF_BLEU_WHEELS": f"{server.url}/whl", "BUILD_LOG": tmp_path / "flags"}
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))
        runtime = {"nvidia/cuda_runtime/lib/libcudart.so.12": Path(stand_in.library()).read_bytes()}
        wheels.wheel(folder / "pypi", "nvidia_cuda_runtime_cu12", "12.9", runtime)
        wheels.wheel(folder / "pypi", "nvidia_cublas_cu12", "12.9", {})
        yield server
        server.shutdown()


@pytest.fixture
def python(tmp_path):
    """Runs an environment of its own, which sees this one's packages behind what it installs."""
    venv.create(folder := tmp_path / "env", symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "outer.pth").write_text("\n".join([str(ROOT), *site.getsitepackages()]))

    def run(*arguments, status=0):
        done = subprocess.run([folder / "bin/python", *arguments], capture_output=True, text=True)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr

    return run


def test_a_driver_with_no_toolkit_gets_the_wheel_and_its_libraries(index, programs, python):
    wheels.engine_wheel(index.prebuilt("cu125"), "cuda", "CUDA0", needs="libcudart.so.12")
    programs(nvidia_smi=nvidia_smi())
    assert "does not work" not in python("-m", "gguf_bleu.install")
    report = python("-m", "gguf_bleu", "doctor")
    assert "for cuda" in report and "agrees with the CPU" in report


@pytest.mark.parametrize(
    "wheel, problem",
    [
        ({"device": ""}, "It sees no GPU"),
        ({"device": "CUDA0", "mode": "garbage"}, "computes wrongly"),
        ({"device": "CUDA0", "needs": "libmissing.so"}, "libmissing.so"),
        ({"device": "CUDA0", "tag": "cp39-cp39-linux_x86_64"}, "cannot be installed"),
        ({"device": "CUDA0", "version": "0.3.1"}, "cannot be installed"),
    ],
)
def test_a_wheel_that_does_not_suit_gives_way_to_compiling(index, programs, python, wheel, problem):
    wheels.engine_wheel(index.prebuilt("cu125"), "cuda", **wheel)
    wheels.source_package(index.folder / "pypi", wheels.engine_wheel(Path("w"), "cuda", "CUDA0"))
    programs(nvidia_smi=nvidia_smi(), nvcc="")
    assert problem in python("-m", "gguf_bleu.install")
    assert "-DGGML_CUDA=on" in Path("flags").read_text()
    assert "All is well" in python("-m", "gguf_bleu", "doctor")


def test_the_cpu_is_the_last_resort_and_make_does_not_try_all_again(index, programs, python):
    wheels.engine_wheel(index.prebuilt("cpu"), "unused")
    programs(rocminfo="echo 'Name: gfx1100'")
    as_make_does = "-c", "from gguf_bleu.install.engine import main; main(again=False)"
    assert "WARNING: AMD gfx1100 stays unused" in python(*as_make_does)
    index.requests.clear()
    assert python(*as_make_does) == "" and index.requests == []
    assert "No llama.cpp works" in python("-m", "gguf_bleu.install", "vulkan", status=1)
    assert "Installing" in python(*as_make_does)
    assert "opencl is unknown" in python("-m", "gguf_bleu.install", "opencl", status=2)


@pytest.mark.skipif(builds.built() != "cpu", reason="needs a build for the CPU")
def test_nobody_runs_on_the_cpu_by_accident(programs, tiny):
    programs(nvidia_smi=nvidia_smi())
    arguments = ["eval", tiny, "--data", "sample", "--limit", 2]
    _, err = commands.run(*arguments)
    command = f"{sys.executable} -m gguf_bleu.install cuda"
    assert err.index("RTX 4090") < err.index(command) < err.index("Load")
    assert command in commands.run("doctor", status=1)[0]
    assert "RTX" not in commands.run(*arguments, "--gpu-layers", 0)[1]


def test_setting_up_needs_only_the_standard_library():
    command = [sys.executable, "-S", "-c", "import scripts.install, gguf_bleu.install.engine"]
    assert subprocess.run(command, cwd=ROOT, env={"PATH": os.defpath}).returncode == 0


def test_the_build_is_of_the_version_that_the_package_requires():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert builds.REQUIREMENT in project["dependencies"]


def test_a_wheel_for_a_newer_processor_is_named_as_that_and_gives_way(index, programs, python):
    wheels.engine_wheel(index.prebuilt("cu125"), "cuda", "CUDA0", mode="illegal")
    wheels.engine_wheel(index.prebuilt("cpu"), "unused")
    programs(nvidia_smi=nvidia_smi())
    said = python("-m", "gguf_bleu.install")
    assert "instructions that this processor lacks" in said and "Update its driver" not in said
    assert "install NVIDIA's CUDA toolkit" in said and "prebuilt cpu wheel" in said


def test_a_card_that_is_newer_than_the_wheel_gets_a_notice():
    rtx_40, rtx_50 = (Gpu("", "cuda", (13, 0), capability) for capability in ((8, 9), (12, 0)))
    assert not ways.for_machine(rtx_40)[0].notice
    assert "compiles llama.cpp's kernels" in ways.for_machine(rtx_50)[0].notice
