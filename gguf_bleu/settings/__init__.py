"""Every setting, declared once. Its option, its keyword, its default and its range follow from here.

Each command imports this for its options, so it imports nothing heavy.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Literal

from gguf_bleu import events
from gguf_bleu.errors import InputError
from gguf_bleu.paths import PathLike, Paths
from gguf_bleu.settings import amounts
from gguf_bleu.settings.declaration import Group, Option, Range, Settings
from gguf_bleu.text import listed

ARTICLE_SHOTS = 5
ARTICLE_TOKENS = 100
PICK_SHOTS = 2
MAX_TOKENS = 32768
USUAL_CONTEXT = 4096
_SHOTS = Range(0, 1000)
_CONTEXTS = Range(256, 1 << 24)
_PROGRAMS = ("llama-server", "ollama", "python")
Texts = Paths | Iterable[Iterable[str]] | Mapping[str, Iterable[str]]
"""A file or a list of sentences, or several of them."""


_EXAMPLES = Option(
    "name or path",
    "Take the examples from this set, or from a source and a reference file.",
    many="repeated",
    group=Group.PROMPT,
)
_PICK_PROMPT = Option(
    str,
    "The prompt: few-shot, chat, alma, t5, madlad or a template file. auto takes chat for a "
    "chat model.",
    "STYLE",
    group=Group.PROMPT,
)
_PICK_SHOTS = Option(int, "The number of examples in the prompt.", "N", _SHOTS, group=Group.PROMPT)


def layers(text: str) -> int | str:
    if text.lower() not in ("auto", "all") and not text.isdecimal():
        raise ValueError("give auto, all or a number from 0 up.")
    return int(text) if text.isdecimal() else text.lower()


@dataclass(frozen=True, kw_only=True)
class FolderSettings(Settings):
    models_dir: PathLike | None = Option(
        "folder", "The folder for downloaded and quantized models.", group=Group.MODELS
    ).field()


@dataclass(frozen=True, kw_only=True)
class ModelSettings(FolderSettings):
    quants: str | Sequence[str] | None = Option(
        str,
        "The quantization levels to download or make, such as F16,Q4_K_M,tuned-Q3_K_M, or all.",
        "LEVELS",
        many="grid",
        group=Group.COMMON,
    ).field()
    imatrix: PathLike | Sequence[PathLike | None] | None = Option(
        str,
        "Importance matrices for the levels that are made here: files, none, or auto to make one "
        "from the test set.",
        "auto|FILE,...",
        many="grid",
        group=Group.MODELS,
    ).field()
    requantize: bool = Option(
        bool, "Allow making a level from a quantized file.", group=Group.MODELS
    ).field(False)
    on_event: events.Listener = events.ignore


@dataclass(frozen=True, kw_only=True)
class DataSettings(Settings):
    data: PathLike | None = Option(
        "name or path",
        "The test set: mlqe (the default of eval), wmt14 (that of pick, for en-de), wmt16, "
        "wmt19, wmt24++, flores+, sample (model-written), sacrebleu:NAME, a Hub id, a folder, "
        "a table, or a catalog that has both languages, such as PO or XLIFF.",
        "NAME|HUB_ID|PATH",
        group=Group.COMMON,
    ).field()
    split: str | None = Option(
        str, "The split of a test set from the Hub.", "NAME", group=Group.TEST_SET
    ).field()
    pair: str | None = Option(
        str, "The languages, such as en-de or en:pt-BR.", "SRC-TGT", group=Group.COMMON
    ).field()
    source: Texts | None = Option(
        "file",
        "The source text: one sentence per line, a catalog or subtitles. With no --reference, it "
        "can also be prose, Markdown or a table, and losses are estimated without references.",
        group=Group.COMMON,
    ).field()
    reference: Texts = Option(
        "file",
        "Its translation, in the same form. Repeat this for more references.",
        many="repeated",
        group=Group.COMMON,
    ).field(())
    source_column: str | int | None = Option(
        str, "A table's source column, by name or number.", "NAME", group=Group.TEST_SET
    ).field()
    reference_column: str | int | Iterable[str | int] = Option(
        str,
        "A table's reference column. Repeat this for more references.",
        "NAME",
        many="repeated",
        group=Group.TEST_SET,
    ).field(())
    encoding: str | None = Option(
        str,
        "The encoding of files that are not Unicode, such as cp1252.",
        "NAME",
        group=Group.TEST_SET,
    ).field()
    limit: int | None = Option(
        int,
        "Score only the first N sentences after the examples.",
        "N",
        Range(1),
        group=Group.COMMON,
    ).field()
    force: bool = Option(
        bool, "Continue although the inputs seem to be wrong.", group=Group.TEST_SET
    ).field(False)


@dataclass(frozen=True, kw_only=True)
class _PairsSettings(DataSettings):
    pair: str | Sequence[str] | None = Option(  # type: ignore[assignment]
        str,
        "The languages, such as en-de or en:pt-BR, or several pairs.",
        "SRC-TGT,...",
        many="grid",
        group=Group.COMMON,
    ).field()


@dataclass(frozen=True, kw_only=True)
class SamplerSettings(Settings):
    """Each overrides the preset's field of its name."""

    temperature: float | None = Option(
        float,
        "The sampling temperature. 0 always takes the most likely token.",
        within=Range(0, 100),
        group=Group.PROMPT,
    ).field()
    top_k: int | None = Option(
        int,
        "Sample from this many of the most likely tokens. 0 turns this off.",
        within=Range(0),
        group=Group.PROMPT,
    ).field()
    top_p: float | None = Option(
        float,
        "Sample from the tokens that make up this probability. 1 turns this off.",
        within=Range(0, 1, includes_low=False),
        group=Group.PROMPT,
    ).field()
    repeat_penalty: float | None = Option(
        float,
        "Penalize tokens that have occurred before. 1 turns this off.",
        within=Range(0.01, 100),
        group=Group.PROMPT,
    ).field()

    @property
    def overrides(self) -> dict[str, float | None]:
        return {setting.name: getattr(self, setting.name) for setting in fields(SamplerSettings)}


