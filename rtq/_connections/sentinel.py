"""Following the primary that a group of sentinels names.

After a planned failover, the old primary takes writes for ten seconds more, and then loses them.
No error tells a client so. Hence calls wait from the moment that a sentinel starts to promote a
replica until it names the new primary. Only that sentinel knows of the promotion until it is over,
so a thread watches each one, whether the URL lists it or another sentinel names it.
"""

from __future__ import annotations

import math
import threading
import time
from contextlib import closing, suppress
from typing import NamedTuple

from rtq._connections import faults
from rtq._connections.address import Address, Node
from rtq._connections.ops import pairs
from rtq._connections.primary import Primary
from rtq._connections.wire import Command, Connection
from rtq._core.errors import Misconfigured

_POLL_SECONDS = 1.0
_RETRY_SECONDS = 0.5
# With no news for this long, the process has been frozen, and may have missed an announcement.
_STALE_SECONDS = 2.0
# The first sentinel to answer may be out of date, so wait this long for the others.
_OTHERS_SECONDS = 0.25
# A promotion takes about a second. One that takes longer may never end, so calls go on.
_PROMOTION_SECONDS = 3.0
_PROMOTING = (b"select_slave", b"send_slaveof_noone", b"wait_promotion")


class _View(NamedTuple):
    """What one sentinel says. Views sort by how new they are."""

    epoch: int
    since: float
    node: Node
    promoting: bool


