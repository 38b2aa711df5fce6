import os
import signal
import socket

from runner.worker.endpoints import STALLED_SECONDS, serve_endpoints
from runner.worker.messages import Outcome, Report
from runner.worker.tally import MOST_SERIES, OTHER, Tally
from tests.rigs.probes import Probe
from tests.rigs.servers import eventually, free_port

APP = """
if Path("slow").exists():
    hold("import")

@app.on("run_completed")
def observer(event):
    raise OSError

@step(effect="read", isolate=Isolate("lost", fallback=None))
def flaky():
    raise TimeoutError

@app.agent
def holds():
    note(os.getpid())
    hold("end")
    flaky()

@app.agent(retry=Retry(attempts=2, base=0))
def fails():
    raise ConnectionError
"""


def test_metrics_are_summed_over_processes_and_outlive_them(project):
    project.write_app(APP)
    project.client.enqueue_many("holds", [{}] * 2)
    project.client.enqueue("fails")
    project.client.enqueue("fails", queue="unserved")
    probe = Probe.of(project.start_worker("--processes", "2", "--threads", "1", "--http", "0"))
    eventually(lambda: probe.metric("attempts_running") == 2)
    assert [probe.metric("queue_depth", queue=queue) for queue in ("default", "unserved")] == [1, 1]
    assert [probe.metric("queue_workers", queue=queue) for queue in ("default", "unserved")] == [2, 0]
    assert probe.metric("queue_oldest_age_seconds", queue="unserved") > 0
    assert probe.metric("store_used_bytes") > probe.metric("store_max_bytes") == 0
    project.open_gate("end")

    def counts():
        return [
            probe.metric("attempts_total", agent="holds", outcome="completed"),
            probe.metric("attempts_total", agent="fails", outcome="requeued", category="connection"),
            probe.metric("attempts_total", agent="fails", outcome="dead", reason="retries_exhausted"),
            probe.metric("isolated_failures_total", agent="holds", category="timeout"),
            probe.metric("attempt_duration_seconds_count"),
            probe.metric("diagnostics_contained_total"),
            probe.metric("dead_letters"),
        ]

    eventually(lambda: counts() == [2, 1, 1, 2, 4, 2, 1])
    for child in project.notes():
        os.kill(int(child), signal.SIGKILL)
    eventually(lambda: probe.metric("process_ends_total", cause="crashed") == 2)
    project.client.enqueue("holds")
    eventually(lambda: counts() == [3, 1, 1, 3, 5, 3, 1])


def test_worker_is_alive_but_unready_with_no_process_and_while_it_drains(project):
    project.write_app(APP)
    worker = project.start_worker("--http", "0")
    probe = Probe.of(worker)
    probe.await_readiness("ok")
    assert probe.get("/")[0] == 404

    (project.folder / "slow").touch()
    os.kill(*project.worker_pids(), signal.SIGKILL)
    probe.await_readiness("no process is serving")
    assert probe.get("/livez") == (200, "ok")
    project.open_gate("import")
    probe.await_readiness("ok")

    project.client.enqueue("holds")
    eventually(project.notes)
    worker.terminate()
    probe.await_readiness("draining")
    assert probe.get("/livez") == (200, "ok")


def test_supervisor_that_has_stopped_ticking_is_not_alive(supervised, real_store):
    probe = Probe(free_port())
    serve_endpoints("127.0.0.1", probe.port, supervised, real_store)
    assert probe.get("/livez") == (200, "ok")
    supervised.ticked_at -= STALLED_SECONDS + 1
    assert probe.get("/livez") == (503, "the supervisor has stalled")


def test_port_in_use_ends_the_worker_before_it_takes_a_run(project):
    project.write_app(APP)
    run_id = project.client.enqueue("fails")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = project.run("worker", "app.py", "--http", str(taken.getsockname()[1]))
    assert (done.returncode, "Choose another --http" in done.stderr) == (2, True)
    assert project.client.get(run_id).attempt == 0


def test_endless_names_make_a_bounded_number_of_series_and_lose_no_count():
    tally, agents, timed = Tally(), [f"agent {number}" for number in range(3 * MOST_SERIES)], set()
    tally.on_duration = lambda agent, seconds: timed.add(agent)
    outcomes = {Outcome(agent, "dead", "not_retryable", agent): 1 for agent in agents}
    tally.add(Report(True, False, 0, 0, outcomes, [(agent, 1) for agent in agents], [], {}))
    assert (len(tally.outcomes), tally.by_outcome()) == (MOST_SERIES + 1, {"dead": len(agents)})
    assert timed == {*agents[:MOST_SERIES], OTHER}
