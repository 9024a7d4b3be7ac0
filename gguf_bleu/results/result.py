"""What `pick`, `evaluate`, `score` and `compare` return."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from gguf_bleu.data.testset import TestSet
from gguf_bleu.errors import InputError
from gguf_bleu.results.provenance import Provenance
from gguf_bleu.scoring.assessment import Comparison, Interval, Score
from gguf_bleu.scoring.checks import Faults, Tally
from gguf_bleu.scoring.verdict import Finding
from gguf_bleu.text import listed

if TYPE_CHECKING:
    from gguf_bleu.results.verdict import AcrossModels, Grounds

Stop = Literal["time", "interrupt", "sentences"]


@dataclass(frozen=True)
class Published:
    """The article's own figure for this model, which was not measured here."""

    bleu: float
    weights: str


@dataclass(frozen=True)
class Divergence:
    """Kullback and Leibler's, of a token's distribution from the baseline's, in nats."""

    mean: float
    ci: Interval
    median: float
    p99: float


@dataclass(frozen=True)
class GivenReferences:
    sentences: int
    loss: float


@dataclass(frozen=True)
class Scored:
    """One system. What only a run can tell is None for a file of translations."""

    id: str
    label: str
    translations: list[str] = field(repr=False)
    n: int = 0
    scores: dict[str, Score] = field(default_factory=dict)
    reading: str = ""
    empty: int = 0
    identical: float = 1.0
    """The share of translations that equal the baseline's."""
    broken: int = 0
    """How many outputs fail a check."""
    checks: dict[str, Tally] = field(default_factory=dict)
    """Those that it or the baseline fails."""
    failed: dict[int, tuple[str, ...]] = field(default_factory=dict, repr=False)
    """The checks that each broken output fails, by its sentence's number."""
    faults: Faults = field(default_factory=dict, repr=False)
    """The same, with what each check has found."""
    sentence_scores: list[float] = field(default_factory=list, repr=False)
    provenance: Provenance | None = field(default=None, repr=False, compare=False)
    model: str | None = None
    quant: str | None = None
    size: int | None = None
    bits: float | None = None
    publisher: str | None = None
    repository: str | None = None
    lora: str | None = None
    kv_cache: str | None = None
    prompt: str | None = None
    shots: int | None = None
    preset: str | None = None
    sampling: dict[str, float] | None = None
    seed: int | None = None
    max_tokens: int | None = None
    cut: int | None = None
    tokens: int | None = None
    tokens_per_second: float | None = None
    was_busy: bool | None = None
    """Other programs were using the processor, so `tokens_per_second` is too low."""
    peak_memory: int | None = None
    device_memory: int | None = None
    backend: str | None = None
    perplexity: float | None = None
    perplexity_ci: Interval | None = None
    top_token_agreement: float | None = None
    top_token_agreement_ci: Interval | None = None
    kl: Divergence | None = None
    published: Published | None = None
    imatrix: str | None = None
    requantized_from: str | None = None
    tuned_for: str | None = None
    """The language pairs of a tuned file."""
    general_kl: float | None = None
    stock_general_kl: float | None = None
    """These two are a tuned file's KL divergence on general text, and its stock level's."""
    unwrapped: int | None = None
    """After a chat prompt: how many translations were taken out of other text."""
    chat_tokens_per_second: float | None = None
    """After a search: the speed of one sequence alone."""
    memory: int | None = None
    """After a search with a memory budget: the bytes that it needs, with its KV cache."""
    server: str | None = None
    on_given_references: GivenReferences | None = None
    """If the references are sampled although some sentences have real ones."""

    @property
    def bleu(self) -> Score:
        return self.scores["bleu"]


@dataclass(frozen=True)
class Failure:
    label: str
    error: str


@dataclass(frozen=True)
class Preview:
    """What a dry run tells of one job."""

    label: str
    prompt: str | None
    plan: str


@dataclass(frozen=True)
class Verdict:
    margin: float
    recommended: str | None
    findings: list[Finding]
    lines: list[str] = field(default_factory=list)
    """The verdict in words, which `report.verdict` writes from its `grounds`."""
    likely: str | None = None
    """A better answer that seems to be within the margin, and is not shown to be."""
    passes: bool = False
    """What `--check` goes by."""
    has_sound_baseline: bool = True
    """If not, its findings mean nothing."""
    advice: str | None = None
    """What to do, if the first of `lines` does not say that."""
    grounds: Grounds | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Untried:
    label: str
    size: int
    reason: str
    model: str | None = None
    """This and the following are given by a search across models."""
    quant: str | None = None
    memory: int | None = None


