"""Making an app a part of a Django project."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import django
from django.apps import apps
from django.utils.module_loading import autodiscover_modules

from rtq._api.app import App
from rtq.contrib.django import _connections

HAS_TASKS = django.VERSION >= (6,)


def install(app: App) -> None:
    """Set Django up, unless that is done or under way.

    Workers then import the module `tasks` of each installed app, and treat database connections
    around an attempt as Django does around a request.
    """
    hooks = app._registry.hooks
    if _connections.around_plain not in hooks.middleware:
        # Outermost, since the app's own hooks may use the ORM too.
        hooks.middleware[:0] = _connections.around_plain, _connections.around_async
        hooks.lifespans.insert(0, partial(_discover_tasks, app))
    if not (apps.ready or apps.loading):
        django.setup()


def _discover_tasks(app: App) -> Iterator[None]:
    """Not at import: one of these modules may be what imports the app, and others import it."""
    autodiscover_modules("tasks")
    if HAS_TASKS:
        from rtq.contrib.django._backend import declare_tasks

        declare_tasks(app)
    yield
