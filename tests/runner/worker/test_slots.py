import queue
import threading
from types import SimpleNamespace

import pytest

from persistence.claims import Claimed
from runner.worker import slots as slots_module
from runner.worker.delivery import Deliverer
from runner.worker.slots import Slots


@pytest.fixture
def patient(monkeypatch):
    """Only free slots end a gathering."""
    monkeypatch.setattr(slots_module, "GATHER_SECONDS", 600)


def full_slots(count):
    slots = Slots(count)
    assert slots.take_free(timeout=0) == count
    slots.expect_runs()
    return slots


@pytest.mark.parametrize(("count", "filled", "awaited"), [(8, 8, 4), (8, 3, 3), (8, 1, 1), (1, 1, 1)])
def test_a_claim_waits_for_as_many_slots_as_the_last_one_filled_and_at_most_half(patient, count, filled, awaited):
    slots = full_slots(count)
    slots.give_back(awaited - 1)
    claimer = threading.Thread(target=slots.gather, args=[filled], daemon=True)
    claimer.start()
    claimer.join(0.05)
    assert claimer.is_alive()

    slots.give_back()
    claimer.join()

    assert slots.take_free(timeout=0) == awaited


def test_long_runs_keep_no_free_slot_from_being_claimed_for():
    slots = full_slots(8)
    slots.gather(8)
    freeing = threading.Timer(0.01, slots.give_back)
    freeing.start()

    assert slots.take_free(timeout=600) == 1


def test_a_backlog_is_claimed_in_batches_though_slots_come_free_one_by_one(patient):
    slots, batches = Slots(8), queue.SimpleQueue()
    backlog = SimpleNamespace(next=lambda room: Claimed([object()] * room, [], may_have_more=True))
    deliverer = Deliverer(backlog, slots, lambda claims: batches.put(len(claims)))
    deliverer.start()
    try:
        assert batches.get() == 8
        slots.give_back()
        with pytest.raises(queue.Empty):
            batches.get(timeout=0.05)
        slots.give_back(3)
        assert batches.get() == 4
    finally:
        slots.close()
        slots.give_back(8)
        deliverer.stop()
