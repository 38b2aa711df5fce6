"""Holds the matrix to the source: no diagnostic without a row, and no way to a logger but the guard."""

import ast
import inspect
from pathlib import Path

import pytest

from persistence._diagnostics import Guard
from persistence.persister import RunPersister
from recovery.queued_failure import QueuedFailureRecovery
from runner.execution.executor import Executor
from tests.containment.loggers import Recording
from tests.containment.scenarios import SCENARIOS
from tests.containment.stage import staged

each_class = pytest.mark.parametrize("cls", [Executor, QueuedFailureRecovery, RunPersister])

OTHER_OUTLETS = {"logging", "warnings", "print", "stderr", "stdout", "print_exc", "print_exception"}
SEVERITIES = {"debug", "info", "warning", "error", "exception", "critical", "log"}


@pytest.fixture(scope="module")
def stacks(server):
    logger = Recording()
    for scenario in SCENARIOS.values():
        with staged(server, logger) as stage:
            scenario.play(stage)
    return logger.stacks


def source_of(cls):
    return Path(inspect.getfile(cls)).read_text(encoding="utf-8")


def calls_of(callee, tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func) == callee]


def ways_past_the_guard(source):
    """A logger may only be given to `Guard`, and the guard may only be called."""
    tree = ast.parse(source)
    guarded = [argument for call in calls_of("Guard", tree) for argument in call.args]
    called = [call.func for call in calls_of("self._log", tree)]

    def offends(node):
        match node:
            case ast.Name("logger"):
                return node not in guarded
            case ast.Attribute(attr="_log", ctx=ast.Load()):
                return node not in called
            case ast.Assign([ast.Attribute(attr=name)], value) if name == "_log" or calls_of("Guard", value):
                return ast.unparse(node) != "self._log = Guard(logger)"
            case ast.Call(ast.Attribute(attr=name)):
                return name in SEVERITIES
            case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name) | ast.ImportFrom(name):
                return name in OTHER_OUTLETS
        return False

    return [f"line {node.lineno}: {ast.unparse(node)}" for node in ast.walk(tree) if offends(node)]


@each_class
def test_every_diagnostic_is_reached_by_a_scenario(stacks, cls):
    reached = {line for _, (code, line), *_ in stacks if code.co_filename == inspect.getfile(cls)}
    sites = calls_of("self._log", ast.parse(source_of(cls)))
    missed = [ast.unparse(site) for site in sites if site.lineno not in reached]
    assert sites
    assert missed == [], "each needs a row in scenarios.py"


def test_every_method_of_the_persister_meets_a_failing_store_in_a_scenario(stacks):
    # Most share one call site, each with a message of its own.
    reached = {code for stack in stacks for code, _ in stack}
    methods = {name: method for name, method in vars(RunPersister).items() if not name.startswith("_")}
    missed = [name for name, method in methods.items() if method.__code__ not in reached]
    assert missed == [], "each needs a row in scenarios.py"


def test_only_the_guard_was_seen_to_call_the_logger(stacks):
    assert {code for (code, _), *_ in stacks} == {Guard.__call__.__code__}


@each_class
def test_the_source_has_no_way_past_the_guard(cls):
    assert ways_past_the_guard(source_of(cls)) == []


@pytest.mark.parametrize(
    "line",
    [
        "self._logger = logger",
        "self._log = print",
        "self._tell = Guard(logger)",
        "emit = self._log._logger",
        "self._app.sink.warning('lost')",
        "import logging",
        "from logging import getLogger",
        "sys.stderr.write('lost')",
    ],
)
def test_a_way_past_the_guard_is_found(line):
    assert ways_past_the_guard(line)
