"""A job whose GGUF file is on this machine, and what that file makes of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from msgspec import structs

from gguf_bleu import prompts, storage
from gguf_bleu.engine import placement
from gguf_bleu.engine.footprint import Shape
from gguf_bleu.engine.machine import Machine
from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.engine.work import PROTOCOL_LENGTHS, Setup
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener
from gguf_bleu.experiment.backends import Description
from gguf_bleu.experiment.jobs import Job, prompt_format
from gguf_bleu.experiment.machine import estimate_plan, fingerprint
from gguf_bleu.runs.schema import RunInfo, Spec
from gguf_bleu.weights import catalogue, levels, locations, supply
from gguf_bleu.weights.model import PRE_TOKENIZER_KEY, ModelFile


@dataclass(frozen=True)
class PreparedJob:
    job: Job
    model: ModelFile
    """It may have been removed. Its stored runs need only what it held."""
    adapter: Path | None
    emit: Listener
    verbose: bool = False

    def __post_init__(self) -> None:
        if self.model.lacks_pre_tokenizer and not self.job.recipe.force:
            raise InputError(
                f"{self.job.candidate.label} has no {PRE_TOKENIZER_KEY}, so llama.cpp would split text "
                "into the wrong tokens, and the score would be too low.\nGive a newer GGUF file of "
                "that model, or its checkpoint. To score this file as it is, add --force."
            )

    @classmethod
    def obtain(cls, job: Job, emit: Listener, verbose: bool = False) -> Self:
        """Download or make the model and the adapter, if need be."""
        lora = job.recipe.lora
        adapter = lora.obtain(job.candidate, job.weights, emit) if lora else None
        return cls(
            job, supply.obtain(job.candidate, job.weights, emit, verbose), adapter, emit, verbose
        )

    @classmethod
    def if_known(cls, job: Job, emit: Listener, verbose: bool = False) -> Self | None:
        lora = job.recipe.lora
        adapter = lora.ready(job.weights.models, emit) if lora else None
        model = supply.known(job.candidate, job.weights, emit)
        return cls(job, model, adapter, emit, verbose) if model and (adapter or not lora) else None

    @property
    def has_file(self) -> bool:
        return all(file.exists() for file in self.model.files)

    @cached_property
    def prompt_format(self) -> prompts.PromptFormat:
        return prompt_format(self.model)

    @cached_property
    def style(self) -> prompts.Style:
        return self.job.recipe.style.settled(self.prompt_format)

    @cached_property
    def layout(self) -> prompts.Layout:
        lacks_template = self.job.candidate.has_foreign_template and not self.model.chat_template
        if self.style.name == "chat" and lacks_template:
            raise InputError(
                f"The chat template of {self.job.candidate.name} is in Ollama's own language, and its "
                "file has none.\nUse --prompt few-shot, or write it as a template file for --prompt."
            )
        return self.job.layout(self.prompt_format, self.style)

    @cached_property
    def chat_answers(self) -> prompts.ChatAnswers | None:
        return self.job.chat_answers(self.style)

    @cached_property
    def description(self) -> Description:
        locations.remember(self.spec.model, self.model.files[0])
        if self.spec.lora and self.adapter:
            locations.remember(self.spec.lora, self.adapter)
        return Description(
            spec=self.spec,
            info=self.info,
            file_shape=self.model.shape,
            adapter_size=self._adapter_size,
            has_chat_template=bool(self.model.chat_template),
        )

    @property
    def _adapter_size(self) -> int:
        return self.adapter.stat().st_size if self.adapter else 0

    @cached_property
    def shape(self) -> Shape:
        """It is known without hashing the file, unlike the rest of its description."""
        shape = self.model.shape.with_cache_type(self.job.recipe.placement.kv_cache)
        return shape.with_adapter(self._adapter_size)

    def setup(self, sized: SizedPlan) -> Setup:
        return Setup(
            model=self.model.files[0],
            plan=sized.plan,
            lora=self.adapter,
            logit_scale=self.model.logit_scale,
            pinned=sized.pinned,
        )

    @property
    def info(self) -> RunInfo:
        asked, model = self.job.info_with(self.style), self.model
        return structs.replace(
            asked,
            quant=asked.quant if levels.is_publishers_own(asked.quant) else model.level,
            file=model.files[0].name,
            size=model.size,
            bits=model.shape.bits,
            imatrix=model.imatrix,
            requantized_from=model.requantized_from,
            tuned_for=model.tuned_for,
            general_kl=model.general_kl,
            stock_general_kl=model.stock_general_kl,
        )

    @cached_property
    def spec(self) -> Spec:
        model = self.model.sha256(self.emit)
        lora = storage.sha256(self.adapter, self.emit) if self.adapter else None
        return self.job.spec(model, lora, self.layout, bool(self.chat_answers), fingerprint())


def rough_plan(job: Job, prepared: PreparedJob | None, machine: Machine) -> SizedPlan | None:
    """From formulas alone. A model that is not here yet is refused if it cannot fit."""
    options = job.recipe.placement
    if not prepared:
        return estimate_plan(job.candidate, machine, options, job.count)
    lengths = replace(PROTOCOL_LENGTHS, count=job.count)
    return placement.best_plan(prepared.shape, machine, lengths, options)


def first_prompt(job: Job, prepared: PreparedJob | None) -> str | None:
    if prepared and prepared.has_file:
        layout = prepared.layout
    else:
        # Only its file tells how an unknown model is prompted.
        needs_file = job.recipe.style.name in ("auto", "chat", "madlad")
        is_known = job.candidate.name in catalogue.MODELS or not needs_file
        usual = prompts.PromptFormat()
        layout = job.layout(usual, job.recipe.style.settled(usual)) if is_known else ()
    return "".join(part.text for part in prompts.fill(layout, job.test_set.sources[0])) or None
