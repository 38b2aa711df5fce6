"""Runner executes agent runs on Dramatiq and Redis. These names are its whole public API."""

import runner.clash  # noqa: F401  (first: it explains a clash that would break the imports below)
from persistence.errors import Conflict, InvalidInput, RunnerError, RunNotFound, StoreUnavailable
from persistence.records import Event, Failure, Run
from recovery.causes import classify
from recovery.errors import ApprovalDenied, ApprovalExpired, NotApplied, PolicyDenied
from recovery.retry import Retry
from recovery.rules import register_category
from runner.app import App
from runner.client import Client
from runner.context import current_run
from runner.isolate import Isolate
from runner.parallel import branches, fan_out
from runner.settings import Settings
from runner.steps import step
from runner.waiting import ask, sleep

__all__ = [
    "App",
    "ApprovalDenied",
    "ApprovalExpired",
    "Client",
    "Conflict",
    "Event",
    "Failure",
    "InvalidInput",
    "Isolate",
    "NotApplied",
    "PolicyDenied",
    "Retry",
    "Run",
    "RunNotFound",
    "RunnerError",
    "Settings",
    "StoreUnavailable",
    "ask",
    "branches",
    "classify",
    "current_run",
    "fan_out",
    "register_category",
    "sleep",
    "step",
]
