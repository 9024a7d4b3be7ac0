"""`--ray`: the same grid on one node of one core, and on two."""

import os
import shutil

from benchmarks import peers, workloads
from benchmarks.targets import show
from benchmarks.workloads import BUILD, MLQE, SMOL
from tests.support.cluster import Cluster


def main():
    model = workloads.model_file(f"{SMOL}:Q4_0")
    grid = "--shots", "3,5", "--preset", "greedy,llama-precise", "--limit", 200
    shutil.rmtree(BUILD / "cluster", ignore_errors=True)
    with Cluster(BUILD / "cluster") as cluster:
        os.environ |= cluster.settings
        times = []
        for _ in range(2):
            cluster.add()
            arguments = model, "--data", MLQE["data"], *grid, "--fresh", "--ray", cluster.address
            times.append(peers.command("eval", *arguments)[0])
    one, two = times
    show("4 cells on one node, and on two", f"{one:.1f} and {two:.1f} s: {one / two:.2f}x")
