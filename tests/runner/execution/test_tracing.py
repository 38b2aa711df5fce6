import asyncio
import contextvars
import json
import threading
from functools import cache

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from persistence.model.entries import Lease
from runner import App, AsyncClient, Settings, ask, current_run, fan_out, spawn, start_over, step
from runner.execution.tracing import flush_spans, queued_span
from runner.testing import Harness
from tests.rigs.by_hand import fail_first_attempt

SECRET = "4111-1111"


class Tracing:
    def __init__(self):
        self.provider, self._exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.provider.get_tracer("app").start_as_current_span

    def spans(self, prefix=""):
        flush_spans()
        found = [span for span in self._exporter.get_finished_spans() if span.name.startswith(prefix)]
        return sorted(found, key=lambda span: span.start_time)

    def tree(self):
        """Each span's name, with its parent's."""
        names = {span.context.span_id: span.name for span in self.spans()}
        return [(span.name, span.parent and names[span.parent.span_id]) for span in self.spans()]


@pytest.fixture
def tracing(monkeypatch):
    """A provider and span threads that last only for the test."""
    made = Tracing()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: made.provider)
    monkeypatch.setattr(queued_span, "PATIENCE_SECONDS", 60)
    monkeypatch.setattr(queued_span, "_start_queues", cache(queued_span._start_queues.__wrapped__))
    return made


@step(effect="read")
def look(card: str) -> str:
    return card


@step(effect="read")
async def flaky(card: str) -> str:
    if current_run().attempt == 1:
        raise ConnectionError(card)
    return card


def test_one_trace_goes_from_a_request_through_a_retry_to_a_child(rig, tracing):
    @step(effect="read", name="fetch")
    def fetch() -> None:
        with tracing.span("GET"):
            pass

    async def parent(card: str):
        look(card)
        await flaky(card)
        return (await spawn("child", {})).id

    rig.app.agent(name="child")(lambda: fan_out(lambda _: fetch(), [1]))
    reset = context.attach(baggage.set_baggage("card", SECRET))
    with tracing.span("request"):
        run_id = rig.enqueue(parent, {"card": SECRET})
    context.detach(reset)
    rig.finish(rig.finish(run_id).result)

    assert tracing.tree() == [
        ("request", None),
        ("attempt agent", "request"),
        ("step look", "attempt agent"),
        ("step flaky", "attempt agent"),
        ("attempt agent", "request"),
        ("step flaky", "attempt agent"),
        ("attempt child", "attempt agent"),
        ("step fetch", "attempt child"),
        ("GET", "step fetch"),
    ]
    failed = [(span.name, span.attributes["error.type"]) for span in tracing.spans() if not span.status.is_ok]
    assert failed == [("attempt agent", "ConnectionError"), ("step flaky", "ConnectionError")]
    assert SECRET not in "".join(span.to_json() for span in tracing.spans())


def test_a_run_that_came_with_no_trace_has_one_and_its_wait_is_no_error(rig, tracing):
    run = rig.run(lambda: ask("Go?"))
    rig.client.answer(run.id, run.waiting[0].id, "yes")
    rig.finish(run.id)
    assert tracing.tree() == [("attempt agent", None), ("attempt agent", "attempt agent")]
    outcomes = [(span.attributes["runner.outcome"], span.status.is_ok) for span in tracing.spans()]
    assert outcomes == [("waiting", True), ("completed", True)]


def test_each_generation_has_its_own_trace_which_links_to_the_one_before(rig, tracing):
    def agent(turn: int = 0):
        if turn < 2:
            start_over({"turn": turn + 1})
        fail_first_attempt()

    with tracing.span("request"):
        run_id = rig.enqueue(agent)
    rig.finish(run_id)
    request, first, second, third, retry = (span.context.trace_id for span in tracing.spans())
    assert (first, retry, len({first, second, third})) == (request, third, 3)
    links = [[link.context.trace_id for link in span.links] for span in tracing.spans("attempt")]
    assert links == [[], [first], [second], []]


