"""Goal: 10,000 waiting runs hold no thread.

A third each wait for an approval, an answer and a sleep. The worker is compared with itself after runs that completed.
"""

import time

from benchmarks.rig import MIB, Rig, Worker, conclude, fresh_rig, until
from runner import App, ask, sleep, step

RUNS = 10_000
WARM_UP_RUNS = 200
IDLE_SECONDS = 3

app = App()


@step(effect="once", approval=True)
def pay(cents: int) -> str:
    return "paid"


@app.agent
def wait(kind: int | None) -> object:
    return None if kind is None else [lambda: pay(5), lambda: ask("Go on?", bool), lambda: sleep("1d")][kind]()


def report(label: str, rig: Rig, worker: Worker) -> int:
    """Print the state of an idle worker, and return its threads."""
    cpu = worker.cpu_seconds()
    time.sleep(IDLE_SECONDS)
    busy, threads = (worker.cpu_seconds() - cpu) / IDLE_SECONDS, worker.threads()
    print(f"{label:>8}{threads:>9}{busy:>10.1%}{worker.memory() / MIB:>12.1f}{rig.store_memory() / MIB:>11.1f}")
    return threads


def main() -> None:
    with fresh_rig() as rig, rig.worker("benchmarks.waiting") as worker:
        client = rig.client
        client.enqueue_many("wait", [{"kind": None}] * WARM_UP_RUNS)
        until(lambda: client.status().runs["completed"] == WARM_UP_RUNS, "the warm-up")
        print(" waiting  threads  idle CPU  worker MiB  Redis MiB")
        before = report("0", rig, worker)

        started = time.monotonic()
        run_ids = client.enqueue_many("wait", ({"kind": number % 3} for number in range(RUNS)))
        until(lambda: client.status().runs["waiting"] == RUNS, "every run to wait", poll=0.1)
        took = time.monotonic() - started
        after = report(f"{RUNS:,}", rig, worker)

        (request,) = client.get(run_ids[0]).waiting
        started = time.monotonic()
        client.approve(request.run, request.id)
        resumed = client.wait(request.run, timeout=30).result == "paid"
        resuming = time.monotonic() - started
    print(f"All waited after {took:.1f} s. One was approved, and ended {resuming * 1000:.0f} ms later.")
    conclude(f"{RUNS:,} waiting runs hold no thread.", after <= before and resumed)


if __name__ == "__main__":
    main()
