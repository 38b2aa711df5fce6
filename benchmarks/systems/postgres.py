"""A PostgreSQL cluster of the benchmark's own, on a unix socket, with the default settings."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.rig import running, until


def find_postgres() -> Path:
    """The folder of its programs. Debian keeps them off PATH."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    if installed := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return installed[-1].parent
    raise SystemExit(
        "DBOS needs PostgreSQL, and there is no initdb on PATH. Install it, or leave DBOS out of --systems."
    )


@contextmanager
def fresh_postgres() -> Iterator[tuple[Path, str]]:
    """Yields a folder to work in, and the URL."""
    programs = find_postgres()
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory(prefix="bench") as name:
        folder = Path(name)
        if owner:
            shutil.chown(folder, **owner)
        create = [programs / "initdb", "--pgdata", "data", "--username", "bench", "--auth", "trust", "-E", "UTF8"]
        subprocess.run(create, cwd=folder, stdout=subprocess.DEVNULL, check=True, **owner)

        serve = [str(programs / "postgres"), "-D", "data", "-k", name, "-c", "listen_addresses="]
        ask = [programs / "pg_isready", "--quiet", "--host", name, "--username", "bench", "--dbname", "postgres"]
        with running(serve, folder, stderr=subprocess.DEVNULL, **owner) as server:
            try:
                until(lambda: subprocess.run(ask).returncode == 0, "PostgreSQL to start", seconds=60)
                yield folder, f"postgresql://bench@/postgres?host={name}"
            finally:
                server.send_signal(signal.SIGQUIT)  # SIGKILL would leave its backends and shared memory behind
                server.wait()
