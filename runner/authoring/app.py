"""An app: the agents, hooks and observers that a worker serves."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal, TypeVar, Unpack, overload

from persistence._diagnostics import Logger
from persistence.model.records import Event
from persistence.schedules import Plan
from recovery.queued_failure import DEFAULT_RETRY
from recovery.retry import Retry
from runner.authoring.context import current_run
from runner.client.plans import check_plan
from runner.client.run_options import Options
from runner.durations import Duration, to_seconds
from runner.execution.agent import Agent, remember
from runner.execution.hooks import Hook
from runner.names import check_agent, check_budget
from runner.settings import Settings

F = TypeVar("F", bound=Callable[..., Any])
Observer = Callable[[Event], object]
O = TypeVar("O", bound=Observer)  # noqa: E741

OBSERVABLE = (
    "run_enqueued",
    "run_started",
    "run_completed",
    "run_released",
    "run_waiting",
    "run_started_over",
    "failure_isolated",
    "request_opened",
    "request_expired",
    "answer_rejected",
    "child_spawned",
    "message_sent",
    "message_rejected",
    "circuit_opened",
    "circuit_closed",
    "replay_warning",
    "schedule_skipped",
    "step_changed",
    "step_reconciled",
    "step_reported_late",
    "message_set_aside",
    "record_set_aside",
)


class App:
    """Creating one touches no server. `logger` replaces the `runner` logger, and can change no run's outcome.

    With `strict`, a replay that may differ from the first pass stops its run, where otherwise it would only warn.
    """

    def __init__(self, settings: Settings | None = None, logger: Logger | None = None, *, strict: bool = False) -> None:
        self._strict = strict
        self._settings = settings
        self._logger = logger
        self._agents: dict[str, Agent] = {}
        self._plans: dict[str, Plan] = {}
        self._observers: list[tuple[str, Observer]] = []
        self._lifespans: list[Hook] = []
        self._arounds: list[Hook] = []

    @cached_property
    def settings(self) -> Settings:
        return self._settings or Settings()

    @overload
    def agent(self, fn: F, /) -> F: ...

    @overload
    def agent(
        self,
        /,
        *,
        name: str | None = None,
        retry: Retry = DEFAULT_RETRY,
        timeout: Duration = 3600,
        budget: Mapping[str, int] | None = None,
    ) -> Callable[[F], F]: ...

    def agent(
        self,
        fn: F | None = None,
        /,
        *,
        name: str | None = None,
        retry: Retry = DEFAULT_RETRY,
        timeout: Duration = 3600,
        budget: Mapping[str, int] | None = None,
    ) -> F | Callable[[F], F]:
        """Register a function as an agent, and return it unchanged. `timeout` is for one attempt.

        `budget` caps each run's usage, for the names that the run's own budget lacks.
        """

        def register(fn: F) -> F:
            if not callable(fn):
                raise TypeError(f"@app.agent takes its options by name: write name={fn!r}.")
            if not (name or hasattr(fn, "__name__")):
                raise TypeError(f"A {type(fn).__name__} has no name for its runs to know it by. Give the agent name=.")
            seconds, caps = to_seconds(timeout, "The timeout"), check_budget(budget)
            agent = Agent(fn, check_agent(name or fn.__name__), retry, seconds, self._strict, caps, self._arounds)
            if not isinstance(retry, Retry):
                raise TypeError(f"Agent {agent.name}: retry= takes a Retry, such as Retry(attempts=3).")
            if self._agents.setdefault(agent.name, agent) is not agent:
                raise ValueError(f"The app already has an agent named {agent.name!r}. Give one of them name=.")
            remember(agent)
            return fn

        return register if fn is None else register(fn)

    def schedule(
        self,
        name: str,
        agent: str | Callable[..., Any],
        input: Mapping[str, Any] = {},
        *,
        cron: str,
        timezone: str = "UTC",
        overlap: Literal["skip", "allow"] = "skip",
        queue: str = "default",
        **options: Unpack[Options],
    ) -> None:
        """Declare a schedule, which each worker stores when it starts. `agent` is a name, or an agent of this app."""
        if name in self._plans:
            raise ValueError(f"The app already has a schedule named {name!r}.")
        agent_name = agent if isinstance(agent, str) else self._name_of(agent)
        self._plans[name] = check_plan(name, agent_name, input, cron, timezone, overlap, queue, options)

    def _name_of(self, agent: str | Callable[..., Any]) -> str:
        for name, known in self._agents.items():
            if agent in (name, known.fn):
                return name
        raise ValueError(f"The app has no agent {agent!r}. It has: {', '.join(self._agents)}.")

    def lifespan(self, fn: F, /) -> F:
        """Register a context manager around each worker process, and return `fn` unchanged.

        `fn` takes no argument, and yields once or returns a context manager. Either may be plain or async.
        """
        self._lifespans.append(Hook(fn).checked("@app.lifespan", "no argument"))
        return fn

    def around(self, fn: F, /) -> F:
        """Like `lifespan`, around each attempt. `fn` is given `current_run()`, and the first registered is outermost.

        It sees the attempt's failure and cannot suppress it. A wait is no failure. If it raises, the attempt fails.
        """
        self._arounds.append(Hook(fn, (current_run,)).checked("@app.around", "one argument, the run"))
        return fn

    def on(self, kind: str) -> Callable[[O], O]:
        """Call a function with each event of this kind that the worker stores, or with all of them for "*"."""
        if kind != "*" and kind not in OBSERVABLE:
            raise ValueError(f"A worker stores no event of the kind {kind!r}. It stores: {', '.join(OBSERVABLE)}.")

        def register(observer: O) -> O:
            self._observers.append((kind, observer))
            return observer

        return register
