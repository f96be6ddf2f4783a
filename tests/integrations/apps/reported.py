"""Sentry, with a transport that writes to a file, and only when it is flushed."""

import logging
import os

import sentry_sdk
from sentry_sdk.integrations.atexit import AtexitIntegration
from sentry_sdk.integrations.logging import LoggingIntegration

from rtq.contrib.sentry import install
from tests.integrations.apps.observed import app, record


class Transport(sentry_sdk.Transport):
    def __init__(self):
        super().__init__()
        self.events = []

    def capture_envelope(self, envelope):
        self.events += filter(None, [envelope.get_event()])

    def flush(self, timeout, callback=None):
        events, self.events = self.events, []
        record("events", events)


sentry_sdk.init(
    dsn="",
    transport=Transport(),
    spotlight=False,
    traces_sample_rate=1,
    auto_enabling_integrations=False,
    disabled_integrations=[AtexitIntegration()],
    integrations=[LoggingIntegration(event_level=logging.ERROR)] * ("LOG_EVENTS" in os.environ),
)
sentry_sdk.set_tag("service", "shop")
install(app)
install(app)


@app.task
def log_in():
    sentry_sdk.set_user({"id": "7"})
    sentry_sdk.add_breadcrumb(message="logged in")


if __name__ == "__main__":
    with sentry_sdk.start_span(name="request") as span:
        app.handler("boom").using(max_failures=2, backoff=0).enqueue("hunter2")
        app.handler("crash").using(max_failures=1).enqueue()
        print(span.trace_id)
    sentry_sdk.continue_trace(
        {"sentry-trace": f"{'a' * 32}-{'b' * 16}-1", "baggage": f"sentry-padding={'!' * 8000}"}
    )
    app.handler("echo").enqueue()
