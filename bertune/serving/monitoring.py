"""The server's Prometheus metrics, and its request log. Neither holds anything of a request's texts."""

import datetime
import json
import logging
import time
from collections.abc import Collection
from typing import TextIO

import prometheus_client as prometheus
from starlette.types import ASGIApp, Message, Receive, Scope, Send

FORMAT_VERSION = 1

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

_log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, request_log: TextIO | None = None) -> None:
        self.request_log, self.is_stopping = request_log, False
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter("bertune_requests", "Replies.", ["route", "status"], registry=registry)
        self.seconds = prometheus.Histogram(
            "bertune_request_seconds", "From a request to its reply.", ["route"], registry=registry, buckets=_SECONDS
        )
        self.batches = prometheus.Summary("bertune_batch_inputs", "Inputs answered in one pass.", registry=registry)
        self.truncated = prometheus.Counter("bertune_truncated_inputs", "Inputs that were cut.", registry=registry)
        self.tokens = prometheus.Counter("bertune_generated_tokens", "Tokens written.", registry=registry)
        self.waiting = prometheus.Gauge("bertune_waiting_requests", "Requests in the queue.", registry=registry)

    def watching(self, app: ASGIApp, routes: Collection[str]) -> ASGIApp:
        """Any other path than `routes` counts as one, so that a client cannot make the metrics grow."""

        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            began, status = time.perf_counter(), 500

            async def send_and_note(message: Message) -> None:
                nonlocal status
                if message["type"] == "http.response.start":
                    status = message["status"]
                    if self.is_stopping:
                        message["headers"] = [*message["headers"], (b"connection", b"close")]
                await send(message)

            try:
                await app(scope, receive, send_and_note)
            finally:
                if scope["type"] == "http":
                    route = scope["path"] if scope["path"] in routes else "other"
                    self._note(scope, route, status, time.perf_counter() - began)

        return watched

    def _note(self, scope: Scope, route: str, status: int, seconds: float) -> None:
        self.requests.labels(route, status).inc()
        self.seconds.labels(route).observe(seconds)
        if self.request_log is None:
            return
        now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="milliseconds")
        line = {"time": now, "client": (scope.get("client") or [None])[0], "method": scope["method"], "route": route}
        line |= {"status": status, "seconds": round(seconds, 5), "inputs": scope.get("inputs")}
        try:
            print(json.dumps(line | {"format_version": FORMAT_VERSION}), file=self.request_log, flush=True)
        except OSError as error:
            _log.warning("The request log cannot be written (%s), and ends here. The server goes on.", error)
            self.request_log = None
