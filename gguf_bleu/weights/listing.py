"""Picking a model's files from a list of names, be it a repo's or a folder's."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from statistics import median

from gguf_bleu.errors import InputError
from gguf_bleu.events import ignore
from gguf_bleu.text import listed, nearest
from gguf_bleu.weights import checkpoint_files, download, levels, published
from gguf_bleu.weights.candidates import Candidate, Quantization, WeightOptions, nothing_to_tune
from gguf_bleu.weights.hub import File
from gguf_bleu.weights.published import Published

Locate = Callable[[str, list[str]], File]
"""Gives the file of this name, which consists of these listed parts."""
_SIDE_SHARE = 0.4  # of the model's weights, at most, in a file that only goes with it


class Listing:
    def __init__(
        self,
        where: str,
        names: Iterable[str],
        locate: Locate,
        options: WeightOptions,
        file: str | None = None,
    ) -> None:
        """With a `file`, only that one and its other levels count."""
        self.where, self.names, self.locate, self.options = where, list(names), locate, options
        self.models = published.models(self.names)
        self.named = self._named(file) if file else None
        if self.named:
            self.models = [model for model in self.models if model.name == self.named.name]

    @property
    def _repository(self) -> str | None:
        return self.where if "/" in self.where else None

    def _named(self, file: str) -> Published:
        every = [*self.models, *published.every_file(self.names)]
        wanted = published.key_of(file).lower()
        if found := next((entry for entry in every if entry.key.lower() == wanted), None):
            return found
        keys = dict.fromkeys(entry.key for entry in every)
        advice = nearest(file, keys) or f"It has {listed(keys) or 'no GGUF file'}."
        raise InputError(f"{self.where} has no file {file}.\n{advice}")

    def _located(self, model: Published) -> Candidate:
        files = tuple(self.locate(whole, parts) for whole, parts in model.files.items())
        owner = self.where.partition("/")[0]
        return Candidate(
            model.name,
            Quantization(model.level),
            files,
            publisher=owner,
            repository=self._repository,
        )

    def _usual_weights(self, model: Published) -> float | None:
        """How many the other levels of its model have, by their sizes and names."""
        others = [
            self._located(other)
            for other in self.models
            if other != model and other.name in model.name and levels.type_in(other.level or "")
        ]
        return median(other.size / other.bits for other in others) if others else None

    def _is_side_file(self, model: Published) -> bool:
        """Whatever it is called, it is far too small for its level."""
        if model.level not in levels.UNQUANTIZED or not (usual := self._usual_weights(model)):
            return False
        candidate = self._located(model)
        has_own_name = all(other.name != model.name for other in self.models if other != model)
        return has_own_name and candidate.size / candidate.bits < _SIDE_SHARE * usual

    def _whole(self, model: Published) -> Candidate:
        model.require_whole()
        candidate = self._located(model)
        if (
            model.level
            and not levels.type_in(model.level)
            and (usual := self._usual_weights(model))
        ):
            return replace(candidate, estimated_bits=candidate.size / usual)
        return candidate

    def _matching(self, level: str | None) -> list[Published]:
        """Q4_K_XL also names UD-Q4_K_XL, unless a file has exactly that."""
        exact = [model for model in self.models if str(model.level).lower() == str(level).lower()]
        stock = (model for model in self.models if not levels.is_tuned(model.level))
        alike = (model for model in stock if level and levels.type_in(model.level or "") == level)
        return [model for model in exact or alike if not self._is_side_file(model)]

    def _take(self, level: str | None) -> Candidate:
        first, *others = found = self._matching(level)
        if others:
            keys = listed(match.key for match in found)
            raise InputError(f"{self.where} has several such files: {keys}.\nName one of them.")
        return self._whole(first)

    def _fetched(self, name: str) -> Path:
        download.fetch(file := self.locate(name, [name]), ignore)
        return file.path

    def _checkpoint(self, asked: str | None) -> Candidate:
        names = checkpoint_files.names_among(self.names, self.where, self._fetched)
        files = tuple(self.locate(name, [name]) for name in names)
        is_kept = self.options.prefers_bf16 and checkpoint_files.has_bf16(self._fetched(names[0]))
        level = "BF16" if is_kept or asked == "BF16" else "F16"
        owner, _, name = self.where.partition("@")[0].rpartition("/")
        return Candidate(
            name,
            Quantization(level),
            files,
            checkpoint=True,
            publisher=owner or None,
            repository=self._repository,
        )

    def published(self) -> list[str]:
        found = {
            model.level for model in self.models if model.level and not self._is_side_file(model)
        }
        return sorted(found, key=lambda level: (-levels.bits(level), level))

    def candidate(self, level: str | None) -> Candidate:
        """A published file of that level if there is one, else what the level can be made from."""
        if self.named and level in (None, self.named.level):
            return self._whole(self.named)
        if level and self._matching(level):
            return self._take(level)
        if not self.named and (not self.models or checkpoint_files.is_among(self.names)):
            return self._checkpoint(level).quantized(level, self.options)
        have = self.published()
        if level is None and self._matching(levels.USUAL):
            return self._take(levels.USUAL)
        if level is None and len({model.level for model in self.models}) == 1:
            return self._take(self.models[0].level)
        can_be_made = have and (levels.can_make(str(level), have[0]) or self.options.requantize)
        if level and not levels.is_publishers_own(level) and can_be_made:
            return self._take("F16" if "F16" in have else have[0]).quantized(level, self.options)
        if levels.is_tuned(level):
            raise nothing_to_tune(self.where)
        problem = f"has no {level}" if level else "has several levels"
        choices = have or [model.key for model in self.models]
        raise InputError(f"{self.where} {problem}.\nChoose from {listed(choices)}.")
