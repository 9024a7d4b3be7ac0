"""`make test-vulkan`: llama.cpp's real Vulkan back end on lavapipe, Mesa's software GPU.

It needs x86-64 Linux, CMake and micromamba. The arguments are a command to run on that device.
"""

import os
import shutil
import subprocess
import sys

from scripts import llama_source

FOLDER = llama_source.BUILD / "lavapipe"
MESA, SHADERC = FOLDER / "mesa", FOLDER / "shaderc"
LIBRARY = FOLDER / "llama.cpp/bin/libggml-vulkan.so"
PACKAGES = {
    MESA: ["mesa-lavapipe", "libvulkan-headers", "libvulkan-loader", "spirv-headers"],
    # shaderc 2026.3, which Mesa's environment would get, fails on one of the shaders.
    SHADERC: ["shaderc=2025.5"],
}
SETTINGS = {
    "GGML_BACKEND_PATH": str(LIBRARY),
    "VK_ICD_FILENAMES": str(MESA / "share/vulkan/icd.d/lvp_icd.x86_64.json"),
    # llama.cpp leaves out a software device unless it is named.
    "GGML_VK_VISIBLE_DEVICES": "0",
    # With cooperative matrices lavapipe computes garbage, which a test uses as a faulty driver.
    "GGML_VK_DISABLE_COOPMAT": "1",
    # The worker must have Mesa's C++ library, which is newer than most systems', from its start.
    "LD_LIBRARY_PATH": str(MESA / "lib"),
}


def build():
    if not shutil.which("micromamba"):
        sys.exit("micromamba is needed, to get Mesa and shaderc from conda-forge.")
    for prefix, packages in PACKAGES.items():
        create = ["create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge"]
        subprocess.run(["micromamba", *create, *packages], check=True)
    flags = [
        # The shaders do the work, so optimizing the code around them only slows the build.
        "-DCMAKE_BUILD_TYPE=Release",
        "-DCMAKE_CXX_FLAGS_RELEASE=-O0 -DNDEBUG",
        "-DGGML_VULKAN=on",
        "-DGGML_BACKEND_DL=on",
        "-DGGML_NATIVE=off",
        f"-DCMAKE_PREFIX_PATH={MESA}",
        f"-DVulkan_GLSLC_EXECUTABLE={SHADERC / 'bin/glslc'}",
    ]
    llama_source.build(LIBRARY.parent.parent, "ggml-vulkan", flags)


if __name__ == "__main__":
    if not LIBRARY.exists():
        build()
    sys.exit(subprocess.run(sys.argv[1:], env=os.environ | SETTINGS).returncode)
