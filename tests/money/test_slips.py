"""A slip in a declaration or in a name must not lift a cap in silence."""

import json
import re

import pytest

import rtq
from rtq._declarations.slips import likely_meant
from tests.money.test_usage import spend
from tests.support import writes


@pytest.mark.parametrize("order", [1, -1])
def test_a_second_declaration_adds_to_the_first(app, sandbox, order):
    for options in [{"budget": "50/month"}, {"concurrency": 3}][::order]:
        app.resource("tenant:*", **options)
    pay = app.task(name="pay", needs=["tenant:acme"])(
        lambda: rtq.current().step("pay", int, cost=40)
    )
    tasks = [pay.enqueue(), pay.enqueue()]
    sandbox.drain()
    assert sorted(task.info().spent for task in tasks) == [0, 40]


def test_a_second_declaration_keeps_every_option(app):
    options = {"threshold": None, "cooldown": 5, "probe": int, "probe_timeout": 3, "rate": "1/s"}
    app.resource("once", trips_on=KeyError, stop_on_partition=True, **options)
    app.resource("twice", trips_on=KeyError, stop_on_partition=True, **options)
    app.resource("twice", rate="1/s")
    once, twice = app._registry.resources.values()
    assert (twice.encoded, bool(twice.trips_on(KeyError()))) == (once.encoded, True)


def test_declarations_that_disagree_are_refused(app):
    app.resource("llm", budget="50/month")
    with pytest.raises(rtq.InvalidInput, match="'llm' is already declared with budget='50/month'"):
        app.resource("llm", budget="5/hour")


def test_a_second_retention_cannot_reset_the_first(app):
    app.retention(failed="90d")
    app.retention(failed="90d")
    with pytest.raises(rtq.InvalidInput, match="in one call"):
        app.retention(completed="7d")


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        *[(name, "llm") for name in ("lmm", "lm", "lml", "llms", "LLM")],
        *[(f"{head}acme", "tenant:*") for head in ("tennant:", "tenant-", "tenant", "Tenant:")],
        ("api:opnai", "api:openai"),
        *[(name, None) for name in ("llm", "tenant:x", "team:acme", "api:slack", "gpu2", "gitlab")],
    ],
)
def test_only_a_near_miss_is_taken_for_a_typo(name, meant):
    assert likely_meant(name, ["llm", "tenant:*", "api:openai", "gpu1", "github"]) == meant


SHOP = """
import rtq

app = rtq.App()
app.resource("llm", rate="1/min")
app.resource("tenant:*", budget="50/month")
app.resource("tenant:big", concurrency=10)

@app.task
def refund():
    rtq.current().step("ask", int, needs=["lmm", "crm"])
"""


@pytest.mark.slow
def test_a_worker_warns_once_of_each_cap_that_is_missed(fleet):
    (fleet.folder / "shop.py").write_text(SHOP)
    worker = fleet.worker(app=str(fleet.folder / "shop.py"))
    for task in fleet.tasks(2, "refund", needs=["tennant:acme", "tenant:acme"]):
        task.result(30)
    first, second, third = re.findall(r"WARNING (.*'.*)", worker.log)
    assert "the budget of 'tenant:*' does not apply to 'tenant:big'" in first
    assert re.search(r"'tennant:acme'.*did you mean 'tenant:\*'", second)
    assert re.search(r"'lmm'.*did you mean 'llm'", third)


@pytest.mark.parametrize("names", [[], ["tenant:*"]])
def test_a_customer_whose_step_waits_for_a_budget_is_listed(cli, real_rig, names):
    rig = real_rig
    rig.resource("tenant:*", budget="100/month")
    rig.add(needs=["tenant:zeta"])
    claim = rig.one()
    rig.write(claim, writes.start("refund", cost=101))
    writes.suspend(rig, claim)
    listed = json.loads(cli("resources", *names, "--json").output)
    assert [(each["name"], each["holds_tasks"]) for each in listed] == [
        ("tenant:*", False),
        ("tenant:zeta", True),
    ]


def test_an_override_of_a_mistyped_customer_gets_a_hint(cli, real_rig):
    real_rig.resource("tenant:*", budget="100/month")
    spend(real_rig, "1", needs=["tenant:zeta"])
    for name, has_hint in ("zetta", True), ("zeta", False), ("acme", False):
        said = cli("limits", "set", f"tenant:{name}", "--budget=200/month").output
        assert ("did you mean 'tenant:zeta'?" in said) == has_hint


def test_why_names_the_queue_that_was_probably_meant(cli, real_rig):
    for queue, has_hint in ("defualt", True), ("mail", False):
        why = " ".join(cli("why", real_rig.add(queue=queue).id).output.split())
        assert ("If you meant the queue default" in why) == has_hint


def test_a_retry_warns_if_the_budget_still_has_no_room(cli, real_rig):
    rig = real_rig
    task = rig.add(budget=1)
    for flags, is_warned in ([], True), (["--budget", "3"], False):
        claim = rig.one(task)
        rig.write(claim, writes.start("pay", cost=3))
        rig.fail(claim)
        assert ("will fail again" in cli("retry", task.id, *flags).output) == is_warned
