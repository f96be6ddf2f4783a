"""Replicated servers. `start` is the `servers` fixture."""

from contextlib import suppress

import redis

from tests.support.proxy import Proxy
from tests.support.servers import free_port
from tests.support.waiting import until


def replica_of(start, primary):
    replica = start(f"replicaof 127.0.0.1 {primary.port}")
    await_replication(primary)
    return replica


def await_replication(primary, replicas=1):
    def confirmed():
        pipe = primary.client.pipeline(transaction=False)
        return pipe.publish("ping", "").execute_command("WAIT", replicas, 100).execute()[1]

    until(lambda: confirmed() >= replicas)


def _is_primary(server):
    with suppress(redis.ConnectionError):  # A sentinel cuts off the clients of what it promotes.
        return server.client.info("replication")["role"] == "master"


class LaggingPair:
    """A primary and a replica behind one address, as a managed service has them."""

    def __init__(self, start):
        self._start = start
        self.primary = start()
        self.front = Proxy(self.primary)
        self._replication = Proxy(self.primary)
        self.url = self.front.url
        self.replica = None

    def add_replica(self):
        self.replica = self._start(f"replicaof 127.0.0.1 {self._replication.port}")
        await_replication(self.primary)

    def lag(self):
        """The replica has all that was written so far, and gets nothing more."""
        await_replication(self.primary)
        self._replication.swallow()

    def fail_over(self):
        self.primary.kill()
        self.primary, self.replica = self.replica, None
        self.primary.client.replicaof("NO", "ONE")
        for proxy in (self.front, self._replication):
            proxy.point_at(self.primary)

    def close(self):
        self.front.close()
        self._replication.close()


class Sentinels:
    def __init__(self, start, sentinels=1, replicas=1, down_after_ms=1500):
        self.primary = start()
        self.replicas = [start(f"replicaof 127.0.0.1 {self.primary.port}") for _ in range(replicas)]
        await_replication(self.primary, replicas)
        lines = [
            f"sentinel monitor queue 127.0.0.1 {self.primary.port} 1",
            f"sentinel down-after-milliseconds queue {down_after_ms}",
            "sentinel failover-timeout queue 5000",
        ]
        self.sentinels = [start(*lines, sentinel=True) for _ in range(sentinels)]
        # The first address is dead, as one of a list may well be, and only one sentinel is listed.
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{self.sentinels[0].port}"
        self.url = f"redis+sentinel://{hosts}/queue"
        until(lambda: all(map(self._knows_the_others, self.sentinels)))

    def _knows_the_others(self, sentinel):
        links = [r.get("master-link-status") for r in sentinel.client.sentinel_slaves("queue")]
        peers = sentinel.client.execute_command("SENTINEL", "SENTINELS", "queue")
        return links == ["ok"] * len(self.replicas) and len(peers) == len(self.sentinels) - 1

    def hand_over(self):
        """Have the last sentinel make a planned failover, and return the new primary."""
        self.sentinels[-1].client.execute_command("SENTINEL", "FAILOVER", "queue")
        return until(lambda: next(filter(_is_primary, self.replicas), None))

    def owner(self, namespace):
        return self.primary


class Cluster:
    """Three primaries. With `replicate`, the one that owns that namespace has a replica."""

    def __init__(self, start, replicate=None):
        self.nodes = [self._node(start) for _ in range(4 if replicate else 3)]
        for i, (low, high) in enumerate([(0, 5460), (5461, 10922), (10923, 16383)]):
            self.tell(self.nodes[i], "ADDSLOTSRANGE", low, high)
            self.tell(self.nodes[i], "SET-CONFIG-EPOCH", i + 1)
        for node in self.nodes:
            for other in self.nodes:
                self.tell(node, "MEET", "127.0.0.1", other.port, other.bus_port)
        until(self._agreed)
        if replicate:
            owner = self.owner(replicate)
            self.tell(self.nodes[3], "REPLICATE", self.id(owner))
            await_replication(owner)
            until(lambda: all(b"slave" in self.tell(node, "NODES") for node in self.nodes))
        self.url = "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in self.nodes)

    @staticmethod
    def _node(start):
        bus_port = free_port()
        node = start("cluster-enabled yes", f"cluster-port {bus_port}", "cluster-node-timeout 2000")
        node.bus_port = bus_port
        return node

    def _agreed(self):
        views = [self.tell(node, "NODES") for node in self.nodes]
        return all(
            view.count(b" connected") == len(self.nodes) and b"handshake" not in view
            for view in views
        ) and all(b"cluster_state:ok" in self.tell(node, "INFO") for node in self.nodes)

    @staticmethod
    def tell(node, *args):
        node.client.response_callbacks.pop("CLUSTER", None)
        return node.client.execute_command("CLUSTER", *args)

    def id(self, node):
        return self.tell(node, "MYID")

    def hand_over(self):
        """Make a planned failover, and return the new primary."""
        self.tell(self.nodes[3], "FAILOVER")
        until(lambda: _is_primary(self.nodes[3]))
        return self.nodes[3]

    def slot(self, namespace):
        return self.tell(self.nodes[0], "KEYSLOT", f"{{{namespace}}}")

    def owner(self, namespace):
        slot = self.slot(namespace)
        return self.nodes[(slot > 5460) + (slot > 10922)]
