from contextlib import ExitStack

import redis
from dramatiq import Message
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import ResultFailure, ResultMissing
from dramatiq.results.backends import RedisBackend

from benchmarks.rig import fresh_rig
from benchmarks.systems import SYNC_EVERY_WRITE, Fate, System, program


class Dramatiq(System):
    """With its Results middleware. Results have a database of their own, whose size counts them."""

    def __init__(self, stack: ExitStack, durable: bool, **settings: int) -> None:
        rig = stack.enter_context(fresh_rig(*SYNC_EVERY_WRITE if durable else ()))
        results_url = f"{rig.url}?db=1"
        self.folder = rig.folder
        self.environment = {
            "BENCH_BROKER": rig.url,
            "BENCH_RESULTS": results_url,
            **{f"dramatiq_{name}": str(value) for name, value in settings.items()},
        }
        self._broker = RedisBroker(client=stack.enter_context(redis.Redis.from_url(rig.url)))
        self._results = RedisBackend(client=stack.enter_context(redis.Redis.from_url(results_url)))
        self._messages: dict[str, Message] = {}

    def command(self, threads: int) -> list[str]:
        return [program("dramatiq"), "benchmarks.apps.on_dramatiq", "--processes", "1", "--threads", str(threads)]

    def enqueue(self, job: str, value: object) -> str:
        message = self._broker.enqueue(Message("default", job, (value,), {}, {}))
        self._messages[message.message_id] = message
        return message.message_id

    def finished(self) -> int:
        return self._results.client.dbsize()

    def fate(self, job_id: str) -> Fate:
        try:
            return Fate("completed", self._results.get_result(self._messages[job_id]))
        except ResultFailure as failure:
            return Fate("failed", cause=failure.orig_exc_type)
        except ResultMissing:
            for queue, state in (("default", "pending"), ("default.DQ", "pending"), ("default.XQ", "failed")):
                if any(job_id.encode() in text for text in self._broker.client.hvals(f"dramatiq:{queue}.msgs")):
                    return Fate(state)
            return Fate("unknown")
