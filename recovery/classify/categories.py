"""What one exception means."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from recovery.classify.attributes import attribute
from recovery.classify.disguises import is_from_litellm
from recovery.classify.inference import inferred_category
from recovery.classify.libraries import is_known_carrier, known_category, wraps_anything
from recovery.classify.rules import registered_category
from recovery.errors import NotApplied

T = TypeVar("T")

TRANSIENT = frozenset(
    {
        "provider_unavailable",
        "provider_rate_limit",
        "provider_model_not_loaded",
        "connection",
        "timeout",
        "transaction_conflict",
        "unknown_agent",
    }
)
CARRIER_CATEGORIES = frozenset({"node_exception", "parallel_branches_branch_failed", "child_failed"})
_LITELLM_CATEGORIES = ("vendor_", "litellm_")  # such as vendor_rate_limit


def category_of(error: BaseException) -> str | None:
    """The category that the app gave, or else a known library's, or else one inferred from the error's shape.

    A vague wrapper gets None if an error beneath it has firmer evidence, so that the latter is the real cause.
    """
    if category := _given_category(error):
        return str.__str__(category)  # an enum member's value, not its name
    if category := _or_none(known_category, error):
        wrapped = all_beneath(error) if _or_none(wraps_anything, error) else ()
        return None if any(_decides(one, _given_category) for one in wrapped) else category
    category = None if _or_none(is_known_carrier, error) else _or_none(inferred_category, error)
    return None if category and any(_decides(one, _firm_category) for one in all_beneath(error)) else category


def is_carrier(error: BaseException, category: str | None) -> bool:
    if type(error) is RuntimeError and isinstance(error.__cause__, StopIteration):
        return True  # Python wraps a StopIteration that leaves a coroutine or a generator
    if category is None and _or_none(is_known_carrier, error):
        return True
    return category in CARRIER_CATEGORIES or isinstance(error, NotApplied | BaseExceptionGroup)


def beneath(error: BaseException) -> Sequence[BaseException]:
    """The error's explicit cause, or a group's members."""
    if isinstance(error, BaseExceptionGroup):
        return error.exceptions
    return () if error.__cause__ is None else (error.__cause__,)


def all_beneath(error: BaseException) -> Iterator[BaseException]:
    """Every error under `error`, once each."""
    seen, pending = {id(error)}, list(beneath(error))
    while pending:
        if id(link := pending.pop()) not in seen:
            seen.add(id(link))
            yield link
            pending += beneath(link)


def _given_category(error: BaseException) -> str | None:
    return own_category(error) or registered_category(error)


def _firm_category(error: BaseException) -> str | None:
    return _given_category(error) or _or_none(known_category, error)


def _decides(error: BaseException, read: Callable[[BaseException], str | None]) -> bool:
    category = read(error)
    return category is not None and not is_carrier(error, category)


def own_category(error: BaseException) -> str | None:
    own = attribute(error, "category")
    if isinstance(own, str) and own.startswith(_LITELLM_CATEGORIES) and is_from_litellm(error):
        # litellm sets this on each instance, to say whose limit was hit. It hides the category of a subclass.
        own = attribute(type(error), "category")
    return own if isinstance(own, str) else None


def _or_none(read: Callable[[BaseException], T], error: BaseException) -> T | None:
    with suppress(Exception):  # recovery must come to a decision, whatever the error holds
        return read(error)
    return None
