"""What a cell asks Ray for: a GPU, or else a node, with its part of the processors and memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from gguf_bleu.engine import placement
from gguf_bleu.engine.candidates import PlacementOptions
from gguf_bleu.engine.footprint import HOST
from gguf_bleu.engine.machine import Share
from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.errors import RunError
from gguf_bleu.text import counted, size

Resources = Mapping[str, float]
"""A node's, by Ray's names."""


@dataclass(frozen=True)
class Slot:
    gpus: int
    share: Share
    most_memory: int
    """That of the largest node which has such a slot."""

    @classmethod
    def of(cls, nodes: Sequence[Resources], options: PlacementOptions) -> Self:
        """The smallest node decides, so that every node has a slot. Larger ones have several."""
        if not (able := [node for node in nodes if node.get("CPU", 0) >= 1]):
            raise RunError("No node of the cluster has a CPU to give.\nAdd one with ray start.")
        with_gpus = [node for node in able if node.get("GPU", 0) >= 1 and options.gpu_layers != 0]
        able = with_gpus or able
        even = min(node["CPU"] / (node["GPU"] if with_gpus else 1) for node in able)
        cpus = max(1, int(min(options.threads or even, max(node["CPU"] for node in able))))
        able = [node for node in able if node["CPU"] >= cpus]
        memory = min(node["memory"] * cpus // node["CPU"] for node in able)
        most = max(node["memory"] for node in able)
        return cls(int(bool(with_gpus)), Share(cpus, int(memory)), int(most))

    def for_plan(self, sized: SizedPlan | None) -> Self:
        """With more memory if that plan needs it, and with all if no plan was found."""
        needed = sized.footprint.totals[HOST] / placement.HOST_SHARE if sized else self.most_memory
        memory = min(max(self.share.memory, int(needed)), self.most_memory)
        return replace(self, share=replace(self.share, memory=memory))

    @property
    def declared(self) -> dict[str, int]:
        return {
            "num_gpus": self.gpus,
            "num_cpus": self.share.processors,
            "memory": self.share.memory,
        }

    def describe(self) -> str:
        cpus = counted(self.share.processors, "CPU")
        return f"{'a GPU, ' if self.gpus else ''}{cpus} and {size(self.share.memory)} of RAM"
