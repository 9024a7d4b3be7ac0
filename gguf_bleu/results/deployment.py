"""What another program needs in order to give a run's translations."""

from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, Self

from gguf_bleu import prompts, storage
from gguf_bleu.engine import builds, tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.sampling import Sampling
from gguf_bleu.engine.work import CACHE_BITS, Part
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener
from gguf_bleu.runs import codec, store
from gguf_bleu.runs.run import Run
from gguf_bleu.settings import ARTICLE_TOKENS, UseSettings
from gguf_bleu.weights import locations, model
from gguf_bleu.weights.model import ModelFile


def _not_here(name: str, run: Run, advice: str) -> InputError:
    return InputError(
        f"The file that run {run.id[:6]} was made with, {name}, is not here or has changed.\n"
        + advice
    )


def _model(run: Run, models: Path, emit: Listener) -> ModelFile:
    info = run.info
    path = locations.find(
        run.spec.model, info.file, models, lambda p: model.inspect(p).sha256(emit)
    )
    if path:
        return model.inspect(path)
    pull = builds.typed(["gguf-bleu", "pull", f"{info.repository}:{info.quant}"])
    way = f"Run {pull}" if info.repository else "Make it again"
    raise _not_here(info.file, run, f"{way}, or give its folder as --models-dir.")


def _adapter(run: Run, models: Path, emit: Listener) -> Path | None:
    if not run.spec.lora:
        return None
    name = str(run.info.lora)
    if path := locations.find(run.spec.lora, name, models, partial(storage.sha256, emit=emit)):
        return path
    raise _not_here(name, run, "Repeat the run's command, with --lora where the adapter is now.")


def _require_known_settings(run: Run) -> None:
    names = {field.name for field in fields(Sampling)}
    if run.spec.sampling.keys() != names or run.spec.kv_cache not in CACHE_BITS:
        raise InputError(
            f"Run {run.id[:6]} has a sampler or KV cache that this release does not know.\n"
            "Upgrade gguf-bleu."
        )


def _is_on_first_line(run: Run) -> bool:
    """A chat model may have put reasoning or an introduction before a translation."""
    rows = (row for row in run.rows.values() if row.raw is not None)
    return all(row.translation in str(row.raw).partition("\n")[0] for row in rows)


@dataclass(frozen=True, kw_only=True)
class Deployment:
    run: Run
    model: ModelFile
    adapter: Path | None
    prompt_parts: list[str]
    """The source sentence goes between each two. They lack any BOS token that llama.cpp adds."""
    context: int
    max_tokens: int
    stops_at_line_break: bool

    @classmethod
    def of(cls, settings: UseSettings) -> Self:
        run, emit = codec.read(store.locate(str(settings.run))), settings.on_event
        if run.info.server:
            raise InputError(
                f"Run {run.id[:6]} was made by the server {run.info.server}, so it has no file to "
                "set up.\nGive the run of a GGUF file."
            )
        _require_known_settings(run)
        models = storage.models_dir(settings.models_dir)
        file = _model(run, models, emit)
        layout = tuple(part and Part(*part) for part in run.spec.prompt)
        longest = prompts.fill(layout, max(run.test_set.sources, key=len))
        with Worker() as worker:
            empty, whole = worker.call(tasks.tokenize, file.files[0], [(), longest])
        parts = [""]
        for part in layout:
            if part:
                parts[-1] += part.text
            else:
                parts.append("")
        if empty:  # llama.cpp adds BOS, and would not notice that the text has one
            parts[0] = parts[0].removeprefix(file.bos)
        lengths = (2 * row.tokens for row in run.rows.values() if not row.cut)
        max_tokens = run.spec.max_tokens or max([ARTICLE_TOKENS, *lengths])
        context = max(settings.context, len(whole) + max_tokens)
        return cls(
            run=run,
            model=file,
            adapter=_adapter(run, models, emit),
            prompt_parts=parts,
            context=min(context, file.shape.context or context),
            max_tokens=max_tokens,
            stops_at_line_break=_is_on_first_line(run),
        )

    @property
    def path(self) -> Path:
        return self.model.files[0]

    @property
    def sampling(self) -> Sampling:
        values: dict[str, Any] = self.run.spec.sampling
        return Sampling(**values)

    @property
    def gpu_layers(self) -> int:
        placements = self.run.placements
        return sum(placements[-1].plan.layers.values()) if placements else 0

    @property
    def example(self) -> str:
        return self.run.test_set.sources[0]
