"""The jobs whose model is a server's. They are sent from this machine, even with `--ray`."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from gguf_bleu.engine.work import USUAL_CACHE
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener, Note, Stage
from gguf_bleu.experiment.backends import Description, openai_api
from gguf_bleu.experiment.backends.served_model import ServedModel
from gguf_bleu.experiment.backends.server import USUAL_REQUESTS, ServerBackend
from gguf_bleu.experiment.executors import BackendSource
from gguf_bleu.experiment.jobs import Job
from gguf_bleu.results.result import Preview
from gguf_bleu.runs import store
from gguf_bleu.text import counted


class Servers(BackendSource):
    def __init__(self, emit: Listener, is_fresh: bool) -> None:
        self._emit, self._is_fresh = emit, is_fresh
        self._seen: set[str] = set()
        self._models: dict[str, ServedModel] = {}
        self._clients: dict[str, openai_api.Client] = {}
        """Each knows that its server has answered, and so retries when a connection is lost."""
        self._keyed_host: str | None = None

    def known(self, job: Job) -> Description:
        with self.backend(job) as backend:
            return backend.describe()

    @contextmanager
    def backend(self, job: Job) -> Iterator[ServerBackend]:
        self.check(job)
        given = str(job.candidate.server)
        address, _, name = given.partition("#")
        if address not in self._clients:
            self._clients[address] = openai_api.Client(address)
        if given not in self._models:
            self._emit(Stage("check", given))
            self._models[given] = ServedModel.ask(self._clients[address], name)
        backend = ServerBackend(job, self._models[given], self._clients[address], self._emit)
        self._tell_of_stored_run(backend.describe().run_id, address)
        yield backend

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _tell_of_stored_run(self, run_id: str, address: str) -> None:
        """Not every change of a server's settings can be seen from outside."""
        is_stored = store.path(run_id).exists() or store.path(run_id, partial=True).exists()
        if is_stored and run_id not in self._seen and not self._is_fresh:
            self._emit(
                Note(
                    f"Earlier translations by {address} are used again. If you have changed its "
                    f"settings since, first run: gguf-bleu runs remove {run_id[:6]}"
                )
            )
        self._seen.add(run_id)

    def preview(self, job: Job, label: str) -> Preview:
        requests = counted(job.recipe.placement.parallel or USUAL_REQUESTS, "request")
        with self.backend(job) as backend:
            return Preview(
                label, backend.first_prompt(), f"{job.candidate.server}, {requests} at once"
            )

    def check(self, job: Job) -> None:
        address = str(job.candidate.server)
        if job.recipe.lora or job.recipe.placement.kv_cache != USUAL_CACHE:
            raise InputError(
                f"--lora and --kv-cache cannot be applied to {address}.\n"
                "Start the server with them instead."
            )
        if openai_api.key() and not openai_api.is_local(address):
            host = urlsplit(address).hostname
            self._keyed_host = self._keyed_host or host
            if host != self._keyed_host:
                raise InputError(
                    f"{openai_api.KEY_VARIABLE} would go to both {self._keyed_host} and {host}.\n"
                    "Run each in a command of its own, and then use gguf-bleu compare."
                )
