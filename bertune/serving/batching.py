"""Gathers the server's requests into batches for the model."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException

MAX_WAITING = 1024
# Small batches cost more for each input, so fewer requests than this wait for the batch that is running.
_WORTH_A_THREAD = 30


class _Job(NamedTuple):
    key: Hashable
    request: Any
    result: "asyncio.Future[Any]"


class Batching:
    """Requests that arrive while the model is busy are answered together next, if their keys are equal.

    `answer` gives a result for each request. One that is an exception is raised for its request alone.
    It runs on up to `threads` batches at once.
    """

    def __init__(self, answer: Callable[[list[Any], Any], Sequence[Any]], threads: int = 1) -> None:
        self._answer, self._threads = answer, threads
        self._worker = concurrent.futures.ThreadPoolExecutor(threads)
        self._waiting: list[_Job] = []
        self._working: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._waiting)

    async def submit(self, request: Any, key: Hashable = None) -> Any:
        if len(self._waiting) >= MAX_WAITING:
            raise HTTPException(429, f"{MAX_WAITING:,} requests are waiting already. Try again later.")
        self._waiting.append(job := _Job(key, request, asyncio.get_running_loop().create_future()))
        self._start()
        if isinstance(result := await job.result, Exception):
            raise result
        return result

    def _start(self) -> None:
        while len(self._working) < self._threads and len(self._waiting) >= (_WORTH_A_THREAD if self._working else 1):
            key = self._waiting[0].key
            jobs = [job for job in self._waiting if job.key == key]
            self._waiting = [job for job in self._waiting if job.key != key]
            self._working.add(task := asyncio.create_task(self._work(jobs, key)))
            task.add_done_callback(self._finish)

    def _finish(self, task: "asyncio.Task[None]") -> None:
        self._working.remove(task)
        self._start()

    async def _work(self, jobs: list[_Job], key: Hashable) -> None:
        results = await asyncio.wrap_future(self._worker.submit(self._results, [job.request for job in jobs], key))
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
