import json
from pathlib import Path

import pytest

from runner import Client, StoreUnavailable, ask


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], {}),
        (
            ['{"sum": "1=1", "big": 12345678901234567890, "none": []}'],
            {"sum": "1=1", "big": 12345678901234567890, "none": []},
        ),
        (["a=5", "b:=5", "c=x=y", "d="], {"a": "5", "b": 5, "c": "x=y", "d": ""}),
    ],
)
def test_input_is_a_json_object_or_fields(cli, rig, words, expected):
    done = cli("enqueue", "support", *words)
    assert done.code == 0
    assert rig.client.get(done.out.strip()).input == expected


@pytest.mark.parametrize(
    "data",
    [
        b'{"n": 1}\n{"n": 2}',
        b'\xef\xbb\xbf{"n": 1}\r\n\r\n  \r\n{"n": 2}\r\n',
        b'[{"n": 1}, {"n": 2}]',
        b'\xef\xbb\xbf\r\n[\r\n  {"n": 1},\r\n\r\n  {"n": 2}\r\n]\r\n',
        '{"n": 1}\r\n{"n": 2}\r\n'.encode("utf-16"),
        b'\xef\xbb\xbf{"n": 1}\n\xef\xbb\xbf{"n": 2}\n',
    ],
    ids=["lines", "windows lines", "array", "windows array", "utf-16", "joined windows files"],
)
def test_a_file_gives_one_id_a_line_in_its_order(cli, rig, data):
    Path("in").write_bytes(data)
    ids = cli("enqueue", "support", "--from", "in").out.splitlines()
    assert [rig.client.get(run_id).input for run_id in ids] == [{"n": 1}, {"n": 2}]


def test_a_line_separator_inside_a_string_does_not_end_the_line(cli):
    (run,) = cli("enqueue", "support", "--from", "-", "--json", stdin='{"text": "a\u2028b"}\n').objects()
    assert run["input"] == {"text": "a\u2028b"}


def test_an_empty_file_enqueues_nothing_and_says_so(cli):
    done = cli("enqueue", "support", "--from", "-", stdin="\n")
    assert (done.code, done.out) == (0, "")
    assert "nothing was enqueued" in done.err


def test_a_key_gives_the_same_id_and_refuses_another_input(cli):
    first = cli("enqueue", "support", "n=1", "--key", "k").out
    assert cli("enqueue", "support", "n=1", "--key", "k").out == first
    assert first.strip() in cli("enqueue", "support", "n=2", "--key", "k").refusal(1)


def test_delay_and_queue_are_stored_and_the_missing_worker_is_named(cli, rig):
    done = cli("enqueue", "support", "--delay", "5m", "--queue", "slow")
    run = rig.client.get(done.out.strip())
    assert (run.queue, (run.due_at - run.created_at).total_seconds()) == ("slow", 300)
    assert "runner worker APP --queue slow" in done.err
    assert "embedded" not in done.err


def test_the_embedded_store_is_announced_on_stderr(cli, monkeypatch):
    monkeypatch.delenv("RUNNER_REDIS_URL")
    done = cli("enqueue", "support")
    assert "embedded store" in done.err
    assert cli("list", "--json").ids() == done.out.split()


def test_stored_runs_are_not_reported_as_failed_when_only_the_advice_fails(cli, rig, monkeypatch):
    def status(_):
        raise StoreUnavailable("gone")

    monkeypatch.setattr(Client, "status", status)
    done = cli("enqueue", "support")
    assert (done.code, rig.client.get(done.out.strip()).status) == (0, "queued")


@pytest.fixture
def worked_while_waiting(rig, monkeypatch):
    @rig.app.agent
    def divide(by: int) -> float:
        return 6 / by

    monkeypatch.setattr(Client, "wait", lambda _, run_id: rig.finish(run_id))


@pytest.mark.usefixtures("worked_while_waiting")
def test_wait_reports_the_result(cli):
    done = cli("enqueue", "divide", "by:=2", "--wait", "--json")
    assert done.objects()[0]["result"] == 3
    assert "completed: 3" in done.err


@pytest.mark.usefixtures("worked_while_waiting")
def test_wait_exits_1_if_any_run_dies(cli):
    done = cli("enqueue", "divide", "--from", "-", "--wait", "--json", stdin='{"by": 0}\n{"by": 1}')
    assert done.code == 1
    assert [json.loads(line)["status"] for line in done.out.splitlines()] == ["dead", "completed"]
    assert "ZeroDivisionError" in done.err


@pytest.mark.usefixtures("worked_while_waiting")
def test_wait_exits_4_if_the_run_is_waiting(cli, rig):
    rig.app.agent(name="asks")(lambda: ask("Go on?"))
    done = cli("enqueue", "asks", "--wait")
    assert (done.code, rig.client.get(done.out.strip()).status) == (4, "waiting")
    assert f"runner show {done.out.strip()}" in done.err
