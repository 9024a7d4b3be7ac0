"""The what-fits table of docs/hardware.md: python -m scripts.what_fits

Each plan is llama.cpp's, for a hollow file of that model's shape on stand-in devices.
"""

import os
import tempfile
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from unittest import mock

from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.machine import Device, Machine
from gguf_bleu.experiment.inventory import fit, usual_plan
from gguf_bleu.experiment.machine import simulator
from gguf_bleu.weights import model
from tests.support import random_models, stand_in

GIB = 1 << 30
SIZES = {
    "llama-2-7b": random_models.LLAMA_7B,
    "llama-2-13b": random_models.LLAMA_13B,
    "llama-2-70b": random_models.LLAMA_70B,
}


def _computer(ram, *cards, mac=False):
    """The desktop holds 4 GiB of RAM, and half a GiB of each card."""
    free = [int(card * GIB) - (0 if mac else GIB // 2) for card in cards]
    kind = "MTL" if mac else "CUDA"
    devices = tuple(Device(f"{kind}{n}", "", count, count, mac) for n, count in enumerate(free))
    return Machine(devices, (ram - 4) * GIB, ram * GIB - 3 * 10**9, 8)


MACHINES = {
    "8 GB GPU": _computer(16, 8),
    "12 GB GPU": _computer(32, 12),
    "24 GB GPU": _computer(64, 24),
    "2 x 24 GB GPU": _computer(64, 24, 24),
    # macOS lets Metal have two thirds of a small memory, and three quarters of a large one.
    "16 GB Mac": _computer(16, 16 * 2 / 3, mac=True),
    "64 GB Mac": _computer(64, 48, mac=True),
    "16 GB laptop": _computer(16),
}


def hollow_models(folder):
    """Their files, by name."""
    return {
        f"{name}:{level}": random_models.build(
            folder / f"{name}.{level}.gguf", SIZES[name], vocab=32000, level=level, hollow=True
        )
        for name, level in product(SIZES, ("Q2_K", "Q4_K_M", "Q8_0"))
    }


@contextmanager
def worker_on(machine):
    devices = {device.name: device.free for device in machine.devices}
    with mock.patch.dict(os.environ, stand_in.settings(devices, "hollow")), Worker() as worker:
        yield worker


def plans_on(files, machine):
    """Each model's plan, or None."""
    found = {}
    with worker_on(machine) as worker:
        for name, path in files.items():
            shape = model.inspect(path).shape
            found[name] = usual_plan(shape, machine, simulator(worker, path, shape))
    return found


def table(columns):
    """`columns` has the plans of each machine."""
    rows = [["Model", *columns], ["---"] * (len(columns) + 1)]
    for name in next(iter(columns.values())):
        rows.append([name, *(fit(column[name]) for column in columns.values())])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        models = hollow_models(Path(scratch))
        print(
            table({name: plans_on(models, machine) for name, machine in MACHINES.items()}), end=""
        )
