"""Plays every scenario with every kind of logger. Only what the logger heard may differ."""

import re

import pytest

from persistence._diagnostics import losses
from runner.execution.signals import Failing, Stop
from tests.containment.loggers import Exiting, Recording, Throwing
from tests.containment.scenarios import SCENARIOS
from tests.containment.stage import RUN, staged
from tests.persistence.stages import traces


def observe(server, scenario, logger):
    """All that a caller, an operator and the outside world can tell of one play."""
    with staged(server, logger) as stage:
        try:
            outcome = scenario.play(stage)
        except (OSError, SystemExit) as escaped:
            outcome = escaped
        stage.mend()
        run = stage.record
        return {
            "outcome": describe(outcome, stage.errors),
            "result": getattr(outcome, "result", None),
            "stored": f"{run.status} {run.reason or ''}".strip(),
            "steps that ran": stage.calls,
            "attempts still open": len(stage.executor.attempts),
            "record": timeless(run.to_dict()),
            "events": timeless(stage.events(run)),
            "keys": traces(stage.store, RUN),
        }


def describe(outcome, errors):
    """An error is named only if it is the very object that was raised, with no logger's error chained to it."""

    def name(error):
        known = next((name for name, raised in errors.items() if raised is error), type(error).__name__)
        return f"{known} during {error.__context__!r}" if type(error.__context__) in (OSError, SystemExit) else known

    if isinstance(outcome, Failing):
        return f"{type(outcome).__name__} with {name(outcome.error)}"
    if isinstance(outcome, BaseException) and not isinstance(outcome, Stop):
        return f"raised {name(outcome)}"
    return "None" if outcome is None else type(outcome).__name__


def timeless(value):
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "<time>", repr(value))


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_diagnostic_is_logged_once_and_in_order(server, name):
    scenario, logger = SCENARIOS[name], Recording()
    seen = observe(server, scenario, logger)
    assert logger.calls == list(scenario.log)
    assert (seen["outcome"], seen["stored"]) == (scenario.outcome, scenario.stored)


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_throwing_exiting_or_missing_logger_changes_nothing(server, name, caplog, capsys):
    scenario = SCENARIOS[name]
    control = observe(server, scenario, Recording())
    for logger in Throwing(), Exiting(), None:
        before = losses["contained"]
        assert observe(server, scenario, logger) == control, f"with {type(logger).__name__}"
        assert losses["contained"] - before == (len(scenario.log) if logger else 0)
        assert logger is None or logger.calls == list(scenario.log)
    assert (caplog.records, *capsys.readouterr()) == ([], "", ""), "a fallback diagnostic was emitted"
