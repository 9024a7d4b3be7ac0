"""A remote file's bytes in their order, from several connections at once.

A server limits each connection's rate, more than it does their sum.
"""

import logging
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any, BinaryIO, NoReturn, cast

CONNECTIONS = 8
_SMALLEST, _LARGEST = 8 << 20, 32 << 20  # bytes in a range. Each connection holds one in memory.
_REPORT_SECONDS = 0.25


class RangesIgnoredError(Exception):
    """The server sends the whole file, whatever is asked for."""


class _AbandonedError(Exception):
    pass


class _Range:
    """It is fetched by a thread of its own, through the Hub client's retries and waits."""

    def __init__(self, url: str, start: int, end: int, size: int) -> None:
        self.length, self.received, self.is_abandoned = end - start, 0, False
        self.arrivals: queue.SimpleQueue[bytes | BaseException | None] = queue.SimpleQueue()
        asked = {"Range": f"bytes={start}-{end - 1}"} if self.length < size else {}
        threading.Thread(target=self._fetch, args=[url, asked], daemon=True).start()

    def _fetch(self, url: str, asked: dict[str, str]) -> None:
        from huggingface_hub.file_download import http_get
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
        from tqdm import tqdm

        class Silent(tqdm):  # type: ignore[misc]
            def __init__(self, **options: Any) -> None:
                super().__init__(disable=True)

        try:
            headers = build_hf_headers() | asked
            http_get(
                url,
                cast(BinaryIO, self),
                headers=headers,
                expected_size=self.length,
                tqdm_class=Silent,
            )
            self.arrivals.put(None)
        except BaseException as error:
            self.arrivals.put(error)

    def write(self, chunk: bytes) -> None:
        self.received += len(chunk)
        if self.is_abandoned:
            raise _AbandonedError
        if self.received > self.length:
            raise RangesIgnoredError
        self.arrivals.put(chunk)

    def tell(self) -> NoReturn:
        """The client asks only to start over, when a server does not resume."""
        raise RangesIgnoredError

    def chunks(self, on_waiting: Callable[[], None]) -> Iterator[bytes]:
        while True:
            try:
                arrival = self.arrivals.get(timeout=_REPORT_SECONDS)
            except queue.Empty:
                on_waiting()
                continue
            if isinstance(arrival, BaseException):
                raise arrival
            if arrival is None:
                return
            yield arrival


def chunks(
    url: str, start: int, size: int, report: Callable[[int], None], uses_ranges: bool = True
) -> Generator[bytes, None, None]:
    """From byte `start` on. `report` is told how many have arrived, in the caller's own thread."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # its retry warnings quote URLs
    even_share = -(-(size - start) // CONNECTIONS)
    step = min(max(even_share, _SMALLEST), _LARGEST) if uses_ranges else size
    starts = deque(range(start, size, step))
    under_way: deque[_Range] = deque()

    def report_all() -> None:
        report(start + sum(own.received for own in under_way))

    try:
        while starts or under_way:
            while starts and len(under_way) < CONNECTIONS:
                first = starts.popleft()
                under_way.append(_Range(url, first, min(first + step, size), size))
            for chunk in under_way[0].chunks(report_all):
                yield chunk
                report_all()
            start += under_way.popleft().length
    finally:
        for own in under_way:
            own.is_abandoned = True
