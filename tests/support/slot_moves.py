"""Moving a namespace's slot just as a search begins."""

from rtq._connections.ops import RawCommand


def slot_mover(cluster):
    """A function that moves the default namespace to another node."""
    source, slot = cluster.owner("default"), cluster.slot("default")
    target = next(node for node in cluster.nodes if node is not source)

    def move():
        cluster.tell(target, "SETSLOT", slot, "IMPORTING", cluster.id(source))
        cluster.tell(source, "SETSLOT", slot, "MIGRATING", cluster.id(target))
        source.client.migrate("127.0.0.1", target.port, source.client.keys(), 0, 5000)
        for node in (target, source):
            cluster.tell(node, "SETSLOT", slot, "NODE", cluster.id(target))

    return move


def before_each_scan(op, act):
    """The operation, with a call of `act` before each SCAN, SSCAN and the like."""
    reply = None
    while True:
        try:
            request = op.send(reply)
        except StopIteration as done:
            return done.value
        if isinstance(request, RawCommand) and request.command[0].endswith("SCAN"):
            act()
        reply = yield request
