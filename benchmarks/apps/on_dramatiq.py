import logging
import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend

from benchmarks.apps import world

broker = RedisBroker(url=os.environ["BENCH_BROKER"])
broker.add_middleware(Results(backend=RedisBackend(url=os.environ["BENCH_RESULTS"]), store_results=True))
dramatiq.set_broker(broker)
world.ship_logs(logging.getLogger("dramatiq"))


@dramatiq.actor
def echo(value: int) -> int:
    return value


@dramatiq.actor
def clock(value: int) -> dict[str, float]:
    return world.here_and_now()


@dramatiq.actor(max_retries=2, min_backoff=1000)
def order(value: str) -> str:
    world.ask_model(value)
    world.pay(value)
    return value
