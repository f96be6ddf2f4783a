"""Spans reach the exporter only if a runner flushes them."""

import json

from opentelemetry import baggage, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rtq.contrib.opentelemetry import install
from tests.integrations.apps.observed import app, echo, record


class Exporter(InMemorySpanExporter):
    def export(self, spans):
        result = super().export(spans)
        record("spans", [json.loads(span.to_json()) for span in self.get_finished_spans()])
        self.clear()
        return result


provider = TracerProvider(shutdown_on_exit=False)
provider.add_span_processor(BatchSpanProcessor(Exporter(), schedule_delay_millis=3_600_000))
trace.set_tracer_provider(provider)
install(app)
install(app)


@app.task
def whose():
    return baggage.get_baggage("user")


if __name__ == "__main__":
    from opentelemetry import context

    context.attach(baggage.set_baggage("user", "7"))
    with trace.get_tracer("web").start_as_current_span("request"):
        token = context.attach(baggage.set_baggage("padding", "/" * 8000))
        app.handler("agent").using(id="agent", backoff=0).enqueue()
        context.detach(token)
        app.enqueue_many([whose.using(id="whose").prepare(), echo.prepare("hunter2")])
    provider.force_flush()
