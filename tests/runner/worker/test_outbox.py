import threading

from runner.worker.outbox import Outbox


def test_a_deferred_call_comes_after_those_that_wait_and_before_their_mark():
    outbox, calls, gate = Outbox("test"), [], threading.Event()
    outbox.post(gate.wait)
    outbox.post(lambda: outbox.defer(lambda: calls.append(("deferred", reached.is_set()))))
    outbox.post(lambda: calls.append("waiting"))
    reached = outbox.mark()
    gate.set()
    assert reached.wait(30)
    assert calls == ["waiting", ("deferred", False)]


def test_from_another_thread_a_deferred_call_is_made_at_once():
    calls = []
    Outbox("test").defer(lambda: calls.append(threading.current_thread()))
    assert calls == [threading.current_thread()]
