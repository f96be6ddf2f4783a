"""Before Django 6, `Backend` only says that it needs a newer Django."""

import django

from rtq._core.errors import Misconfigured


class Backend:
    def __init__(self, alias: str, params: dict[str, object]) -> None:
        raise Misconfigured(
            "rtq.contrib.django.Backend needs Django 6, on Python 3.12 or later, and this is "
            f"Django {django.get_version()}; upgrade, or declare handlers with @app.task"
        )
