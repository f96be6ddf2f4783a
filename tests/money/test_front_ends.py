"""Usage and overrides in the CLI."""

import json

from tests.money.test_usage import spend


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
