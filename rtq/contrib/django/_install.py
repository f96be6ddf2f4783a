"""Making an app a part of a Django project."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

import django
from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE
from django.utils.module_loading import autodiscover_modules

from rtq._api.app import App
from rtq._api.client import Client
from rtq._core.importing import is_being_imported
from rtq.contrib.django import _connections

APP_NAME = "rtq.contrib.django"
HAS_TASKS = django.VERSION >= (6,)


def install(app: App) -> None:
    """Make the app's workers set Django up, import the module `tasks` of each installed app,
    treat database connections around an attempt as Django does around a request, and send the
    tasks that `enqueue_on_commit` has left in the database.

    Django is also set up now, unless it is the settings or their package that import this code.
    """
    hooks = app._registry.hooks
    if not is_installed(app._client):
        # These go first, since the app's own hooks may use the ORM too.
        hooks.middleware[:0] = _connections.around_plain, _connections.around_async
        hooks.lifespans.insert(0, _lifespan_for(app))
    if not _is_importing_settings():
        _set_up()


def is_installed(client: Client) -> bool:
    return _connections.around_plain in client.registry.hooks.middleware


def _is_importing_settings() -> bool:
    """True in `project/__init__.py`, for example. Setting Django up there would be too early: it
    may be loading the settings itself, and `wsgi.py` has not prepared the environment."""
    parts = os.environ.get(ENVIRONMENT_VARIABLE, "").split(".")
    return any(is_being_imported(".".join(parts[: at + 1])) for at in range(len(parts)))


def _set_up() -> None:
    if not (apps.ready or apps.loading):
        django.setup()


def _lifespan_for(app: App) -> Callable[[], Iterator[None]]:
    """Tasks are discovered in a lifespan. They import the app, so its import is too early."""

    def load_project() -> Iterator[None]:
        _set_up()
        autodiscover_modules("tasks")
        if HAS_TASKS:
            from rtq.contrib.django._backend import declare_tasks

            declare_tasks(app)
        if apps.is_installed(APP_NAME):
            from rtq.contrib.django._leftovers import UnsentRows

            chores = app._registry.hooks.chores
            if not any(isinstance(each, UnsentRows) for each in chores):
                chores.append(UnsentRows(app._client))
        yield

    load_project.__qualname__ = "that loads the Django project"  # Errors say "the lifespan NAME".
    return load_project
