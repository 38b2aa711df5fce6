"""Goal: a fan-out of 10,000 items takes at most 12 times the time and memory of 1,000.

Each item is one read step. Memory is what the run adds to a warm worker at its peak, and to Redis: with the idle
processes counted in, any growth would look small. Each figure is the median of some rounds, each on a fresh rig.
"""

from statistics import median

from benchmarks.rig import MIB, conclude, fresh_rig, until
from runner import App, fan_out, step

SMALL, LARGE = 1_000, 10_000
MOST_TIMES = 12
ROUNDS = 5

app = App()


@step(effect="read")
def double(number: int) -> int:
    return number * 2


@app.agent
def batch(items: int) -> int:
    return sum(fan_out(double, range(items)))


def measure(items: int) -> tuple[float, float, float]:
    """Seconds, and the MiB added to the worker and to Redis."""
    with fresh_rig() as rig, rig.worker("benchmarks.fan_out") as worker:
        client = rig.client
        client.wait(client.enqueue("batch", {"items": 10}), timeout=30)
        samples, stored = [worker.memory()], rig.store_memory()

        def ended() -> bool:
            samples.append(worker.memory())
            runs = client.status().runs
            return runs["completed"] + runs["dead"] == 2

        run_id = client.enqueue("batch", {"items": items})
        until(ended, "the fan-out")
        stored = rig.store_memory() - stored
        run = client.get(run_id)
    if (run.result, len(run.steps)) != (items * (items - 1), items):
        raise AssertionError(f"The run is {run.status}, with {len(run.steps)} steps and the result {run.result}.")
    return (run.finished_at - run.started_at).total_seconds(), (max(samples) - samples[0]) / MIB, stored / MIB


def main() -> None:
    # The sizes take turns, so that a change in the machine's load falls on both.
    rounds = [{items: measure(items) for items in (SMALL, LARGE)} for _ in range(ROUNDS)]
    print("   items  seconds  worker MiB  Redis MiB  both MiB")
    figures = {}
    for items in (SMALL, LARGE):
        seconds, worker, store = map(median, zip(*(one[items] for one in rounds), strict=True))
        figures[items] = seconds, worker, store, worker + store
        print(_row(f"{items:,}", *figures[items]))
    ratios = [large / small for small, large in zip(figures[SMALL], figures[LARGE], strict=True)]
    print(_row("times", *ratios))
    goal = f"{LARGE:,} items take at most {MOST_TIMES} times the time and memory of {SMALL:,}."
    conclude(goal, max(ratios[0], ratios[-1]) <= MOST_TIMES)


def _row(label: str, seconds: float, worker: float, store: float, both: float) -> str:
    return f"{label:>8}{seconds:>9.2f}{worker:>12.1f}{store:>11.1f}{both:>10.1f}"


if __name__ == "__main__":
    main()