def test_the_agent_can_add_to_its_span_and_the_harness_traces_no_replay_check(tracing):
    app = App()

    @app.agent
    def agent() -> None:
        trace.get_current_span().set_attribute("order", "A17")
        look("x")

    Harness(app).run(agent)
    assert tracing.tree() == [("attempt agent", None), ("step look", "attempt agent")]
    assert tracing.spans("attempt")[0].attributes["order"] == "A17"


def test_a_trace_that_is_not_sampled_stays_so(rig, tracing):
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 2, is_remote=True))):
        run_id = rig.enqueue(lambda: look("x"))
    assert (rig.finish(run_id).status, tracing.spans()) == ("completed", [])


def test_a_worker_that_does_not_trace_passes_the_trace_on_to_a_child(rig):
    state = trace.TraceState([("vendor", "x")])
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 2, True, trace.TraceFlags(1), state))):
        run_id = rig.enqueue(lambda: spawn("child", {}).id)
    claim = rig.store.claim(Lease(rig.finish(run_id).result, "token"), 60, "w")
    assert claim.trace == f"00-{1:032x}-{2:016x}-01 vendor=x"


def test_a_store_of_format_1_takes_the_run_and_drops_its_trace(rig, tracing, server):
    server.client.set(rig.store.keys.format, "1")
    with tracing.span("request"):
        run_id = rig.enqueue(lambda: None)
    assert server.client.hmget(rig.store.keys.run + run_id, "status", "trace") == ["queued", None]


@pytest.mark.parametrize("fault", ["raises", "blocks"])
@pytest.mark.parametrize("where", ["on_start", "on_end", "export"])
def test_a_processor_or_exporter_that_raises_or_blocks_changes_no_outcome(rig, tracing, monkeypatch, where, fault):
    monkeypatch.setattr(queued_span, "PATIENCE_SECONDS", 0.01)
    released = threading.Event()

    def misbehave(*_, **__):
        if fault == "raises":
            raise SystemExit
        released.wait()

    broken = InMemorySpanExporter() if where == "export" else SpanProcessor()
    setattr(broken, where, misbehave)
    tracing.provider.add_span_processor(SimpleSpanProcessor(broken) if where == "export" else broken)

    async def agent():
        await spawn("child", {})
        return look("a") + await flaky("b")

    run = rig.run(agent)
    released.set()
    assert (run.result, run.attempt) == ("ab", 2)


def test_the_event_loop_runs_while_a_spawn_waits_for_its_parents_span(rig, tracing):
    released, waited = threading.Event(), []
    blocking = SpanProcessor()
    blocking.on_start = lambda *_, **__: waited.append(released.wait(30))
    tracing.provider.add_span_processor(blocking)

    async def agent():
        asyncio.get_running_loop().call_later(0.05, released.set, context=contextvars.Context())
        await spawn("child", {})

    assert (rig.run(agent).status, waited[0]) == ("completed", True)


APP = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

class ToNotes(SpanExporter):
    def export(self, spans):
        for span in spans:
            note(span.to_json(indent=None))

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(BatchSpanProcessor(ToNotes()))

@step(effect="read")
def look() -> None: ...

@app.agent
def child() -> None: ...

@app.agent
def parent() -> None:
    look()
    ask("Go?")
    spawn(child)
"""


def test_a_trace_crosses_worker_processes_which_export_their_spans_before_they_exit(project, tracing):
    async def handle_request():
        async with AsyncClient(Settings(**project.settings)) as client:
            with tracing.span("request") as request:
                return await client.enqueue("parent", {}), request.get_span_context().trace_id

    project.write_app(APP)
    run_id, trace_id = asyncio.run(handle_request())
    project.burst("--processes", "1")
    project.client.answer(run_id, project.client.get(run_id).waiting[0].id, "yes")
    project.burst("--processes", "1")
    spans = [json.loads(line) for line in project.notes()]
    assert sorted(span["name"] for span in spans) == ["attempt child", "attempt parent", "attempt parent", "step look"]
    assert {int(span["context"]["trace_id"], 16) for span in spans} == {trace_id}
