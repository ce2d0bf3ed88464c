"""Gathers the server's requests into batches for the model."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException

MAX_WAITING = 1024


class _Job(NamedTuple):
    key: Hashable
    request: Any
    result: "asyncio.Future[Any]"


class Batching:
    """Requests that arrive while the model is busy are answered together next, if their keys are equal.

    `answer` gives a result for each request. One that is an exception is raised for its request alone.
    """

    def __init__(self, answer: Callable[[list[Any], Any], Sequence[Any]], worker: concurrent.futures.Executor) -> None:
        self._answer, self._worker = answer, worker
        self._waiting: list[_Job] = []
        self._working: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    async def submit(self, request: Any, key: Hashable = None) -> Any:
        if len(self._waiting) >= MAX_WAITING:
            raise HTTPException(429, f"{MAX_WAITING:,} requests are waiting already. Try again later.")
        self._waiting.append(job := _Job(key, request, asyncio.get_running_loop().create_future()))
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        if isinstance(result := await job.result, Exception):
            raise result
        return result

    async def _work(self) -> None:
        while self._waiting:
            key = self._waiting[0].key
            jobs = [job for job in self._waiting if job.key == key and not job.result.cancelled()]
            self._waiting = [job for job in self._waiting if job.key != key]
            results = await asyncio.wrap_future(self._worker.submit(self._results, [x.request for x in jobs], key))
            for job, result in zip(jobs, results, strict=True):
                if not job.result.cancelled():
                    job.result.set_result(result)

    def _results(self, requests: list[Any], key: Hashable) -> Sequence[Any]:
        try:
            return self._answer(requests, key)
        except Exception as error:  # Whatever it is, only the request that causes it should get it.
            if len(requests) <= 1:
                return [error] * len(requests)
        return [self._results([request], key)[0] for request in requests]
