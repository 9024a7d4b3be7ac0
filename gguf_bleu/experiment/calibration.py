"""The sentences that files are calibrated on. They are held out, so that no candidate is scored on them."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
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
_FEWEST_SENTENCES = 5
_STRETCH = 16  # consecutive sentences that count as a document, in a set that names none


def fingerprint(sentence: str) -> str:
    return storage.digest(sentence)[:12]


def fingerprints(pairs: Iterable[tuple[TestSet, Recipe]]) -> list[str]:
    """Of both sides, since a later command may reverse a pair, and of the prompt's examples."""
    rows = (row for text, recipe in pairs for row in (*text.rows, *recipe.examples))
    return sorted({fingerprint(sentence) for row in rows for sentence in row if sentence})


def sources_among(test_set: TestSet, seen: Set[str]) -> set[str]:
    """Those of the pairs that have either side among these fingerprints.

    A reference that several sources share, such as "OK", does not make them one sentence.
    """
    rows = set(test_set.rows)
    uses = Counter(reference for _, *references in rows for reference in set(references))
    return {
        source
        for source, *references in rows
        if any(
            fingerprint(side) in seen for side in (source, *(r for r in references if uses[r] == 1))
        )
    }


def sentences_id(seen: Sequence[str]) -> str:
    return storage.digest(seen)[:16]


def remember(seen: Sequence[str]) -> None:
    """So that those sentences stay held out for any copy of a file that is calibrated on them."""
    storage.write(_record(sentences_id(seen)), json.dumps(seen).encode())


def _record(key: str) -> Path:
    """The key may be any text that a file's header has."""
    return storage.home() / "calibrations" / f"{storage.digest(key)[:16]}.json"


def seen_by(candidate: Candidate) -> list[str] | None:
    """The fingerprints of the sentences that a finished file was calibrated on, if it was.

    None if that was done on another machine.
    """
    if candidate.is_made or not candidate.files:
        return []
    if not candidate.is_here:
        return None if levels.is_tuned(candidate.level) else []
    with suppress(Error):  # a damaged file fails when its turn comes
        if key := inspect(candidate.files[0].path).calibration:
            record = _record(key)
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
    for document in sorted(documents, key=len):  # if the set is small, or its documents are large
        if len(numbers) < _FEWEST_SENTENCES and document[0] not in numbers:
            numbers += document
    distinct = {fingerprint(sources[n]): n for n in numbers}
    return test_set.select([distinct[key] for key in sorted(distinct)])


@dataclass(frozen=True)
class CalibrationText:
    """For each language pair, its sentences and the recipe whose prompt they get."""

    pairs: Sequence[tuple[TestSet, Recipe]]
    sentences_id: str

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

    def by_pair(self, model: ModelFile) -> Iterator[tuple[dict[int, Prompt], dict[int, str]]]:
        of_model = prompt_format(model)
        for text, recipe in self.pairs:
            assert not text.lacks_references
            style = recipe.style.settled(of_model)
            layout = recipe.layout(text.languages, of_model, style)
            asked = {n: prompts.fill(layout, source) for n, source in enumerate(text.sources)}
            gap = prompts.gap(style, asked[0], of_model)
            yield asked, {n: gap + answer for n, answer in enumerate(text.references[0])}
