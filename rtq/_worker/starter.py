"""Starting runners, and what to do when one does not start."""

from __future__ import annotations

import asyncio
import errno
import math
from collections.abc import Callable
from typing import Any, TypeVar

from rtq._core.errors import InvalidInput
from rtq._core.text import describe_exit
from rtq._declarations.manifest import Manifest
from rtq._runner.messages import LoadApp, Located, Proceed, StartFailed
from rtq._wording.logs import log
from rtq._worker.runner import Runner
from rtq._worker.settings import Settings

T = TypeVar("T")

_MAX_BOOTING = 16
_MAX_FAILED_BOOTS = 3
_SLOW_BOOT_SECONDS = 5.0
# A later runner is killed if it is not ready in 120 s, or in 20 times what the first one took.
_BOOT_LIMIT = 120, 20
_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 1.0, 8.0


class Starter:
    """`on_resumed` is called when a pause is over, and `on_broken` when no runner will start."""

    def __init__(
        self,
        settings: Settings,
        scratch: str | None,
        spawn: Callable[[int | None], Runner],
        on_resumed: Callable[[], object],
        on_broken: Callable[[InvalidInput], object],
    ) -> None:
        self.runners: set[Runner] = set()
        self.shutting_down = False
        self.hash_seed: int | None = None
        """For the runners that start from now on. None leaves it to `$PYTHONHASHSEED`."""
        self.build = ""
        """The build of the runner that was last to get ready."""
        self._settings = settings
        self._scratch = scratch
        self._spawn = spawn
        self._on_resumed = on_resumed
        self._on_broken = on_broken
        self._loop = asyncio.get_running_loop()
        self._location: asyncio.Future[Located] = self._loop.create_future()
        self._manifest: asyncio.Future[Manifest] = self._loop.create_future()
        self._booting: set[Runner] = set()
        self._boot_seconds = 0.0
        self._boot_limit = math.inf
        self._failed_boots = 0
        self._has_given_up = False
        self._problem = ""
        """Why runners do not start, while they are still being tried."""
        self._refused_at: int | None = None
        """How many runners there were when the system refused another."""
        self._pause: asyncio.TimerHandle | None = None

    @property
    def is_out_of_room(self) -> bool:
        return self._refused_at is not None and self._pause is not None

    async def locate(self, hash_seed: int | None) -> Located:
        """Start the first runner. It imports the app, and then waits until `inspect`."""
        self.hash_seed = hash_seed
        self._boot()
        return await self._wait_for(self._location)

    async def inspect(self, hash_seed: int | None) -> Manifest:
        """Learn what the app declares, from a runner that has this seed."""
        first = next(iter(self._booting), None)
        if first is None:
            pass  # It has died, which ends the worker.
        elif hash_seed == self.hash_seed:
            first.send(Proceed())
        else:
            log.debug("starting the first runner again, with the namespace's hash seed")
            self.hash_seed = hash_seed
            self._booting.remove(first)
            first.dismiss()
            await first.wait()  # Its import may have taken a lock or a port.
            self._boot()
        manifest = await self._wait_for(self._manifest)
        seconds, times = _BOOT_LIMIT
        self._boot_limit = max(seconds, times * self._boot_seconds)
        return manifest

    async def _wait_for(self, news: asyncio.Future[T]) -> T:
        began, patience = self._loop.time(), _SLOW_BOOT_SECONDS - self._boot_seconds
        if patience > 0 and not (await asyncio.wait([news], timeout=patience))[0]:
            log.warning(
                "still importing the app; does its module, or a lifespan, wait for something?"
            )
        result = await news
        self._boot_seconds += self._loop.time() - began
        return result

    def provide(self, wanted: int) -> None:
        """Start runners until this many are booting."""
        for _ in range(min(wanted, 1 if self._problem else _MAX_BOOTING) - len(self._booting)):
            if not (self._has_given_up or self._pause):
                self._boot()

    def on_located(self, location: Located) -> None:
        self._location.set_result(location)

    def on_ready(self, runner: Runner, manifest: dict[str, Any]) -> None:
        runner.ready = True
        runner.build = self.build = manifest["build"]
        self._booting.discard(runner)
        if self._problem:
            log.warning("runners start again")
        self._failed_boots, self._problem = 0, ""
        if not self._manifest.done():
            self._manifest.set_result(Manifest.from_plain(manifest))

    def on_failed(self, runner: Runner, failure: StartFailed) -> None:
        what = "a lifespan raised" if runner.in_lifespans else "the app did not import"
        log.debug(what, extra={"rtq_traceback": failure.traceback})
        self._booting.discard(runner)
        if runner.in_lifespans:  # What the lifespan needs, such as a database, may come back.
            runner.dismiss()
            may_recover = not self._settings.burst or self._failed_boots + 1 < _MAX_FAILED_BOOTS
        else:
            may_recover = self._settings.reload  # The next save may mend the app.
        if may_recover and self._manifest.done():
            self._try_later(failure.why)
        else:
            self._give_up(failure.why)

    def on_gone(self, runner: Runner, status: int) -> None:
        self.runners.remove(runner)
        if runner in self._booting:
            self._booting.remove(runner)
            self._failed_boots += 1
            hopeless = self._failed_boots >= _MAX_FAILED_BOOTS or not self._manifest.done()
            if hopeless and self.shutting_down:
                self._has_given_up = True
            elif hopeless:
                self._give_up(f"its process {describe_exit(status)}")

    def _boot(self) -> None:
        try:
            runner = self._spawn(self.hash_seed)
        except OSError as error:
            self._on_refused(error)
            return
        self.runners.add(runner)
        self._booting.add(runner)
        # Replacing a runner works even at the system's limit, so only growth shows a recovery.
        if self._refused_at is not None and len(self.runners) > self._refused_at:
            self._refused_at = None
            log.warning("processes can be started again")
        if self._boot_limit < math.inf:
            self._loop.call_later(self._boot_limit, self._kill_if_booting, runner)
        settings = self._settings
        runner.send(
            LoadApp(
                app=settings.app,
                url=settings.url,
                namespace=settings.namespace,
                build=settings.build,
                log_level=settings.log_level,
                log_format=settings.log_format,
                concurrency=settings.concurrency,
                max_memory=settings.max_memory,
                scratch=self._scratch,
                is_first=not self._manifest.done(),
                must_locate=not self._location.done(),
                has_shared_seed=self.hash_seed is not None,
                is_check=settings.is_check,
            )
        )

    def _kill_if_booting(self, runner: Runner) -> None:
        if runner in self._booting:
            log.error("a runner hangs on importing the app, or in a lifespan, so it is replaced")
            runner.kill()

    def _on_refused(self, error: OSError) -> None:
        if not self.runners:
            self._on_broken(InvalidInput(f"cannot start a process: {error}"))
            return
        if self._refused_at is None:
            self._refused_at = len(self.runners)
            log.error(
                "cannot start another process (%s), so tasks wait; lower --concurrency%s",
                error.strerror,
                ", or raise ulimit -n" if error.errno == errno.EMFILE else "",
            )
        self._pause_for(_PAUSE_SECONDS)

    def _try_later(self, why: str) -> None:
        """Claimed attempts wait meanwhile, and are charged no failure."""
        if why != self._problem:
            log.error("a new runner cannot start, so tasks wait: %s", why)
        self._problem = why
        if not self._pause:
            doubled = _PAUSE_SECONDS * 2 ** min(self._failed_boots, 9)
            self._pause_for(min(doubled, _MAX_PAUSE_SECONDS))
            self._failed_boots += 1

    def _give_up(self, why: str) -> None:
        self._has_given_up = True
        self._on_broken(InvalidInput(f"cannot load the app {self._settings.app}: {why}"))

    def _pause_for(self, seconds: float) -> None:
        self._pause = self._loop.call_later(seconds, self._resume)

    def _resume(self) -> None:
        self._pause = None
        if not self.shutting_down:
            self._on_resumed()
