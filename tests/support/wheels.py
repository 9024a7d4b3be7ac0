"""A package index on loopback, with wheels made of the installed llama.cpp and a stand-in GPU."""

import functools
import io
import tarfile
import threading
import zipfile
from email import message_from_string
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution
from pathlib import Path

from gguf_bleu.engine import builds
from tests.support import stand_in

VERSION = builds.REQUIREMENT.partition("==")[2]
# It makes the wheel that lies beside it, and notes the flags that it was given.
_BUILD_BACKEND = """
import os, pathlib, shutil
def build_wheel(folder, *arguments, **options):
    pathlib.Path(os.environ["BUILD_LOG"]).write_text(os.environ["CMAKE_ARGS"])
    return os.path.basename(shutil.copy(next(pathlib.Path().glob("*.whl")), folder))
"""


def wheel(folder, name, version, files, tag="py3-none-any", needs=""):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + (needs and f"Requires-Dist: {needs}\n"),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(path := folder / f"{name}-{version}-{tag}.whl", "w") as archive:
        for member, content in files.items():
            archive.writestr(member, content)
    return path


def of_installed(folder):
    """The installed llama-cpp-python, with its own metadata."""
    installed = distribution("llama-cpp-python")
    tag = message_from_string(installed.read_text("WHEEL"))["Tag"]
    Path(folder).mkdir()
    with zipfile.ZipFile(Path(folder, f"llama_cpp_python-{VERSION}-{tag}.whl"), "w") as archive:
        for file in installed.files:
            if file.suffix != ".pyc":
                archive.write(file.locate(), file)


def engine_wheel(folder, backend, device="", mode="sound", needs=None, **options):
    """It shows `device`, and cannot be imported without the library `needs`."""
    package = builds.library_folder().parent
    members = (p for p in package.rglob("*") if p.is_file() and p.suffix != ".pyc")
    files = {str(p.relative_to(package.parent)): p.read_bytes() for p in members}
    files[f"llama_cpp/lib/libggml-{backend}.so"] = Path(stand_in.library()).read_bytes()
    settings = stand_in.settings({device: 10**9} if device else {}, mode)
    start = f"import ctypes, os\nos.environ.update({settings!r})\nctypes.CDLL({needs!r})\n"
    files["llama_cpp/__init__.py"] = start.encode() + files["llama_cpp/__init__.py"]
    return wheel(folder, "llama_cpp_python", options.pop("version", VERSION), files, **options)


def source_package(folder, built_wheel):
    project = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    files = {
        "pyproject.toml": project.encode(),
        "backend.py": _BUILD_BACKEND.encode(),
        built_wheel.name: built_wheel.read_bytes(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(
        folder / f"llama_cpp_python-{VERSION}.tar.gz", "w:gz", compresslevel=1
    ) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"llama_cpp_python-{VERSION}/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.requests.append(self.path)


class Index(ThreadingHTTPServer):
    """It serves `folder`, whose listings are pages that pip can read."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), functools.partial(_Handler, directory=folder))
        self.folder, self.url, self.requests = folder, f"http://127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def prebuilt(self, tag):
        return self.folder / "whl" / tag / "llama-cpp-python"
