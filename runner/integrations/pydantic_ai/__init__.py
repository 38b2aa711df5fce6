"""Makes a pydantic-ai agent durable: `Agent(..., capabilities=[RunnerDurability()])`."""

from runner.integrations.pydantic_ai._capability import RunnerDurability

__all__ = ["RunnerDurability"]
