import json

import rtq


def test_flags_and_plans_give_weights_and_tenants(rig, cli):
    flags = ["--needs", "llm", "--weight", "tokens=4000", "--tenant", "acme"]
    plan = "- {handler: job, tenant: 007, needs: {llm: 1, tokens: '4000'}}"
    for printed, tenant in [
        (cli("submit", "job", *flags), "acme"),
        (cli("submit", "--file", "-", input=plan), "007"),
    ]:
        id = printed.stdout.strip()
        info = rig.app.get(id).info()
        assert (info.needs, info.weights, info.tenant) == (
            ["llm", "tokens"],
            {"tokens": 4000},
            tenant,
        )
        assert "llm, tokens (4,000)" in cli("show", id).stdout
        assert [
            task["id"] for task in json.loads(cli("list", "--tenant", tenant, "--json").stdout)
        ] == [id]
    assert "tokens=4000" in cli("submit", "job", "--weight", "tokens", status=2).stderr
    assert "--weight" in cli("submit", "job", "--needs", "tokens=4000").stderr


def test_why_names_the_limit_its_holder_and_whose_turn_it_is(rig, cli, follow_advice):
    rig.resource("db", concurrency=2)
    rig.add(id="holder", needs="db", tenant="a")
    rig.one()
    rig.add(id="heavy", needs={"db": 2}, tenant="b")
    rig.add(id="same-lane", needs="db", tenant="a")
    rig.other.using(id="light", needs="db").enqueue()
    assert rig.claim() == []
    assert "db is at its concurrency limit: 1 of 2, in use by holder." in cli("why", "heavy").stdout
    assert follow_advice("heavy") == "rtq why holder"
    assert "Task heavy is ahead of it, and has reserved" in cli("why", "light").stdout
    assert "Task heavy goes next, to give the tenant b a fair" in cli("why", "same-lane").stdout


def test_limits_and_their_use_are_shown(rig, cli, follow_advice):
    rig.resource("tokens", rate="10,000/min", concurrency=5000)
    rig.resource("tenant:*", budget="2.5/day")
    rig.add(needs={"tokens": 4000, "tenant:acme": 1})
    rig.update(rig.one(), "spend", "3")
    rig.add(id="held", needs="tenant:acme")
    why = cli("why", "held").stdout
    assert "budget of tenant:acme: 3 of 2.5 in 1d is spent. Enough of that frees in" in why
    assert "no action is needed" in why
    assert [" ".join(line.split()) for line in cli("resources").stdout.splitlines()[1:]] == [
        "tenant:* budget 2.5 in 1d",
        "tenant:acme budget 3 2.5 in 1d tasks wait",
        "tokens concurrency 4,000 5,000",
        "tokens rate 4,000 10,000 in 1m",
    ]
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in rtq.App().collector().collect()
        for sample in family.samples
        if sample.name.startswith("rtq_resource_")
    }
    assert samples == {
        ("rtq_resource_limit", "tenant:*", "budget"): 2.5,
        ("rtq_resource_limit", "tokens", "concurrency"): 5000,
        ("rtq_resource_limit", "tokens", "rate"): 10_000,
        ("rtq_resource_used", "tokens", "concurrency"): 4000,
        ("rtq_resource_used", "tokens", "rate"): 4000,
    }
