"""`score`: the result of translations that were made elsewhere."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gguf_bleu import outputs, storage
from gguf_bleu.data import pairing, sides
from gguf_bleu.data.given import data_options, texts
from gguf_bleu.data.loading import DataOptions, load_pairs, matched
from gguf_bleu.data.sides import Side
from gguf_bleu.data.testset import TestSet, is_canary, limit_notes, scored_lines, with_gaps
from gguf_bleu.errors import InputError
from gguf_bleu.paths import as_paths, impersonal
from gguf_bleu.results import provenance
from gguf_bleu.results.result import Result, Scored
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.results.verdict import summarize
from gguf_bleu.scoring import alignment
from gguf_bleu.settings import ARTICLE_SHOTS, ScoreSettings
from gguf_bleu.text import counted


def _read_test_set(options: DataOptions) -> tuple[TestSet, list[Side], list[str]]:
    """The set without its texts, its sides line for line, and the notes on reading it.

    The sides have the lines that `eval --output` has between its pairs.
    """
    if options.data:
        test_set = load_pairs(options, "to score against")
        blank = dict.fromkeys(test_set.gaps, "")
        keys = test_set.keys and with_gaps(test_set.keys, blank)
        columns = (test_set.sources, *test_set.references)
        every = [Side(test_set.name, with_gaps(c, test_set.gaps), keys=keys) for c in columns]
        documents = test_set.documents and with_gaps(test_set.documents, blank)
        return replace(test_set, documents=documents), every, list(test_set.notes)
    given = [sides.read_source(options.source, options.reading)] if options.source else []
    given += sides.read_all(options.references, "ref", options.reading)
    paired = matched(given, options.force)
    every, notes = paired.sides, paired.notes
    source, references = (every[0], every[1:]) if options.source else (None, every)
    pair = options.columns.pair
    options.check_consistency(pair, source, references)
    ids = next((side.segment_ids for side in every if side.segment_ids), None)
    sentences = TestSet(
        name=", ".join(side.name for side in references),
        pair=pair and str(pair),
        sources=[],
        references=[],
        documents=[document for document, _ in ids] if ids else None,
    )
    return sentences, every, notes


def _paired_with(
    test_sides: list[Side], systems: list[Side], force: bool
) -> tuple[list[Side], list[Side], list[str]]:
    """Where the translations are catalogs or subtitles. What only some of them lack counts as empty."""
    if plain := next((side for side in systems if not pairing.is_needed(side)), None):
        raise InputError(
            f"{plain.where} holds one sentence a line, and the other translations do not.\n"
            "Give files of one kind."
        )
    paired, count = pairing.pair(test_sides, systems, force), len(test_sides)
    # The test set's own sides have lost the same entries, so one of them stands for all.
    notes = pairing.Paired(paired.sides[count - 1 :], paired.left_out[count - 1 :]).notes
    for side in paired.sides[count:]:
        if missing := side.lines.count(""):
            notes.append(
                f"{side.where} lacks {missing:,} of the others' entries. They count as empty."
            )
    return paired.sides[:count], paired.sides[count:], notes


def _check_in_step(side: Side, whole: TestSet, covered: range, shots: int) -> None:
    start = covered.start
    # A line can belong to one of the examples, so the references begin at the file's top.
    shift = alignment.find_shift([""] * start + side.lines, whole.references[0], [-start, shots])
    if shift:
        line = max(0, shift.line - start) + 1
        further = counted(abs(shift.offset), "line") + (
            " later" if shift.offset > 0 else " earlier"
        )
        advice = "Give --shots 0" if start and shift.offset == -start else "Make the lines match"
        raise InputError(
            f"{side.where} is out of step from line {line:,} on: it matches the references "
            f"{further}.\n{advice}, or add --force if it is right as it is."
        )


def _fitted(side: Side, whole: TestSet, covered: range, shots: int) -> Side:
    """With exactly the covered lines. Blank ones at the end are as optional as the references'."""
    left = len(sides.trimmed(whole.references[0])) - covered.start
    needed = min(len(covered), left)
    if len(sides.trimmed(side.lines, needed)) != needed:
        scope = f"{whole.name} less its first {shots} pairs" if shots else whole.name
        advice = "If it translates the whole set, add --shots 0." if shots else ""
        if not shots and len(side.lines) == len(_lines(whole, ARTICLE_SHOTS, None)[0]):
            advice = f"If eval wrote it, it lacks the examples: add --shots {ARTICLE_SHOTS}."
        sides.check_aligned(side.where, len(sides.trimmed(side.lines, left)), scope, left, advice)
    return replace(side, lines=side.lines[:needed] + [""] * (len(covered) - needed))


