"""One cell of a grid: a model and its settings, and the run that they name."""

import math
import platform
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from gguf_bleu import prompts, storage
from gguf_bleu.api.settings import ARTICLE_TOKENS, MAX_TOKENS
from gguf_bleu.data.testset import TestSet
from gguf_bleu.engine import builds, machine
from gguf_bleu.engine.candidates import PlacementOptions
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.footprint import Shape
from gguf_bleu.engine.processor import processor_name
from gguf_bleu.engine.work import Prompt, Request, Sampling, Workload
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener
from gguf_bleu.runs.record import About, Run, RunSpec, UnknownLetters
from gguf_bleu.version import __version__
from gguf_bleu.weights.model import ModelFile
from gguf_bleu.weights.sources import Source

_ENGINE = 2  # raise it with any change that can alter a spec's translations
_RATIO_SAMPLE = 500
_REASONING_TOKENS = 2048


@dataclass(frozen=True)
class Cell:
    source: Source
    style: prompts.Style
    examples: prompts.Examples
    preset: str
    sampling: Sampling
    seed: int
    max_tokens: int | None
    lora: Path | None
    placement: PlacementOptions
    test_set: TestSet

    def layout(self, prompt_format: prompts.PromptFormat) -> prompts.Layout:
        style = self.style.settled(prompt_format)
        examples = self.examples if style.takes_examples else []
        return prompts.layout(style, self.test_set.pair, examples, prompt_format)


@dataclass(frozen=True)
class Loaded:
    """A cell whose model is on disk."""

    cell: Cell
    model: ModelFile

    @cached_property
    def prompt_format(self) -> prompts.PromptFormat:
        m = self.model
        return prompts.PromptFormat(m.shape.encoder, m.chat_template, m.bos, m.eos, m.language_tags)

    @cached_property
    def shape(self) -> Shape:
        lora = self.cell.lora
        return self.model.shape.with_adapter(lora.stat().st_size if lora else 0)

    @cached_property
    def layout(self) -> prompts.Layout:
        return self.cell.layout(self.prompt_format)

    @cached_property
    def chat_answers(self) -> prompts.ChatAnswers | None:
        """None where the first line is the translation."""
        test_set = self.cell.test_set
        if self.cell.style.name != "chat":
            return None
        return prompts.ChatAnswers(test_set.sources, test_set.pair.target.plain_names)

    @property
    def about(self) -> About:
        cell, model, style = self.cell, self.model, self.cell.style.settled(self.prompt_format)
        return About(
            model=cell.source.name,
            quant=model.level,
            file=model.files[0].name,
            size=model.size,
            bits=model.shape.bits,
            lora=cell.lora.name if cell.lora else None,
            prompt=Path(style.name).name,
            shots=len(cell.examples) if style.takes_examples else 0,
            preset=cell.preset,
            imatrix=model.imatrix,
            requantized_from=model.requantized_from,
        )

    def spec(self, emit: Listener) -> RunSpec:
        cell = self.cell
        return RunSpec(
            model=self.model.sha256(emit),
            lora=storage.sha256(cell.lora, emit) if cell.lora else None,
            data=cell.test_set.digest(),
            first=cell.test_set.first,
            prompt=[part and list(part) for part in self.layout],
            sampling=asdict(cell.sampling),
            seed=cell.seed if cell.sampling.temperature else None,
            max_tokens=cell.max_tokens,
            placement=asdict(cell.placement),
            engine={
                "version": _ENGINE,
                "answers": "chat" if self.chat_answers else "first line",
                "llama.cpp": builds.REQUIREMENT,
                "libraries": builds.libraries(),
                "processor": processor_name(),
                "devices": machine.device_settings(),
            },
        )

    def new_run(self, spec: RunSpec, fresh: bool) -> Run:
        from importlib.metadata import version

        versions = {name: version(name) for name in ("llama-cpp-python", "sacrebleu", "numpy")}
        versions |= {"gguf-bleu": __version__, "python": platform.python_version()}
        created = datetime.now(UTC).isoformat(timespec="seconds")
        return Run(spec, self.about, self.cell.test_set, created, versions, fresh)

    def _prompts(self) -> list[Prompt]:
        return [prompts.fill(self.layout, source) for source in self.cell.test_set.sources]

    def _room(self, workload: Workload, n: int, needed: int) -> int:
        """How many tokens can follow prompt `n`, which must be at least `needed`."""
        context = self.model.shape.context or math.inf
        length = len(workload.prefix) + len(workload.requests[n].tokens)
        # An encoder's prompt and its output each have the whole context.
        room = context if self.model.shape.encoder else context - length
        if length > context or needed > room:
            raise InputError(
                f"Pair {self.cell.test_set.first + n + 1} needs {length:,} tokens for its prompt and "
                f"{needed:,} for its translation, but the context of {self.cell.source.label} holds "
                f"{context:,}.\nUse fewer --shots, shorter sentences, or a model with a longer context."
            )
        return int(min(room, MAX_TOKENS))

    def translation_work(self, worker: Worker) -> Workload:
        cell, path, test_set = self.cell, self.model.files[0], self.cell.test_set
        workload: Workload = worker.call("workload", path, self._prompts())
        sources = worker.call("count_tokens", path, test_set.sources)
        references = worker.call("count_tokens", path, test_set.references[0][:_RATIO_SAMPLE])
        # A language can take ten times the tokens of another. Only this ratio over many
        # sentences is used, so no sentence learns the length of its own reference.
        ratio = sum(references) / max(1, sum(sources[:_RATIO_SAMPLE]))
        requests = []
        for n, (request, count) in enumerate(zip(workload.requests, sources, strict=True)):
            expected = math.ceil(count * ratio) + 1
            limit = cell.max_tokens or max(ARTICLE_TOKENS, 2 * max(expected, count) + 16)
            room = self._room(workload, n, min(limit, expected + expected // 4))
            limit = min(limit, room)
            reasoning = min(_REASONING_TOKENS, room - limit) if self.chat_answers else 0
            stream = f"{cell.seed}:{test_set.first + n}"
            requests.append(
                Request(request.tokens, limit, min(expected, limit), stream, reasoning=reasoning)
            )
        return replace(workload, requests=requests)

    def unknown_letters(self, worker: Worker) -> UnknownLetters:
        test_set, path = self.cell.test_set, self.model.files[0]
        sides = test_set.sources, test_set.references[0]
        return UnknownLetters(*(worker.call("unknown_share", path, side) for side in sides))

    def likelihood_work(self, worker: Worker) -> Workload:
        asked, style = self._prompts(), self.cell.style.settled(self.prompt_format)
        gap = prompts.gap(style, asked[0], self.prompt_format)
        answers = [gap + text for text in self.cell.test_set.references[0]]
        workload: Workload = worker.call("workload", self.model.files[0], asked, answers)
        for n, request in enumerate(workload.requests):
            self._room(workload, n, len(request.target))
        return replace(workload, requests=[r for r in workload.requests if r.target])
