import signal

from tests.rigs.servers import eventually

APP = """
@step(effect="read")
def look_up(name):
    note(f"read {name}")
    if name == "slow":
        hold("read")
    return name

@step(effect="once")
def pay() -> str:
    note("paid")
    hold("pay")
    return "receipt"

@app.agent
def pays():
    return pay()

@app.agent
def reads():
    return [look_up("quick"), look_up("slow")]

@app.agent
def thinks_then_pays():
    note("thinking")
    hold(f"think-{current_run().attempt}")
    return [current_run().attempt, pay()]

@app.agent
def fans_out():
    return fan_out(look_up, ["a", "b", "slow", "c"], concurrency=1)

@app.agent
def thinks():
    note("thinking")
    hold(f"think-{current_run().attempt}")
    return current_run().attempt
"""


def start(project, agent, note):
    project.write_app(APP)
    run_id = project.client.enqueue(agent)
    worker = project.start_worker(lease=1)
    project.await_note(note)
    return run_id, worker


def test_kill_inside_a_once_step_pays_once_whatever_the_operator_does(project):
    run_id, worker = start(project, "pays", "paid")
    project.signal_all(worker, signal.SIGKILL)
    project.open_gate("pay")
    project.start_worker(lease=1)
    run = project.wait(run_id)
    assert (run.status, run.reason, run.failure.category) == ("dead", "write_in_doubt", "worker_lost")

    assert project.run("dlq", "redrive", run_id).returncode == 0
    run = project.wait(run_id)
    assert (run.reason, run.attempt) == ("write_in_doubt", 2)

    assert project.run("dlq", "resolve", run_id, "--applied", '"by hand"').returncode == 0
    assert (project.wait(run_id).result, project.notes()) == ("by hand", ["paid"])


def test_kill_inside_a_read_resumes_on_another_worker_after_the_finished_steps(project):
    run_id, worker = start(project, "reads", "read slow")
    project.signal_all(worker, signal.SIGKILL)
    project.open_gate("read")
    project.burst(lease=1)
    assert project.client.get(run_id).result == ["quick", "slow"]
    assert project.notes() == ["read quick", "read slow", "read slow"]


def take_over_from_frozen_worker(project, agent):
    """Returns while the second attempt is running and the first, woken, has come to its end."""
    run_id, frozen = start(project, agent, "thinking")
    project.signal_all(frozen, signal.SIGSTOP)
    project.start_worker(lease=30)
    project.await_note("thinking", times=2)
    project.open_gate("pay")
    project.open_gate("think-1")
    project.signal_all(frozen, signal.SIGCONT)
    eventually(lambda: "Attempt abandoned" in frozen.log.read_text())
    return run_id


def test_frozen_worker_starts_no_write_when_it_wakes(project):
    run_id = take_over_from_frozen_worker(project, "thinks_then_pays")
    assert "paid" not in project.notes()
    project.open_gate("think-2")
    assert (project.wait(run_id).result, project.notes().count("paid")) == ([2, "receipt"], 1)


def test_frozen_worker_settles_nothing_when_it_wakes(project):
    run_id = take_over_from_frozen_worker(project, "thinks")
    assert project.client.get(run_id).status == "running"
    project.open_gate("think-2")
    assert project.wait(run_id).result == 2


def test_heartbeat_keeps_a_run_for_many_leases(project, server, namespace):
    run_id, _ = start(project, "thinks", "thinking")

    def lapses_at():
        return server.client.zscore(f"{{{namespace}}}:leases", run_id)

    first = lapses_at()
    eventually(lambda: lapses_at() > first + 2e6)
    project.open_gate("think-1")
    assert project.wait(run_id).result == 1


def test_kill_inside_a_fan_out_repeats_only_the_unfinished_instances(project):
    run_id, worker = start(project, "fans_out", "read slow")
    project.signal_all(worker, signal.SIGKILL)
    project.open_gate("read")
    project.burst(lease=1)
    assert project.client.get(run_id).result == ["a", "b", "slow", "c"]
    assert project.notes() == ["read a", "read b", "read slow", "read slow", "read c"]
