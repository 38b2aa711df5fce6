import json
from contextlib import ExitStack

import celery
import redis

from benchmarks.rig import fresh_rig
from benchmarks.systems import SYNC_EVERY_WRITE, Fate, System, program


class Celery(System):
    """Redis is its broker and its result backend. Results have a database of their own, whose size counts them."""

    def __init__(self, stack: ExitStack, durable: bool, **settings: object) -> None:
        rig = stack.enter_context(fresh_rig(*SYNC_EVERY_WRITE if durable else ()))
        broker = rig.url.replace("unix://", "redis+socket://")
        backend = f"{broker}?virtual_host=1"
        self.folder = rig.folder
        self.environment = {"BENCH_BROKER": broker, "BENCH_RESULTS": backend, "BENCH_SETTINGS": json.dumps(settings)}
        self._app = stack.enter_context(celery.Celery(broker=broker, backend=backend, set_as_current=False))
        self._queues = rig.redis
        self._results = stack.enter_context(redis.Redis.from_url(f"{rig.url}?db=1"))

    def command(self, threads: int) -> list[str]:
        return [program("celery"), "--app", "benchmarks.apps.on_celery", "worker", "--concurrency", str(threads)]

    def enqueue(self, job: str, value: object) -> str:
        return self._app.send_task(job, (value,)).id

    def finished(self) -> int:
        return self._results.dbsize()

    def fate(self, job_id: str) -> Fate:
        stored = self._app.backend.get_task_meta(job_id, cache=False)
        if stored["status"] == "SUCCESS":
            return Fate("completed", stored["result"])
        if stored["status"] == "FAILURE":
            return Fate("failed", cause=type(stored["result"]).__name__)
        # The backend calls any id PENDING, so only the broker can tell whether the task still exists.
        kept = self._queues.lrange("celery", 0, -1) + self._queues.hvals("unacked")
        return Fate("pending" if any(job_id.encode() in text for text in kept) else "unknown")
