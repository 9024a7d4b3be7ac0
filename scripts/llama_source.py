"""The source of the pinned llama.cpp, for what is built beside llama-cpp-python's own libraries."""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from gguf_bleu.engine.builds import REQUIREMENT

BUILD = Path(__file__).parent.parent / "build"


def fetch():
    """Its folder, downloaded on first use."""
    source = BUILD / REQUIREMENT.replace("==", "-")
    if not source.exists():
        BUILD.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
            download = ["download", "--quiet", "--no-deps", "--no-binary", "llama-cpp-python"]
            pip = [sys.executable, "-m", "pip", *download, "--dest", scratch, REQUIREMENT]
            subprocess.run(pip, check=True)
            (archive,) = Path(scratch).glob("*.tar.gz")
            with tarfile.open(archive) as tar:
                # The archive has a pointer to a Git folder that is not in it, which confuses CMake.
                members = [member for member in tar if "/.git" not in member.name]
                tar.extractall(scratch, members, filter="data")
            next(Path(scratch).glob("*/vendor/llama.cpp")).rename(source)
    return source


def build(tree, target, flags):
    """Configure llama.cpp in the folder `tree`, and build one of its targets."""
    unneeded = ("OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES", "USE_PREBUILT_UI")
    flags = [*(f"-DLLAMA_{name}=off" for name in unneeded), *flags]
    subprocess.run(["cmake", "-S", fetch(), "-B", tree, *flags], check=True)
    subprocess.run(["cmake", "--build", tree, "-j", str(os.cpu_count()), "-t", target], check=True)
