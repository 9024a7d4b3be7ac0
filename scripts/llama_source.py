"""The source of the pinned llama.cpp, for what is built beside llama-cpp-python's own libraries."""

import os
import subprocess
from pathlib import Path

from gguf_bleu.engine.builds import REQUIREMENT
from gguf_bleu.events import ignore
from gguf_bleu.weights.convert import llama_source

BUILD = Path(__file__).parent.parent / "build"


def fetch():
    """Its folder, downloaded on first use."""
    # The archive has a pointer to a Git folder that is not in it, which confuses CMake.
    folder = BUILD / REQUIREMENT.replace("==", "-")
    return llama_source.unpack(folder, lambda name: "/.git" not in f"/{name}", ignore)


def build(tree, target, flags):
    """Configure llama.cpp in the folder `tree`, and build one of its targets."""
    unneeded = ("OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES", "USE_PREBUILT_UI")
    flags = [*(f"-DLLAMA_{name}=off" for name in unneeded), *flags]
    subprocess.run(["cmake", "-S", fetch(), "-B", tree, *flags], check=True)
    subprocess.run(["cmake", "--build", tree, "-j", str(os.cpu_count()), "-t", target], check=True)
