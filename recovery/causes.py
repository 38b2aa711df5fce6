"""Finds the real cause of an error under whatever wrapped it."""

import traceback
from dataclasses import dataclass
from pathlib import Path

from persistence.records import Failure, Link
from recovery.categories import TRANSIENT, category_of, is_carrier
from recovery.masking import mask

MESSAGE_CHARACTERS = 2000
TRACEBACK_CHARACTERS = 16_000
STORED_LINKS = 32

_RUNNER_PACKAGE = f"{Path(__file__).parent.parent / 'runner'}/"


@dataclass(frozen=True, slots=True)
class Cause:
    """One exception of a chain, and what it means."""

    error: BaseException
    category: str | None
    carrier: bool

    def link(self) -> Link:
        message = mask(message_of(self.error), MESSAGE_CHARACTERS)
        return Link(type(self.error).__name__, self.category and self.category[:200], message, self.carrier)


def classify(exception: BaseException) -> Failure:
    """Name the real cause of an exception: its `category`, `message` and `type`, and the `chain` that carried it."""
    chain = walk(exception)
    return _failure(real_cause(chain), chain)


def describe(exception: BaseException) -> Failure:
    """Like `classify`, for storing: a very long chain keeps its two ends and the cause."""
    chain = walk(exception)
    cause, end = real_cause(chain), STORED_LINKS // 2
    return _failure(cause, [one for i, one in enumerate(chain) if i < end or i >= len(chain) - end or one is cause])


def walk(error: BaseException, above: frozenset[int] = frozenset()) -> list[Cause]:
    """The chain of explicit causes, outermost first."""
    chain: list[Cause] = []
    seen = set(above)
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        category = category_of(link)
        chain.append(Cause(link, category, is_carrier(link, category)))
        if not isinstance(link, BaseExceptionGroup):
            link = link.__cause__
        elif len(link.exceptions) == 1:
            link = link.exceptions[0]
        else:
            return chain + _walk_worst(link, frozenset(seen))
    return chain


def real_cause(chain: list[Cause]) -> Cause:
    carried = [cause for cause in chain if not cause.carrier]
    uncategorised = carried[0] if carried else Cause(chain[-1].error, None, carrier=True)
    return next((cause for cause in carried if cause.category), uncategorised)


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<the message cannot be printed>"


def format_traceback(error: BaseException) -> str:
    """The traceback without Runner's own frames, masked and bounded."""
    report = traceback.TracebackException.from_exception(error)
    pending = [report]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(_RUNNER_PACKAGE)]
        pending += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    return mask("".join(report.format()), TRACEBACK_CHARACTERS)


def _walk_worst(group: BaseExceptionGroup[BaseException], above: frozenset[int]) -> list[Cause]:
    # A retry would meet a lasting error again, so that member speaks for the group.
    first: list[Cause] = []
    for member in group.exceptions:
        chain = walk(member, above)
        if chain and real_cause(chain).category not in TRANSIENT:
            return chain
        first = first or chain
    return first


def _failure(cause: Cause, chain: list[Cause]) -> Failure:
    link = cause.link()
    return Failure(link.category, link.message, link.type, [one.link() for one in chain])
