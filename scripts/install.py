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
_NAME_ANOTHER = "With make, name one: PYTHON=python3.14"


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
    is_in_venv = Path(sys.prefix).resolve() == VENV.resolve()
    if sys.version_info < (3, 14) and (is_in_venv or not PYTHON.exists()):
        advice = "Delete .venv, and run this again." if is_in_venv else _NAME_ANOTHER
        sys.exit(f"Python 3.14 or later is needed. {advice}")
    if is_in_venv:
        return install_here(*arguments)
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True, symlinks=sys.platform != "win32")
    return subprocess.run([PYTHON, "-m", "scripts.install", *arguments], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
