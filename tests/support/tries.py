"""The writes of steps with `once` or `undo`, for a `Rig` to send. A step's key is also its name."""

import json

from rtq._attempts import writes
from rtq._calls.calls import lines
from rtq._codec import values


def _fields(key, **more):
    return lines({"kind": "step", "name": json.dumps(key), **more})


def start(key, *, once=False, guarded=True, **terms):
    terms |= {"once": 1 if once else None, "guarded": 1 if guarded else None}
    return writes.StartTry(key, _fields(key), lines(terms))


def result(key, value, undo=None):
    """`undo` is a handler."""
    write = writes.StoreResult(
        key, _fields(key, undo=undo and undo.name), values.pack(value), "outcome completed"
    )
    if undo:
        write.undo = "\n".join(filter(None, undo._template.encoded))
        write.payload = undo.prepare(value)._payload
    return write


def error(key, *, tries_again=False, **terms):
    detail, ending = values.pack({"error": "boom"}), lines({"outcome": "error", **terms})
    if tries_again:
        return writes.EndTry(key, _fields(key), detail, ending)
    return writes.StoreResult(key, _fields(key, failed=1), detail, ending)
