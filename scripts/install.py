"""Set up .venv on any system: python -m scripts.install [BACKEND]. `make install` runs this."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
STAMP = VENV / "installed"
PACKAGE = ["--quiet", "--editable", f"{ROOT}[dev]"]


def install_here(backend="auto"):
    from gguf_bleu.engine import builds
    from gguf_bleu.install import engine

    engine.main(backend, PACKAGE, again=False)
    inputs = ROOT / "pyproject.toml", ROOT / "gguf_bleu/version.py"
    if not STAMP.exists() or STAMP.stat().st_mtime < max(map(os.path.getmtime, inputs)):
        if subprocess.run([*builds.installer(), *PACKAGE]).returncode:
            sys.exit(1)
        STAMP.touch()


def main(arguments):
    if Path(sys.prefix).resolve() == VENV.resolve():
        return install_here(*arguments)
    if not PYTHON.exists():
        if sys.version_info < (3, 11):  # noqa: UP036
            sys.exit("Python 3.11 or later is needed. With make, name one: PYTHON=python3.12")
        venv.create(VENV, with_pip=True, symlinks=sys.platform != "win32")
    return subprocess.run([PYTHON, "-m", "scripts.install", *arguments], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
