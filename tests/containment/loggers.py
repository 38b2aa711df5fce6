"""The loggers that every scenario is played with."""

import sys
import traceback
from functools import partialmethod


class Recording:
    def __init__(self):
        self.calls = []  # (severity, message, context)
        self.stacks = []  # for each call, the frames that led to it, innermost first

    def _called(self, severity, message, /, *, extra):
        self.calls.append((severity, message, dict(extra)))
        self.stacks.append([(frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe(1))])
        self._then()

    def _then(self):
        pass

    debug = partialmethod(_called, "debug")
    info = partialmethod(_called, "info")
    warning = partialmethod(_called, "warning")
    error = partialmethod(_called, "error")


class Throwing(Recording):
    def _then(self):
        raise OSError("the log's disk is full")


class Exiting(Recording):
    def _then(self):
        raise SystemExit(1)
