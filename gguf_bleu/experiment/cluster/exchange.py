"""How a task calls a method in the caller's process: through an actor that the caller polls."""

import asyncio
import itertools
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import ray

P = ParamSpec("P")
R = TypeVar("R")
_WAIT_SECONDS = 0.1


@dataclass(frozen=True)
class Question:
    cell: int
    attempt: str
    method: Callable[..., object]
    arguments: tuple[object, ...]


class Exchange:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._unread: dict[int, Question] = {}
        self._arrival = asyncio.Event()
        self._answers: dict[int, asyncio.Future[object]] = {}

    async def ask(self, question: Question) -> object:
        number = next(self._numbers)
        self._unread[number] = question
        self._answers[number] = answer = asyncio.get_running_loop().create_future()
        self._arrival.set()
        return await answer

    async def trade(self, answers: Mapping[int, object]) -> dict[int, Question]:
        """Answers for new questions, by their numbers."""
        for number, answer in answers.items():
            if not (waiting := self._answers.pop(number)).cancelled():
                waiting.set_result([answer])  # Ray would take a bare exception for its own
        with suppress(TimeoutError):
            await asyncio.wait_for(self._arrival.wait(), _WAIT_SECONDS)
        self._arrival.clear()
        questions, self._unread = self._unread, {}
        return questions


class Caller:
    """As one attempt at one cell sees it."""

    def __init__(self, exchange: Any, cell: int) -> None:
        self._exchange, self._cell, self._attempt = exchange, cell, uuid.uuid4().hex

    def ask(
        self, method: Callable[Concatenate[Any, P], R], /, *arguments: P.args, **_: P.kwargs
    ) -> R:
        question = Question(self._cell, self._attempt, method, arguments)
        (answer,) = ray.get(self._exchange.ask.remote(question))
        if isinstance(answer, Exception):
            raise answer
        return cast(R, answer)