@dataclass(frozen=True, kw_only=True)
class RecipeSettings(SamplerSettings):
    preset: str | Sequence[str] = Option(
        str,
        "The sampler's settings: llama-precise or greedy.",
        "NAME,...",
        many="grid",
        group=Group.PROMPT,
    ).field("llama-precise")
    prompt: PathLike | Sequence[PathLike] = Option(
        str,
        "The prompt: few-shot, chat, alma, t5, madlad or a template file.",
        "STYLE,...",
        many="grid",
        group=Group.PROMPT,
    ).field("auto")
    shots: int | str | Sequence[int] = Option(
        str,
        "The number of examples in the prompt.",
        "N,...",
        _SHOTS,
        many="grid",
        group=Group.PROMPT,
    ).field(ARTICLE_SHOTS)
    examples: Texts = _EXAMPLES.field(())
    max_tokens: int | None = Option(
        int,
        "The most tokens to generate per sentence. Default: 100 for mlqe, else by source length.",
        within=Range(1, MAX_TOKENS),
        group=Group.PROMPT,
    ).field()
    seed: int = Option(
        int,
        "The random seed, for sampling and for the order of pick's sentences.",
        within=Range(0),
        group=Group.PROMPT,
    ).field(0)
    lora: PathLike | Sequence[PathLike | None] | None = Option(
        str,
        "LoRA adapters to apply: GGUF files, PEFT folders, or none.",
        "PATH,...",
        many="grid",
        group=Group.MODELS,
    ).field()
    kv_cache: str | Sequence[str] = Option(
        str,
        "The KV cache type, such as f16,q8_0,q4_0.",
        "TYPE,...",
        many="grid",
        group=Group.MODELS,
    ).field("f16")
    gpu_layers: int | Literal["auto", "all"] = Option(
        layers,
        "The number of layers to put on the GPU.",
        "auto|all|N",
        Range(0),
        group=Group.HARDWARE,
    ).field("auto")
    threads: int | None = Option(
        int,
        "CPU threads. Default: one per physical core.",
        within=Range(1, 512),
        group=Group.HARDWARE,
    ).field()
    parallel: int | None = Option(
        int,
        "Sentences to translate at once. Default: chosen to fit your memory.",
        within=Range(1, 255),
        group=Group.HARDWARE,
    ).field()


@dataclass(frozen=True, kw_only=True)
class ScoringSettings(Settings):
    tokenize: str | None = Option(
        str, "sacreBLEU's tokenizer. Default: by target language.", "NAME", group=Group.SCORING
    ).field()
    ter: bool = Option(
        bool, "Also compute TER, the translation edit rate.", group=Group.SCORING
    ).field(False)
    metric: str | Callable[[list[str], list[str], list[str]], Iterable[float]] = Option(
        str,
        "The metric that decides the verdict: bleu, chrf++, comet or comet:MODEL.",
        "NAME",
        group=Group.SCORING,
    ).field("bleu")
    margin: float | None = Option(
        float,
        "How many points of the metric you accept losing. Default: 1, and 0.005 for COMET.",
        "LOSS",
        Range(0, 100, includes_low=False),
        group=Group.COMMON,
    ).field()
    on_event: events.Listener = events.ignore
    also_writes: Paths = ()


# Options are listed from the last base class to the first.
@dataclass(frozen=True, kw_only=True)
class ExperimentSettings(ScoringSettings, RecipeSettings, _PairsSettings, ModelSettings):
    output: PathLike | None = Option(
        "file",
        "Write the translations: .txt, .jsonl, .csv or .tsv.",
        short="-o",
        group=Group.COMMON,
    ).field()
    discard: bool = Option(
        bool,
        "Delete each level that this command downloads or makes, once it is scored.",
        group=Group.MODELS,
    ).field(False)
    ray: str | None = Option(
        str,
        "Run the jobs at the same time, on a Ray cluster or on this machine's GPUs.",
        "ADDRESS|local",
        group=Group.HARDWARE,
    ).field()
    dry_run: bool = Option(bool, "Print the first prompt and the plan, and stop.").field(False)
    verbose: bool = Option(bool, "Show llama.cpp's log.", short="-v").field(False)


