"""A client for an OpenAI-compatible server. Its errors never hold the key."""

import ipaddress
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import httpx2
import msgspec
import tenacity

from gguf_bleu.errors import InputError, RunError
from gguf_bleu.text import one_line

KEY_VARIABLE = "GGUF_BLEU_API_KEY"
TRIES, LONGEST_PAUSE = 8, 60  # about two minutes in all
_TIMEOUT = httpx2.Timeout(
    600, connect=10
)  # a request may wait for a slot, or for its model to load
_TRANSIENT = (408, 409, 425, 429, 500, 502, 503, 504, 529)
_LONGEST_QUOTE = 200
Messages = Sequence[Mapping[str, str]]


class RefusedError(InputError):
    """The server does not take that request."""


class _TransientError(Exception):
    def __init__(self, cause: str, seconds_to_wait: float = 0) -> None:
        super().__init__(cause)
        self.seconds_to_wait = seconds_to_wait


@dataclass(frozen=True)
class _Message:
    content: str | None = None


@dataclass(frozen=True)
class _Choice:
    text: str | None = None
    message: _Message = field(default_factory=_Message)
    finish_reason: str | None = None


@dataclass(frozen=True)
class _Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0


@dataclass(frozen=True)
class Answer:
    choices: tuple[_Choice]
    usage: _Usage | None = None

    @property
    def text(self) -> str:
        return self.choices[0].text or self.choices[0].message.content or ""

    @property
    def reached_limit(self) -> bool:
        return self.choices[0].finish_reason == "length"

    @property
    def tokens(self) -> _Usage:
        return self.usage or _Usage()


@dataclass(frozen=True)
class _Listing:
    data: list[dict[str, Any]] | None


def is_local(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def key() -> str:
    text = os.environ.get(KEY_VARIABLE, "").strip()
    if not (text.isascii() and text.isprintable()):
        raise InputError(f"{KEY_VARIABLE} has characters that no key has.\nCopy it again.")
    return text


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.seconds_to_wait if isinstance(error, _TransientError) else 0
    return min(max(asked, tenacity.wait_exponential_jitter()(state)), LONGEST_PAUSE)


class Client:
    """Several threads may share it."""

    def __init__(self, address: str) -> None:
        """`address` is the API's, with no model's name."""
        self.address, self._key = address.rstrip("/"), key()
        self._closed, self._has_answered = threading.Event(), False
        self._http = httpx2.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=_TIMEOUT,
            limits=httpx2.Limits(max_connections=None),
            trust_env=not is_local(address),  # text for this machine goes through no proxy
        )

    def close(self) -> None:
        self._closed.set()
        self._http.close()

    def models(self) -> list[dict[str, Any]]:
        return self._request("GET", "models", _Listing).data or []

    def complete(self, prompt: str | Messages, fields: Mapping[str, object]) -> Answer:
        if isinstance(prompt, str):
            return self._request("POST", "completions", Answer, {**fields, "prompt": prompt})
        return self._request("POST", "chat/completions", Answer, {**fields, "messages": prompt})

    def _request[T](self, method: str, path: str, kind: type[T], body: object = None) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            stop=tenacity.stop_after_attempt(TRIES) | tenacity.stop_when_event_set(self._closed),
            wait=_pause,
            sleep=tenacity.sleep_using_event(self._closed),
            reraise=True,
        )
        try:
            return msgspec.json.decode(retrying(self._send, method, path, body), type=kind)
        except _TransientError as error:
            raise RunError(
                f"{self.address} {error}, {TRIES} times in a row.\n"
                "Run the same command again when it works: finished work is kept."
            ) from None
        except msgspec.DecodeError:
            raise InputError(
                f"{self.address}/{path} does not answer as an OpenAI-compatible API does.\n"
                "Check the address."
            ) from None

    def _send(self, method: str, path: str, body: object) -> bytes:
        try:
            response = self._http.request(method, f"{self.address}/{path}", json=body)
        except httpx2.HTTPError, httpx2.InvalidURL:
            if self._has_answered:
                raise _TransientError("did not answer") from None
            raise RunError(
                f"{self.address} cannot be reached.\nStart the server, or check its address."
            ) from None
        self._has_answered, status = True, response.status_code
        if response.is_success:
            return response.content
        if status in (401, 403):  # the answer may quote the key
            problem = "refuses the key" if self._key else "needs a key"
            raise InputError(
                f"{self.address} {problem} ({status}).\nSet {KEY_VARIABLE} to its key."
            )
        text = response.text.replace(self._key, "***") if self._key else response.text
        cause = f"answered {status}: {one_line(text)[:_LONGEST_QUOTE]}".removesuffix(": ")
        if status in _TRANSIENT:
            seconds = response.headers.get("Retry-After", "")
            raise _TransientError(cause, float(seconds) if seconds.isdecimal() else 0)
        raise RefusedError(
            f"{self.address}/{path} {cause}\nCheck the address, the model's name and --prompt."
        )
