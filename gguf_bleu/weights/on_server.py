"""A model that a running OpenAI-compatible server provides. It has no files here."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from gguf_bleu.errors import InputError
from gguf_bleu.weights.candidates import Candidate, Quantization


@dataclass(frozen=True)
class OnServer:
    address: str
    """As in `http://localhost:11434/v1#llama3.2`."""

    def published(self) -> list[str]:
        return []

    def candidate(self, level: str | None) -> Candidate:
        """It has one level, which is unknown."""
        try:
            parts = urlsplit(self.address)
            host = f"{parts.hostname}:{parts.port}" if parts.port else str(parts.hostname)
        except ValueError:
            raise InputError(
                f"{self.address} has no valid host and port.\n"
                "Give a server as in http://localhost:11434/v1#llama3.2"
            ) from None
        name = parts.fragment or host
        return Candidate(name, Quantization(None), (), server=self.address, publisher=host)
