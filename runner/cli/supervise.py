"""The process that `runner worker` turns into."""

import json
import os
import sys
from typing import NoReturn

from runner.cli import exit_code_of

_OPTIONS = "_RUNNER_WORKER_OPTIONS"


def become_supervisor(**options: object) -> NoReturn:
    """Start afresh under the same process id, without the memory that parsing took: Typer loads pydantic."""
    shown = ["runner", *sys.argv[1:]]  # only for `ps` and `pkill -f`
    os.execve(
        sys.executable, [sys.executable, "-P", "-m", __name__, *shown], os.environ | {_OPTIONS: json.dumps(options)}
    )


if __name__ == "__main__":
    from runner.worker.daemon import serve

    sys.exit(exit_code_of(lambda: serve(**json.loads(os.environ.pop(_OPTIONS)))))
