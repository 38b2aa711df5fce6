"""A stand-in for a shop and its bank, with a SQLite ledger. Some orders misbehave, as real ones do."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

SCHEMA = """
create table if not exists refunds (id integer primary key, "order" text, cents integer, reference text);
create table if not exists calls (name text);
"""


@dataclass
class Order:
    id: str
    cents: int
    account: str


ORDERS = {
    order.id: order
    for order in [
        Order("A17", 1999, "ok"),
        Order("A18", 4500, "ok"),
        Order("A19", 799, "ok"),
        Order("B20", 12000, "ok"),  # the shop drops the first two requests for it
        Order("B21", 2500, "busy"),
        Order("C30", 3200, "closed"),
        Order("C31", 1500, "ok"),  # the shop's server for it is down for good
        Order("D40", 8900, "slow"),
        Order("E50", 64900, "ok"),
    ]
}


class BankRefused(Exception):
    """The bank answered, and did not pay."""


@contextmanager
def ledger() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(os.environ.get("LEDGER", "ledger.db"), timeout=30)) as db, db:
        db.executescript(SCHEMA)
        yield db


def get_order(order: str) -> Order:
    if order == "C31" or (order == "B20" and _count_call(order) <= 2):
        raise ConnectionError(f"the shop reset the connection while reading order {order}")
    if order not in ORDERS:
        raise LookupError(f"the shop has no order {order}")
    return ORDERS[order]


def pay(order: str, cents: int, reference: str) -> str:
    account = ORDERS[order].account
    if account == "closed":
        raise BankRefused(f"the account behind order {order} is closed")
    if account == "busy" and _count_call(order) == 1:
        raise ConnectionRefusedError("the bank is not taking connections")
    with ledger() as db:
        row = db.execute("insert into refunds values (null, ?, ?, ?)", (order, cents, reference))
    if account == "slow":
        raise TimeoutError("the bank did not answer within 30 s")  # and yet it has paid
    return f"rf_{row.lastrowid}"


def _count_call(name: str) -> int:
    with ledger() as db:
        db.execute("insert into calls values (?)", (name,))
        return int(db.execute("select count(*) from calls where name = ?", (name,)).fetchone()[0])
