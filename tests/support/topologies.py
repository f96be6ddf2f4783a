"""Replicated servers. `start` is the `servers` fixture."""

from tests.support.servers import free_port
from tests.support.waiting import until


def replica_of(start, primary):
    replica = start(f"replicaof 127.0.0.1 {primary.port}")
    await_replication(primary)
    return replica


def await_replication(primary):
    def confirmed():
        pipe = primary.client.pipeline(transaction=False)
        return pipe.publish("ping", "").execute_command("WAIT", 1, 100).execute()[1]

    until(confirmed)


class Sentinels:
    def __init__(self, start):
        self.primary = start()
        self.replica = replica_of(start, self.primary)
        self.sentinel = start(
            f"sentinel monitor queue 127.0.0.1 {self.primary.port} 1",
            "sentinel down-after-milliseconds queue 1500",
            "sentinel failover-timeout queue 5000",
            sentinel=True,
        )
        # The first address is dead, as one of a list may well be.
        self.url = f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{self.sentinel.port}/queue"
        ask = self.sentinel.client.sentinel_slaves
        until(lambda: [r for r in ask("queue") if r.get("master-link-status") == "ok"])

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

    def slot(self, namespace):
        return self.tell(self.nodes[0], "KEYSLOT", f"{{{namespace}}}")

    def owner(self, namespace):
        slot = self.slot(namespace)
        return self.nodes[(slot > 5460) + (slot > 10922)]
