"""Gives a running run more tags."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from persistence.errors import InvalidInput
from persistence.model.entries import Change, Entry
from runner.execution.attempt import Attempt
from runner.execution.event_loop import on_event_loop
from runner.names import MOST_TAGS

_savers = ThreadPoolExecutor(2, "runner-tags")


class NewTags(dict[str, str]):
    """The tags that this attempt has set."""


def tags_of(attempt: Attempt) -> dict[str, str]:
    return {**attempt.claim.tags, **attempt.parts[NewTags]}


def check_room(attempt: Attempt, tags: Mapping[str, str]) -> None:
    if len(tags_of(attempt) | dict(tags)) > MOST_TAGS:
        raise InvalidInput(f"A run has at most {MOST_TAGS} tags. Give an earlier name a new value instead.")


def set_tags(attempt: Attempt, tags: Mapping[str, str]) -> None:
    """The tags take effect here at once, and in the store with the journal's next save."""
    attempt.parts[NewTags].update(tags)
    for name, value in tags.items():
        attempt.journal.add_unsaved(Change("tag", f"{name}=", Entry("", "", "tag", "", {}, "", (), 0, value=value)))


def save_soon(attempt: Attempt) -> None:
    """Store the tags now, so that the run can be found during a long step. If this save fails, the next has them."""
    save = partial(attempt.journal.save, partial(attempt.persister.record_read, attempt.lease))
    if on_event_loop():
        _savers.submit(save)
    else:
        save()
