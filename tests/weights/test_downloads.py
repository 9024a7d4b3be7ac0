"""The real commands and the real Hub client, against a stand-in on loopback."""

import hashlib
import os
import re
import signal
from pathlib import Path

import pytest

from gguf_bleu import InputError, storage
from gguf_bleu.weights.candidates import Candidate, Quantization, WeightOptions
from gguf_bleu.weights.hub import File, Remote, Repo
from gguf_bleu.weights.requirements import Requirements
from tests.support import checkpoints, commands, random_models
from tests.support.commands import make_bench
from tests.support.data_files import parquet
from tests.support.examples import FILE, SEVEN, SEVENTY
from tests.support.hub import COMMIT
from tests.support.published import brief, serve_test_set

pytestmark = pytest.mark.slow


@pytest.fixture
def weights(hub, tiny):
    hub.repos[SEVEN] = {FILE: tiny.read_bytes()}
    return hub.repos[SEVEN][FILE]


@pytest.fixture
def large(hub, weights):
    """It comes in three ranges."""
    hub.repos[SEVEN][FILE] = weights + bytes(range(256)) * 64_000
    return hub.repos[SEVEN][FILE]


def pulled(*arguments, **options):
    return Path(commands.run("pull", *arguments, **options)[0].strip())


def visible(folder="store"):
    return sorted(path.name for path in Path(folder).rglob("[!.]*") if path.is_file())


def test_the_headline_command_with_no_other_flag(hub, shared, tmp_path):
    model = random_models.build(tmp_path / "m.gguf", vocab=shared / "llama2-vocab.gguf", edit=brief)
    hub.repos[SEVENTY] = {"llama-2-70b.Q4_K_M.gguf": model.read_bytes()}
    serve_test_set(hub, next(shared.glob("wmt20_mlqe_task1/en-de/*")).read_bytes())
    out, err = commands.run("eval", "llama-2-70b.Q4_K_M.gguf")
    assert "995 sentences" in out and "machine translations" in out
    assert "top-p 0.1" in commands.run(*out.partition("Details     gguf-bleu ")[2].split()[:3])[0]
    assert "Published   llama-2-70b: BLEU 34.2" in out
    assert (
        err.index("To download: llama-2-70b:Q4_K_M")
        < err.index("Download llama")
        < err.index("Plan:")
    )
    assert len(err.splitlines()) < 15
    hub.requests.clear()
    assert commands.run("eval", "LLAMA-2-70B")[0] == out and hub.requests == []
    assert "Published" not in commands.run("eval", "llama-2-70b", "--limit", 5)[0]


def test_make_bench_compares_the_levels_that_fit(hub, tmp_path, monkeypatch):
    model = random_models.build_scripted(tmp_path / "m.gguf", [" Das Boot legt ab."]).read_bytes()
    sizes = {"Q2_K": 0, "Q4_K_M": 50_000, "Q8_0": 400_000_000}
    hub.repos[SEVEN] = {f"llama-2-7b.{level}.gguf": model + bytes(n) for level, n in sizes.items()}
    serve_test_set(
        hub,
        parquet(translation=[{"en": f"A {n}.", "de": "Das Boot legt ab."} for n in range(3000)]),
    )
    monkeypatch.setenv("GGUF_BLEU_MEMORY_GB", "0.8")
    done = make_bench(tmp_path)
    assert done.returncode == 0, done.stderr
    assert re.search(r"Q8_0 .* too large", done.stdout)
    assert not any("Q8_0" in name for name, _ in hub.downloads)
    assert "Use Q2_K" in done.stdout and "Q4_K_M has a loss of its own" in done.stdout
    assert "Use Q2_K" in (tmp_path / "bench.html").read_text("utf-8")
    assert "200 sentences" in make_bench(tmp_path, "LIMIT=200").stdout


def test_make_bench_without_the_hub(hub, tmp_path):
    hub.stop()
    done = make_bench(tmp_path)
    assert done.returncode and "cannot be reached" in done.stderr and "make demo" in done.stderr


def test_a_dropped_connection_resumes(hub, large):
    hub.faults_at = {0: "drop"}
    assert pulled("llama-2-7b").read_bytes() == large
    assert sum(start % (8 << 20) > 0 for _, start in hub.downloads) == 1