@dataclass(frozen=True)
class EvalSettings(ExperimentSettings):
    models: Paths
    _: KW_ONLY
    only_fitting: bool = Option(
        bool, "Leave out levels that are too large for this machine.", group=Group.MODELS
    ).field(False)
    likelihood: bool = Option(
        bool, "Add KL divergence, perplexity and top-token agreement.", group=Group.SCORING
    ).field(False)
    fresh: bool = Option(bool, "Translate again although a stored run matches.").field(False)


@dataclass(frozen=True)
class PickSettings(ExperimentSettings):
    model: Paths = ()
    _: KW_ONLY
    limit: int | None = Option(
        int,
        "The most sentences for any level. Default: up to 10,000.",
        "N",
        Range(1),
        group=Group.COMMON,
    ).field()
    preset: str = Option(
        str, "The sampler's settings: greedy or llama-precise.", "NAME", group=Group.PROMPT
    ).field("greedy")
    prompt: PathLike = _PICK_PROMPT.field("auto")
    shots: int = _PICK_SHOTS.field(PICK_SHOTS)
    lora: PathLike | None = Option(
        str,
        "A LoRA adapter for every level: a GGUF file or a PEFT folder.",
        "PATH",
        group=Group.MODELS,
    ).field()
    imatrix: PathLike | None = Option(
        str,
        "An importance matrix for the levels made here, or auto to make one from the test set.",
        "auto|FILE",
        group=Group.MODELS,
    ).field()
    tune: bool = Option(
        bool, "Also make files that are tuned to this text, and test them.", group=Group.COMMON
    ).field(False)
    kv_cache: str = Option(
        str, "The KV cache type for every level.", "TYPE", group=Group.MODELS
    ).field("f16")
    fit: str | int | None = Option(
        str,
        "Find the best file that fits in this much memory, or in the GPU's. With several models, "
        "the default is the GPU's, or else the RAM.",
        "8GB|gpu",
        group=Group.COMMON,
    ).field()
    min_speed: float | None = Option(
        float,
        "Leave out files that write fewer tokens a second in a chat here. A file may then be "
        "partly on the GPU.",
        "N",
        Range(0, includes_low=False),
        group=Group.COMMON,
    ).field()
    context: int = Option(
        int,
        "The context length that you plan to use, in tokens. It is for --fit and the speed.",
        "N",
        _CONTEXTS,
        group=Group.HARDWARE,
    ).field(USUAL_CONTEXT)
    time: str | float = Option(
        str,
        "Stop after this long, for example 20m. Downloads and tuning do not count.",
        "90s|30m|2h",
        group=Group.COMMON,
    ).field("30m")

    def __post_init__(self) -> None:
        """Numbers from Python become text with a unit, so that a printed command can have them."""
        super().__post_init__()
        if self.min_speed and self.ray:
            raise InputError(
                "--min-speed is measured on this machine, so it cannot be combined with --ray.\n"
                "Leave out one of them."
            )
        if not isinstance(self.time, str):
            self._normalize("time", amounts.duration(amounts.seconds(self.time)))
        if isinstance(self.fit, int):
            self._normalize("fit", amounts.size_text(amounts.size(self.fit)))


@dataclass(frozen=True)
class ScoreSettings(ScoringSettings, DataSettings):
    hypotheses: Texts
    _: KW_ONLY
    shots: int | None = Option(
        int,
        "Skip this many pairs at the start, which were examples. Default: 5 with --data, else 0.",
        "N",
        _SHOTS,
        group=Group.TEST_SET,
    ).field()


@dataclass(frozen=True)
class CompareSettings(ScoringSettings):
    runs: Paths


@dataclass(frozen=True)
class UseSettings(FolderSettings):
    run: PathLike
    _: KW_ONLY
    with_: str | None = Option(
        str,
        "The program to write it for. Default: llama-server, or python for a T5 model.",
        "|".join(_PROGRAMS),
    ).field()
    context: int = Option(int, "The context length, in tokens.", "N", _CONTEXTS).field(
        USUAL_CONTEXT
    )
    on_event: events.Listener = events.ignore

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.with_ not in (None, *_PROGRAMS):
            raise InputError(f"--with cannot be {self.with_}.\nChoose from {listed(_PROGRAMS)}.")


@dataclass(frozen=True)
class PullSettings(_PairsSettings, ModelSettings):
    """The test set and the prompt are for calibration alone."""

    models: Paths
    _: KW_ONLY
    limit: None = field(default=None, init=False)  # nothing is scored
    prompt: PathLike = _PICK_PROMPT.field("auto")
    shots: int = _PICK_SHOTS.field(PICK_SHOTS)
    examples: Texts = _EXAMPLES.field(())
    fresh: bool = Option(bool, "Check downloaded files for updates on the Hub.").field(False)
