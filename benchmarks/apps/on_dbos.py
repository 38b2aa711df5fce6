"""DBOS is a library, so its worker is this program."""

import json
import logging
import os
import sys
import threading

from dbos import DBOS

from benchmarks.apps import world

ask_model = DBOS.step(retries_allowed=True)(world.ask_model)
pay = DBOS.step()(world.pay)


@DBOS.step()
def add_one(number: int) -> int:
    return number + 1


@DBOS.workflow(name="echo")
def echo(value: int) -> int:
    return value


@DBOS.workflow(name="clock")
def clock(value: int) -> dict[str, float]:
    return world.here_and_now()


@DBOS.workflow(name="three_steps")
def three_steps(value: int) -> int:
    return add_one(add_one(add_one(value - 3)))


@DBOS.workflow(name="order")
def order(value: str) -> str:
    ask_model(value)
    pay(value)
    return value


if __name__ == "__main__":
    # With no Conductor key and no OTLP, DBOS talks to its database alone.
    config = {"name": "bench", "system_database_url": os.environ["BENCH_DATABASE"], "enable_otlp": False}
    DBOS(config=config | {"max_executor_threads": int(sys.argv[1])})
    world.ship_logs(logging.getLogger("dbos"))
    DBOS.launch()
    DBOS.register_queue("default", **json.loads(os.environ["BENCH_SETTINGS"]))
    threading.Event().wait()