def _lines(whole: TestSet, shots: int, limit: int | None) -> tuple[range, set[int]]:
    """The lines that the translations cover, and those of them that `eval` would translate."""
    rows = zip(whole.sources or whole.references[0], *whole.references, strict=True)
    sources = [row[0] if any(row) and not is_canary(row[0]) else None for row in rows]
    covered, scored = scored_lines(sources, shots, limit)
    return covered, set(scored)


def _systems(given: Sequence[Side], rows: Sequence[int]) -> list[Scored]:
    names = [side.name for side in given]
    return [
        Scored(
            side.where,
            impersonal(side.where) if names.count(side.name) > 1 else side.name,
            [side.lines[n] for n in rows],
        )
        for side in given
    ]


def _checksums(inputs: Sequence[Path]) -> dict[str, str]:
    """A pipe cannot be read a second time."""
    return {impersonal(str(path)): storage.sha256(path) for path in inputs if path.is_file()}


def result(settings: ScoreSettings) -> Result:
    given, options = texts(settings.hypotheses, "translations"), data_options(settings)
    if not given or bool(options.references) == bool(options.data):
        raise InputError("Give files of translations, and either --reference FILE or --data NAME.")
    inputs = [*options.paths, *(one for one in given if isinstance(one, Path))]
    outputs.check(as_paths(settings.also_writes), inputs)

    systems = sides.read_all(given, "hyp", options.reading)
    whole, test_sides, notes = _read_test_set(options)
    if are_paired := any(map(pairing.is_needed, systems)):
        test_sides, systems, more_notes = _paired_with(test_sides, systems, options.force)
        notes += more_notes
    columns = [side.lines for side in test_sides]
    sources = columns.pop(0) if options.source or options.data else []
    whole = replace(whole, sources=sources, references=columns, keys=None)
    usual_shots = 0 if options.references else ARTICLE_SHOTS
    shots = usual_shots if settings.shots is None else settings.shots
    covered, translated = _lines(whole, shots, settings.limit)
    if not translated:
        raise InputError(f"{whole.name} has no sentences to score.\nCheck the file, and --shots.")
    if are_paired:
        systems = [Side(side.where, side.lines[covered.start : covered.stop]) for side in systems]
    else:
        ids = (test_sides[0].segment_ids or [])[covered.start : covered.stop]
        systems = [sides.in_order_of(side, ids, whole.name) for side in systems]
        systems = [_fitted(side, whole, covered, shots) for side in systems]
        for side in () if options.force else systems:
            _check_in_step(side, whole, covered, shots)
    # A line that `eval` leaves out counts only if a system has text there, as it does in sacreBLEU.
    kept = [
        n for n in covered if n in translated or any(s.lines[n - covered.start] for s in systems)
    ]
    test_set = replace(whole.select(kept), held_out=shots)
    scored = _systems(systems, [n - covered.start for n in kept])
    summary = summarize(scored, test_set, scoring := Scoring.of(settings, test_set))
    work = provenance.work_words("score", given, settings)
    commands = [provenance.command(work, scoring.words)] if work else []
    notes += limit_notes(whole.name, settings.limit, len(translated))
    return replace(
        summary,
        notes=notes + summary.notes,
        inputs=inputs,
        checksums=_checksums(inputs),
        commands=commands,
    )
