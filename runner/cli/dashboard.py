"""`runner dashboard`."""

from importlib.util import find_spec
from typing import Annotated

from typer import Option

from persistence.errors import InvalidInput


def dashboard(
    host: Annotated[str, Option(metavar="H", help="Any but loopback needs RUNNER_DASHBOARD_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="P", min=0, max=65_535, help="0 takes a free one.")] = 9190,
) -> None:
    """Serve the dashboard, for triage and approvals in a browser."""
    if missing := [name for name in ("starlette", "jinja2", "uvicorn") if not find_spec(name)]:
        raise InvalidInput(
            f"The dashboard needs {', '.join(missing)}.\n"
            "Install Runner with its [dashboard] extra. In a clone: pip install '.[dashboard]'"
        )
    from runner.cli.output import say
    from runner.dashboard.server import serve

    serve(host, port, announce=lambda url: say(f"The dashboard is at {url}"))
