"""What `rtq breaker list` says of the tasks behind a breaker."""


def test_it_counts_the_held_tasks_and_quotes_the_error(rig, cli):
    rig.add(id="first", needs="llm")
    rig.outage(rig.one(), retry_after_ms=60_000)
    rig.add_many(2, needs="llm")
    said = cli("breaker", "list").stdout
    assert said.endswith("Waiting for llm: 2 ready tasks. Task first opened it with: down\n")
