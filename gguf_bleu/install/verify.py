"""Whether the llama.cpp just installed works. It runs in a new process, which sees that one."""

import sys

from gguf_bleu.engine import driver_check
from gguf_bleu.engine.client import Worker
from gguf_bleu.errors import AllocationError, RunError


def problem(backend: str) -> str | None:
    try:
        with Worker() as worker:
            devices = worker.machine().devices
            for device in devices:
                driver_check.require_anew(worker, device)
    except AllocationError:
        return None  # it sees the GPU, which other programs fill just now
    except RunError as error:
        return str(error).partition("\n")[0]
    return None if devices or backend == "cpu" else "It sees no GPU."


if __name__ == "__main__":
    sys.exit(problem(sys.argv[1]))
