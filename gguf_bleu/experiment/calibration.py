"""The sentences that files are calibrated on. They are held out, so that no candidate is scored on them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gguf_bleu import prompts, storage
from gguf_bleu.data.testset import TestSet
from gguf_bleu.engine.work import Prompt
from gguf_bleu.errors import Error
from gguf_bleu.experiment.jobs import Recipe, prompt_format
from gguf_bleu.weights import levels
from gguf_bleu.weights.candidates import Candidate
from gguf_bleu.weights.model import ModelFile, inspect

_WANTED_BYTES = 40_000  # of sources and translations, which is enough for any tokenizer
_LARGEST_SHARE = 0.25
_STRETCH = 16  # consecutive sentences that count as a document, in a set that names none


def fingerprint(source: str) -> str:
    return storage.digest(source)[:12]


def _record(sentences_id: str) -> Path:
    return storage.home() / "calibrations" / f"{storage.digest(sentences_id)[:16]}.json"


def seen_by(candidate: Candidate) -> list[str] | None:
    """The fingerprints of the sentences that a finished file was calibrated on, if it was.

    None if that was done on another machine.
    """
    if candidate.is_made or not candidate.files:
        return []
    if not candidate.is_here:
        return None if levels.is_tuned(candidate.level) else []
    with suppress(Error):  # a damaged file fails when its turn comes
        if sentences_id := inspect(candidate.files[0].path).calibration:
            record = _record(sentences_id)
            return list(json.loads(record.read_bytes())) if record.exists() else None
    return []


def _documents(test_set: TestSet) -> list[list[int]]:
    """In an order that looks random, and that depends on neither `--seed` nor `--shots`."""
    names = test_set.documents if len(set(test_set.documents or ())) > 1 else None
    stretch = min(_STRETCH, 1 + (test_set.held_out + test_set.count) // (2 * _STRETCH))
    found: dict[str | int, list[int]] = {}
    for n in range(test_set.count):
        found.setdefault((names and names[n]) or (test_set.held_out + n) // stretch, []).append(n)
    # The first may have lost some sentences to the prompt's examples.
    return [
        found[key] for key in sorted(found, key=lambda k: (found[k][0] == 0, storage.digest(k)))
    ]


def chosen_from(test_set: TestSet) -> TestSet:
    """Whole documents, with their sentences shuffled so that the first few cover all of them."""
    sources, references = test_set.sources, test_set.references[0]
    documents, wanted = _documents(test_set), _WANTED_BYTES
    numbers: list[int] = []
    for document in documents:
        if wanted > 0 and len(numbers) + len(document) <= _LARGEST_SHARE * test_set.count:
            numbers += document
            wanted -= sum(
                len((sources[n] + (references[n] or sources[n])).encode()) for n in document
            )
    distinct = {fingerprint(sources[n]): n for n in numbers or min(documents, key=len)}
    return test_set.select([distinct[key] for key in sorted(distinct)])


@dataclass(frozen=True)
class CalibrationText:
    """For each language pair, its sentences and the recipe whose prompt they get."""

    pairs: Sequence[tuple[TestSet, Recipe]]

    @cached_property
    def digest(self) -> str:
        return storage.digest(
            [
                [text.pair, text.sources, text.references[0], recipe.examples, recipe.style.content]
                for text, recipe in self.pairs
            ]
        )

    @property
    def languages(self) -> str:
        return ", ".join(str(text.pair) for text, _ in self.pairs)

    @property
    def fingerprints(self) -> list[str]:
        return sorted({fingerprint(source) for text, _ in self.pairs for source in text.sources})

    @property
    def sentences_id(self) -> str:
        return storage.digest(self.fingerprints)[:16]

    def remember(self) -> None:
        """So that its sentences stay held out for any copy of a file that is calibrated on them."""
        storage.write(_record(self.sentences_id), json.dumps(self.fingerprints).encode())

    def by_pair(self, model: ModelFile) -> Iterator[tuple[dict[int, Prompt], dict[int, str]]]:
        of_model = prompt_format(model)
        for text, recipe in self.pairs:
            assert not text.lacks_references
            style = recipe.style.settled(of_model)
            layout = recipe.layout(text.languages, of_model, style)
            asked = {n: prompts.fill(layout, source) for n, source in enumerate(text.sources)}
            gap = prompts.gap(style, asked[0], of_model)
            yield asked, {n: gap + answer for n, answer in enumerate(text.references[0])}
