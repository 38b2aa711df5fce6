"""The approvals and questions that wait for a person, and the forms that end them."""

import sys
from contextlib import suppress
from urllib.parse import parse_qsl

from starlette.responses import Response

from persistence.errors import InvalidInput, RunNotFound
from persistence.model.records import Request, RunSummary
from persistence.shards.shards import Shards
from runner.client.finding import WHOLE_ID, Found
from runner.client.inbox import Inbox
from runner.client.inbox_search import SHORTEST_ID, requests_of_run, requests_with
from runner.dashboard.answering.drafts import posted
from runner.dashboard.answering.reading import answer_in
from runner.dashboard.choice import Choice
from runner.dashboard.forms import refused_on
from runner.dashboard.paging import FORMS
from runner.dashboard.views.run import run
from runner.dashboard.visit import View, Visit

FILTERS = ("agent", "tenant", "tag", "queue", "key", "run", "text")


def inbox(visit: Visit) -> Response:
    choice, after = _view(visit)
    searched = visit.request.query_params.get("q", "").strip()
    found, total, offers, problem = Found[Request]([], None), None, list[Choice](), None
    try:
        if searched:
            choice, *offers = _meanings(visit, choice.minus("text").minus("run"), searched)
        found = _find(visit, choice, after)
        if searched and not found.items and found.next and (run_id := _run_starting_with(visit, searched)):
            choice, offers = Choice(choice.path).plus("run", run_id), [choice]
            found = _find(visit, choice, None)
        total = None if choice.get("run") else visit.client._inbox_total(choice.wanted())
    except InvalidInput as error:
        problem = error  # shown beside the filters, where it can be put right
    requests = _with_posted_request(visit, found.items)
    return visit.page(
        "inbox",
        choice=choice,
        after=after,
        requests=requests,
        next=found.next,
        total=total,
        offers=offers,
        problem=problem,
        runs=visit.client._read(lambda shards: _runs_of(shards, requests)),
    )


def _view(visit: Visit) -> tuple[Choice, str | None]:
    """The filters, and the cursor of the page. A form posts those of its own page, in the field `view`."""
    query = visit.request.query_params.multi_items()
    if visit.request.method == "POST":
        query = parse_qsl(visit.fields.get("view", ""))
    return Choice.of("/inbox", query, FILTERS), dict(query).get("after") or None


def _meanings(visit: Visit, choice: Choice, text: str) -> list[Choice]:
    """What a searched text may mean: whatever it names that has requests, and lastly words in a request."""
    hits = (hit for hit in visit.client._search(text) if not choice.contradicts(hit.kind, hit.name))
    named = [Choice(choice.path).plus("run", text.lower())] if len(text) == WHOLE_ID else []
    named += (choice.plus(hit.kind, hit.name) for hit in hits)
    return [*(one for one in named if _find(visit, one, None, 1).items), choice.plus("text", text)]


def _run_starting_with(visit: Visit, text: str) -> str | None:
    """For a run that lies beyond the part of the inbox that was searched."""
    with suppress(InvalidInput, RunNotFound):
        return visit.client._whole_id(text.lower()) if len(text) >= SHORTEST_ID else None
    return None


def _find(visit: Visit, choice: Choice, after: str | None, limit: int | None = None) -> Found[Request]:
    client, wanted, size = visit.client, choice.wanted(), limit or FORMS
    place = None if after is None else client._place_of_request(after)
    if run_id := choice.get("run"):
        return client._read_run(run_id, lambda queries: requests_of_run(queries, run_id, place, size))
    if text := choice.get("text"):
        return client._list(lambda shards: requests_with(shards, text, wanted, place, size), wanted.tenant)
    return client._requests(wanted, after, size)


def _with_posted_request(visit: Visit, requests: list[Request]) -> list[Request]:
    """Older requests may have come back and pushed the posted one off its page. Its draft must not go with it."""
    if visit.request.method != "POST" or any((one.run, one.id) == (visit["run"], visit["request"]) for one in requests):
        return requests
    of_run = visit.client._read_run(
        visit["run"], lambda queries: requests_of_run(queries, visit["run"], None, sys.maxsize)
    )
    return [*requests, *(one for one in of_run.items if one.id == visit["request"])]


def _runs_of(shards: Shards, requests: list[Request]) -> dict[str, RunSummary]:
    runs = {}
    for run_id in {request.run for request in requests}:
        with suppress(RunNotFound):  # erased a moment ago
            runs[run_id] = shards.of_run(run_id).queries.summary(run_id)
    return runs


def _page_of_request(visit: Visit) -> Response:
    return inbox(visit) if visit.fields.get("from") == "inbox" else run(visit)


@refused_on(_page_of_request)
def approve(visit: Visit) -> Response:
    visit.client.approve(visit["run"], visit["request"], **visit.audit)
    return _done(visit, "Approved.")


@refused_on(_page_of_request)
def deny(visit: Visit) -> Response:
    visit.client.deny(visit["run"], visit["request"], **visit.audit)
    return _done(visit, "Denied.")


@refused_on(_page_of_request)
def answer(visit: Visit) -> Response:
    schema = Inbox(visit.client._persister()).schema(visit["run"], visit["request"])
    if "form" not in visit.fields:  # a form with every control blank may be an answer, but an empty post is none
        raise InvalidInput("No answer was sent.")
    if "edit" in visit.fields:  # an item is added to a list or removed, and nothing is stored
        return _page_of_request(visit)
    value = answer_in(posted(visit.fields), schema)
    visit.client.answer(visit["run"], visit["request"], value, **visit.audit)
    return _done(visit, "Answered.")


def _done(visit: Visit, what: str) -> Response:
    if visit.fields.get("from") != "inbox":
        return visit.done(what, f"/runs/{visit['run']}")
    choice, after = _view(visit)
    return visit.done(what, choice.url(after=after))


VIEWS: dict[str, View] = {
    "GET /inbox": inbox,
    "POST /runs/{run}/requests/{request}/approve": approve,
    "POST /runs/{run}/requests/{request}/deny": deny,
    "POST /runs/{run}/requests/{request}/answer": answer,
}
