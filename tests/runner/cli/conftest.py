import io
import json
from dataclasses import dataclass

import pytest

from runner import Retry, step
from runner.cli import run


@dataclass
class Done:
    code: int
    out: str
    err: str

    def objects(self):
        assert self.code == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    def ids(self):
        return [one["id"] for one in self.objects()]

    def refusal(self, code):
        """The message, which must be one or two plain lines with nothing on stdout."""
        assert (self.code, self.out) == (code, ""), self.err
        assert self.err.startswith("Error: ")
        assert len(self.err.splitlines()) <= 2
        return self.err


@pytest.fixture
def cli(server, namespace, rig, monkeypatch, capsys):
    """Carries out a command line in this process, on the rig's store."""
    monkeypatch.setenv("RUNNER_REDIS_URL", server.url)
    monkeypatch.setenv("RUNNER_NAMESPACE", namespace)

    def call(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        capsys.readouterr()
        return Done(run(list(arguments)), *capsys.readouterr())

    return call


@pytest.fixture
def dead(rig):
    """Makes a run that died of the given error."""

    def make(error=None, name="agent", input=None):
        def agent(text: str = ""):
            raise error or KeyError("lost")

        return rig.run(agent, input, name=name, retry=Retry(attempts=1)).id

    return make


@pytest.fixture
def payments():
    return []


@pytest.fixture
def in_doubt(rig, payments):
    """A run whose payment timed out the first time."""

    @step(effect="once", name="pay")
    def pay(cents: int) -> str:
        payments.append(cents)
        if len(payments) == 1:
            raise TimeoutError("no answer")
        return "paid again"

    return rig.run(lambda: pay(5)).id
