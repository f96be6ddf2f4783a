"""Calling the Lua: each `Script` becomes the plain commands that carry it out."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from rtq._connections import migration, scripts
from rtq._connections.ops import Argument, Op, RawCommand, Script, Sleep, text
from rtq._core.errors import (
    Damaged,
    Error,
    ErrorReply,
    Forbidden,
    Misconfigured,
    Unavailable,
    WritesRefused,
)
from rtq._wording.logs import log

# After the server refuses the function library, use scripts for this long, and then try again. The
# cause, such as reaching maxmemory, may be temporary.
_SCRIPTS_SECONDS = 60.0
# How long other calls wait for the one that uploads the code. It may never finish, for example if
# its event loop is blocked.
_UPLOAD_SECONDS = 1.0


def require_rights() -> Op[None]:
    """Check the ACL before the first write. Redis does not roll back, so a command that it refused
    half way through a script would leave the earlier writes in place."""
    if denied := (yield Script("check_rights", scripts.commands_used())):
        grants = " ".join(f"+{text(command).lower()}" for command in denied)
        raise Misconfigured(f"the ACL lacks rights; grant {grants}")


class WriteInCheck(Error):
    """The app's code has tried to write to Redis from inside `rtq check`."""


class _Upload:
    """One upload of code that the server lacks. The first call to notice sends it; others wait."""

    def __init__(self) -> None:
        self._callers = itertools.count()  # Atomic, with no lock for a forked child to inherit.
        self.is_over = False

    def is_for_this_call(self) -> Op[bool]:
        """Whether this call should upload the code. False if another call has just done so."""
        deadline = time.monotonic() + (_UPLOAD_SECONDS if next(self._callers) else 0)
        while not self.is_over and time.monotonic() < deadline:
            yield Sleep(0.005)
        return not self.is_over


class ScriptCaller:
    """Calls the Lua as Redis functions, or as scripts if the server refuses functions.

    It also loads missing code, and migrates a namespace that is in an older format.
    """

    refuses_writes: ClassVar[bool] = False
    """Set in `rtq check` and its runners. Loading the function library counts as a write.

    It is for the whole process, and not for a link, because a handler may make an `App` of its own.
    """

    def __init__(self, prefix: str) -> None:
        self._keys = (2, f"{prefix}meta", f"{prefix}absent")
        self._may_write = False
        self._read_suffix = ""
        """This is "_RO" once the ACL has refused a read that was sent by the usual commands."""
        self._uploads = defaultdict[str, _Upload](_Upload)
        self.scripts_until = 0.0
        """Until this time, on the monotonic clock, functions are not tried."""

    def call(self, request: Script) -> Op[Any]:
        if not self._may_write and scripts.writes(request.script):
            if self.refuses_writes:
                raise WriteInCheck(f"`rtq check` writes nothing, so it refuses to {request.script}")
            yield from require_rights()
            self._may_write = True
        while True:
            had_suffix = self._read_suffix
            try:
                return (yield from self._send(request, (*self._keys, *request.args)))
            except Forbidden:
                if had_suffix or scripts.writes(request.script):
                    self._read_suffix = ""
                    raise
                # A user who may only read needs FCALL_RO and the like, which other ACLs may lack.
                self._read_suffix, self.scripts_until = "_RO", 0
                continue
            except ErrorReply as error:
                code, _, details = error.said.partition(" ")
                if code == "RTQFORMAT":
                    raise migration.newer_format(int(details)) from None
                if code == "RTQDAMAGED":
                    _raise_or_log_damage(request, details.split())
                    continue
                if code != "RTQMIGRATE":
                    raise
            yield from migration.migrate_for(request.script)

    def _command(self, name: str, request: Script, *args: Argument) -> RawCommand:
        return RawCommand((name + self._suffix_of(request), *args), request.replicate)

    def _suffix_of(self, request: Script) -> str:
        return self._read_suffix and ("" if scripts.writes(request.script) else self._read_suffix)

    def _send(self, request: Script, args: tuple[Argument, ...]) -> Op[Any]:
        library, has_loaded = scripts.library(), False
        call = self._command("FCALL", request, f"{library.name}_{request.script}", *args)
        while time.monotonic() >= self.scripts_until:
            upload = self._uploads[library.name]
            try:
                return (yield call)
            except Forbidden:
                is_refused = True
            except ErrorReply as error:
                is_missing = error.said.startswith("Function not found")
                if not (is_missing or error.said.lower().startswith("unknown command")):
                    raise _located(error, library) from None
                is_refused = has_loaded or not is_missing or self.refuses_writes
            if not is_refused and (yield from upload.is_for_this_call()):
                with self._uploading(library, upload):
                    has_loaded = yield from _load(library)
                    is_refused = not has_loaded
            if is_refused:
                self.scripts_until = time.monotonic() + _SCRIPTS_SECONDS
        return (yield from self._call_script(request, args))

    def _call_script(self, request: Script, args: tuple[Argument, ...]) -> Op[Any]:
        script = scripts.script(request.script)
        try:
            while True:
                upload = self._uploads[script.name]
                try:
                    return (yield self._command("EVALSHA", request, script.name, *args))
                except ErrorReply as error:
                    if "No matching script" not in error.said:
                        raise
                if (yield from upload.is_for_this_call()):
                    with self._uploading(script, upload):
                        return (yield self._command("EVAL", request, script.source, *args))
        except ErrorReply as error:
            raise _located(error, script) from None

    @contextmanager
    def _uploading(self, bundle: scripts.Bundle, upload: _Upload) -> Iterator[None]:
        try:
            yield
        finally:
            self._uploads[bundle.name], upload.is_over = _Upload(), True


def _load(library: scripts.Bundle) -> Op[bool]:
    try:
        yield RawCommand(("FUNCTION", "LOAD", library.source))
    except Error as error:
        if isinstance(error, Unavailable) and not isinstance(error, WritesRefused):
            raise
        return "already exists" in str(error)
    return True


def _located(error: ErrorReply, bundle: scripts.Bundle) -> ErrorReply:
    return ErrorReply(bundle.locate(str(error)), error.said)


def _raise_or_log_damage(request: Script, keys: list[str]) -> None:
    """Handle keys that another program has overwritten.

    A script that writes has already moved them aside. If they belong to some other task than the
    call names, this only logs, and the call is repeated.
    """
    set_aside = scripts.writes(request.script)
    fate = "rtq has set that aside" if set_aside else "cancel or purge the task to set that aside"
    words = (
        f"something other than rtq has overwritten {', '.join(keys)} in the namespace; "
        f"{fate} for a week, under damaged:{keys[0]}"
    )
    if not set_aside or any(key.partition(":")[2] in request.args for key in keys):
        raise Damaged(words) from None
    log.error("%s", words)
