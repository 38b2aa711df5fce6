"""Runner installs three top-level packages, and an app may have a module with the name of one."""

from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

_SIBLINGS = ("recovery", "persistence")
_HOME = Path(__file__).resolve().parent.parent


def refuse_clash(folders: list[str] | None = None) -> None:
    """Raise ImportError if a stranger of such a name lies in `folders`, or with None would be imported for Runner's."""
    for name in _SIBLINGS:
        specs = [find_spec(name)] if folders is None else [PathFinder.find_spec(name, [one]) for one in folders]
        for spec in specs:
            if stranger := _stranger(name, spec):
                raise ImportError(
                    f"Your module {name!r} ({stranger}) clashes with Runner's own top-level package {name!r}. "
                    "Rename it, or move it into a package."
                )


def _stranger(name: str, spec: ModuleSpec | None) -> str | None:
    origin = spec.origin if spec else None
    return origin if origin and Path(origin).resolve() != _HOME / name / "__init__.py" else None


refuse_clash()
