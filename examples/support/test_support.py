"""Unit tests of the support agent. They need no server: pip install ".[testing]" pytest; pytest examples/support"""

import pytest
from shop import Order
from support import app, look_up, refund, support

from runner.testing import Harness

TICKET = {"order": "E50", "message": "Please refund the sofa."}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def harness(paid):
    def pay(order, cents):
        paid.append(cents)
        return "rf_1"

    harness = Harness(app)
    harness.stub(look_up, Order("E50", 64900, "ok"))
    harness.stub(refund, pay)
    return harness


def test_small_refund_is_paid_at_once(harness):
    harness.stub(look_up, Order("E50", 1999, "ok"))
    assert harness.run(support, TICKET).result == "Refunded 19.99 as rf_1."


def test_large_refund_waits_for_approval(harness, paid):
    run = harness.run(support, TICKET)
    assert run.waiting[0].arguments == {"order": "E50", "cents": 64900}
    assert paid == []

    assert harness.approve(run).result == "Refunded 649.00 as rf_1."
    assert paid == [64900]


def test_customer_hears_why_a_refund_was_denied(harness, paid):
    run = harness.deny(harness.run(support, TICKET), note="the sofa was not returned")
    assert run.result == "Order E50 was not refunded: the sofa was not returned."
    assert paid == []


def test_refund_lapses_after_three_days(harness, paid):
    run = harness.advance(harness.run(support, TICKET), "3d")
    assert run.result == "Order E50 was not refunded: it was not approved."
    assert paid == []


def test_crash_just_after_paying_does_not_pay_again(harness, paid):
    harness.crash_at(refund)
    run = harness.approve(harness.run(support, TICKET))
    assert run.reason == "write_in_doubt"

    harness.client.resolve(run.id, applied="rf_1")
    assert harness.resume(run).status == "completed"
    assert paid == [64900]
