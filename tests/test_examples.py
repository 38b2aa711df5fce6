import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"
SUPPORT, DIGEST = EXAMPLES / "support", EXAMPLES / "digest"


def test_the_support_example_ends_as_told_and_pays_no_order_twice(project, monkeypatch):
    monkeypatch.setenv("LEDGER", "refunds.db")

    def work():
        assert project.run("worker", SUPPORT / "support.py", "--burst").returncode == 0

    def refunds():
        with closing(sqlite3.connect("refunds.db")) as ledger:
            return sorted(ledger.execute('select "order", cents from refunds'))

    ids = project.run("enqueue", "support", "--from", SUPPORT / "tickets.jsonl").stdout.split()
    work()
    runs = {run.input.get("order"): run for run in map(project.client.get, ids)}
    completed = {order: run.attempt for order, run in runs.items() if run.status == "completed"}
    dead = {order: (run.reason, run.failure.type) for order, run in runs.items() if run.status == "dead"}
    assert completed == {"A17": 1, "A18": 1, "A19": 1, "B20": 3, "B21": 2}
    assert dead == {
        "C30": ("not_retryable", "BankRefused"),
        "C31": ("retries_exhausted", "ConnectionError"),
        "D40": ("write_in_doubt", "TimeoutError"),
        "Z99": ("not_retryable", "LookupError"),
        None: ("not_retryable", "InvalidInput"),
    }
    paid = [("A17", 1999), ("A18", 4500), ("B20", 12000), ("B21", 2500), ("D40", 8900)]
    assert refunds() == paid

    project.client.resolve(runs["D40"].id, applied="rf_9")
    (request,) = project.json("inbox")
    assert project.run("approve", request["run"], request["id"]).returncode == 0
    work()
    assert project.client.get(runs["D40"].id).result == "Refunded 89.00 as rf_9."
    assert project.client.get(runs["E50"].id).status == "completed"
    assert refunds() == [*paid, ("E50", 64900)]


def test_the_support_example_passes_its_own_tests():
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", SUPPORT]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_digest_example_completes_without_the_documents_that_fail(project):
    run_id = project.client.enqueue("digest", {"folder": str(DIGEST / "documents")})
    assert project.run("worker", DIGEST / "digest.py", "--burst").returncode == 0

    run = project.client.get(run_id)
    assert (run.attempt, run.degraded, run.result["skipped"]) == (1, 2, ["outage.txt", "scan.txt"])
    assert run.result["summaries"].keys() == {"hiring.txt", "pricing.txt", "release.txt"}
    causes = {event.caught_exception.category for event in project.client.events(run_id, kind="failure_isolated")}
    assert causes == {"provider_unavailable", "provider_invalid_request"}
