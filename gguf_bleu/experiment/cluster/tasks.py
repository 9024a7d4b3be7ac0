"""What runs on a node."""

import socket
import tempfile
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from gguf_bleu import events, storage
from gguf_bleu.engine.divergence import Sketches
from gguf_bleu.engine.machine import Machine, Share
from gguf_bleu.engine.work import BLOCK
from gguf_bleu.errors import RunError
from gguf_bleu.experiment import environment
from gguf_bleu.experiment.blocks import spans
from gguf_bleu.experiment.cluster import connection
from gguf_bleu.experiment.cluster.desk import Desk, Node
from gguf_bleu.experiment.cluster.exchange import Caller
from gguf_bleu.experiment.cluster.luggage import Luggage, Unpacked
from gguf_bleu.experiment.cluster.mirror import CallersShelf, Relay
from gguf_bleu.experiment.job import Job
from gguf_bleu.experiment.loader import Loader
from gguf_bleu.experiment.preflight import Preflight
from gguf_bleu.experiment.recipe import Cell
from gguf_bleu.experiment.recorder import Recorder
from gguf_bleu.experiment.runner import Baseline
from gguf_bleu.settings import EvalSettings
from gguf_bleu.weights import supply


@dataclass(frozen=True)
class Measuring:
    baseline: tuple[str, str] | None = None
    """Its id and its series."""
    also: Set[int] = frozenset()


@dataclass(frozen=True, kw_only=True)
class Order:
    number: int
    luggage: Luggage
    share: Share
    verbose: bool
    measuring: Measuring | None
    callers_node: str
    callers_release: str


def survey(share: Share) -> Machine:
    return environment.this_machine(share)


def _this_node() -> Node:
    node = connection.this_node()
    return Node(node, f"{socket.gethostname()}:{node[:4]}")  # a machine can hold several nodes


def _read(caller: Caller, path: Path, start: int) -> bytes:
    return caller.ask(Desk.read, path, start)


def _job(cell: Cell, order: Order, emit: events.Listener) -> Job:
    layers = cell.recipe.placement.gpu_layers
    settings = EvalSettings((), on_event=emit, verbose=order.verbose, gpu_layers=layers)
    preflight = Preflight(settings, order.share)
    preflight.warn_of_idle_gpu()
    if job := preflight.ready(cell):
        return job
    storage.sweep(cell.weights.models)
    preflight.check_before_download(cell)
    supply.announce([cell.source], cell.weights, emit)
    return Job.obtain(cell, emit, order.verbose)


def _measure(recorder: Recorder, measuring: Measuring, sketches: Sketches, caller: Caller) -> None:
    if not measuring.baseline:
        recorder.measure(None)
        return
    run_id, series = measuring.baseline
    if series != recorder.run.series:
        for span in spans(recorder.run.count, BLOCK):
            sketches.unpack(caller.ask(Desk.sketches, run_id, span))
    recorder.measure(Baseline(series, sketches), measuring.also)


def work(order: Order, exchange: Any) -> None:
    """It asks the caller how far its run is, so Ray can start it again anywhere."""
    caller, node = Caller(exchange, order.number), _this_node()
    begun_with, emit = caller.ask(Desk.arrive, node), Relay(caller)
    if environment.release() != order.callers_release:
        raise RunError(
            f"{node.name} has {environment.release()}, and this machine {order.callers_release}.\n"
            "Install the same on every node."
        )
    cell = order.luggage.cell
    if node.id != order.callers_node:
        unpacked = Unpacked(order.luggage, storage.models_dir(), partial(_read, caller))
        unpacked.fetch_extras(emit)
        cell = unpacked.cell
    job = replace(_job(cell, order, emit), begun_with=begun_with)
    fresh = caller.ask(Desk.identify, job.new_run(fresh=False).head)
    baseline = order.measuring.baseline if order.measuring else None
    with tempfile.TemporaryDirectory() as folder, Loader(order.share) as loader:
        sketches = Sketches(Path(folder))
        shelf = CallersShelf(caller, sketches if baseline and baseline[0] == job.run_id else None)
        with Recorder(job, loader, shelf, fresh) as recorder:
            recorder.translate(bleu=None)
            if order.measuring:
                _measure(recorder, order.measuring, sketches, caller)


def discard(finished: Sequence[Luggage], needed: Sequence[Luggage], callers_node: str) -> None:
    def here(luggage: Luggage) -> Cell:
        if connection.this_node() == callers_node:
            return luggage.cell
        return Unpacked(luggage, storage.models_dir(), read=lambda path, start: b"").cell

    done, kept = ([here(own).source for own in group] for group in (finished, needed))
    supply.discard(done, kept, here(finished[0]).weights, events.ignore)
