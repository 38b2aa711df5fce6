"""What one exception means, taken alone."""

from contextlib import suppress

from recovery.errors import NotApplied

TRANSIENT = frozenset(
    {
        "provider_unavailable",
        "provider_rate_limit",
        "provider_model_not_loaded",
        "connection",
        "timeout",
        "unknown_agent",
    }
)
CARRIER_CATEGORIES = frozenset({"node_exception", "parallel_branches_branch_failed"})


def category_of(error: BaseException) -> str | None:
    if isinstance(category := attribute(error, "category"), str) and category:
        return str.__str__(category)  # an enum member's value, not its name
    if isinstance(error, TimeoutError):
        return "timeout"
    if isinstance(error, ConnectionError):
        return "connection"
    return None


def is_carrier(error: BaseException, category: str | None) -> bool:
    if type(error) is RuntimeError and isinstance(error.__cause__, StopIteration):
        return True  # Python's own wrapper for one that leaves a coroutine or a generator
    return category in CARRIER_CATEGORIES or isinstance(error, NotApplied | BaseExceptionGroup)


def retry_after_of(error: BaseException) -> float:
    """The seconds for which the error asks its caller to stay away."""
    seconds = attribute(error, "retry_after")
    return seconds if isinstance(seconds, int | float) and seconds > 0 else 0


def attribute(owner: object, name: str) -> object:
    """Like `getattr` with a default, for properties that raise."""
    with suppress(Exception):
        return getattr(owner, name)
    return None