@dataclass(frozen=True)
class SearchEnd:
    stopped_by: Stop | None
    """None if the answer is settled."""
    untried: list[Untried]
    file: str | None = None
    """That of the recommended level."""
    command: str | None = None
    """The one that goes on from here."""
    pull: str | None = None
    """The command that gets the recommended level, if its file has been removed."""


@dataclass(frozen=True)
class Result:
    test_set: TestSet
    runs: list[Scored] = field(default_factory=list)
    """The first is the baseline."""
    comparisons: list[Comparison] = field(default_factory=list)
    verdict: Verdict | None = None
    tokenize: str | None = None
    metric: str = "bleu"
    """The one that the verdict and its margin use."""
    titles: dict[str, str] = field(default_factory=dict, repr=False)
    """Of the metrics, by name."""
    decimals: int = field(default=1, repr=False)
    """Those that a score of the verdict's metric is shown with."""
    sentence_metric: str = field(default="chrf++", repr=False)
    """That of a run's `sentence_scores`."""
    commands: list[str] = field(default_factory=list, compare=False)
    """Those that make its runs again. Empty if they are not all known."""
    notes: list[str] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    previews: list[Preview] = field(default_factory=list)
    search: SearchEnd | None = None
    pairs: list[Result] = field(default_factory=list)
    """With several language pairs, each one's own. This one then has no runs."""
    inputs: list[Path] = field(default_factory=list, repr=False, compare=False)
    """The files and folders that it was made from. No report is written over them."""
    checksums: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    """After `score`, the SHA-256 of each file that it read."""

    @property
    def by_pair(self) -> list[Result]:
        """The results that have runs."""
        return self.pairs or ([self] if self.runs else [])

    @property
    def recommended_run(self) -> Scored | None:
        """With several language pairs, the first pair's."""
        return self.named_in_verdict(self.verdict.recommended if self.verdict else None)

    @property
    def answer(self) -> Scored | None:
        """The recommended run or, where none is shown to be good enough, the likely one."""
        likely = self.verdict.likely if self.verdict else None
        return self.recommended_run or self.named_in_verdict(likely)

    @property
    def shows_scores(self) -> bool:
        """A score against the baseline's own samples says nothing of quality. Only losses do."""
        return not any(pair.test_set.kind == "sampled" for pair in self.pairs or [self])

    @property
    def across_models(self) -> AcrossModels | None:
        grounds = self.verdict.grounds if self.verdict else None
        return grounds.procedure.across_models if grounds else None

    def named_in_verdict(self, name: str | None) -> Scored | None:
        """A verdict has ids or, over several language pairs, labels."""
        if self.pairs:
            return next((run for run in self.pairs[0].runs if run.label == name), None)
        return next((run for run in self.runs if run.id == name), None)

    def against_baseline(self, run: Scored, metric: str | None = None) -> Comparison | None:
        """None for the baseline itself."""
        metric = self.metric if metric is None else metric
        places = [n for n, other in enumerate(self.runs) if other is run]
        places += [n for n, other in enumerate(self.runs) if other == run]
        if not places:
            raise InputError("That run is not one of this result's.\nGive one of result.runs.")
        if not (isinstance(metric, str) and metric in run.scores):
            raise InputError(f"This result has no {metric}.\nIt has {listed(run.scores)}.")
        return [None, *(c for c in self.comparisons if c.metric == metric)][places[0]]

    def finding(self, run: Scored) -> Finding | None:
        """None for the baseline."""
        findings = self.verdict.findings if self.verdict else []
        pairs = zip(self.runs[1:], findings, strict=False)
        return next((finding for candidate, finding in pairs if candidate is run), None)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints: all but the sentences."""
        test_set = self.test_set
        bulky: dict[str, Any] = dict.fromkeys(
            ("translations", "failed", "faults", "sentence_scores")
        )
        light = replace(
            self,
            test_set=TestSet([], []),
            runs=[replace(run, **bulky) for run in self.runs],
            verdict=self.verdict and replace(self.verdict, grounds=None),
            pairs=[],
        )
        fields = asdict(light)
        for name in ("inputs", "checksums", "titles", "decimals", "sentence_metric"):
            del fields[name]
        if self.verdict:
            del fields["verdict"]["grounds"]
        fields["pairs"] = [pair.to_dict() for pair in self.pairs]
        for run in fields["runs"]:
            for name in (*bulky, "provenance"):
                del run[name]
        fields["test_set"] = {
            "name": test_set.name,
            "pair": test_set.pair,
            "references": test_set.kind,
        }
        return fields


class Interrupted(KeyboardInterrupt):
    """Ctrl-C in a search, with what is known so far."""

    def __init__(self, result: Result) -> None:
        self.result = result