def test_a_killed_download_resumes_in_the_next_command(hub, large):
    hub.faults_at = {8 << 20: "stall"}
    process = commands.start("pull", FILE)
    commands.wait_for(lambda: any(p.stat().st_size for p in Path("store").glob(".*.download")))
    process.kill()
    commands.finish(process, -signal.SIGKILL)
    assert visible() == []
    hub.downloads.clear()
    assert pulled(FILE).read_bytes() == large and all(start for _, start in hub.downloads)


def test_wrong_bytes_are_never_kept(hub, weights):
    hub.faults = ["corrupt"] * 2
    assert "wrong checksum" in commands.error("pull", FILE, status=1) and visible() == []
    hub.faults = ["corrupt"]
    assert pulled(FILE).read_bytes() == weights


def test_two_processes_download_a_file_once(hub, weights):
    hub.faults = ["stall"]
    first = commands.start("pull", FILE)
    assert hub.stalled.wait(60)
    second = commands.start("pull", FILE)
    assert any("Waiting for another" in line for line in second.stderr)
    hub.released.set()
    assert commands.finish(first)[0] == commands.finish(second)[0]
    assert len(hub.downloads) == 1 and Path("store", FILE).read_bytes() == weights


def test_401_404_and_429(hub, weights):
    assert "does not have me/nothing (404)" in commands.error("pull", "me/nothing")
    hub.token = "hf_secret"
    assert "HF_TOKEN" in commands.error("pull", FILE)
    hub.token, hub.status = None, 429
    assert "(429)" in commands.error("pull", FILE, status=1)
    hub.status, hub.faults = None, [429]
    assert pulled(FILE).read_bytes() == weights


