"""Runner installs three top-level packages, and an app may have a module with the name of one."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

SIBLINGS = ("recovery", "persistence")


def refuse_conflict(folders: list[str] | None = None) -> None:
    """Raise ImportError if a module in `folders`, or with None on the import path, would hide one of `SIBLINGS`."""
    for name in SIBLINGS:
        specs = [find_spec(name)] if folders is None else [PathFinder.find_spec(name, [one]) for one in folders]
        for spec in specs:
            if stranger := _stranger(name, spec):
                raise ImportError(describe_conflict(name, stranger))


def describe_conflict(name: str, path: object) -> str:
    return (
        f"Your module {name!r} ({path}) clashes with Runner's own top-level package {name!r}. "
        "Rename it, or move it into a package."
    )


def _stranger(name: str, spec: ModuleSpec | None) -> str | None:
    if not (spec and spec.origin):
        return None
    # Another copy of Runner is no conflict: an installed one may be run from inside a checkout.
    package = Path(spec.origin).parent
    return None if package.name == name and (package.parent / "runner" / "py.typed").exists() else spec.origin


def _is_the_command() -> bool:
    program = Path(sys.argv[0]).name if sys.argv else ""
    return program == "runner" or (program == "-m" and sys.orig_argv[-len(sys.argv)] == "runner")


try:
    refuse_conflict()
except ImportError as conflict:
    if not _is_the_command():
        raise
    # The command line cannot be imported, so it cannot report this itself.
    print(f"Error: {conflict}", file=sys.stderr)
    sys.exit(2)
