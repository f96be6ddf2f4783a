"""Django: set-up, database connections, enqueueing on commit, and a backend for `django.tasks`."""

from typing import TYPE_CHECKING

from rtq._core import extras

extras.require("django", "django")

from rtq.contrib.django._commit import enqueue_on_commit  # noqa: E402
from rtq.contrib.django._install import HAS_TASKS, install  # noqa: E402

if TYPE_CHECKING or HAS_TASKS:
    from rtq.contrib.django._backend import Backend
else:
    from rtq.contrib.django._no_backend import Backend

__all__ = ["Backend", "enqueue_on_commit", "install"]
