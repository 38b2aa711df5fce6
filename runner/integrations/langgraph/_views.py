"""A *view* is the user's own model or tool, with some of its methods replaced.

LangChain picks its strategies by a model's class and reads a tool's fields, so a wrapper would change what is sent to
the provider. A view is of a subclass, and shares the state of the original.
"""

from collections.abc import Hashable
from functools import cache
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel

M = TypeVar("M", bound=BaseModel)

_STATE = "__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"


def view_of(original: M, behaviour: type, options: Hashable = None) -> M:
    """The methods of `behaviour` come first, and find `options` in `runner_options`."""
    return _as(_subclass(own_class(original), behaviour, options), original)


def original_of(view: M) -> M:
    """The same state, with the behaviour of the user's own class."""
    return _as(own_class(view), view)


def own_class(original: object) -> Any:
    """The object's class, or for a view the class of its original."""
    return vars(type(original)).get("runner_original", type(original))


@cache
def _subclass(cls: Any, behaviour: type, options: Hashable) -> Any:
    added = {"runner_original": cls, "runner_options": options}
    namespace = {"__module__": cls.__module__, "__annotations__": dict.fromkeys(added, ClassVar[Any]), **added}
    return type(cls)(cls.__name__, (behaviour, cls), namespace)


def _as(cls: type[M], original: M) -> M:
    view = object.__new__(cls)
    for name in _STATE:
        object.__setattr__(view, name, getattr(original, name))
    return view
