"""How much work two kills lose."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import peers, workloads
from benchmarks.targets import show
from benchmarks.workloads import BUILD, MLQE, SMOL

SENTENCES, KILLED_AT = 400, 0.37


def main(model=f"{SMOL}:Q4_0"):
    path = workloads.model_file(model)
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        calm, rough = Path(folder, "calm.txt"), Path(folder, "rough.txt")
        command = [sys.executable, "-m", "gguf_bleu", "eval", path, "--data", MLQE["data"]]
        command += ["--limit", str(SENTENCES), "--output"]
        home = os.environ | {"GGUF_BLEU_HOME": folder}
        peers.timed([*command[:-2], "1"], env=home)  # for all that is done only once
        whole, _ = peers.timed([*command, calm], env=home)
        for run in Path(folder).glob("runs/*.jsonl"):
            run.unlink()
        for _ in range(2):
            with subprocess.Popen(
                [*command, rough], env=home, stderr=subprocess.DEVNULL, start_new_session=True
            ) as process:
                time.sleep(KILLED_AT * whole)
                os.killpg(process.pid, signal.SIGKILL)
        rest, _ = peers.timed([*command, rough], env=home)
        same = "the same" if calm.read_bytes() == rough.read_bytes() else "other"
    show("Left after two kills", f"{rest:.0f} of {whole:.0f} s, with {same} translations")
