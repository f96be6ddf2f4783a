"""Finding the one server that holds a namespace.

A namespace lives in a single hash slot. So Sentinel and Cluster differ from a plain server only in
how the primary is found, and WAIT, INFO and pub/sub always reach the node that has the data.
"""

from __future__ import annotations

import binascii
from contextlib import closing

from rtq._connections import faults
from rtq._connections.address import Address, Node
from rtq._connections.wire import Connection

_ASK_SECONDS = 1.0


class Primary:
    """The server that the URL names."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._node = address.hosts[0] if address.hosts else (address.path, 0)

    def known(self) -> Node | None:
        """Where the primary is, if that can be said without asking or waiting."""
        return self._node

    def find(self) -> Node:
        """Where the primary is. This may block."""
        return self._node

    def doubt(self) -> None:
        """Look for the primary again: a call has failed in a way that suggests it has moved."""

    def close(self) -> None:
        """Stop any threads that track the primary. They start again when it is next needed."""

    def connect(self, node: Node) -> Connection:
        address = self.address
        return Connection(
            address, node, address.login, address.timeout, address.db, address.client_name
        )


class ClusterPrimary(Primary):
    """The owner of the namespace's slot. When that changes, the old owner answers MOVED."""

    def __init__(self, address: Address, namespace: str) -> None:
        super().__init__(address)
        self._slot = binascii.crc_hqx(namespace.encode(), 0) % 16384
        self._owner: Node | None = None
        self._nodes = list(address.hosts)

    def known(self) -> Node | None:
        return self._owner

    def doubt(self) -> None:
        self._owner = None

    def find(self) -> Node:
        if owner := self._owner:
            return owner
        problem: Exception = ConnectionError("no node serves the namespace's slot")
        for node in self._nodes:
            try:
                owner, named = self._ask(node)
            except faults.CAUGHT as error:
                problem, owner, named = error, None, self._nodes
            # Next time this node is asked last, in case it is dead or its view is out of date.
            wanted = dict.fromkeys([*named, *self.address.hosts])
            in_order = dict.fromkeys([*self._nodes, *wanted])
            self._nodes = [n for n in in_order if n in wanted and n != node] + [node]
            if owner:
                self._owner = owner
                return owner
        raise problem

    def _ask(self, node: Node) -> tuple[Node | None, list[Node]]:
        """The slot's owner, and all the nodes that hold slots, as `node` sees them."""
        address = self.address
        with closing(Connection(address, node, address.login, _ASK_SECONDS)) as connection:
            ranges = faults.checked(*connection.ask([("CLUSTER", "SLOTS")], _ASK_SECONDS))
        owner, named = None, []
        for low, high, *holders in ranges:
            # A node that gives no host is to be reached at the host that was asked.
            nodes = [((host or b"").decode() or node[0], port) for host, port, *_ in holders]
            named += nodes
            if low <= self._slot <= high:
                owner = nodes[0]
        return owner, named or self._nodes
