"""Workers with builds, played on a `Rig`."""

from dataclasses import replace

from rtq._attempts.reports import Report, failure_report
from rtq._connections.ops import handler_of
from rtq._maintenance.track_record import TrackRecord


class BuiltWorker:
    """Its reports say what a real worker's would."""

    def __init__(self, rig, build, id=None, hold_after=3):
        self.rig, self.build, self.id = rig, build, id or build
        rig.join(self.id, build=build)
        manifest = rig.app._registry.manifest("", "", commands=False)
        holds = dict.fromkeys(manifest.modes, hold_after) if hold_after else {}
        self.record = TrackRecord(replace(manifest, hold_after=holds))

    def claim(self, count=100):
        return self.rig.claim(count, self.id)

    def end(self, claim, report):
        report = self.record.annotate(handler_of(claim.lane), self.build, report)
        return self.rig.exchange(worker=self.id, ended=[(claim, report)]).states

    def complete(self, claim):
        self.end(claim, Report("completed", b""))

    def fail(self, claim, kind="KeyError", outcome="error", **fields):
        fields = {"kind": kind, "error_type": kind and f"builtins.{kind}"} | fields
        self.end(claim, failure_report(outcome, f"{kind}: boom", **fields))

    def fail_all(self, most=100, **options):
        """Fail one task at a time, until none can be claimed. Returns how many that was."""
        count = 0
        while count < most and (claims := self.claim(1)):
            self.fail(claims[0], **options)
            count += 1
        return count


def broken_deploy(rig, count=10, **options):
    """Returns a worker whose build is held for `job`, and that handler's tasks."""
    rig.join(handlers=["other"])
    bad, tasks = BuiltWorker(rig, "bad"), rig.add_many(count, **options)
    assert bad.fail_all() == 3
    return bad, tasks
