import sqlite3
from contextlib import closing
from pathlib import Path

SUPPORT = Path(__file__).parent.parent / "examples" / "support"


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
    work()
    assert project.client.get(runs["D40"].id).result == "Refunded 89.00 as rf_9."
    assert refunds() == paid
