"""A run's page, and its graph."""

import itertools
import random

import pytest

from rtq._operator.explaining import run_graph
from rtq._store import runs
from rtq.web._drawing import graph
from tests.support import writes
from tests.support.meter import measure
from tests.web import scenes


def nodes(page):
    return [each.one(".name").text for each in page.all(".node")]


def fan_out(rig, width):
    rig.add(id="root", max_followups=width + 1)
    parts = [rig.other.prepare(n) for n in range(width)]
    rig.complete(rig.one(), then=[*parts, rig.job.using(id="join", after=parts).prepare()])
    while rig.exchange().next_in == 0:
        pass


def graph_of(rig, id):
    return rig.run(run_graph.graph(rig.run(run_graph.outline(rig.run(runs.info(id))))))


def test_a_small_run_is_drawn_whole_with_states_and_costs(ada, site):
    site.add(id="root")
    claim = site.one()
    writes.send(site, claim, writes.step("plan", cost=1))
    writes.spawn_all(site, claim, [site.other.using(id=id).prepare() for id in ("a", "b")])
    subtask = site.one()
    writes.send(site, subtask, writes.step("read", cost=0.25))
    site.complete(subtask)
    page = ada.open("/run", id="root")
    drawn = [[each.text for each in node.all("text")] for node in page.all(".node")]
    assert drawn == [
        ["job", "1.25", "root", "in progress"],
        ["other", "0.25", "a", "completed"],
        ["other", "", "b", "ready"],
    ]
    assert len(page.all(".edge")) == 2
    assert ada.open("/run", id="a").url.query == b"id=root"


def test_a_wide_fan_out_folds_and_its_failures_stand_out(ada, site):
    fan_out(site, 40)
    site.complete(site.one())
    site.fail(site.one(), fatal=1)
    page = ada.open("/run", id="root")
    assert nodes(page) == ["job", "other \xd7 39", "other", "job"]
    fold = page.all(".node")[1]
    assert fold.one(".tally").text == "38 ready, 1 completed"
    assert len(ada.open(fold["href"]).one("#rows").all(".id")) == 40
    assert graph_of(site, "root").edges == {
        (0, 1): "started",
        (0, 2): "started",
        (1, 3): "parent",
        (2, 3): "parent",
    }


@pytest.mark.slow
def test_a_huge_run_costs_no_more_than_a_large_one_and_keeps_its_join(ada, site, server):
    fan_out(site, 5000)
    with measure(server) as cost:
        page = ada.open("/run", id="root")
    assert cost.commands < 3000
    assert nodes(page) == ["job", "other \xd7 1,248+", "job"]
    assert "3,752 more tasks are not drawn" in page.text


def spend(rig, costs):
    """Each of the next tasks completes at one of these costs."""
    for cost, claim in zip(costs, rig.claim(len(costs)), strict=True):
        writes.send(rig, claim, writes.step("model", cost=cost))
        rig.complete(claim)


def costs(page):
    rows = page.one("#foremost").one("tbody").all("tr")
    return [(row.one(".id").text, row.all("td")[-1].text) for row in rows]


def test_subtasks_are_sorted_by_cost(ada, site):
    site.add(id="root")
    writes.spawn_all(site, site.one(), [site.other.using(id=f"s{n}").prepare() for n in range(20)])
    spend(site, [1] * 13 + [7] + [1] * 5 + [2])
    page = ada.follow(ada.open("/run", id="root"), "Costliest")
    assert costs(page)[:4] == [("root", "27"), ("s13", "7"), ("s19", "2"), ("s0", "1")]


def test_a_partial_cost_says_so_and_the_whole_is_a_link_away(ada, site, monkeypatch):
    monkeypatch.setattr(run_graph, "_FIRST_READ", 10)  # It reads 250 at a time.
    monkeypatch.setattr(run_graph, "_LAST_READ", 10)
    fan_out(site, 270)
    spend(site, [1] * 255 + [50] + [1] * 14)
    page = ada.open("/run", id="root", sort="cost")
    assert [each.text for each in page.all(".cost")] == ["319", "≥ 258", ""]
    whole = ada.follow(page, "Compare all 272")
    assert [each.text for each in whole.all(".cost")] == ["319", "319", ""]
    assert costs(whole)[1][1] == "50"


def test_questions_beyond_the_first_three_are_counted(ada, site):
    fan_out(site, 6)
    for task in list(site.app.list(name="other")):
        scenes.ask(site, "Go on?", site.app.get(task.id))
    page = ada.open("/run", id="root")
    assert len(page.all(".request")) == 3
    assert len(ada.follow(page, "See 3 more").one("#rows").all("tr")) == 6


def test_subtasks_that_a_retry_discarded_do_not_look_live(ada, site):
    root, claim = site.add(id="root"), site.one()
    writes.spawn_all(site, claim, [site.other.using(id=id).prepare() for id in ("done", "broken")])
    done = site.one()
    writes.spawn_all(site, done, [site.other.using(id="below").prepare()])
    site.fail(site.one(), fatal=1)
    site.complete(site.one())
    site.complete(done)
    site.fail(claim, fatal=1)
    root.retry(from_step="spawn-done")
    page = ada.open("/run", id="root")
    assert [each.text for each in page.all(".standing")] == ["ready", *["discarded"] * 3]
    assert "3 of these discarded by a retry" in page.text
    broken = ada.open("/task", id="broken")
    assert (broken.all(".state")[0].text, broken.all("#retry")) == ("discarded", [])


def test_a_long_chain_of_follow_ups_folds(site):
    site.add(id="root")
    for _ in range(100):
        site.complete(site.one(), then=[site.job.prepare()])
    assert [len(node.tasks) for node in graph_of(site, "root").nodes] == [1, 100]


def test_a_run_is_cancelled_retried_and_purged(ada, site):
    fan_out(site, 3)
    run = site.app.get_run("root")
    page = ada.press(ada.open("/run", id="root"), "Cancel the run")
    assert run.info().state == "cancelled"
    ada.press(page, "Retry the run")
    site.drain()
    ada.press(ada.follow(ada.open("/run", id="root"), "Purge"), "Purge 5 tasks")
    assert sum(site.app.counts().values()) == 0


def test_purging_part_of_a_run_says_that_it_stays(ada, site):
    fan_out(site, 3)
    site.drain()
    question = ada.open("/bulk", verb="purge", id="root")
    assert "1 other task could not go at once" in ada.press(question, "Purge 1 task").text
    assert site.app.get("root").info().state == "completed"


def test_in_any_graph_boxes_keep_apart_and_edges_run_forward():
    for seed in range(50):
        chance, size = random.Random(seed), 2 + seed
        pairs = itertools.combinations(range(size), 2)
        edges = {run_graph.Edge(*pair): "parent" for pair in pairs if chance.random() < 3 / size}
        drawing = graph.draw(run_graph.Graph([None] * size, edges))
        boxes = drawing.boxes
        assert all(boxes[a].x + graph.WIDTH < boxes[b].x for a, b in edges)
        assert all(0 < box.y < drawing.height - graph.HEIGHT for box in boxes)
        for a, b in itertools.combinations(boxes, 2):
            assert a.x != b.x or abs(a.y - b.y) > graph.HEIGHT


def test_a_plan_of_commands_keeps_its_shape(ada, site):
    command, calls = site.app.command, []
    for stage in range(7):
        calls += [
            command.using(id=f"{name}{stage}", after=calls[-2:]).prepare(["true"]) for name in "ab"
        ]
    site.add(id="root")
    site.complete(site.one(), then=calls)
    assert nodes(ada.open("/run", id="root")) == ["job", *(call.id for call in calls)]
