"""A remote file's bytes in their order, from several connections at once.

A server limits each connection's rate, more than it does their sum.
"""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator

from gguf_bleu.errors import RunError

CONNECTIONS = 8
_SMALLEST, _LARGEST = 8 << 20, 32 << 20  # bytes in a range. Each connection holds one in memory.
_CHUNK = 1 << 18  # all that a dropped connection can lose
_PAUSES = (0.5, 1, 2, 4, 8)  # seconds before each further try, while no byte arrives
_REPORT_SECONDS = 0.25


class RangesIgnoredError(Exception):
    """The server sends the whole file, whatever is asked for."""


class _FileServerError(RunError):
    """The Hub has granted the request, and the server that it redirects to has refused it."""


class _Range:
    """It is fetched by a thread of its own."""

    def __init__(self, url: str, start: int, end: int, size: int) -> None:
        self._url, self._start, self._size = url, start, size
        self.length, self.received, self.is_abandoned = end - start, 0, False
        self._arrivals: queue.SimpleQueue[bytes | BaseException | None] = queue.SimpleQueue()
        threading.Thread(target=self._fetch, daemon=True).start()

    def _fetch(self) -> None:
        try:
            self._request_until_whole()
            self._arrivals.put(None)
        except BaseException as error:
            self._arrivals.put(error)

    def _request_until_whole(self) -> None:
        import httpx2

        failures = 0
        while not self.is_abandoned:
            before = self.received
            try:
                return self._request_rest()
            except httpx2.TransportError, ConnectionError, _FileServerError:
                if self.received > before:
                    failures = 0
                    continue
                if failures == len(_PAUSES):
                    raise
                time.sleep(_PAUSES[failures])
                failures += 1
        return None

    def _request_rest(self) -> None:
        """The Hub's client waits out 408, 429 and the errors of a server, such as 503."""
        from huggingface_hub import constants, hf_raise_for_status
        from huggingface_hub.utils import (  # type: ignore[attr-defined]
            build_hf_headers,
            http_stream_backoff,
        )

        headers = build_hf_headers() | {"Accept-Encoding": "identity"}
        if is_part := self.length - self.received < self._size:
            first, last = self._start + self.received, self._start + self.length - 1
            headers["Range"] = f"bytes={first}-{last}"
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
        # After an error of the connection, it would close those of the other ranges too.
        with http_stream_backoff(
            "GET", self._url, headers=headers, timeout=timeout, retry_on_exceptions=()
        ) as response:
            # The Hub's own refusals have an error code.
            is_granted = response.history and "X-Error-Code" not in response.headers
            if is_granted and response.status_code in (401, 403):
                raise _FileServerError(
                    f"The Hub allows the download, but its file server {response.url.host} answers "
                    f"{response.status_code}.\nRun the same command again. If it fails again, check "
                    "whether a proxy or firewall blocks that host."
                )
            hf_raise_for_status(response)
            if is_part and response.status_code != 206:
                raise RangesIgnoredError
            for chunk in response.iter_bytes(_CHUNK):
                if self.is_abandoned:
                    return
                self.received += len(chunk)
                if self.received > self.length:
                    raise RangesIgnoredError
                self._arrivals.put(chunk)
        if self.received < self.length:
            raise ConnectionError

    def chunks(self) -> Iterator[bytes]:
        """An empty one now and then, while nothing arrives."""
        while True:
            try:
                arrival = self._arrivals.get(timeout=_REPORT_SECONDS)
            except queue.Empty:
                arrival = b""
            if isinstance(arrival, BaseException):
                raise arrival
            if arrival is None:
                return
            yield arrival


def chunks(
    url: str, start: int, size: int, report: Callable[[int], None], uses_ranges: bool = True
) -> Generator[bytes]:
    """From byte `start` on. `report` is told how many have arrived, in the caller's own thread."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # its retry warnings quote URLs
    even_share = -(-(size - start) // CONNECTIONS)
    step = min(max(even_share, _SMALLEST), _LARGEST) if uses_ranges else size
    starts = deque(range(start, size, step))
    under_way: deque[_Range] = deque()
    reported = time.monotonic()
    try:
        while starts or under_way:
            while starts and len(under_way) < CONNECTIONS:
                first = starts.popleft()
                under_way.append(_Range(url, first, min(first + step, size), size))
            for chunk in under_way[0].chunks():
                yield chunk
                if time.monotonic() - reported >= _REPORT_SECONDS:
                    reported = time.monotonic()
                    report(start + sum(part.received for part in under_way))
            start += under_way.popleft().length
    finally:
        for part in under_way:
            part.is_abandoned = True
