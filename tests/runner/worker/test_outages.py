import time
from collections import Counter
from datetime import datetime, timedelta

import pytest

from runner import StoreUnavailable
from tests.rigs.probes import Probe
from tests.rigs.project import Project
from tests.rigs.servers import DURABLE, Node, Sentinel, Server, eventually

APP = """
@step(effect="once")
def pay(name):
    note(name)
    hold("pay")

@app.agent
def pays(name):
    pay(f"{name} first")
    pay(f"{name} second")

@app.agent(retry=Retry(attempts=2, base=0))
def fails():
    note("failing")
    hold("fail")
    raise ConnectionError("down")
"""


@pytest.fixture
def redis():
    with Server(*DURABLE) as server:
        yield server


@pytest.fixture
def project(redis, tmp_path):
    with Project(tmp_path, redis_url=redis.url) as project:
        project.write_app(APP)
        yield project


@pytest.fixture
def pair():
    with Node() as primary, Node() as replica:
        replica.follow(primary)
        yield primary, replica


def enqueue_payments(project, count):
    """The runs, and the effects that they are to have."""
    runs = project.client.enqueue_many("pays", [{"name": name} for name in range(count)])
    return runs, Counter(f"{name} {which}" for name in range(count) for which in ("first", "second"))


def test_writes_in_flight_outlast_fifteen_seconds_without_redis(project, redis):
    runs, effects = enqueue_payments(project, 24)
    project.start_worker("--processes", "2")
    eventually(lambda: len(project.notes()) == 16)
    redis.kill()
    project.open_gate("pay")
    time.sleep(15)  # the outage itself: longer than the default lease
    redis.start()

    assert {(run.status, run.attempt) for run in map(project.wait, runs)} == {("completed", 1)}
    assert Counter(project.notes()) == effects


def test_worker_consumes_again_after_each_of_three_outages_and_is_alive_but_unready_in_them(project, redis):
    project.open_gate("pay")
    probe = Probe.of(project.start_worker("--http", "0", lease=2))
    probe.await_readiness("ok")
    child = project.worker_pids()
    for outage in range(3):
        redis.kill()
        probe.await_readiness("the store is unavailable")
        assert probe.get("/livez") == (200, "ok")
        assert (probe.metric("store_up"), probe.metric("ready"), probe.metric("queue_depth")) == (0, 0, None)
        redis.start()
        probe.await_readiness("ok")
        assert project.wait(project.client.enqueue("pays", {"name": outage})).status == "completed"
    assert project.worker_pids() == child


def test_retry_keeps_its_time_across_a_restart_of_redis(project, redis):
    project.write_app("""
        from types import SimpleNamespace

        class Throttled(Exception):
            category = "provider_rate_limit"
            response = SimpleNamespace(headers={"retry-after": "2"})

        @app.agent(retry=Retry(base=0))
        def throttled():
            if current_run().attempt == 1:
                raise Throttled
    """)
    run_id = project.client.enqueue("throttled")
    project.start_worker()
    (failed,) = eventually(lambda: list(project.client.events(run_id, kind="failure_isolated")))
    redis.kill()
    redis.start()
    run = project.wait(run_id)
    assert (run.status, run.attempt) == ("completed", 2)
    assert run.started_at - datetime.fromisoformat(failed.at) >= timedelta(seconds=2)


def test_failure_that_redis_was_away_for_is_recovered_later(project, redis):
    run_id = project.client.enqueue("fails")
    worker = project.start_worker(lease=1, store_wait=0)
    project.await_note("failing")
    redis.kill()
    project.open_gate("fail")
    eventually(lambda: "Failure not stored" in worker.log.read_text())
    redis.start()
    run = project.wait(run_id)
    assert (run.reason, run.failure.category) == ("retries_exhausted", "connection")


def test_work_resumes_when_the_primary_is_demoted_and_its_address_moves(pair, tmp_path):
    primary, replica = pair
    address = replica.folder / "current.sock"  # stands for a DNS name
    address.symlink_to(primary.folder / "redis.sock")
    with Project(tmp_path, redis_url=f"unix://{address}") as project:
        project.write_app(APP)
        runs, effects = enqueue_payments(project, 12)
        project.start_worker()
        eventually(lambda: len(project.notes()) == 8)
        child = project.worker_pids()

        replica.catch_up(primary)
        replica.client.replicaof("NO", "ONE")
        primary.client.replicaof("127.0.0.1", replica.port)
        project.open_gate("pay")
        eventually(lambda: "errorstat_READONLY" in primary.client.info("errorstats"))
        (moved := replica.folder / "next.sock").symlink_to(replica.folder / "redis.sock")
        moved.replace(address)

        assert {project.wait(run_id).status for run_id in runs} == {"completed"}
        assert (Counter(project.notes()), project.worker_pids()) == (effects, child)


