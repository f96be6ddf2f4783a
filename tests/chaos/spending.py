"""The harms of run.py, done to agents with budgets. The audit compares Redis with their ledger."""

import time
from collections import Counter
from decimal import Decimal

from tests.chaos.audit import read
from tests.chaos.run import HARMS, TTL, Chaos
from tests.chaos.spending_app import CAP, PRICE, STEPS_AT_ONCE
from tests.support.audit import assert_consistent
from tests.support.waiting import until

# A team wants 1.8, so most budgets are too low. Each tenant's teams want more than its cap.
BUDGETS, TEAMS_PER_TENANT, TEAMS_PER_HARM = ["0.5", "1.05", "1.8", "1.8"], 20, 6


class Spending(Chaos):
    def worker(self):
        flags = ["--concurrency", 6, "--heartbeat-ttl", TTL, "--grace", 0.1]
        return self.fleet.worker(*flags, app="tests.chaos.spending_app:app", wait=False)

    def add_teams(self):
        calls = []
        for n in range(len(self.acknowledged), len(self.acknowledged) + TEAMS_PER_HARM):
            tenant, budget = f"c{n // TEAMS_PER_TENANT}", BUDGETS[n % len(BUDGETS)]
            options = {"tenant": tenant, "needs": [f"tenant:{tenant}"], "budget": budget}
            calls.append(self.fleet.handler("team", id=f"t{n}", **options).prepare())
        self.acknowledged += [task.id for task in until(lambda: self.enqueue(calls), 120)]

    def is_at_the_caps(self):
        """Does every unfinished task belong to a tenant that has spent all that it may?"""
        capped = {row.tenant for row in self.direct.usage(by="tenant") if row.spent >= CAP}
        return all(info.finished_at or info.tenant in capped for info in self.direct.list())

    def payments(self):
        entries = read(self.fleet.folder / "ledger")
        return [payment for each in entries.values() for payment in each["paid"]]

    def run(self, rounds):
        until(lambda: self.fleet.snapshot().workers, 60)
        for _ in range(rounds):
            for kind in self.random.sample(HARMS, len(HARMS)):
                self.add_teams()
                time.sleep(0.5)  # So that the harm meets steps in flight.
                self.harm(kind)
        until(self.is_at_the_caps, 300, 0.5)
        at_the_caps = Counter(payment["tenant"] for payment in self.payments())
        assert max(at_the_caps.values()) * Decimal(PRICE) <= CAP, "a tenant passed its cap"
        assert max(row.spent for row in self.direct.usage(by="tenant")) == CAP
        waiting = self.unfinished()
        self.direct.set_limits("tenant:*", budget="1000/30d")
        until(lambda: self.unfinished() == 0, 300, 0.2)
        until(lambda: not any(worker.busy for worker in self.fleet.snapshot().workers), 60)
        return self.audit() | {"tasks that waited at a cap": waiting}

    def audit(self):
        paid = Counter(payment["run"] for payment in self.payments())
        infos, by_tenant, unused = list(self.direct.list()), Counter(), 0
        for lead in (info for info in infos if info.id in self.acknowledged):
            spent, outcomes = Decimal(repr(lead.spent)), []
            for info in infos:
                outcomes += [each.outcome for each in info.attempts if info.run_id == lead.id]
            # An attempt that is cut short is charged for steps that it may not have begun.
            cut_short = sum(outcome not in ("completed", "suspended") for outcome in outcomes)
            extra = spent / Decimal(PRICE) - paid[lead.id]
            assert 0 <= extra <= STEPS_AT_ONCE * cut_short, f"a wrong charge: {lead}"
            assert lead.spent <= lead.budget, f"a budget was passed: {lead}"
            by_tenant[lead.tenant] += spent
            unused += int(extra)
        usage = Counter({row.tenant: row.spent for row in self.direct.usage(by="tenant")})
        assert usage == by_tenant, "usage is not what was spent"
        assert_consistent(self.direct._client.link)
        return {
            "payments": paid.total(),
            "charges for steps that were cut short before they paid": unused,
            "paying tasks' endings": dict(Counter(info.reason or info.state for info in infos)),
            "paying tasks' attempts": dict(Counter(a.outcome for i in infos for a in i.attempts)),
        }


def run(folder, rounds, seed):
    chaos = Spending(folder, seed)
    try:
        return chaos.run(rounds)
    finally:
        chaos.close()
