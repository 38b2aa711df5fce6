"""The dashboard as an ASGI app: every view at its address, behind the guard."""

from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from persistence.errors import RunnerError
from persistence.model.payload import MAX_BYTES
from runner.client.client import Client
from runner.client.incomplete import on_incomplete
from runner.dashboard import cookies
from runner.dashboard.guard import Guard
from runner.dashboard.repeated_posts import RecentPosts
from runner.dashboard.views import dead_letters, inbox, limits, overview, pauses, run, runs, schedules, tenants
from runner.dashboard.visit import View, Visit

LONGEST_FORM_BYTES = 4 * MAX_BYTES  # room for the largest payload, percent-encoded

VIEWS = overview.VIEWS | dead_letters.VIEWS | runs.VIEWS | run.VIEWS | inbox.VIEWS
VIEWS |= tenants.VIEWS | limits.VIEWS | pauses.VIEWS | schedules.VIEWS


def create_app(client: Client, host: str = "127.0.0.1") -> ASGIApp:
    posts = RecentPosts()

    def route(address: str, view: View) -> Route:
        async def endpoint(request: Request) -> Response:
            if request.method != "POST":
                return await run_in_threadpool(_respond, view, Visit(client, request, request.query_params))
            visit = Visit(client, request, dict(parse_qsl((await request.body()).decode(errors="replace"))))
            return await run_in_threadpool(posts.once, request.url.path, visit.fields, lambda: _respond(view, visit))

        method, path = address.split()
        return Route(path, endpoint, methods=[method])

    def no_such_page(request: Request, error: Exception) -> Response:
        return Visit(client, request, {}).error(error)

    static = Mount("/static", StaticFiles(packages=[("runner.dashboard", "static")]))
    app = Starlette(
        routes=[*(route(address, view) for address, view in VIEWS.items()), static],
        exception_handlers={HTTPException: no_such_page},
        max_body_size=LONGEST_FORM_BYTES,
    )
    app.router.redirect_slashes = False  # behind a proxy, the redirect would have the wrong address
    return Guard(app, client.settings, host)


def _respond(view: View, visit: Visit) -> Response:
    try:
        with on_incomplete(visit.note_gap):
            response = view(visit)
    except RunnerError as error:
        response = visit.error(error)
    if visit.typed_name:
        cookies.remember_name(visit.request, response, visit.typed_name)
    return response
