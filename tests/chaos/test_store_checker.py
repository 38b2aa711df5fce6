"""Each check of the schedule and of the servers' data is shown to fail, on a story that is wrong in one way."""

from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from runner import Event
from tests.chaos.store_checker import PLAIN_TEXTS, REMAINS_CHECKS, Remains, Ticks, wrong_ticks


def tick(at, status="completed", late=0.1):
    scheduled_at, created_at = (datetime.fromtimestamp(seconds, UTC) for seconds in (at, at + late))
    return SimpleNamespace(id="run", status=status, scheduled_at=scheduled_at, created_at=created_at)


def paid(*ticks):
    return [SimpleNamespace(item=at) for at in ticks]


# An outage took the ticks between these.
TICKS = Ticks([tick(10), tick(14)], paid(10, 14), calm_since=13.5)
WRONG_TICKS = {
    "two runs": {"runs": [*TICKS.runs, tick(14)]},
    "two payments": {"deeds": paid(10, 14, 14)},
    "a lost run": {"runs": [tick(14)]},
    "no payment": {"deeds": paid(14)},
    "a stranded run": {"runs": [tick(10, "queued"), tick(14)]},
    "an early run": {"runs": [tick(10, late=-0.1), tick(14)]},
    "a schedule that stopped": {"calm_since": 15},
}

REMAINS = Remains([b"other", b"a1"], ["run:b2"], [Event(kind="run_erased", run="a1")], {"a1": "hush"}, True)
WRONG_REMAINS = {
    "data left of erased runs": {
        "a key": {"keys": ["journal:a1"]},
        "a tag": {"dumps": [b"other", b"tag:secret=hush"]},
        "an event": {"events": [Event(kind="step_reported_late", run="a1")]},
    },
    "data that is not encrypted": {text.decode(): {"dumps": [b"other", b"{%s:1}" % text]} for text in PLAIN_TEXTS},
    "data that needs the old key": {
        "a text": {"old_key_id": "0123abcd", "dumps": [b"other", b"\x01e0123abcdAAAA"]},
        "a text in JSON": {"old_key_id": "0123abcd", "dumps": [rb'{"rest":"\u0001e0123abcdAAAA"}']},
        "a run that does not open": {"rekey_problems": ["run b2: it needs the key 0123abcd"]},
    },
}


def failed_checks(remains):
    return [name for name, check in REMAINS_CHECKS.items() if any(check(remains))]


def test_sound_ticks_pass():
    assert not any(wrong_ticks(TICKS))


@pytest.mark.parametrize("how", WRONG_TICKS)
def test_wrong_ticks_fail(how):
    assert any(wrong_ticks(replace(TICKS, **WRONG_TICKS[how])))


def test_sound_remains_pass():
    assert failed_checks(REMAINS) == []
    assert failed_checks(replace(REMAINS, old_key_id="0123abcd", dumps=[b"\x01e4567abcdAAAA"])) == []
    assert failed_checks(replace(REMAINS, dumps=list(PLAIN_TEXTS), is_encrypted=False)) == []


@pytest.mark.parametrize(("check", "how"), [(check, how) for check in REMAINS_CHECKS for how in WRONG_REMAINS[check]])
def test_wrong_remains_fail_their_check_and_no_other(check, how):
    assert failed_checks(replace(REMAINS, **WRONG_REMAINS[check][how])) == [check]
