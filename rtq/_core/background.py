"""Running a call that blocks, such as one to the blob store, on a thread of its own."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


class Pending(Future[T]):
    """A future that cannot be cancelled. Since it has a class of its own, a runner does not take
    it for a call in one of the app's pools."""

    def __init__(self) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()

    def settle(self, function: Callable[[], T]) -> None:
        try:
            self.set_result(function())
        except BaseException as error:
            self.set_exception(error)


def start(function: Callable[[], T]) -> Future[T]:
    """There is no pool, so there is nothing to shut down, or to repair after a fork."""
    pending = Pending[T]()
    threading.Thread(target=pending.settle, args=[function], name="rtq-values", daemon=True).start()
    return pending
