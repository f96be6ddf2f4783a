"""Listing, searching and changing many tasks."""

import pytest

from rtq._operator.tasks import sift
from tests.support.meter import measure
from tests.support.rig import ids
from tests.web import scenes


def test_each_filter_lives_in_the_address(ada, site):
    scenes.fail(site, "KeyError: total", id="failed")
    scenes.ask(site, "Sure?", id="asking")
    site.add(id="root")
    site.complete(site.one(), then=[site.other.using(id="next").prepare()])
    site.add(id="acme", tenant="acme", queue="gpu")
    for filters, expected in [
        ({"state": "ready"}, {"next", "acme"}),
        ({"state": ["failed", "completed"]}, {"failed", "root"}),
        ({"queue": "gpu"}, {"acme"}),
        ({"handler": "other"}, {"next"}),
        ({"tenant": "acme"}, {"acme"}),
        ({"run": "root"}, {"root", "next"}),
        ({"run": "root", "state": "ready"}, {"next"}),
        ({"error": "keyerror"}, {"failed"}),
        ({"error": "keyerror", "state": "ready"}, set()),
        ({"unapproved": 1}, {"asking"}),
    ]:
        assert set(ada.listed(**filters)) == expected, filters
    page = ada.press(ada.open("/tasks", state="ready"), "Filter", queue="gpu")
    assert dict(ada.follow(page, "Failed").url.params) == {"queue": "gpu", "state": "failed"}


def test_paging_meets_every_task_once(ada, site):
    tasks = scenes.fail(site, "KeyError", 60) + site.add_many(70, delay="1h")
    tasks += site.add_many(550) + site.add_many(20, priority=1)
    assert sorted(ada.listed()) == sorted(ids(tasks))


@pytest.mark.parametrize("text", ["straße", "STRASSE", "90210", "zip", "t/1"])
def test_a_search_finds_text_and_numbers_at_any_depth(rig, text):
    rig.job.using(id="t/1").enqueue({"to": [{"street": "Hauptstraße", "zip": 90210}]})
    rig.job.enqueue("elsewhere")
    assert rig.run(sift.next_piece(sift.Filter(text=text), None, 50)).ids == ["t/1"]


def test_a_search_comes_in_pieces_of_bounded_cost_that_tell_their_progress(ada, site, server):
    site.add_many(6000)
    needle = site.job.enqueue("a needle")
    with measure(server) as cost:
        first = ada.open("/tasks", text="needle")
    assert cost.commands < 5000
    assert "of about 6,001; 0 found" in first.one("#searching").text
    pieces = ada.pieces(first)
    assert len(pieces) > 2
    assert needle.id in pieces[-1].one("#rows").text


def test_large_arguments_make_smaller_pieces(site):
    site.app.enqueue_many(site.job.prepare("x" * 500_000) for _ in range(30))
    piece = site.run(sift.next_piece(sift.Filter(text="needle"), None, 50))
    assert (piece.passed < 20, bool(piece.cursor)) == (True, True)


def test_the_finder_takes_an_id_or_text(ada, site):
    site.job.using(id="a/b?c#d").enqueue("invoice 7")
    for text, path in [("a/b?c#d", "/task"), ("invoice 7", "/tasks"), ("invoice", "/tasks")]:
        page = ada.open("/find", text=text)
        assert (page.url.path, "a/b?c#d" in page.text) == (path, True)


def test_a_bulk_change_says_how_many_and_takes_only_those(ada, site):
    counted = scenes.fail(site, "KeyError", 1200, tenant="acme")
    (other_tenant,) = scenes.fail(site, "KeyError", tenant="globex")
    site.advance(1)
    question = ada.pieces(ada.press(ada.open("/tasks", tenant="acme"), "Retry…"))[-1]
    assert site.app.counts()["failed"] == 1201
    site.advance(1)
    (later,) = scenes.fail(site, "KeyError", tenant="acme")
    pieces = ada.pieces(ada.press(question, "Retry 1,200 tasks", note="fixed"))
    assert "Retried 1,000 of 1,200" in pieces[0].text
    assert "Retried 1,200 tasks" in pieces[-1].text
    assert {info.id for info in site.app.list(state="failed")} == {other_tenant.id, later.id}
    assert {(a.by, a.note) for a in counted[0].info().actions + counted[-1].info().actions} == {
        ("ada", "fixed")
    }


@pytest.mark.slow
def test_a_count_that_has_to_look_goes_in_pieces(ada, site):
    site.add_many(5000, tenant="acme")
    site.add_many(10)
    pieces = ada.pieces(ada.open("/bulk", verb="cancel", tenant="acme"))
    assert "Counting" in pieces[0].text
    assert "Cancel 5,000 tasks?" in pieces[-1].text


def test_a_bulk_retry_counts_neither_cancelled_tasks_nor_those_that_come_back_anyway(ada, site):
    parent = site.add()
    child = site.add(after=parent)
    site.kill(parent)
    site.add().cancel()
    ada.press(ada.open("/bulk", verb="retry"), "Retry 1 task")
    assert (child.info().state, site.app.counts()["cancelled"]) == ("pending", 1)


def test_a_long_chain_is_cancelled_in_pieces_and_none_of_it_fails(ada, site):
    chain = [site.job.prepare()]
    for _ in range(700):
        chain.append(site.job.using(after=chain[-1]).prepare())
    site.app.enqueue_many(chain)
    ada.pieces(ada.press(ada.open("/bulk", verb="cancel"), "Cancel 701 tasks"))
    assert site.app.counts()["cancelled"] == 701


def test_ticked_tasks_are_changed_alone_and_refusals_are_told(ada, site):
    failed = scenes.fail(site, "KeyError", 3)
    ready = site.add()
    question = ada.tick(ada.open("/tasks"), [failed[0], ready], "Purge…")
    assert f"Task {ready.id} is ready; only a finished task can be purged" in question.text
    assert "Purged 1 task" in ada.press(question, "Purge 1 task").text
    assert site.app.counts()["failed"] == 2
