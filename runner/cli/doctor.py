"""`runner doctor`."""

from contextlib import closing

from runner.cli import options
from runner.cli.output import Exit, print_json
from runner.client.connect import open_store
from runner.settings import Settings


def doctor(json: options.Json = False) -> Exit:
    """Check that Redis is set up to keep Runner's promises. Exits 1 if there is a warning."""
    from runner.client.doctor import examine

    settings = Settings()
    with closing(open_store(settings, create=False)) as opened:
        findings = examine(opened.namespace, durable_service=settings.durable_service)
    if json:
        print_json(findings)
    else:
        from runner.cli.screen import show, state, table

        show(f"Store: {opened.namespace.address}")
        table(("", "", ""), ((state(one.level), one.check, one.message) for one in findings), fold=True)
    return Exit.REFUSED if any(finding.level == "warning" for finding in findings) else Exit.DONE
