"""`make mutants`: the tests must pass on a plain copy of the source, and fail an assertion on each mutated one."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.rigs.mutants import MUTANTS, StaleMutant, copy_source


@dataclass(frozen=True)
class Trial:
    exit_code: int
    failures: list[str]  # the message of each test that failed or could not start
    output: str

    @property
    def passed(self):
        return self.exit_code == pytest.ExitCode.OK

    @property
    def caught(self):
        """An import error, a crash or a timeout shows that the copy is broken, not that a test saw the fault."""
        asserted = all(message.startswith(("assert ", "AssertionError")) for message in self.failures)
        return self.exit_code == pytest.ExitCode.TESTS_FAILED and bool(self.failures) and asserted


def try_out(tests, mutant=None):
    with tempfile.TemporaryDirectory(prefix="mutant") as folder:
        copy = copy_source(Path(folder), mutant)
        report = copy / "report.xml"
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "--quiet", "--exitfirst", "--tb=short", f"--junit-xml={report}", *tests],
            cwd=copy,
            env={**os.environ, "PYTHONPATH": str(copy)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        parts = ElementTree.parse(report).iterfind(".//testcase/*") if report.exists() else []
        failures = [part.get("message") for part in parts if part.tag in ("failure", "error")]
    return Trial(done.returncode, failures, done.stdout)


def main():
    control = try_out([mutant.caught_by for mutant in MUTANTS.values()])
    if not control.passed:
        return f"{control.output}\nThe tests fail with no mutant, so their failing with one would prove nothing."
    print("passed      no mutant", flush=True)

    missed = 0
    for name, mutant in MUTANTS.items():
        try:
            trial = try_out([mutant.caught_by], mutant)
        except StaleMutant as stale:
            return f"Cannot {name}: {stale}"
        if trial.caught:
            print(f"caught      {name}: {trial.failures[0].splitlines()[0]:.110}", flush=True)
        else:
            missed += 1
            print(f"{'SURVIVED' if trial.passed else 'BROKE':12}{name}\n{trial.output}", flush=True)
    return f"{missed} of {len(MUTANTS)} mutants failed no assertion." if missed else 0


if __name__ == "__main__":
    sys.exit(main())
