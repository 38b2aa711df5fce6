"""The limits of tenants and services, and the forms that set and remove them."""

from starlette.responses import Response

from persistence.errors import Conflict, InvalidInput
from persistence.model.records import Limit
from persistence.shards import controls
from runner.client.controls import LimitKind
from runner.dashboard.forms import is_stale, number_in, pairs_in, refused_on, rows_of
from runner.dashboard.paging import cursor_of
from runner.dashboard.views.tenants import back_from_form
from runner.dashboard.visit import View, Visit
from runner.display import flow


def limits(visit: Visit) -> Response:
    parts = visit.client._list(
        lambda shards: {
            kind: controls.limited(shards, kind, cursor_of(visit, f"{kind}s_after")) for kind in ("service", "tenant")
        }
    )
    return visit.page("limits", limited=parts)


def edit(visit: Visit) -> Response:
    # A tenant's first limit replaces that of `*` as a whole, so its form starts from those terms.
    applying = _applying(visit)
    usage = rows_of(visit, "usage", applying.usage if applying else {})
    return visit.page("limit", kind=_kind(visit), limit=applying, seen=_revision(visit), usage=usage)


@refused_on(edit)
def set_limit(visit: Visit) -> Response:
    _refuse_if_changed(visit)
    kind, name = _kind(visit), visit.fields.get("name", "")
    visit.client.set_limit(
        kind,
        name,
        running=number_in(visit, "running"),
        rate=visit.fields.get("rate", "").strip() or None,
        usage=pairs_in(visit, "usage"),
        weight=number_in(visit, "weight"),
        **visit.audit,
    )
    return back_from_form(visit, f"Set the limit of the {kind} {name}.", "/limits")


def confirm_removal(visit: Visit) -> Response:
    return visit.page("remove_limit", kind=_kind(visit), terms=_own_terms(visit), seen=_revision(visit))


@refused_on(confirm_removal)
def remove(visit: Visit) -> Response:
    _refuse_if_changed(visit)
    kind, name = _kind(visit), visit.fields.get("name", "")
    if not visit.client.remove_limit(kind, name, **visit.audit):
        raise Conflict("The limit has been removed already.")
    return back_from_form(visit, f"Removed the limit of the {kind} {name}.", "/limits")


def _kind(visit: Visit) -> LimitKind:
    match visit.fields.get("kind", "tenant"):
        case "tenant":
            return "tenant"
        case "service":
            return "service"
        case other:
            raise InvalidInput(f"A limit is for a tenant or a service, not for {other!r:.60}.")


def _applying(visit: Visit) -> Limit | None:
    name = visit.fields.get("name")
    return visit.client._load(_kind(visit), name).limit if name else None


def _own_terms(visit: Visit) -> str:
    limit = _applying(visit)
    own = limit and limit.name == visit.fields["name"]
    return flow.terms(limit.running, limit.rate, limit.usage, limit.weight) if limit and own else ""


def _revision(visit: Visit) -> str:
    """The form's `seen`. It includes the name, since tenants may have equal terms and the name can be retyped."""
    return f"{visit.fields['name']}: {terms}" if (terms := _own_terms(visit)) else ""


def _refuse_if_changed(visit: Visit) -> None:
    """A form replaces the whole limit, so it must not undo what the operator has not seen."""
    if is_stale(visit, _revision(visit)):
        state = f"is now: {terms}" if (terms := _own_terms(visit)) else "has been removed"
        raise Conflict(f"The limit of {visit.fields.get('name', '')} {state}. To go ahead, send the form again.")


VIEWS: dict[str, View] = {
    "GET /limits": limits,
    "GET /limits/set": edit,
    "POST /limits/set": set_limit,
    "GET /limits/remove": confirm_removal,
    "POST /limits/remove": remove,
}
