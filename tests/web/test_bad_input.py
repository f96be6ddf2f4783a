"""Hostile text, mistaken addresses and a Redis that goes away."""

import base64
import json

import pytest

from rtq.web._routes import _ROUTES
from tests.support import writes
from tests.support.meter import measure
from tests.web import scenes

HOSTILE = "</textarea></title>\"'><x-evil/onclick=a()>"
FILTERS = "text state queue handler tenant needs run error cause other_than cursor passed"
FIELDS = {
    "/": "span",
    "/queues": "from",
    "/tasks": f"{FILTERS} shown",
    "/find": "text",
    "/task": "id step whole",
    "/task.json": "id",
    "/stream": "id after attempt unfinished",
    "/retry": "id step from_number",
    "/run": "id sort",
    "/resources": "name",
    "/usage": "span by tenant resource",
    "/events": "about before",
    "/bulk": f"{FILTERS} id verb began total example changed reason note budget max_followups "
    "ticked count pieces piece seen",
    "/submit": "handler argument.args queue priority delay budget tenant id",
    "others": "id seen question note budget max_followups from_number name value queue "
    "resource duration schedule",
}


def cursor(*parts):
    return base64.urlsafe_b64encode(json.dumps(parts).encode()).decode()


def test_text_from_tasks_stays_text_on_every_page(ada, site):
    def function(first: str, *args):
        pass

    function.__doc__ = HOSTILE
    handler = site.app.task(name=HOSTILE, queue=HOSTILE, needs=HOSTILE, tenant=HOSTILE)(function)
    site.app.resource(HOSTILE, concurrency=5)
    site.join(queues=[HOSTILE])
    scenes.schedule(site, HOSTILE, handler.prepare(HOSTILE))
    task = handler.using(id=HOSTILE, headers={"a": HOSTILE}).enqueue(HOSTILE, {HOSTILE: "\u202e"})
    claim = site.one()
    writes.send(site, claim, writes.step(HOSTILE, HOSTILE, cost=1))
    writes.spawn_all(site, claim, [handler.using(id=f"{HOSTILE}2").prepare(HOSTILE)])
    scenes.emit(site, claim, HOSTILE, {HOSTILE: 1})
    site.fail(site.one(), HOSTILE, fatal=1)
    site.fail(claim, HOSTILE)
    site.advance(60)
    scenes.ask(site, HOSTILE, task)
    site.app.breaker(HOSTILE).open("1h")

    pages = [ada.open(path) for path in scenes.PAGES]
    pages += [ada.open(path, id=HOSTILE) for path in ("/task", "/run", "/stream")]
    pages += [ada.open("/task", id=f"{HOSTILE}2"), ada.open("/task", 404, id=f"{HOSTILE}3")]
    pages += [ada.open("/tasks", text=HOSTILE), ada.open("/bulk", verb="cancel", queue=HOSTILE)]
    for page in pages:
        assert "<x-evil/onclick=a()>" in page.text, page.url
        assert "<x-evil" not in page.source, page.url
        assert "\u202e" not in page.source
        assert page.all("[onclick]") == []


@pytest.mark.parametrize("id", ["a/b", "a?b=c&d", "a#b", "../..", "100%2F", "a+b", "任务", "-x"])
def test_any_id_works_in_links_and_forms(ada, site, id):
    task = site.add(id=id)
    page = ada.follow(ada.open("/tasks"), "job()")
    assert ada.open("/run", id=id).one(".node")["href"] == page.url.raw_path.decode()
    ada.press(page, "Cancel the task")
    assert task.info().state == "cancelled"


def test_a_commands_environment_is_neither_shown_nor_searched(ada, site):
    site.app.command.using(id="c", approval=True).enqueue(["deploy", "now"], env={"KEY": "hunter2"})
    sources = [ada.client.get(path).text for path in ("/", "/tasks", "/bulk?verb=cancel")]
    sources += [ada.client.get(f"{path}?id=c").text for path in ("/task", "/task.json", "/run")]
    assert all("deploy" in source and "hunter2" not in source for source in sources)
    assert (ada.listed(text="hunter"), ada.listed(text="deploy now")) == ([], ["c"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "value",
    ["", "-1", "a b\n\0²", "[" * 3000, cursor("failed", "", "1", "\ud800")],
    ids=range(5),
)
def test_no_field_of_any_route_can_cause_a_server_error(ada, site, value):
    scenes.fail(site, "KeyError", id="t")
    sound = {"id": "t", "verb": "retry", "seen": f"{10**15}-n", "handler": "job", "name": "n"}
    sound |= {"question": "q1", "resource": "r", "duration": "1s"}
    for route in _ROUTES:
        method, path = route.split()
        for field in FIELDS.get(path, FIELDS["others"] if method == "POST" else "").split():
            fields = {"data" if method == "POST" else "params": sound | {field: value}}
            assert ada.client.request(method, path, **fields).status_code < 500, (route, field)


def test_mistakes_get_a_page_that_says_what_is_wrong(ada):
    assert "no task 'gone'" in ada.open("/task", 404, id="gone").text
    assert "no run 'gone'" in ada.open("/tasks", 404, run="gone").text
    assert "id is missing" in ada.open("/task", 400).text
    assert "did you mean 'failed'" in ada.open("/tasks", 400, state="faild").text
    assert "cursor must be" in ada.open("/tasks", 400, cursor=cursor("failed", "", "x", "")).text
    assert "no page at this address" in ada.open("/static/../x", 404).text
    assert ada.client.post("/task/cancel", json={"id": "t"}).status_code == 400
    assert ada.client.post("/task/send", data={"value": "x" * 5_000_000}).status_code == 400


def test_while_redis_is_away_pages_say_so_and_afterwards_they_work(ada, site, server):
    ada.open("/")
    server.kill()
    for path in ("/", "/task?id=t"):
        assert "Redis is away" in ada.open(path, 503).one("#banner").text
    answer = ada.client.post(
        "/task/cancel", data={"id": "t"}, headers={"Accept": "application/json"}
    )
    assert (answer.status_code, "Nothing was sent" in answer.json()["message"]) == (
        503,
        True,
    )
    server.start()
    assert ada.open("/").one("#banner").text == ""


@pytest.mark.slow
def test_the_overview_costs_the_same_with_more_tasks(ada, site, server):
    def commands():
        ada.open("/")
        with measure(server) as cost:
            ada.open("/")
        return cost.commands

    def add(count):
        scenes.fail(site, "KeyError", count)
        site.add_many(count, approval=True)

    add(600)
    before = commands()
    add(3000)
    assert commands() <= before
