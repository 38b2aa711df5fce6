import os
import signal

import pytest

APP = """
def misbehave():
    {misbehaviour}

class Handler(logging.Handler):
    def emit(self, record):
        misbehave()

class Injected:
    def __getattr__(self, severity):
        return lambda message, extra: misbehave()

if {handler}:
    logging.basicConfig(level=logging.DEBUG, handlers=[Handler()])
    logging.getLogger("own").addHandler(Handler())
    logging.getLogger("own").propagate = False
app = App(logger=Injected() if {injected} else None)

@app.on("*")
def observer(event):
    misbehave()

@app.agent(retry=Retry(attempts=3, base=0))
def work(kind):
    logging.getLogger("own").error("x" * 100_000)
    if kind == "bug":
        raise ValueError("a bug")
    if kind == "down" or (kind == "flaky" and current_run().attempt == 1):
        raise ConnectionError("down")

everyone = threading.Barrier(4)

@app.agent
def needs_every_thread():
    everyone.wait(30)
"""

EXPECTED = {
    "fine": ("completed", None, 1),
    "flaky": ("completed", None, 2),
    "bug": ("dead", "not_retryable", 1),
    "down": ("dead", "retries_exhausted", 3),
}
MISBEHAVIOURS = {
    "works": "pass",
    "raises": "raise OSError('disk full')",
    "exits": "sys.exit(1)",
    "blocks": "threading.Event().wait()",
}


def assert_worker_is_unmoved(project, worker):
    runs = [(kind, project.client.enqueue("work", {"kind": kind})) for kind in [*EXPECTED] * 4]
    for kind, run_id in runs:
        run = project.wait(run_id)
        assert (run.status, run.reason, run.attempt) == EXPECTED[kind]
    together = project.client.enqueue_many("needs_every_thread", [{}] * 4)
    assert [project.wait(run_id).status for run_id in together] == ["completed"] * 4

    worker.send_signal(signal.SIGTERM)
    assert worker.wait(30) == 0


@pytest.mark.parametrize(
    ("misbehaviour", "injected"), [*((name, False) for name in MISBEHAVIOURS), ("exits", True), ("blocks", True)]
)
def test_handlers_loggers_and_observers_decide_nothing(project, misbehaviour, injected):
    project.write_app(APP.format(misbehaviour=MISBEHAVIOURS[misbehaviour], handler=True, injected=injected))
    assert_worker_is_unmoved(project, project.start_worker("--threads", "4"))


@pytest.mark.parametrize("closed", [False, True], ids=["blocked", "closed"])
def test_log_stream_decides_nothing(project, closed):
    project.write_app(APP.format(misbehaviour="pass", handler=False, injected=False))
    reader, writer = os.pipe()
    with os.fdopen(reader) as unread, os.fdopen(writer, "w") as stderr:
        if closed:
            unread.close()
        assert_worker_is_unmoved(project, project.start_worker("--threads", "4", stderr=stderr))


def test_observer_gets_the_stored_event_although_another_blocks(project):
    project.write_app("""
        import json
        app.on("failure_isolated")(lambda event: threading.Event().wait())

        @app.on("failure_isolated")
        async def page(event):
            note(json.dumps(event))

        @app.agent
        def broken():
            raise KeyError("order")
    """)
    run_id = project.client.enqueue("broken")
    project.burst()
    assert (
        project.notes()
        == project.run("events", "--run", run_id, "--kind", "failure_isolated", "--json").stdout.splitlines()
    )
    assert len(project.notes()) == 1
