"""Run agents in unit tests, through the real executor, with no server. Needs the `testing` extra."""

from runner.testing.harness import Harness
from runner.testing.replay_check import ReplayChanged

__all__ = ["Harness", "ReplayChanged"]