class _Watch:
    """The sentinels' views, kept up to date until `stopped`."""

    def __init__(self, address: Address) -> None:
        # Not an Event, whose lock a forked child could inherit while it is held.
        self.stopped = False
        self._address = address
        self._listed = set(address.hosts)
        self._wanted = set(address.hosts)
        self._followed: set[Node] = set()
        self._ids: dict[Node, bytes] = {}
        self._changed = threading.Condition()
        self._views: dict[Node, _View] = {}
        self._problems: dict[Node, Exception] = {}
        self._heard_at = self._woke_at = -math.inf
        self._yet_to_answer: set[Node] = set()
        # The primary's address, and the start and end of the time in which calls may use it.
        self._belief: tuple[Node | None, float, float] = (None, 0, 0)
        with self._changed:
            self._follow_wanted()

    def known(self) -> Node | None:
        node, start, end = self._belief
        return node if start <= time.monotonic() < end else None

    def wait(self) -> Node:
        deadline = time.monotonic() + _PROMOTION_SECONDS + _POLL_SECONDS
        with self._changed:
            while not self.known() and time.monotonic() < deadline:
                if not self._belief[0] and self._problems.keys() >= self._listed:
                    break
                self._changed.wait(0.05)
            if node := self._belief[0]:
                return node
            # Prefer the error of a sentinel that answered, which says more than "unreachable".
            problems = sorted(self._problems.values(), key=lambda each: isinstance(each, OSError))
            raise problems[0].with_traceback(None) if problems else TimeoutError()

    def forget_absent(self) -> None:
        """Drop the views of unreachable sentinels. If the group was set up anew, its epochs begin
        again, and an old view with a higher epoch would win for ever."""
        with self._changed:
            for sentinel in self._problems:
                self._views.pop(sentinel, None)

    def _follow_wanted(self) -> None:
        for sentinel in self._wanted - self._followed:
            threading.Thread(
                target=self._follow, args=(sentinel,), name="rtq-sentinel", daemon=True
            ).start()
            self._followed.add(sentinel)

    def _is_wanted(self, sentinel: Node) -> bool:
        return not self.stopped and sentinel in self._wanted

    def _follow(self, sentinel: Node) -> None:
        address = self._address
        while self._is_wanted(sentinel):
            was_answering = sentinel not in self._problems
            try:
                connection = Connection(address, sentinel, address.sentinel_login, _POLL_SECONDS)
                with closing(connection):
                    while self._is_wanted(sentinel):
                        self._look(connection)
            except faults.CAUGHT as error:
                with self._changed:
                    self._problems[sentinel] = self._explain(error)
                    self._decide(time.monotonic())
                time.sleep(0.05 if was_answering else _RETRY_SECONDS)
        with self._changed:
            self._followed.remove(sentinel)
            for known in (self._views, self._problems, self._ids):
                known.pop(sentinel, None)

    def _explain(self, error: Exception) -> Exception:
        if faults.is_login_refused(error):
            return Misconfigured(
                f"the sentinels at {self._address} refused the login; "
                "check the URL's sentinel_username and sentinel_password"
            )
        return error.with_traceback(None)

    def _look(self, connection: Connection) -> None:
        """Ask for the sentinel's view, then wait for it to announce anything.

        An announcement is only a reason to ask again, so one that is missed costs a second at most.
        """
        asked_at, service = time.monotonic(), self._address.path
        commands: list[Command] = [
            ("SENTINEL", "MASTER", service),
            ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service),
            ("SENTINEL", "MYID"),
            ("SENTINEL", "SENTINELS", service),
            ("PSUBSCRIBE", "*"),
        ]
        details, found, id, peers, subscribed = connection.ask(commands, _POLL_SECONDS)
        if not faults.checked(found):
            raise ConnectionError("the sentinels watch no service of that name")
        # An ACL may refuse any of the other commands.
        state = pairs(details) if isinstance(details, list) else {}
        view = _View(
            epoch=int(state.get("config-epoch", 0)),
            since=asked_at,
            node=(found[0].decode(), int(found[1])),
            promoting=state.get("failover-state") in _PROMOTING,
        )
        self._record(connection.node, view)
        if isinstance(id, bytes) and isinstance(peers, list):
            self._meet(connection.node, id, [pairs(peer) for peer in peers])
        connection.receive(_POLL_SECONDS)
        if isinstance(subscribed, list):
            reply = connection.ask([("PUNSUBSCRIBE",)], _POLL_SECONDS)[0]
            while faults.checked(reply)[0] != b"punsubscribe":
                reply = connection.receive(_POLL_SECONDS) or TimeoutError()

    def _meet(self, sentinel: Node, id: bytes, peers: list[dict[str, bytes]]) -> None:
        """Follow the live peers. Ids tell which of them the URL lists under another name."""
        group = {
            (peer["ip"].decode(), int(peer["port"])): peer["runid"]
            for peer in peers
            if b"s_down" not in peer["flags"]
        } | {sentinel: id}
        with self._changed:
            self._ids[sentinel] = id
            if self._listed <= self._ids.keys() | self._problems.keys():
                listed_ids = {self._ids.get(node) for node in self._listed}
                self._wanted = self._listed | {n for n in group if group[n] not in listed_ids}
                with suppress(RuntimeError):  # No thread can start now. The next look tries again.
                    self._follow_wanted()

    def _record(self, sentinel: Node, view: _View) -> None:
        with self._changed:
            before = self._views.get(sentinel)
            if not before or before._replace(since=view.since) != view:
                self._views[sentinel] = view
            self._problems.pop(sentinel, None)
            self._decide(view.since, answered=sentinel)

    def _decide(self, heard_at: float, answered: Node | None = None) -> None:
        if heard_at > self._heard_at + _STALE_SECONDS:
            self._woke_at, self._yet_to_answer = time.monotonic(), set(self._listed)
        self._heard_at = max(self._heard_at, heard_at)
        self._yet_to_answer -= {answered}
        node, start = self._belief[0], self._woke_at + _OTHERS_SECONDS * bool(self._yet_to_answer)
        if self._views:
            newest = max(self._views.values())
            node = newest.node
            for view in self._views.values():
                if view.promoting and view.epoch == newest.epoch:
                    start = max(start, view.since + _PROMOTION_SECONDS)
        self._belief = node, start, self._heard_at + _STALE_SECONDS
        self._changed.notify_all()


class SentinelPrimary(Primary):
    """Watches from its first use until it is closed or dropped."""

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._watch: _Watch | None = None
        self._lock = threading.Lock()

    def known(self) -> Node | None:
        return watch.known() if (watch := self._watch) else None

    def find(self) -> Node:
        with self._lock:
            watch = self._watch = self._watch or _Watch(self.address)
        return watch.wait()

    def doubt(self) -> None:
        if watch := self._watch:
            watch.forget_absent()

    def close(self) -> None:
        watch, self._watch = self._watch, None
        if watch:
            watch.stopped = True

    __del__ = close
