"""Usage and overrides in the CLI and the console."""

import json

import rtq.web
from tests.money.test_usage import spend
from tests.support import writes
from tests.web.visitor import Visitor


def test_usage_is_a_table_with_a_total_or_json(cli, real_rig):
    assert cli("usage").output == "Nothing was spent.\n"
    spend(real_rig, "1200.5", tenant="acme")
    spend(real_rig, "0.0000005")
    assert [
        line.split() for line in cli("usage", "--by", "tenant,handler").output.splitlines()
    ] == [
        ["TENANT", "HANDLER", "SPENT"],
        ["-", "job", "0.0000005"],
        ["acme", "job", "1,200.5000000"],
        ["total", "1,200.5000005"],
    ]
    assert json.loads(cli("usage", "--by=tenant", "--tenant=acme", "--json").output) == [
        {"day": None, "tenant": "acme", "handler": None, "resource": None, "spent": "1200.5"}
    ]


def test_limits_are_set_listed_and_cleared(cli, real_rig):
    real_rig.resource("tenant:*", budget="50/month")
    assert "budget 80 a month" in cli("limits", "set", "tenant:acme", "--budget=80/month").output
    (row,) = [line for line in cli("config").output.splitlines() if "tenant:acme" in line]
    assert ("80/month" in row, "set by" in row, "(50/month)" in row) == (True, True, True)
    assert "did you mean" in cli("limits", "clear", "tenant:acne").output
    cleared = json.loads(cli("limits", "clear", "tenant:acme", "--json").output)
    assert cleared["limits"][0]["limit"] == 50
    assert "No app declares" in cli("limits", "set", "tenent:acme", "--rate=1/s").output
    assert "give --concurrency" in cli("limits", "set", "tenant:acme", status=2).output


def test_the_console_charts_usage_and_narrows_it_to_a_tenant(real_rig, go_to):
    for day, tenant in ((1, "<b>acme"), (2, "<b>acme"), (2, "zeta")):
        go_to(real_rig.link, 2096, 3, day, 1 + (tenant == "zeta"))
        spend(real_rig, "0.1", tenant=tenant)
    ada = Visitor(rtq.web.create(real_rig.app, authenticate=lambda request: "ada"))
    page = ada.open("/usage")
    bars = [each.text for each in page.one("#spending").all("title")]
    assert (page.one("#total").text, bars) == ("0.3", ["2096-03-01: 0.1", "2096-03-02: 0.2"])
    assert ada.follow(page, "<b>acme").one("tbody").text == "job 0.2"
    assert "Nothing was spent" in ada.open("/usage", span="last-month").text
    ada.open("/usage", 400, by="colour")


def test_the_console_retries_all_that_one_budget_stopped(real_rig):
    rig, lead = real_rig, real_rig.add(budget=1)
    subtasks = writes.spawn_all(rig, rig.one(), [rig.job.prepare(), rig.job.prepare()])
    for claim in rig.claim():
        rig.write(claim, writes.start("a", cost=3))
        rig.fail(claim)
    ada = Visitor(rtq.web.create(rig.app, authenticate=lambda request: "ada"))
    form = ada.follow(ada.open("/task", id=subtasks[0].id), "Retry the run with a budget of 3…")
    ada.press(form, "Retry 2 tasks")
    assert (lead.info().budget, [each.info().state for each in subtasks]) == (3, ["ready"] * 2)
