from dataclasses import replace

import pytest

from recovery.decision import Facts, reason_to_dead_letter

PASSING = Facts("connection", transient=True, attempts_left=True)
LASTING = Facts(None, transient=False, attempts_left=True)
CRASH = Facts("worker_lost", transient=False, attempts_left=True, crashes=1)


@pytest.mark.parametrize(
    ("facts", "changes", "reason"),
    [
        (PASSING, {}, None),
        (PASSING, {"attempts_left": False}, "retries_exhausted"),
        (LASTING, {}, "not_retryable"),
        (LASTING, {"attempts_left": False}, "not_retryable"),
        # Doubt comes first, whatever the error.
        (PASSING, {"doubt": "without_probe"}, "write_in_doubt"),
        (LASTING, {"doubt": "without_probe"}, "write_in_doubt"),
        (CRASH, {"doubt": "without_probe"}, "write_in_doubt"),
        (PASSING, {"doubt": "with_probe"}, None),
        (LASTING, {"doubt": "with_probe"}, None),
        (CRASH, {"doubt": "with_probe"}, None),
        (PASSING, {"doubt": "with_probe", "attempts_left": False}, "write_in_doubt"),
        (CRASH, {"doubt": "with_probe", "crashes": 3, "alone": True}, "write_in_doubt"),
        (LASTING, {"doubt": "without_probe", "category": "policy_denied"}, "write_in_doubt"),
        # Crashes have a budget of their own.
        (CRASH, {}, None),
        (CRASH, {"attempts_left": False}, None),
        (CRASH, {"crashes": 2, "alone": True}, None),
        (CRASH, {"crashes": 3}, None),
        (CRASH, {"crashes": 3, "alone": True}, "crash_loop"),
        (CRASH, {"crashes": 4, "alone": True}, "crash_loop"),
        # No policy makes these transient.
        (PASSING, {"category": "replay_diverged"}, "replay_diverged"),
        (PASSING, {"category": "suspend_failed"}, "suspend_failed"),
        (PASSING, {"category": "policy_denied"}, "policy_denied"),
    ],
)
def test_the_decision_follows_the_table(facts, changes, reason):
    assert reason_to_dead_letter(replace(facts, **changes)) == reason
