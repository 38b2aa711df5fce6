"""The tenants that have work, and one tenant's backlog, limit and usage."""

from starlette.responses import Response

from persistence.queries.finding import Wanted
from persistence.shards import controls, listing
from runner.dashboard.paging import ROWS, Page
from runner.dashboard.visit import View, Visit
from runner.names import check_tenant

RUNS_LISTED = 10
RUNS_SUMMED = 20


def tenants(visit: Visit) -> Response:
    page = Page(visit, range(visit.status.active_tenants), ROWS)
    skip = (page.number - 1) * ROWS
    loads = visit.client._list(
        lambda shards: controls.loads(shards, "tenant", controls.tenant_names(shards, skip, ROWS))
    )
    return visit.page("tenants", page=page, loads=loads)


def tenant(visit: Visit) -> Response:
    if not visit.fields.get("name"):
        return tenants(visit)
    name = check_tenant(visit.fields["name"])
    ended = _latest_ended(visit, name)
    return visit.page(
        "tenant",
        load=visit.client._load("tenant", name),
        runs=visit.client.list(tenant=name, limit=RUNS_LISTED),
        kept=visit.client._list(lambda shards: listing.counts(shards, [Wanted(tenant=name)]), name)[0],
        used=visit.client._read(lambda shards: controls.flow_of(shards.of_name(name)).usage_of(ended)),
    )


def _latest_ended(visit: Visit, name: str) -> list[str]:
    """The runs whose usage is summed. Only ended ones, since a backlog's newest runs have used nothing yet."""
    runs = visit.client.list(tenant=name, status="completed", limit=RUNS_SUMMED)
    runs += visit.client.list(tenant=name, status="dead", limit=RUNS_SUMMED)
    runs.sort(key=lambda run: run.finished_at.timestamp() if run.finished_at else 0, reverse=True)
    return [run.id for run in runs[:RUNS_SUMMED]]


def back_from_form(visit: Visit, message: str, otherwise: str) -> Response:
    """Go back to the page that led to a form about a limit or a pause."""
    if visit.fields.get("from") == "tenant":
        return visit.done(message, "/tenants/one", name=visit.fields["name"])
    return visit.done(message, "/" if visit.fields.get("from") == "overview" else otherwise)


VIEWS: dict[str, View] = {
    "GET /tenants": tenants,
    "GET /tenants/one": tenant,
}
