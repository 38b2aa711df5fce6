"""What `durable` was told about an agent, and what the agent takes over from the one that led to it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from agents import FunctionTool, UserError

_SAFEGUARDS = "approval", "key", "undo"


@dataclass(frozen=True)
class Options:
    name: str | None = None
    tools: Mapping[str, Any] = field(default_factory=dict)
    emit_text: bool = False
    unmatched: frozenset[str] = frozenset()  # the names in `tools` that the agent had no tool for when they were given
    guarded_before: frozenset[str] = frozenset()  # the tools that have a safeguard in an agent that led to this one

    def extended(
        self, name: str | None, tools: Mapping[str, Any], emit_text: bool | None, present: Iterable[object]
    ) -> "Options":
        """These options plus the arguments of one more call of `durable`, on an agent that has the tools `present`."""
        return replace(
            self,
            name=name or self.name,
            tools={**self.tools, **{tool: self._merged(tool, options) for tool, options in tools.items()}},
            emit_text=self.emit_text if emit_text is None else emit_text,
            unmatched=self.unmatched.union(tools) - tool_names(present),
        )

    def reached_from(self, earlier: "Options") -> "Options":
        """These options, for when an agent with the `earlier` options hands off to this agent or runs it."""
        guarded = {name for name, options in earlier.tools.items() if options and any(map(options.get, _SAFEGUARDS))}
        return replace(self, guarded_before=self.guarded_before | earlier.guarded_before | guarded)

    def _merged(self, tool: str, options: Any) -> Any:
        before = self.tools.get(tool)
        if before is not None and (before is False) != (options is False):
            raise UserError(f"Tool {tool} is declared both False and as a step, by two calls of durable(). Keep one.")
        return options if options is False else {**(before or {}), **options}


def tool_names(tools: Iterable[object]) -> set[str]:
    return {one.qualified_name for one in tools if isinstance(one, FunctionTool)}
