"""`--discard` and `models remove`."""

import os
import shlex
from pathlib import Path

import pytest

from gguf_bleu import InputError, evaluate, pick
from gguf_bleu.data.loading import DataOptions, load
from gguf_bleu.events import Stage, Translating
from tests.support import checkpoints, commands, random_models
from tests.support.data_files import put
from tests.support.examples import ARGUMENTS, SMALL, T5

pytestmark = pytest.mark.slow

LEVELS = "F16,Q8_0,Q5_0,Q4_0"


def stored():
    return sorted(path.name for path in Path("store").rglob("[!.]*") if path.is_file())


@pytest.fixture
def boat(hub, tmp_path):
    hub.repos["acme/boat"] = {
        f"boat.{level}.gguf": random_models.build(tmp_path / "m.gguf", seed=n).read_bytes()
        for n, level in enumerate(("Q8_0", "Q6_K", "Q2_K"))
    }
    return "acme/boat"


def test_made_levels_come_and_go_and_their_results_need_no_file():
    folder, most, events = checkpoints.build(Path("tuned")), [], []
    options = SMALL | {"quants": LEVELS, "likelihood": True}
    before = sorted(folder.iterdir())

    def count(event):
        most.append(len(stored()) if isinstance(event, Translating) else 0)

    first = evaluate(folder, discard=True, on_event=count, **options)
    assert max(most) == 2 and stored() == [] and sorted(folder.iterdir()) == before
    assert evaluate(folder, on_event=events.append, **options).runs == first.runs
    assert stored() == [] and {e.name for e in events if isinstance(e, Stage)} == {"data"}

    assert evaluate(f"{folder}:Q5_0", **SMALL | {"limit": 3}).runs[0].n == 3
    assert len(stored()) == 2


def test_downloads_are_discarded_but_not_what_was_there_before(boat, hub):
    commands.run("pull", f"{boat}:Q6_K")
    command = ["eval", boat, "--quants", "all", *ARGUMENTS, "--discard"]
    first = commands.run_json(*command)
    assert stored() == ["boat.Q6_K.gguf"] and len(hub.downloads) == 3
    hub.status = 503
    command[3] = "Q8_0,Q6_K,Q2_K"
    assert commands.run_json(*command)["runs"] == first["runs"]
    hub.status = None
    commands.run(*command, "--seed", 1)
    assert stored() == ["boat.Q6_K.gguf"] and len(hub.downloads) == 5


def test_discarding_needs_room_for_one_level_and_not_for_all(tiny, monkeypatch):
    room = int(tiny.stat().st_size * 0.6)
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": room}))
    with pytest.raises(InputError, match="--discard"):
        evaluate(tiny, quants=LEVELS, **SMALL)
    assert len(evaluate(tiny, quants=LEVELS, discard=True, **SMALL).runs) == 4


@pytest.mark.extended
def test_pick_keeps_only_its_answer(real):
    whole = load(DataOptions("sample")).head(32)
    options = {"source": whole.sources, "reference": whole.references, "pair": "en-de"}
    options |= {"margin": 55, "quants": "F16,Q8_0,Q4_K_M"}
    result = pick(real(T5) / T5, discard=True, **options)
    assert stored() == [Path(result.search.file).name] and "Q4_K_M" in result.search.file
    assert pick(real(T5) / T5, **options).verdict == result.verdict and len(stored()) == 1
    commands.run("models", "remove", "t5-small:Q4_K_M")
    end = pick(real(T5) / T5, **options).search
    assert (
        end.file is None
        and commands.run(*shlex.split(end.pull)[1:])[0].strip() == result.search.file
    )


def test_remove_takes_only_what_gguf_bleu_put_there(boat, tiny):
    first = commands.run_json("eval", boat, "--quants", "all", *ARGUMENTS)
    put("store/mine.Q8_0.gguf", tiny.read_bytes())
    assert "no record" in commands.error("models", "remove", f"{boat}:Q2_K", "mine")
    assert "Did you mean acme/boat" in commands.error("models", "remove", "acme/boot")
    assert len(stored()) == 4
    assert "Removed" in commands.run("models", "remove", f"{boat}:Q2_K")[1] and len(stored()) == 3
    assert commands.run_json("eval", boat, "--quants", "all", *ARGUMENTS) == first

    replaced = put("store/acme/boat/boat.Q6_K.gguf", tiny.read_bytes())
    os.utime(replaced, (1e9, 1e9))
    commands.run("models", "remove", boat)
    assert stored() == ["boat.Q6_K.gguf", "mine.Q8_0.gguf"]


def test_a_removed_checkpoint_is_not_fetched_for_a_level_that_its_f16_gives(hub, tmp_path):
    hub.repos["me/tuned"] = {
        p.name: p.read_bytes() for p in checkpoints.build(tmp_path / "t").iterdir()
    }
    commands.run("pull", "me/tuned")
    commands.run("models", "remove", "store/me/tuned")
    count = len(hub.downloads)
    commands.run("pull", "me/tuned:Q8_0")
    assert len(hub.downloads) == count
    assert sorted(name.split(".")[1] for name in stored() if name.endswith(".gguf")) == [
        "F16",
        "Q8_0",
    ]
    assert not any(name.endswith(".safetensors") for name in stored())
    commands.run("models", "remove", "me/tuned:Q8_0", "tuned:F16")
    assert not any(name.endswith(".gguf") for name in stored())
