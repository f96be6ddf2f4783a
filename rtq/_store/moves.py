"""Moving a namespace to another Redis, so that at most one of its two copies is ever open.

A copy is closed by its stored format, which every script checks:

| After                    | The source | The target |
|--------------------------|------------|------------|
| the target is claimed    | open       | ARRIVING   |
| the source is closed     | LEAVING    | ARRIVING   |
| all keys are copied      | MOVED      | ARRIVING   |
| the target is opened     | MOVED      | open       |

Before the last row, a move can be run again, and then copies everything anew.

Keys are copied by ordinary commands, since DUMP's format differs between servers, and managed
services refuse MIGRATE and REPLICAOF.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rtq._connections import migration
from rtq._connections.link import Link
from rtq._connections.ops import Argument, Op, Script, chunks, pairs, text
from rtq._core.errors import Error, InvalidState, RedisFull
from rtq._core.text import plural
from rtq._store import requests, scans, server_info
from rtq._wording.phrases import command

_OPEN, _LEAVING, _MOVED, _ARRIVING = map(
    str, (migration.FORMAT, migration.LEAVING, migration.MOVED, migration.ARRIVING)
)
_KEYS_PER_CALL = 256
# Lua's `unpack` fails near 8,000 values. This is even, so that it splits no pair.
_VALUES_PER_WRITE = 1000
_PTTL_OF_LASTING_KEY = -1
_VERBS = {b"string": "SET", b"hash": "HSET", b"set": "SADD", b"zset": "ZADD", b"list": "LPUSH"}


class _Write(NamedTuple):
    command: str
    key: str
    args: Sequence[Argument] = ()


class _Copy:
    """The namespace on one server. lua/storage/moves.lua explains the stamp."""

    def __init__(self, link: Link, script: str) -> None:
        self.link, self._script = link, script
        self.name = f"the namespace {link.namespace} at {link.address}"
        reply = pairs(self.call(Script("read_move")))
        self.format, self._stamp = text(reply["format"]), text(reply["stamp"])
        self.move_id = self._stamp.partition(" ")[0]
        """The same in both copies, from the claim of the target until the target is opened."""
        self.workers, self.running = sorted(map(text, reply["workers"])), reply["running"]

    def call(self, request: Script) -> Any:
        def op() -> Op[Any]:
            return (yield request)

        return self.link.run(op())

    def key_names(self) -> list[str]:
        return sorted(self.link.run(scans.keys(self.link.prefix)))

    def process_id(self) -> str | None:
        return self.link.run(scans.server_of(f"{self.link.prefix}meta"))[1]

    def evictions(self) -> str | None:
        return self.link.run(server_info.read("stats")).get("evicted_keys")

    def eviction_policy(self) -> str:
        """Empty if the server hides INFO."""
        return self.link.run(server_info.read("memory")).get("maxmemory_policy", "")

    def advance(self, format: str, writes: Sequence[_Write] = ()) -> None:
        stamp = "" if format == _OPEN else f"{self.move_id} {requests.new_id()}"
        args: list[Argument] = [self.format, self._stamp, format, stamp]
        for each in writes:
            args += each.command, each.key, len(each.args), *each.args
        # A failover must not open a copy again, or close the only one that is open.
        request = Script(self._script, args, replicate=format != self.format)
        try:
            reply = self.call(request)
        except RedisFull:  # The usual advice is to purge, which a closed copy refuses.
            raise RedisFull(f"the server of {self.name} is full; raise its maxmemory") from None
        if reply != b"ok":
            raise InvalidState(
                f"{self.name} has changed during the move, as when a worker or another move "
                "starts; run the move again"
            )
        self.format, self._stamp = format, stamp


def move(origin: Link, destination: Link, on_progress: Callable[[int, int], object]) -> int:
    """Returns how many keys the namespace has. `on_progress` gets those copied, and all."""
    source, target = _Copy(origin, "move_out"), _Copy(destination, "move_in")
    _require_distinct(source, target)
    # A source that is MOVED may only fill its own target, and only if that was never opened.
    if (source.format, target.format, source.move_id) != (_MOVED, _ARRIVING, target.move_id):
        _require_movable(source)
    _require_lasting(target)
    _claim(target)
    source.move_id = target.move_id
    source.advance(_LEAVING if source.format == _OPEN else source.format)
    try:
        copied = _copy_keys(source, target, on_progress)
    except Error as error:
        or_cancel = ", or with --cancel" if source.format == _LEAVING else ""
        error.add_note(f"(the namespace stays closed: run the move again{or_cancel})")
        raise
    source.advance(_MOVED)
    target.advance(_OPEN)
    return copied


def cancel(origin: Link) -> bool:
    """Open the source of a move that has not finished copying. Returns whether it was closed."""
    source = _Copy(origin, "move_out")
    if source.format == _MOVED:
        raise InvalidState(
            f"{source.name} has already moved; if that move was interrupted, run it again, and "
            "to go back, move the namespace here again"
        )
    if source.format == _OPEN:
        return False
    if source.format != _LEAVING:
        raise InvalidState(f"{source.name} is not being moved away; check the URL")
    source.advance(_OPEN)
    return True


def _require_distinct(source: _Copy, target: _Copy) -> None:
    """Someone who is told only that the target is in use may empty it."""
    is_one_server = (process_id := source.process_id()) and process_id == target.process_id()
    if is_one_server and source.link.address.db == target.link.address.db:
        raise InvalidState(
            f"the source, {source.link.address}, and the target, {target.link.address}, are the "
            "same database; check both URLs"
        )


def _require_lasting(target: _Copy) -> None:
    """A target that evicted `meta` would be open, with a part of the data.

    Other policies spare `meta`, which never expires. `_copy_keys` notices what they evict.
    """
    if (policy := target.eviction_policy()).startswith("allkeys"):
        raise InvalidState(
            f"the server of {target.name} has the maxmemory-policy {policy}, which deletes tasks "
            "when memory is short; set it to noeviction"
        )


def _require_movable(source: _Copy) -> None:
    if not source.format:
        raise InvalidState(f"{source.name} is empty; check the URL and the namespace")
    if source.format == _MOVED:
        raise InvalidState(
            f"{source.name} has moved already. If `rtq status` works with the URL that it was "
            "moved to, that move has finished; otherwise run the move again with that URL"
        )
    if source.format not in (_OPEN, _LEAVING):
        _, why = source.link.run(migration.check())
        raise InvalidState(f"{source.name} cannot be moved: {why}")
    if source.workers:
        raise InvalidState(
            f"{source.name} has {plural(len(source.workers), 'live worker')}, such as "
            f"{source.workers[0]}; stop all workers first"
        )
    if source.running:
        raise InvalidState(
            f"{source.name} has {plural(source.running, 'attempt')} whose worker was lost; run "
            f"`{command('monitor')}` until `{command('status')}` shows no running task"
        )


def _claim(target: _Copy) -> None:
    """Close the target, and delete what an earlier move has left there."""
    keys = target.key_names()
    if keys and target.format not in (_MOVED, _ARRIVING):
        raise InvalidState(
            f"{target.name} is in use, with {plural(len(keys), 'key')}; a move needs an empty "
            "namespace, or one that an earlier move has left. Check the URL before you delete "
            "anything there: it may be the source under another name, or another live system"
        )
    if target.format != _ARRIVING:
        target.move_id = requests.new_id()
    target.advance(_ARRIVING, [_Write("UNLINK", "meta")])
    for chunk in chunks([key for key in target.key_names() if key != "meta"], _KEYS_PER_CALL):
        target.advance(_ARRIVING, [_Write("UNLINK", key) for key in chunk])


def _copy_keys(source: _Copy, target: _Copy, on_progress: Callable[[int, int], object]) -> int:
    process_id, evictions = source.process_id(), target.evictions()
    keys, done, position = source.key_names(), 0, b"0"
    while done < len(keys):
        request = Script("read_keys", [position, *keys[done : done + _KEYS_PER_CALL]])
        reply = pairs(source.call(request))
        # Copying `meta` overwrites the target's format and stamp, and the same call restores them.
        target.advance(_ARRIVING, [each for page in reply["pages"] for each in _writes(*page)])
        done, position = done + reply["done"], reply["position"]
        on_progress(done, len(keys))
    # A position in a large key means nothing to another process, which would skip part of the key.
    if source.process_id() != process_id:
        raise InvalidState(f"the server of {source.name} restarted or failed over during the move")
    if target.evictions() != evictions:
        raise InvalidState(
            f"the server of {target.name} evicted keys during the move; give it more memory, and "
            "set its maxmemory-policy to noeviction"
        )
    return len(keys)


def _writes(
    name: bytes,
    kind: bytes,
    page: list[Any],
    ms_left: int = _PTTL_OF_LASTING_KEY,
    deleted_last_id: bytes | None = None,
) -> Iterator[_Write]:
    """The commands that store a page of lua/entry_points/read_keys.lua."""
    key = text(name)
    if kind == b"stream":
        yield from (_Write("XADD", key, [id, *fields]) for id, fields in page)
    elif page:
        # Reversed, a sorted set's page has each score before its member, and a list's page is in
        # the order for LPUSH. A list's pages come from its end.
        values = page[::-1] if kind in (b"zset", b"list") else page
        yield from (_Write(_VERBS[kind], key, each) for each in chunks(values, _VALUES_PER_WRITE))
    if deleted_last_id:
        yield _Write("XADD", key, [deleted_last_id, "", ""])
        yield _Write("XDEL", key, [deleted_last_id])
    if ms_left != _PTTL_OF_LASTING_KEY:
        # For a key that has expired meanwhile this is negative, which deletes the key.
        yield _Write("PEXPIRE", key, [ms_left])