def test_sentinel_failover_to_a_replica_that_lags_repeats_no_write(pair, tmp_path):
    primary, replica = pair
    with (
        Sentinel(primary) as sentinel,
        Project(tmp_path, redis_url=sentinel.runner_url, fence_replicas=1) as project,
    ):
        eventually(lambda: [one for one in sentinel.client.sentinel_slaves("main") if one["master-port"]])
        project.write_app(APP.replace('hold("pay")', 'hold("pay" if name.startswith("60 ") else "go")'))
        runs, effects = enqueue_payments(project, 200)
        project.open_gate("go")
        project.start_worker(lease=3)
        project.await_note("60 first")

        # From here on the replica gets nothing, so all that the primary acknowledges will be lost with it.
        replica.client.config_set("masterauth", "wrong")
        primary.client.execute_command("CLIENT", "KILL", "TYPE", "replica")
        project.open_gate("pay")
        eventually(lambda: primary.client.info()["blocked_clients"] or len(project.notes()) == len(effects))
        primary.kill()
        sentinel.client.sentinel_set("main", "down-after-milliseconds", 1000)
        eventually(lambda: sentinel.client.sentinel_get_master_addr_by_name("main")[1] == replica.port, seconds=60)
        primary.options += ["--replicaof", "127.0.0.1", str(replica.port)]
        sentinel.client.sentinel_set("main", "down-after-milliseconds", 60_000)
        primary.start()

        runs = [project.wait(run_id) for run_id in runs]
        assert Counter(project.notes()) <= effects
        # The result of a write may be lost where its fence is not: at most one for each thread.
        doubted = [run for run in runs if run.status != "completed"]
        assert {run.reason for run in doubted} <= {"write_in_doubt"}
        assert len(doubted) <= 8
        assert all(f"{run.input['name']} second" in project.notes() for run in runs if run not in doubted)


def test_write_does_not_start_until_a_replica_has_its_fence(pair, tmp_path):
    primary, replica = pair
    with Project(tmp_path, redis_url=primary.url, fence_replicas=1, store_wait=0) as project:
        project.write_app(APP)
        project.open_gate("pay")
        (run_id,), effects = enqueue_payments(project, 1)
        replica.freeze()
        worker = project.start_worker()
        failed, *_ = eventually(lambda: list(project.client.events(run_id, kind="failure_isolated")))
        assert (failed["outcome"], project.notes()) == ("requeued", [])
        eventually(lambda: "RUNNER_FENCE_REPLICAS asks for 1" in worker.log.read_text())

        replica.thaw()
        assert (project.wait(run_id).status, Counter(project.notes())) == ("completed", effects)


def test_full_redis_refuses_new_runs_and_lets_the_accepted_ones_end(project, redis):
    (runs, effects), fails = enqueue_payments(project, 20), project.client.enqueue("fails")
    redis.client.config_set("maxmemory", 1)
    with pytest.raises(StoreUnavailable, match="is full"):
        project.client.enqueue("fails")
    refused = project.run("enqueue", "fails")
    assert (refused.returncode, refused.stdout, "Raise its maxmemory" in refused.stderr) == (3, "", True)

    project.open_gate("pay")
    project.open_gate("fail")
    assert project.burst().stdout.startswith("20 completed, 1 dead")
    assert Counter(project.notes()) == effects + Counter(failing=2)
    assert {run["id"] for run in project.json("list")} == {*runs, fails}
    assert project.json("show", fails)[0]["reason"] == "retries_exhausted"
    assert [run.id for run in project.client.dead_letters()] == [fails]
    assert project.client.status().runs["completed"] == 20


def test_idle_worker_sends_at_most_ten_commands_a_second_for_each_process(project, redis):
    project.start_worker("--processes", "2", "--queue", "a", "--queue", "b")
    eventually(lambda: redis.client.pubsub_numsub("{runner}:bell")[0][1] == 2)
    with redis.client.monitor() as monitor:
        sent = (command["time"] for command in monitor.listen() if command["client_type"] != "lua")
        first = next(sent)
        count = next(count for count, at in enumerate(sent, 1) if at > first + 3)
    assert count <= 10 * 2 * 3
