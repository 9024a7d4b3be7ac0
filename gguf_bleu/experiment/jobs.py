"""What was asked for, as plain data that any process or machine can run."""

import heapq
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from msgspec import structs

from gguf_bleu import prompts, storage
from gguf_bleu.data.languages import Pair, names_of_countries
from gguf_bleu.data.testset import TestSet
from gguf_bleu.engine import presets
from gguf_bleu.engine.plan_space import PlacementOptions
from gguf_bleu.engine.sampling import Sampling
from gguf_bleu.engine.work import BLOCK, Plan
from gguf_bleu.runs.schema import RunInfo, Spec
from gguf_bleu.weights import levels
from gguf_bleu.weights.adapters import Adapter
from gguf_bleu.weights.candidates import Candidate, WeightOptions
from gguf_bleu.weights.model import ModelFile

_OPENING = 500
_LONGEST = 8


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to translate, whatever the model and the sentences."""

    style: prompts.Style
    examples: prompts.Examples
    shots: int
    """The examples that were asked for. Text without references may have none to give."""
    preset: str
    sampling: Sampling
    seed: int
    max_tokens: int | None
    lora: Adapter | None
    placement: PlacementOptions
    force: bool = False

    def layout(
        self, pair: Pair, prompt_format: prompts.PromptFormat, style: prompts.Style
    ) -> prompts.Layout:
        """Here and below, `style` is the recipe's, with `auto` settled for the model."""
        examples = self.examples if style.takes_examples else []
        return prompts.layout(style, pair, examples, prompt_format)


def prompt_format(model: ModelFile) -> prompts.PromptFormat:
    return prompts.PromptFormat(
        model.shape.encoder, model.chat_template, model.bos, model.eos, model.language_tags
    )


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Stands for the whole test set, so that token limits and plans do not depend on `--limit`."""

    count: int
    """Of the sentences that a plan is made for."""
    opening_sources: list[str]
    opening_references: list[str]
    """These two tell how long a translation will be. Without references, other text stands in."""
    spread: list[str]
    """A block's worth of sources, from all over the set."""
    longest: list[str]

    @classmethod
    def of(cls, whole: TestSet) -> Self:
        count = len(whole.sources)
        places = dict.fromkeys(n * count // BLOCK for n in range(BLOCK))
        sources, references = whole.sources[:_OPENING], whole.references[0][:_OPENING]
        if whole.lacks_references:
            sources, references = names_of_countries(*whole.languages) or (sources, 2 * sources)
        return cls(
            count=count,
            opening_sources=sources,
            opening_references=references,
            spread=[whole.sources[n] for n in places],
            longest=heapq.nlargest(_LONGEST, whole.sources, key=lambda text: len(text.encode())),
        )

    def digest(self) -> str:
        return storage.digest(vars(self))


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """One candidate, translating one test set by one recipe."""

    candidate: Candidate
    weights: WeightOptions
    recipe: Recipe
    test_set: TestSet
    profile: Profile
    command: list[str] | None = None
    """One that has this job."""
    plan: Plan | None = None
    """One to keep if it works, as the model is loaded with it."""

    @property
    def count(self) -> int:
        return self.test_set.count

    @property
    def info(self) -> RunInfo:
        """As far as it is known without the model's file."""
        recipe, quantization = self.recipe, self.candidate.quantization
        text = quantization.calibration if levels.is_tuned(quantization.level) else None
        return RunInfo(
            model=self.candidate.name,
            quant=self.candidate.level or "",
            lora=recipe.lora.name if recipe.lora else None,
            prompt=recipe.style.name,
            shots=len(recipe.examples),
            preset=presets.name(recipe.preset, recipe.sampling),
            imatrix=quantization.imatrix_name,
            tuned_for=text.languages if text else None,
            kv_cache=recipe.placement.kv_cache,
            publisher=self.candidate.publisher,
            repository=self.candidate.repository,
            server=self.candidate.server,
        )

    def info_with(self, style: prompts.Style) -> RunInfo:
        shots = len(self.recipe.examples) if style.takes_examples else 0
        return structs.replace(self.info, prompt=Path(style.name).name, shots=shots)

    def layout(self, prompt_format: prompts.PromptFormat, style: prompts.Style) -> prompts.Layout:
        return self.recipe.layout(self.test_set.languages, prompt_format, style)

    def chat_answers(self, style: prompts.Style) -> prompts.ChatAnswers | None:
        """None where the first line is the translation."""
        if style.name != "chat":
            return None
        test_set = self.test_set
        return prompts.ChatAnswers(test_set.sources, test_set.languages.target.plain_names)

    def spec(
        self,
        model: str,
        lora: str | None,
        layout: prompts.Layout,
        is_chat: bool,
        engine: dict[str, Any],
    ) -> Spec:
        """`model` and `lora` are digests."""
        recipe, options = self.recipe, asdict(self.recipe.placement)
        return Spec(
            model=model,
            lora=lora,
            data=self.test_set.digest(),
            first=self.test_set.held_out,
            profile=self.profile.digest(),
            prompt=[part and (part.text, part.markup) for part in layout],
            sampling=recipe.sampling.values,
            seed=recipe.seed if recipe.sampling.temperature else None,
            max_tokens=recipe.max_tokens,
            kv_cache=options.pop("kv_cache"),
            placement=options,
            engine=engine | {"answers": prompts.ChatAnswers.RULE if is_chat else "first line"},
        )


def with_files(jobs: Iterable[Job]) -> list[Job]:
    """Those that are not a server's."""
    return [job for job in list(jobs) if not job.candidate.server]
