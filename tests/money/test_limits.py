"""Monthly budgets, and limits that are set at run time."""

from datetime import UTC, datetime

import pytest

import rtq
from rtq._store import config, limits
from tests.support.rig import waits


def pay(rig, amount, need="tenant:acme"):
    claim = rig.one(rig.add(needs=[need]))
    rig.update(claim, "spend", amount)
    rig.complete(claim)


def in_force(rig, name):
    (found,) = rig.run(limits.read([name]))
    return {each.kind: each.limit for each in found.limits}


@pytest.mark.parametrize(
    ("today", "reset"),
    [
        ((2096, 2, 29), (2096, 3, 1)),
        ((2100, 2, 28), (2100, 3, 1)),
        ((2099, 12, 31, 23, 59), (2100, 1, 1)),
        ((2097, 1, 1, 0, 1), (2097, 2, 1)),
    ],
)
def test_a_monthly_budget_begins_anew_with_the_calendar_month(rig, go_to, today, reset):
    go_to(rig.link, *today)
    rig.resource("tenant:*", budget="50/month")
    pay(rig, "51")
    task = rig.add(needs=["tenant:acme"])
    assert rig.claim() == []
    (wait,) = task.info().waiting_on
    assert (wait.kind, wait.until) == ("budget", datetime(*reset, tzinfo=UTC))
    go_to(rig.link, *reset, 0, 0, 1)
    rig.one(task)
    assert rig.run(limits.read(["tenant:acme"]))[0].limits[0].used == 0


def test_a_cap_that_is_set_in_mid_month_covers_the_whole_month(rig, go_to):
    go_to(rig.link, 2096, 5, 3)
    pay(rig, "30")
    go_to(rig.link, 2096, 5, 20)
    rig.beat()
    rig.app.set_limits("tenant:acme", budget="20/month")
    task = rig.add(needs=["tenant:acme"])
    assert (rig.claim(), waits(task)) == ([], [("budget", "tenant:acme")])
    rig.app.set_limits("tenant:acme", budget="40/month")
    rig.one(task)


def test_spends_below_a_millionth_count_towards_a_budget(rig):
    rig.resource("llm", budget="0.000001/day")
    for _ in range(3):
        pay(rig, "0.0000004", "llm")
    assert waits(rig.add(needs=["llm"])) == [("budget", "llm")]


def test_an_override_outlives_deploys_until_it_is_cleared(rig):
    rig.resource("db", concurrency=1, rate="100/s")
    rig.add_many(5, needs=["db"])
    assert len(rig.claim()) == 1
    rig.app.set_limits("db", concurrency=3)
    assert len(rig.claim()) == 2
    rig.resource("db", concurrency=4, rate="200/s")
    rig.app.set_limits("db", budget="5/day")
    assert (rig.claim(), in_force(rig, "db")) == ([], {"concurrency": 3, "rate": 200, "budget": 5})
    setting = rig.run(config.read()).resources[0]
    assert (setting.value, setting.declared[0].value) == ("3", "4")
    assert "overriding" in setting.sources
    rig.app.set_limits("db", concurrency=None)
    assert (len(rig.claim()), in_force(rig, "db")["budget"]) == (1, 5)
    assert [len(rig.events(kind)) for kind in ("limits_set", "limits_cleared")] == [2, 1]


def test_the_narrowest_declaration_or_override_holds(rig):
    rig.resource("llm:*", concurrency=1, budget="5/day")
    rig.resource("llm:big", concurrency=2)
    rig.app.set_limits("llm:*", concurrency=3, budget="90/month")
    rig.app.set_limits("llm:eu-*", concurrency=4)
    rig.app.set_limits("llm:eu-west", concurrency=5)
    found = [in_force(rig, f"llm:{name}") for name in ("big", "any", "eu-north", "eu-west")]
    assert found == [{"concurrency": 2}, *({"concurrency": n, "budget": 90} for n in (3, 4, 5))]


def test_raising_a_pattern_frees_the_tasks_of_each_name(rig):
    rig.resource("repo:*", concurrency=1)
    for name in "aabb":
        rig.add(needs=[f"repo:{name}"])
    assert len(rig.claim()) == 2
    rig.app.set_limits("repo:*", concurrency=2)
    assert len(rig.claim()) == 2


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({}, "give concurrency, rate or budget"),
        ({"budgit": "5/day"}, "did you mean"),
        ({"budget": 50}, "500/month"),
        ({"budget": "50/2 months"}, "500/month"),
        ({"rate": "50/month"}, "rate must be"),
        ({"concurrency": 0}, "from 1"),
    ],
)
def test_bad_limits_are_refused(app, given, problem):
    with pytest.raises(rtq.InvalidInput, match=problem):
        app.set_limits("db", **given)
