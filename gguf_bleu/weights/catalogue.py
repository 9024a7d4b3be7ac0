"""Llama 2's published GGUF files."""

from dataclasses import dataclass

from gguf_bleu.engine.footprint import Shape

LEVELS = (
    "Q2_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_0", "Q4_K_S",
    "Q4_K_M", "Q5_0", "Q5_K_S", "Q5_K_M", "Q6_K", "Q8_0",
)  # fmt: skip
_VOCABULARY = 32000


@dataclass(frozen=True)
class Family:
    layers: int
    width: int
    heads: int
    kv_heads: int
    hidden: int
    gigabytes: tuple[float, ...]

    def size(self, level: str) -> int:
        return int(self.gigabytes[LEVELS.index(level)] * 1e9)

    def shape(self, size: int) -> Shape:
        """An estimate for a file of this many bytes, for use before it is downloaded."""
        kv = self.width * self.kv_heads // self.heads
        layer = self.width * (2 * self.width + 2 * kv + 3 * self.hidden)
        count = self.layers * layer + 2 * _VOCABULARY * self.width
        table = size * _VOCABULARY * self.width // count
        return Shape(
            weights=[(size - 2 * table) // self.layers] * self.layers,
            cache_per_token=[4 * kv] * self.layers,
            state=[0] * self.layers,
            embedding=table,
            output=table,
            tied=False,
            width=self.width,
            hidden=self.hidden,
            heads=self.heads,
            vocabulary=_VOCABULARY,
            context=4096,
            bits=8 * size / count,
            experts=[0] * self.layers,
        )


# fmt: off
SEVEN = Family(32, 4096, 32, 32, 11008,
               (2.83, 2.95, 3.30, 3.60, 3.83, 3.86, 4.08, 4.65, 4.65, 4.78, 5.53, 7.16))
THIRTEEN = Family(40, 5120, 40, 40, 13824,
                  (5.43, 5.66, 6.34, 6.93, 7.37, 7.41, 7.87, 8.97, 8.97, 9.23, 10.7, 13.8))
SEVENTY = Family(80, 8192, 64, 8, 28672,
                 (29.3, 29.9, 33.2, 36.1, 38.9, 39.1, 41.4, 47.5, 47.5, 48.8, 56.6, 73.3))
# fmt: on


@dataclass(frozen=True)
class PublishedModel:
    repo: str
    family: Family
    published: tuple[float, str] | None = None
    """The article's BLEU under the default protocol, and the weights that it used."""


MODELS = {
    "llama-2-7b": PublishedModel("TheBloke/Llama-2-7B-GGUF", SEVEN, (27.2, "bf16")),
    "llama-2-13b": PublishedModel("TheBloke/Llama-2-13B-GGUF", THIRTEEN, (31.8, "bf16")),
    "llama-2-70b": PublishedModel(
        "TheBloke/Llama-2-70B-GGUF", SEVENTY, (34.2, "bitsandbytes 4-bit")
    ),
    "llama-2-7b-chat": PublishedModel("TheBloke/Llama-2-7B-Chat-GGUF", SEVEN),
    "llama-2-13b-chat": PublishedModel("TheBloke/Llama-2-13B-chat-GGUF", THIRTEEN),
    "llama-2-70b-chat": PublishedModel("TheBloke/Llama-2-70B-Chat-GGUF", SEVENTY),
}
SIZES_OF = {
    "llama-2": [name for name in MODELS if not name.endswith("-chat")],
    "llama-2-chat": [name for name in MODELS if name.endswith("-chat")],
}


def file_name(model: str, level: str) -> str:
    return f"{model}.{level}.gguf"
