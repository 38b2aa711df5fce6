import pytest

from runner import App, step
from runner.testing import Harness


@pytest.fixture
def app():
    return App()


@pytest.fixture
def harness(app, monkeypatch):
    monkeypatch.setattr("runner.execution.divergence.SIBLING_WAIT_SECONDS", 0.3)
    return Harness(app)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @step(effect="once", name="pay", approval=lambda cents: cents > 100, approval_timeout="1d")
    def pay(cents: int) -> str:
        paid.append(cents)
        return f"paid {cents}"

    return pay