def test_the_token_reaches_no_log_and_no_file(hub, weights, tmp_path):
    hub.token = "hf_secret"
    out, err = commands.run(
        "eval", FILE, "--data", "sample", "--limit", 2, "-v", env={"HF_TOKEN": hub.token}
    )
    assert "llama_model_loader" in err and hub.token not in out + err
    assert not any(
        b"hf_secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    )


def hash_without_reading(path):
    return storage.recall("sha256", storage.stamp([path]))


def test_byte_splits_are_joined(hub, weights, tmp_path):
    name = "llama-2-70b.Q8_0.gguf"
    hub.repos[SEVENTY] = {f"{name}-split-a": weights[:70000], f"{name}-split-b": weights[70000:]}
    hub.faults = [None, "corrupt"]
    joined = pulled("llama-2-70b:q8_0")
    assert joined.read_bytes() == weights and visible() == [name]
    assert hash_without_reading(joined) == hashlib.sha256(weights).hexdigest()
    for part, content in hub.repos[SEVENTY].items():
        (tmp_path / part.replace("llama", "mine")).write_bytes(content)
    joined = pulled("mine-2-70b.Q8_0.gguf-split-a")
    assert joined.read_bytes() == weights
    assert hash_without_reading(joined) == hashlib.sha256(weights).hexdigest()
    (tmp_path / "mine-2-70b.Q8_0.gguf-split-b").write_bytes(weights[70000:-4] + b"mine")
    assert pulled("mine-2-70b.Q8_0.gguf-split-a").read_bytes().endswith(b"mine")


def test_shards_are_kept_apart_and_run(hub, tmp_path):
    (tmp_path / "in").mkdir()
    random_models.build(tmp_path / "in/m-Q8_0.gguf", shard=12)
    hub.repos["me/m"] = {f"Q8_0/{p.name}": p.read_bytes() for p in (tmp_path / "in").iterdir()}
    run = commands.run_json("eval", "me/m:Q8_0", "--data", "sample", "--limit", 2)["runs"][0]
    assert visible() == visible("in") and len(visible()) == 2
    assert run["size"] == sum(map(len, hub.repos["me/m"].values()))


def test_every_way_to_name_a_hub_file(hub, weights):
    hub.repos["me/m"] = {"m.Q4_K_M.gguf": weights, "m.Q8_0.gguf": weights, "mmproj-F16.gguf": b""}
    url = "https://huggingface.co/me/m/resolve/main/m.Q4_K_M.gguf?download=true"
    names = ["me/m", "me/m:q4_k_m", "me/m/m.Q4_K_M.gguf", url, url.replace("resolve", "blob")]
    assert {pulled(name).name for name in names} == {"m.Q4_K_M.gguf"} and len(hub.downloads) == 1
    assert "has no Q2_K.\nChoose from Q8_0, Q4_K_M." in commands.error("pull", "me/m:Q2_K")
    assert "Did you mean m.Q8_0.gguf" in commands.error("pull", "me/m/m.Q8_O.gguf")


def test_typos_get_the_nearest_names(hub):
    assert "Did you mean llama-2-70b.Q4_K_M.gguf" in commands.error(
        "pull", "lama-2-70b.Q4_K_M.gguf"
    )
    assert "Did you mean Q4_K_M" in commands.error("pull", "llama-2-7b:Q4KM")
    assert "Choose from Q2_K" in commands.error("pull", "llama-2-7b:F16")
    assert hub.requests == []


def test_a_checkpoint_is_downloaded_converted_and_then_needs_no_network(hub, tmp_path):
    hub.repos["me/tuned"] = {
        p.name: p.read_bytes() for p in checkpoints.build(tmp_path / "c").iterdir()
    }
    hub.repos["me/tuned"]["optimizer.pt"] = b"not needed"
    path = pulled("me/tuned:Q8_0")
    hub.requests.clear()
    assert (
        pulled("me/tuned:Q8_0") == path and hub.requests == [] and "optimizer.pt" not in visible()
    )


def test_the_hubs_cache_and_offline_mode(hub, weights, tmp_path):
    assert "HF_HUB_OFFLINE" in commands.error("pull", FILE, status=1, env={"HF_HUB_OFFLINE": "1"})
    folder = tmp_path / "hf/hub/models--TheBloke--Llama-2-7B-GGUF"
    for name, content in {
        "refs/main": COMMIT.encode(),
        f"snapshots/{COMMIT}/{FILE}": weights,
    }.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_bytes(content)
    assert pulled(FILE).is_relative_to(folder) and hub.requests == []


def test_pull_tells_when_the_hubs_file_is_short_and_mends_it_once_the_hub_has(hub, weights):
    hub.repos[SEVEN][FILE] = weights[:-999]
    assert "like that on the Hub" in commands.error("pull", FILE)
    assert "cut short" in commands.error("eval", FILE, "--data", "sample")
    hub.repos[SEVEN][FILE] = weights
    assert pulled(FILE).read_bytes() == weights


def test_nothing_is_downloaded_before_all_else_is_checked(hub, weights):
    for wrong in (
        ["--data", "no.csv"],
        ["--top-p", 2],
        ["--output", "no/where.txt"],
        ["--tokenize", "x"],
    ):
        commands.error("eval", FILE, "--data", "sample", *wrong)
    small = {"GGUF_BLEU_MEMORY_GB": "0.2"}
    assert "too large" in commands.error("eval", FILE, "--data", "sample", env=small)
    out, _ = commands.run("eval", FILE, "--data", "sample", "--dry-run")
    assert "Plan: CPU" in out and out.rstrip().endswith("German:") and hub.downloads == []


def test_too_little_disk_is_found_first(tmp_path):
    room = os.statvfs(tmp_path).f_blocks * os.statvfs(tmp_path).f_frsize
    file = File(tmp_path / "big.gguf", (Remote(Repo("me/m"), "big.gguf", room + 1),))
    with pytest.raises(InputError, match=r"free, and .* are needed"):
        Requirements(
            [Candidate("big", Quantization(None), (file,))], WeightOptions(tmp_path), print
        ).announce()


@pytest.mark.parametrize("command", ["eval", "pick"])
@pytest.mark.parametrize(
    "url",
    [
        "https://huggingface.co/me/m/resolve/main/m.Q8_0.gguf?download=true&token=hf_FAKE",
        "https://me:hf_FAKE@huggingface.co/me/m/resolve/main/m.Q8_0.gguf",
    ],
)
def test_credentials_in_a_models_url_reach_no_file_and_no_message(hub, weights, command, url):
    hub.repos["me/m"] = {"m.Q8_0.gguf": weights, "m.Q4_K_M.gguf": weights + bytes(32)}
    options = ["--data", "sample", "--limit", 2, "--max-tokens", 1, "--report", "r.html"]
    out, err = commands.run(command, url, *options)
    files = [path for path in Path().rglob("*") if path.is_file()]
    assert "hf_FAKE" not in out + err and not any(b"hf_FAKE" in p.read_bytes() for p in files)
    assert "https://huggingface.co/me/m/resolve/main/m.Q8_0.gguf " in Path("r.html").read_text()
