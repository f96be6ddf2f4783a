"""The real code of release 1.1 reads, adds to and erases the streams of this release."""

import json

from tests.support import audit
from tests.support.streams import Speaker, said, stored_entries

PRELUDE = """
import json, rtq
from rtq._store import actions, excerpts, tasks
from tests.support.rig import Rig
app = rtq.App()
link = app._client.link
"""


def in_1_1(fleet, release, code):
    process = fleet.start(python=("-c", PRELUDE + code), cwd=release, env={"PYTHONPATH": "."})
    assert process.wait(60) == 0, process.log
    return json.loads(process.log or "null")


def test_both_releases_write_one_stream_and_1_1_erases_it(real_rig, fleet, release_1_1):
    rig = real_rig
    fleet.env["RTQ_NAMESPACE"] = rig.link.namespace
    task, claim = rig.add(id="t"), rig.one()
    first = [*range(200), *[item for n in range(200) for item in (b"%d\n" % n, n)]]
    Speaker(rig, claim).say(first)
    rig.fail(claim)

    second_attempt = """
rig = Rig(link)
rig.join("old")
(claim,) = rig.claim(1, "old")
rig.update(claim, "print", b"old ", 4)
rig.write(claim, "emit", b"\\x07", 1, [1])
rig.update(claim, "print", b"words", 9)
from rtq._core.reports import failure_report
rig.exchange(worker="old", ended=[(claim, failure_report("error", "boom"))])
"""
    in_1_1(fleet, release_1_1, second_attempt)
    claim = rig.one()
    Speaker(rig, claim).say([b"new", 8])
    rig.complete(claim)
    assert said(stored_entries(rig, task)) == [*first, b"old ", 7, b"words", b"new", 8]

    read_and_purge = """
entries = [[each.kind, each.value] for each in app.get("t").stream()]
link.run(excerpts.stream_tail("t", 300))
sizes = [link.run(tasks.output("t", attempt, 0)).size for attempt in (1, 2, 3)]
link.run(actions.purge(["t"]))
print(json.dumps([entries, sizes]))
"""
    entries, sizes = in_1_1(fleet, release_1_1, read_and_purge)
    emitted = [value for kind, value in entries if kind == "emit"]
    assert (emitted[:128], emitted[-2:]) == ([*range(128)], [7, 8])
    assert ["gap", None] in entries
    assert sizes == [690, 9, 3]
    assert not audit.keys(rig.link, "*:t")
