import json
import os
import sys
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

from gguf_bleu import Error
from gguf_bleu.api import pull
from gguf_bleu.engine import builds
from scripts import llama_source
from tests.support import ROOT, random_models, stand_in
from tests.support.hub import Hub

KEPT = ROOT / "build/tests"
collect_ignore = [] if find_spec("ray") else ["experiment/test_cluster.py"]
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hundreds of commands are started, and each would compile all that it imports, PyTorch included.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Tests run side by side. llama.cpp's threads would wait for each other, which takes twice as long.
os.environ |= {"OMP_THREAD_LIMIT": "1", "OPENBLAS_NUM_THREADS": "1"}


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="test offload on this machine's GPU")


def pytest_itemcollected(item):
    if {"real", "tools", "gpus"} & set(item.fixturenames):  # each downloads or compiles
        item.add_marker("slow")


def link_cache(tmp_path, kind, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (tmp_path / "home/cache").mkdir(parents=True, exist_ok=True)
    (tmp_path / "home/cache" / kind).symlink_to(folder, target_is_directory=True)


@pytest.fixture(scope="session")
def real_caches(tmp_path_factory):
    return tmp_path_factory.mktemp("caches")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, request):
    if "real" in request.fixturenames:
        # Hashing the models and timing the processor would take seconds in every such test.
        for kind in ("sha256", "kernels"):
            link_cache(tmp_path, kind, request.getfixturevalue("real_caches") / kind)
    monkeypatch.setenv("GGUF_BLEU_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GGUF_BLEU_MODELS", str(tmp_path / "store"))
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "datasets"))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "llama.cpp"))
    for name in ("GGUF_BLEU_RPC", "GGUF_BLEU_MEMORY_GB", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    # Whatever else this machine is doing, speeds are given.
    monkeypatch.setattr("gguf_bleu.engine.contention.MOST_SHARE", float("inf"))


@pytest.fixture
def every_thread(monkeypatch):
    monkeypatch.delenv("OMP_THREAD_LIMIT")


@pytest.fixture(scope="session")
def shared():
    if not (folder := ROOT.parent / "shared/data").is_dir():
        pytest.skip("needs the public test data in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def recorded():
    return json.loads((ROOT / "tests/fixtures/transformers.json").read_text())


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return random_models.build(tmp_path_factory.mktemp("tiny") / "tiny.gguf")


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    """Gives the folder that has a real model from the Hub. Only the download is kept between runs."""
    folder = tmp_path_factory.mktemp("real")

    def get(name):
        if not (link := folder / name.partition("/")[0]).exists():
            (KEPT / "models" / link.name).mkdir(parents=True, exist_ok=True)
            link.symlink_to(KEPT / "models" / link.name, target_is_directory=True)
        try:
            pull(name, models_dir=folder)
        except Error as error:
            if "Hub" not in str(error):
                raise
            pytest.skip(f"needs {name} from the Hub")
        return folder

    return get


@pytest.fixture(scope="session")
def tools_folder():
    """Environments with torch are kept between runs, and made from the wheels that pip would take."""
    if links := os.environ.get("PIP_FIND_LINKS"):
        os.environ.setdefault("UV_FIND_LINKS", links)
    (KEPT / "tools").mkdir(parents=True, exist_ok=True)
    return KEPT / "tools"


@pytest.fixture
def tools(tools_folder, tmp_path):
    link_cache(tmp_path, "tools", tools_folder)


@pytest.fixture(scope="session")
def stand_in_built():
    if sys.platform != "linux" or builds.built() != "cpu":
        pytest.skip("the stand-in GPU needs Linux, and llama.cpp built for the CPU")
    try:
        llama_source.fetch()
    except Error:
        pytest.skip("the stand-in GPU needs llama-cpp-python's source from PyPI")


@pytest.fixture
def gpus(stand_in_built, monkeypatch):
    """Call it with bytes by device name, and workers see those stand-in devices."""

    def provide(mode="sound", **devices):
        for name, value in stand_in.settings(devices, mode).items():
            monkeypatch.setenv(name, value)

    return provide


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """For commands in other processes: the Hub's client reads its settings once, on import."""
    server = Hub()
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    for name in ("HF_TOKEN", "HF_HUB_CACHE", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    yield server
    server.stop()
