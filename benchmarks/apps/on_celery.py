import json
import os

from celery import Celery, signals

from benchmarks.apps import world

app = Celery(broker=os.environ["BENCH_BROKER"], backend=os.environ["BENCH_RESULTS"])
app.conf.update(json.loads(os.environ["BENCH_SETTINGS"]))
signals.after_setup_logger.connect(lambda logger, **_: world.ship_logs(logger), weak=False)


@app.task(name="echo")
def echo(value: int) -> int:
    return value


@app.task(name="clock")
def clock(value: int) -> dict[str, float]:
    return world.here_and_now()


@app.task(name="order", autoretry_for=(ConnectionError,), retry_backoff=True)
def order(value: str) -> str:
    world.ask_model(value)
    world.pay(value)
    return value
