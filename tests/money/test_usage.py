"""What `app.usage` reports."""

import asyncio
from datetime import UTC, date, datetime
from decimal import Decimal, localcontext

import pytest

import rtq
from rtq._store import usage
from tests.support import audit
from tests.support.meter import measure


def spend(rig, amount, **options):
    claim = rig.one(rig.add(**options))
    rig.update(claim, "spend", amount)
    rig.complete(claim)


def by(app, field, **filters):
    return {getattr(row, field): row.spent for row in app.usage(by=field, **filters)}


def test_subtasks_are_counted_once_and_exactly(app, sandbox):
    @app.task(name="part")
    def part():
        rtq.current().step("call", int, cost=0.1)

    @app.task(name="lead")
    def lead():
        ctx = rtq.current()
        ctx.spend("0.000000001")
        for each in [ctx.spawn(part.prepare()) for _ in range(3)]:
            each.result()

    lead.using(tenant="acme").enqueue()
    part.enqueue()
    sandbox.drain()
    with localcontext(prec=2):
        assert by(app, "tenant") == {None: Decimal("0.1"), "acme": Decimal("0.300000001")}
    assert by(app, "handler") == {"lead": Decimal("1e-9"), "part": Decimal("0.4")}
    assert asyncio.run(app.ausage(by=[])) == [rtq.UsageRow(spent=Decimal("0.400000001"))]


def test_a_spend_with_two_resources_is_in_one_row(rig):
    spend(rig, "1", needs=["llm", "tenant:acme"])
    spend(rig, "2", needs=["llm"])
    spend(rig, "4")
    assert by(rig.app, "resource") == {None: 4, "llm": 2, "llm tenant:acme": 1}
    assert by(rig.app, "handler", resource="llm") == {"job": 3}


def test_usage_outlives_its_tasks_for_400_days(rig, go_to):
    for day in (1, 2, 3):
        go_to(rig.link, 2096, 1, day, 23)
        spend(rig, str(day))
    assert by(rig.app, "day", since="2096-01-02", until=date(2096, 1, 3)) == {date(2096, 1, 2): 2}
    assert len(rig.app.usage(until=datetime(2096, 1, 2, 9, tzinfo=UTC))) == 2
    go_to(rig.link, 2097, 2, 5, 12)
    rig.tidy()
    assert sum(rig.app.counts().values()) == 0
    assert by(rig.app, "day") == {date(2096, 1, 2): 2, date(2096, 1, 3): 3}


@pytest.mark.slow
def test_names_that_one_task_uses_do_not_multiply_the_rows(real_rig, go_to):
    go_to(real_rig.link, 2096, 1, 1, 1)
    real_rig.resource("chat:*", concurrency=1)
    job = real_rig.job
    real_rig.app.enqueue_many(job.using(needs=[f"chat:{n}"]).prepare() for n in range(1200))
    for claim in real_rig.claim(1200):
        real_rig.update(claim, "spend", "1")
    rows = by(real_rig.app, "resource")
    assert (len(rows), rows["chat:*"], sum(rows.values())) == (1001, 200, 1200)
    assert len(audit.keys(real_rig.link, "month_spent:*")) == 1000


def test_a_forgotten_tenant_leaves_its_amounts_but_not_its_name(rig):
    rig.resource("tenant:*", budget="50/day")
    rig.app.set_limits("tenant:acme", budget="90/day")
    rig.app.set_limits("tenant:acme2", budget="90/day")
    spend(rig, "1", tenant="acme", needs=["llm", "tenant:acme"])
    spend(rig, "2", tenant="acme2", needs=["tenant:acme2"])
    for _ in range(2):
        rig.run(usage.forget_tenant("acme"))
    rows = [(r.tenant, r.resource, r.spent) for r in rig.app.usage(by=["tenant", "resource"])]
    assert rows == [("(erased)", "llm tenant:(erased)", 1), ("acme2", "tenant:acme2", 2)]
    assert list(audit.fields(rig.link, "overrides")) == ["tenant:acme2"]
    assert audit.keys(rig.link, "*acme") == set()


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"by": "tenants"}, "did you mean"),
        ({"by": 5}, "by must be"),
        ({"since": "May"}, "since must be"),
        ({"since": "2027-01-01", "until": "2027-01-01"}, "not itself included"),
    ],
)
def test_bad_questions_are_refused(app, given, problem):
    with pytest.raises(rtq.InvalidInput, match=problem):
        app.usage(**given)


def test_reading_costs_the_same_for_any_number_of_tasks(real_rig, server, go_to):
    go_to(real_rig.link, 2096, 1, 1, 1)
    costs = []
    for count in (2, 60):
        for n in range(count):
            spend(real_rig, "1", tenant=f"t{n % 2}")
        with measure(server) as cost:
            rows = real_rig.app.usage(by="tenant")
        costs.append((cost.scripts, cost.commands, len(rows)))
    assert costs[0] == costs[1]
