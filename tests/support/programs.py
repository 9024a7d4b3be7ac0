"""Running what `use` prints, on the real programs. Each function gives a line for each sentence."""

import json
import os
import shlex
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import commands

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

_THREADS = "1"  # two would spin while other tests have the processors


def _output(command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def _serving(command, health, **options):
    def answers():
        assert process.poll() is None, f"{command} has ended"
        with suppress(OSError), _DIRECT.open(health):
            return True

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as process:
        try:
            commands.wait_for(answers)
            yield
        finally:
            process.terminate()


@contextmanager
def llama_server(model):
    """Gives its address as a MODEL."""
    port = commands.free_port()
    command = ["llama-server", "--model", model, "--port", str(port), "--ctx-size", "4096"]
    with _serving([*command, "--threads", _THREADS], f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


def in_python(printed, sentences, example):
    Path("translate.py").write_text(printed, "utf-8")
    lines = "".join(f"{sentence}\n" for sentence in sentences)
    return _output([sys.executable, "-X", "utf8", "translate.py"], input=lines).split("\n")[:-1]


def on_llama_server(printed, sentences, example):
    """Only the port and the threads are changed, and the example is replaced as the comment says."""
    start, *request = (line for line in printed.split("\n") if line and not line.startswith("#"))
    address = f"127.0.0.1:{commands.free_port()}"
    request = "\n".join(request).replace("127.0.0.1:8080", address)
    before, _, after = request.rpartition(json.dumps(example, ensure_ascii=False)[1:-1])
    command = [*shlex.split(start), "--port", address.partition(":")[2], "--threads", _THREADS]
    with _serving(command, f"http://{address}/health"):
        scripts = (before + json.dumps(sentence)[1:-1] + after for sentence in sentences)
        answers = (
            _output(["sh"], input=text, env=os.environ | {"no_proxy": "*"}) for text in scripts
        )
        return [json.loads(answer)["content"].strip() for answer in answers]


def in_ollama(printed, sentences, example):
    Path("Modelfile").write_text(f"{printed}\nPARAMETER num_thread {_THREADS}\n", "utf-8")
    address, home = f"127.0.0.1:{commands.free_port()}", Path("ollama-home").absolute()
    env = os.environ | {
        "HOME": str(home),
        "OLLAMA_MODELS": str(home / "models"),
        "OLLAMA_HOST": address,
        "OLLAMA_NO_CLOUD": "1",
    }
    with _serving(["ollama", "serve"], f"http://{address}", env=env):
        _output(["ollama", "create", "translator", "-f", "Modelfile"], env=env)
        asked = (["ollama", "run", "--nowordwrap", "translator", "--", text] for text in sentences)
        return [_output(command, env=env, input="").strip() for command in asked]


BY_NAME = {"python": in_python, "llama-server": on_llama_server, "ollama": in_ollama}


def translate(program, printed, sentences):
    return BY_NAME[program](printed, sentences, sentences[0])
