"""A worker that joins again tells lost data from its own absence."""

from rtq._connections.ops import RawCommand
from rtq._store import work
from tests.support import audit


def flush(link):
    for key in audit.keys(link):
        yield RawCommand(("DEL", link.prefix + key))


def test_a_worker_that_was_reaped_finds_no_loss(apps):
    app = apps.new("a")
    ticket = apps.start("a", app).ticket
    apps.kill("a")
    apps.advance(60)
    assert not apps.start("a", app, before=work.Before(ticket, 60)).data_lost
    apps.kill("a")
    apps.advance(60)
    apps.advance(2 * 86_400)
    assert not apps.start("a", app, before=work.Before(ticket, 2 * 86_400)).data_lost
    assert apps.rig.events("data_lost") == []


def test_all_workers_find_a_flush_though_producers_came_first_and_make_one_event(apps):
    app = apps.new("a")
    tickets = {worker: apps.start(worker, app).ticket for worker in ("one", "two")}
    apps.rig.run(flush(apps.rig.link))
    apps.rig.add_many(100)
    for worker, ticket in tickets.items():
        assert apps.start(worker, app, before=work.Before(ticket, 1)).data_lost
        assert not apps.start(worker, app, before=work.Before(ticket, 1)).data_lost
    assert len(apps.rig.events("data_lost")) == 1


def test_a_round_finds_that_earlier_rounds_are_missing(apps):
    apps.start("a", apps.new("a"))
    found = [apps.rig.exchange(worker="a", round=n).rounds_lost for n in (7, 8, 8, 9, 12, 13)]
    assert found == [False, False, False, False, True, False]
