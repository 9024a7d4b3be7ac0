"""Every form of MODEL: a path, a catalogue name, another tool's model, a Hub repo or file, or a server."""

import os
import re
from pathlib import Path

from gguf_bleu.errors import InputError
from gguf_bleu.paths import is_server
from gguf_bleu.text import listed, nearest
from gguf_bleu.weights import catalogue, levels, local, ollama, on_disk, on_hub
from gguf_bleu.weights.candidates import Place, WeightOptions, stem
from gguf_bleu.weights.on_server import OnServer


def is_on_this_machine(name: str, models: Path) -> bool:
    return bool(_on_disk(name, models) or _in_ollama(name))


def split_level(text: str, models: Path) -> tuple[str, str | None]:
    name, _, level = text.rpartition(":")
    if (
        not name
        or re.search(r"[/\\]", level)
        or is_server(text)
        or is_on_this_machine(text, models)
    ):
        return text, None
    tags = [
        installed.full_name
        for installed in ollama.installed()
        if installed.full_name.rpartition(":")[0] == name
    ]
    if tags and not levels.type_in(level) and not os.path.exists(name):
        raise InputError(
            f"Ollama has {listed(tags)}, but not {text}.\nTo get it: ollama pull {text}"
        )
    return name, levels.canonical(level)


def _in_ollama(name: str) -> ollama.Installed | None:
    return None if name.partition(":")[0].lower() in catalogue.MODELS else ollama.find(name)


def _on_disk(name: str, models: Path) -> Path | None:
    path = Path(os.path.expanduser(name))
    if name and os.path.exists(path):
        return path
    # A folder of that name in the models folder is a repo's, and may hold only some of its files.
    inside = models / path
    return inside if os.path.isfile(inside) or ("/" not in name and os.path.isdir(inside)) else None


def _by_own_name(name: str, level: str | None, options: WeightOptions) -> Place:
    """A file that is anywhere on this machine, by its name or its model's."""
    every = list(local.everywhere(options.models))
    found = [
        entry
        for entry in every
        if name.lower() in (entry.family.lower(), entry.path.name.lower())
        and entry.store != local.OLLAMA
    ]
    if len({entry.name for entry in found}) > 1:
        choices = listed(dict.fromkeys(entry.name for entry in found))
        raise InputError(f"{name} is on this machine several times.\nName one of {choices}.")
    if found:
        usual = (entry for entry in found if entry.level == (level or levels.USUAL))
        return on_disk.place(next(usual, found[0]).path, options)
    known = [catalogue.file_name(m, q) for m in catalogue.MODELS for q in catalogue.LEVELS]
    known += [
        *catalogue.MODELS,
        *(text for entry in every for text in (entry.name, entry.path.name)),
    ]
    known += [str(path) for path in Path(name).parent.glob("*.gguf")]
    typed = f"{name}:{level}" if levels.is_publishers_own(level) else name
    advice = nearest(typed, known) or "Give a path, owner/repo, or a name from: gguf-bleu models"
    if re.fullmatch(r"[\w./-]+:[\w.-]+", typed):
        advice = f"{nearest(typed, known)} If it is one of Ollama's: ollama pull {typed}".strip()
    raise InputError(f"{typed} is neither a file nor a known model.\n{advice}")


def locate(name: str, options: WeightOptions, level: str | None = None) -> Place:
    """`level` is the one that came with the name."""
    if is_server(name):
        return OnServer(name)
    base, level_in_name = levels.split_name(stem(name))
    path, is_here = _on_disk(name, options.models), os.path.exists(name)
    if (
        base.lower() in catalogue.MODELS
        and not re.search(r"[/\\]", name)
        and (level_in_name or not is_here)
    ):
        own_file = Path(name) if is_here else None
        return on_hub.InCatalogue(base.lower(), level_in_name or levels.USUAL, options, own_file)
    repo = on_hub.parse_name(name)
    if path and not (options.refresh and repo and not is_here):
        return on_disk.place(path, options)
    if (installed := _in_ollama(name)) and not (repo and level):
        return ollama.InOllama(installed, options)
    if re.match(r"(https?|hf)://|(huggingface|hf)\.co/", name):
        repo = on_hub.parse_url(name)
    return on_hub.place(*repo, options) if repo else _by_own_name(name, level, options)
