"""A cell whose model is on this machine, and the run that it names here."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Self

from msgspec import structs

from gguf_bleu import prompts, storage
from gguf_bleu.engine.footprint import Shape
from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.engine.work import Setup
from gguf_bleu.events import Listener
from gguf_bleu.experiment import environment
from gguf_bleu.experiment.recipe import Cell
from gguf_bleu.runs import codec
from gguf_bleu.runs.run import Run
from gguf_bleu.runs.schema import Head, RunInfo, Spec
from gguf_bleu.weights import supply
from gguf_bleu.weights.model import ModelFile, inspect


@dataclass(frozen=True)
class Job:
    cell: Cell
    model: ModelFile
    emit: Listener
    verbose: bool = False

    @classmethod
    def obtain(cls, cell: Cell, emit: Listener, verbose: bool = False) -> Self:
        """Download or make the model, if need be."""
        return cls(cell, supply.obtain(cell.source, cell.weights, emit, verbose), emit, verbose)

    @classmethod
    def if_ready(cls, cell: Cell, emit: Listener, verbose: bool = False) -> Self | None:
        path = supply.ready(cell.source, cell.weights, emit)
        return cls(cell, inspect(path), emit, verbose) if path else None

    @cached_property
    def prompt_format(self) -> prompts.PromptFormat:
        model = self.model
        return prompts.PromptFormat(
            model.shape.encoder, model.chat_template, model.bos, model.eos, model.language_tags
        )

    @cached_property
    def style(self) -> prompts.Style:
        return self.cell.recipe.style.settled(self.prompt_format)

    @cached_property
    def layout(self) -> prompts.Layout:
        return self.cell.layout(self.prompt_format)

    @cached_property
    def chat_answers(self) -> prompts.ChatAnswers | None:
        """None where the first line is the translation."""
        test_set = self.cell.test_set
        if self.style.name != "chat":
            return None
        return prompts.ChatAnswers(test_set.sources, test_set.pair.target.plain_names)

    @cached_property
    def shape(self) -> Shape:
        lora = self.cell.recipe.lora
        return self.model.shape.with_adapter(lora.stat().st_size if lora else 0)

    def setup(self, sized: SizedPlan) -> Setup:
        return Setup(
            model=self.model.files[0],
            plan=sized.plan,
            lora=self.cell.recipe.lora,
            logit_scale=self.model.logit_scale,
            pinned=sized.pinned,
        )

    @property
    def info(self) -> RunInfo:
        asked, model = self.cell.info, self.model
        return structs.replace(
            asked,
            quant=model.level,
            file=model.files[0].name,
            size=model.size,
            bits=model.shape.bits,
            prompt=Path(self.style.name).name,
            shots=asked.shots if self.style.takes_examples else 0,
            imatrix=model.imatrix,
            requantized_from=model.requantized_from,
        )

    @cached_property
    def spec(self) -> Spec:
        cell, recipe = self.cell, self.cell.recipe
        answers = "chat" if self.chat_answers else "first line"
        return Spec(
            model=self.model.sha256(self.emit),
            lora=storage.sha256(recipe.lora, self.emit) if recipe.lora else None,
            data=cell.test_set.digest(),
            first=cell.test_set.first,
            profile=cell.profile.digest(),
            prompt=[part and (part.text, part.markup) for part in self.layout],
            sampling=recipe.sampling.values,
            seed=recipe.seed if recipe.sampling.temperature else None,
            max_tokens=recipe.max_tokens,
            placement=asdict(recipe.placement),
            engine=environment.fingerprint() | {"answers": answers},
        )

    @cached_property
    def run_id(self) -> str:
        return codec.run_id(self.spec)

    def new_run(self, fresh: bool) -> Run:
        head = Head(
            id=self.run_id,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            fresh=fresh,
            versions=environment.versions(),
            info=self.info,
            spec=self.spec,
        )
        return Run(head, self.cell.test_set)
