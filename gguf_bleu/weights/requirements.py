"""What it will take to get some candidates' files: room on the disk, downloads and time."""

from collections import ChainMap
from collections.abc import Iterable, Sequence

from gguf_bleu import forecast, storage
from gguf_bleu.engine.machine import Machine
from gguf_bleu.events import Listener, Note
from gguf_bleu.text import listed, roughly, size
from gguf_bleu.weights import download, levels, receipts, supply
from gguf_bleu.weights.candidates import Candidate, WeightOptions


def download_size(candidates: Iterable[Candidate]) -> int:
    files = {file for candidate in candidates for file in candidate.files}
    return sum(download.bytes_needed(file) for file in files if file.is_remote)


def tuning_seconds(candidate: Candidate) -> float:
    return forecast.tuning_seconds(candidate.weight_count, Machine.measure(()).cores)


def _making_seconds(candidate: Candidate, level: str) -> float:
    if level == candidate.converted_level:
        return forecast.converting_seconds(candidate.weight_count)
    return forecast.quantizing_seconds(candidate.weight_count)


class Requirements:
    """A file that several of the candidates need is counted once."""

    def __init__(
        self, candidates: Sequence[Candidate], options: WeightOptions, emit: Listener
    ) -> None:
        self._options, self._emit = options, emit
        done = {candidate: supply.made_so_far(candidate, options, emit) for candidate in candidates}
        self._to_fetch = [candidate for candidate in done if not done[candidate]]
        self._to_make = {
            candidate: [level for level in candidate.levels_to_make if level not in made]
            for candidate, made in done.items()
        }
        self._to_tune = [
            candidate
            for candidate, to_make in self._to_make.items()
            if any(map(levels.is_tuned, to_make))
        ]

    @property
    def seconds(self) -> float:
        downloading = download_size(self._to_fetch) / forecast.download_speed()
        return downloading + self._untuned_seconds + sum(map(tuning_seconds, self._to_tune))

    @property
    def _untuned_seconds(self) -> float:
        """For converting and quantizing."""
        each = {
            (candidate.name, level): _making_seconds(candidate, level)
            for candidate, to_make in self._to_make.items()
            for level in to_make
            if not levels.is_tuned(level)
        }
        return sum(each.values())

    def announce(self) -> None:
        """Check that the disk has room for all of them, and say what will take long."""
        for candidate in self._to_fetch:
            for file in candidate.files:
                if not file.is_here:
                    receipts.require_replaceable(file.path)
        storage.require_room(self._options.models, self._room())
        if total := download_size(self._to_fetch):
            self._announce_download(total)
        if self._untuned_seconds > forecast.WORTH_SAYING:
            self._emit(Note(f"Making the GGUF files will take {roughly(self._untuned_seconds)}."))
        for candidate in self._to_tune:
            time = roughly(tuning_seconds(candidate))
            self._emit(Note(f"Tuning {candidate.untuned.label} will take {time}."))

    def _announce_download(self, total: int) -> None:
        absent = (candidate for candidate in self._to_fetch if not candidate.is_here)
        names = listed(dict.fromkeys(c.name if c.is_made else c.label for c in absent))
        self._emit(Note(f"To download: {names}; {size(total)} in all, into {self._options.models}"))
        speed = forecast.download_speed()
        if total / speed > forecast.WORTH_SAYING:
            self._emit(Note(f"That will take {roughly(total / speed)} at {size(speed)} a second."))

    def _room(self) -> int:
        new_files = list(map(self._new_files, self._to_make))
        if self._options.discarded_by:  # each candidate's are removed before the next is got
            for_files = max((sum(files.values()) for files in new_files), default=0)
        else:
            for_files = sum(ChainMap(*new_files).values())
        return for_files + max(map(self._room_to_tune, self._to_tune), default=0)

    def _new_files(self, candidate: Candidate) -> dict[object, int]:
        """The bytes that each of them still needs."""
        imatrix = {candidate.level: candidate.quantization.imatrix}
        files: dict[object, int] = {
            (candidate.name, level, imatrix.get(level)): candidate.size_at(level)
            for level in self._to_make[candidate]
        }
        if candidate in self._to_fetch:
            files |= {file: download.bytes_needed(file) for file in candidate.files}
        return files

    def _room_to_tune(self, candidate: Candidate) -> int:
        """As much again as its own file, less the work that a stopped command has left."""
        if not supply.is_known(candidate):
            return candidate.size
        paths = supply.steps(candidate, self._options, self._emit).values()
        folders = map(storage.work_folder_of, paths)
        return candidate.size - sum(map(storage.bytes_in, folders))
