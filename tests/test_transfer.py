"""Downloads over several connections, and ahead of their turn."""

import random
from pathlib import Path

import pytest

from gguf_bleu.weights import transfer
from tests.support import commands, random_models
from tests.test_other_tools import ARGUMENTS


@pytest.fixture
def content(hub, tiny):
    padding = random.Random(0).randbytes(transfer.CONNECTIONS * (8 << 20))
    hub.repos["acme/boat"] = {"boat.Q8_0.gguf": tiny.read_bytes() + padding}
    return hub.repos["acme/boat"]["boat.Q8_0.gguf"]


def pulled():
    return Path(commands.run("pull", "acme/boat")[0].strip()).read_bytes()


def test_the_other_ranges_arrive_while_one_stalls(hub, content):
    hub.faults = ["stall"]
    process = commands.start("pull", "acme/boat")
    commands.wait_for(lambda: len(hub.downloads) == transfer.CONNECTIONS)
    hub.released.set()
    assert Path(commands.finish(process)[0].strip()).read_bytes() == content
    assert len({start for _, start in hub.downloads}) == len(hub.downloads) == transfer.CONNECTIONS


def test_each_range_waits_out_a_429_and_resumes_a_drop(hub, content):
    hub.faults = [429, "drop", 429, None, "drop"]
    assert pulled() == content and len(hub.downloads) == transfer.CONNECTIONS + 4


def test_a_wrong_byte_in_one_range_is_never_kept(hub, content):
    hub.faults = [None, None, "corrupt"]
    assert pulled() == content and len(hub.downloads) == 2 * transfer.CONNECTIONS


def test_a_mirror_that_ignores_ranges(hub, content):
    hub.has_ranges = False
    assert pulled() == content


def test_the_next_level_is_fetched_while_one_translates(hub, tmp_path):
    hub.repos["acme/boat"] = {
        f"boat.{level}.gguf": random_models.build(tmp_path / "m.gguf", seed=n).read_bytes()
        for n, level in enumerate(("Q8_0", "Q4_K_M"))
    }
    options = [*ARGUMENTS[:2], "--limit", 200, "--max-tokens", 40]
    _, err = commands.run("eval", "acme/boat", "--quants", "all", *options)
    assert "Download boat.Q8_0" in err and "Download boat.Q4_K_M" not in err
    assert len(hub.downloads) == 2
