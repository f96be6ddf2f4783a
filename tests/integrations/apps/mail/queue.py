"""A project that uses `django.tasks`. This module does not import the tasks."""

import os

from django.conf import settings

import rtq
from rtq.contrib.django import install

app = rtq.App(defaults={"budget": 7, "max_failures": 3})
TASKS = {
    "default": {
        "BACKEND": "rtq.contrib.django.Backend",
        "QUEUES": ["default", "urgent"],
        "OPTIONS": {"app": "tests.integrations.apps.mail.queue.app", "backoff": 0},
    },
    "hasty": {
        "BACKEND": "rtq.contrib.django.Backend",
        "OPTIONS": {"app": f"{__name__}.app", "timeout": 0.2, "max_failures": 1},
    },
    "immediate": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
}
settings.configure(INSTALLED_APPS=[__package__], TASKS=TASKS)
install(app)


def note(*words):
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(" ".join(map(str, words)) + "\n")
