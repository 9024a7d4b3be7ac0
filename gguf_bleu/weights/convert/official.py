"""Running llama.cpp's own converters, in an environment of their own and on no code of the model's."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gguf_bleu import storage, tools
from gguf_bleu.engine.builds import REQUIREMENT
from gguf_bleu.errors import Error, InputError, RunError
from gguf_bleu.events import Listener, Note, Stage
from gguf_bleu.weights.checkpoint_files import ADAPTER_CONFIG, CONFIG
from gguf_bleu.weights.convert import dead_ends, llama_source
from gguf_bleu.weights.convert.checkpoint import Checkpoint

# llama.cpp itself pins transformers 4, which cannot read the tokenizers that 5 saves.
TOOL = tools.Tool(
    "llama.cpp's converter", ("transformers==5.27.1", "sentencepiece", "protobuf", "requests")
)
_PARTS = ("convert_", "conversion/", "gguf-py/gguf/", "models/templates/")
_PROGRESS = re.compile(r"Writing: +(\d+)%")
_SMALL = 50_000_000


def _source(emit: Listener) -> Path:
    folder = storage.home().absolute() / "cache" / "tools" / REQUIREMENT.replace("==", "-")
    return llama_source.unpack(folder, lambda name: name.startswith(_PARTS), emit)


def architecture(checkpoint: Checkpoint, emit: Listener) -> str:
    """The converter's name for it."""
    table = (_source(emit) / "conversion/__init__.py").read_text("utf-8")
    known = re.findall(r'^    "([^"]+)": "', table.partition("MMPROJ_MODEL_MAP:")[0], re.M)
    config, kind = checkpoint.config, str(checkpoint.config.get("model_type"))
    parts = (part for part in (config, config.get("text_config")) if isinstance(part, dict))
    named = [str(name) for part in parts for name in part.get("architectures") or ()]
    implied = (name for name in known if name.lower() == f"{kind.replace('_', '')}forcausallm")
    if found := next((part for part in named or [kind, *implied] if part in known), None):
        return found
    raise checkpoint.cannot_run(f"it lacks the architecture {[*named, kind][0][:60]}")


def _without_code(value: Any) -> Any:
    """`auto_map` is how a checkpoint names code to run, its own or another repo's."""
    if not isinstance(value, dict):
        return value
    return {key: _without_code(item) for key, item in value.items() if key != "auto_map"}


def _stage(files: Mapping[str, Path], settings: Mapping[str, Any], folder: Path) -> None:
    """The converter sees these files and no others. `settings` replace the JSON files of their names."""
    folder.mkdir()
    for name, value in settings.items():
        (folder / name).write_text(json.dumps(_without_code(value)), "utf-8")
    for name in files.keys() - settings.keys():
        try:
            (folder / name).symlink_to(files[name].resolve())
        except OSError:  # Windows lets few users make one
            is_small = files[name].stat().st_size < _SMALL
            (shutil.copyfile if is_small else os.link)(files[name].resolve(), folder / name)


def _run(
    script: str, arguments: Sequence[str | Path], name: str, draft: Path, emit: Listener
) -> str | None:
    """What went wrong, if anything."""
    program = Path(__file__).with_name("official_program.py")
    command = [*TOOL.python(emit), program, _source(emit) / script, *arguments]
    emit(Stage("convert", name))
    log: deque[str] = deque(maxlen=20)
    with subprocess.Popen(
        [*command, "--outfile", draft],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        encoding="utf-8",
        errors="replace",
    ) as process:
        assert process.stdout
        try:
            for line in process.stdout:
                if match := _PROGRESS.match(line):
                    emit(Stage("convert", name, int(match[1]) / 100))
                elif line.strip():
                    log.append(line)
            status = process.wait()
        finally:
            process.kill()
    if status < 0 or (status and "No space left" in "".join(log)):
        raise RunError(
            f"Converting {name} was cut off.\nFree some memory or disk, and run the same command again."
        )
    causes = [line for line in log if re.match(r"[\w.]*(Error|Exception)\b|ERROR:", line)]
    return tools.last_error("".join(causes or log)) if status else None


def _failure(checkpoint: Checkpoint, cause: str, asks_for_code: bool) -> Error:
    if "pre-tokenizer" in cause:
        return checkpoint.cannot_run("it does not know how that tokenizer splits words")
    if "Quant method" in cause:
        return dead_ends.already_quantized(checkpoint, str(dead_ends.quantization(checkpoint)))
    if "Weights only" in cause or "UnpicklingError" in cause:
        return checkpoint.damaged("its PyTorch file holds more than weights, and no code is run")
    advice = "Check that transformers loads it, and that its tokenizer's files are beside it."
    if asks_for_code:
        advice = "It may need its repo's own code, which is never run. Look for a published GGUF."
    return InputError(f"llama.cpp's converter fails on {checkpoint.name}: {cause}\n{advice}")


def convert_model(checkpoint: Checkpoint, level: str, draft: Path, emit: Listener) -> None:
    name, found = checkpoint.name, architecture(checkpoint, emit)
    if method := dead_ends.quantization(checkpoint):
        emit(Note(f"{name} is already quantized by {method}, so its {level} has that loss too."))
    settings = {
        entry: checkpoint.json(entry) for entry in checkpoint.files if entry.endswith("config.json")
    }
    settings[CONFIG]["architectures"] = settings[CONFIG].get("architectures") or [found]
    with tempfile.TemporaryDirectory() as scratch:
        _stage(checkpoint.files, settings, folder := Path(scratch, "model"))
        arguments: list[str | Path] = [folder, f"--model-name={name}", f"--outtype={level.lower()}"]
        if cause := _run("convert_hf_to_gguf.py", arguments, name, draft, emit):
            raise _failure(
                checkpoint, cause, any("auto_map" in entry for entry in settings.values())
            )


def convert_adapter(
    weights: Path, settings: Mapping[str, Any], base: Checkpoint, draft: Path, emit: Listener
) -> None:
    config = base.config | {"architectures": [architecture(base, emit)]}
    name = weights.absolute().parent.name
    with tempfile.TemporaryDirectory() as scratch:
        adapter, model = Path(scratch, "adapter"), Path(scratch, "base")
        _stage({weights.name: weights}, {ADAPTER_CONFIG: dict(settings)}, adapter)
        _stage({}, {CONFIG: config}, model)
        arguments: list[str | Path] = [adapter, "--base", model, "--outtype=f16"]
        if cause := _run("convert_lora_to_gguf.py", arguments, name, draft, emit):
            raise InputError(
                f"llama.cpp's converter fails on the adapter {name}: {cause}\n"
                "Merge it with merge_and_unload(), and give the saved model as MODEL."
            )
