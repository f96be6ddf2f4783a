"""What a token reaches, and what it shows."""

import asyncio
import time
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import pytest

import rtq
import rtq.http
from rtq._api import own_apps
from rtq._store import actions, sequences
from rtq.http import token
from tests.http_api.conftest import KEY
from tests.http_api.reading import entries, refusal, told
from tests.support import audit
from tests.support.waiting import until

EVERY_RIGHT = ["read", "send", "answer", "cancel"]
ROUTES = {
    "read": "GET ",
    "send": "POST /signals/s",
    "answer": "POST /answer",
    "cancel": "POST /cancel",
}


@pytest.fixture
def browser(api):
    """Makes a request with a token, and without the key."""

    def request(token, route, subject="", **options):
        method, _, path = route.partition(" ")
        options = {"json": {"approved": True}} if path == "/answer" else options
        return api.request(method, f"/v1/{subject}{path}", params={"token": token}, **options)

    del api.headers["Authorization"]
    return request


@pytest.mark.parametrize("key", ["", "short", "with spaces " * 4, f"{KEY},short"])
def test_a_weak_key_is_refused(key, app, monkeypatch, run_cli):
    monkeypatch.setenv("RTQ_API_KEY", key)
    for use in (lambda: rtq.http.create(app), lambda: token(task="t")):
        with pytest.raises(rtq.Misconfigured, match="openssl rand"):
            use()
    assert "$RTQ_API_KEY must" in run_cli("serve", "--listen", "127.0.0.1:0", status=2).stderr


@pytest.mark.parametrize(
    "arguments",
    [{}, {"task": "t", "run": "r"}, {"task": "t", "allow": ["write"]}, {"task": "t", "ttl": None}],
)
def test_a_token_needs_one_subject_real_rights_and_an_end(arguments):
    with pytest.raises(rtq.InvalidInput):
        token(**arguments)


def test_no_route_is_open_or_takes_a_token_for_something_else(site, api, browser):
    site.add(id="x", sequence="x")
    others = [token(**{kind: "y"}, allow=EVERY_RIGHT) for kind in ("task", "run", "sequence")]
    paths = api.get("/openapi.json").json()["paths"]
    assert len(paths) > 10
    for path, methods in paths.items():
        for method in methods:
            route = f"{method} {path.removeprefix('/v1/').format(id='x', key='x', name='x')}"
            assert refusal(browser("", route)) == refusal(browser(KEY, route)) == (401, None)
            assert {refusal(browser(each, route)) for each in others} == {(403, None)}, route


def test_each_right_opens_one_route(site, browser):
    for right in EVERY_RIGHT:
        task = site.add(approval=True)
        made = token(task=task, allow=[right])
        found = {it: browser(made, ROUTES[it], f"tasks/{task.id}").status_code for it in ROUTES}
        assert found == dict.fromkeys(ROUTES, 403) | {right: 200}


def test_a_run_or_a_sequence_brings_its_tasks(site, browser):
    first, stranger = site.add(sequence="chat"), site.add(queue="other")
    site.complete(site.one(), then=[followup := site.job.prepare()])
    of_run = asyncio.run(rtq.http.atoken(run=site.app.get_run(first.id), allow=EVERY_RIGHT))
    of_sequence = token(sequence=site.app.sequence("chat"))
    ids = [first.id, followup.id, stranger.id, "nothing"]
    for made, statuses in {
        of_run: [200, 200, 403, 403],
        of_sequence: [200, 403, 403, 403],
        token(task=first): [200, 403, 403, 403],
    }.items():
        assert [browser(made, f"GET tasks/{id}").status_code for id in ids] == statuses
    assert browser(of_run, f"GET runs/{first.id}").json().keys() == {"id", "state", "counts"}
    assert "state" not in browser(of_sequence, "GET sequences/chat").json()
    assert browser(of_run, f"POST runs/{first.id}/cancel").json() == {"changed": True}
    assert refusal(browser(token(sequence="chat", allow=EVERY_RIGHT), "DELETE sequences/chat"))


@pytest.mark.parametrize("by_id", [False, True])
def test_a_token_does_not_reach_a_later_task_with_the_id(site, browser, by_id):
    task = site.add(id="order")
    subjects = {"task": task, "run": site.app.get_run("order")}
    tokens = [token(**{k: "order" if by_id else v}, allow=EVERY_RIGHT) for k, v in subjects.items()]
    assert [browser(each, "GET tasks/order").status_code for each in tokens] == [200, 200]
    task.cancel()
    site.run(actions.purge(["order"]))
    site.add(id="order", approval=True)
    for route in [*ROUTES.values(), "GET /stream"]:
        assert {browser(each, route, "tasks/order").status_code for each in tokens} == {404}
    assert browser(tokens[1], "POST runs/order/cancel").status_code == 404
    assert (task.info().state, task.info().unread_signals) == ("pending", 0)


def test_an_id_that_is_taken_while_a_signal_uploads_gets_no_signal(site, browser, server):
    task = site.add(id="order")
    made = token(task=task, allow=["send"])
    server.client.config_resetstat()

    def body():
        until(lambda: "cmdstat_fcall" in str(server.client.info("commandstats")))
        task.cancel()
        site.run(actions.purge(["order"]))
        site.add(id="order")
        yield b"1"

    assert browser(made, "POST tasks/order/signals/s", content=body()).status_code == 409
    assert task.info().unread_signals == 0


@pytest.mark.parametrize("skew", [3600, -3600])
def test_a_token_holds_whatever_the_clock_of_redis_says(site, browser, skew):
    site.advance(skew)
    task = site.add(id="t")
    made = [token(task=task), token(task="t")]
    assert [browser(each, "GET tasks/t").status_code for each in made] == [200, 200]
    task.cancel()
    site.run(actions.purge(["t"]))
    site.add(id="t")
    assert [browser(each, "GET tasks/t").status_code for each in made] == [404, 404]


def test_a_token_for_an_id_that_names_nothing_reaches_nothing(site, browser):
    made = token(task="t")
    with pytest.raises(rtq.TaskNotFound):
        rtq.http.callback_url("t", "done")
    site.add(id="t")
    assert browser(made, "GET tasks/t").status_code == 404


def test_an_id_belongs_to_the_app_of_the_process(site, api, server, monkeypatch):
    def status():
        return api.get(f"/v1/tasks/t?token={token(task='t')}").status_code

    site.add(id="t")
    monkeypatch.setattr(own_apps, "_clients", WeakValueDictionary())
    assert status() == 200  # With no app, $RTQ_URL says where.
    other = rtq.App(server.url, namespace="other")
    other.handler("job").using(id="t", queue="default").enqueue()
    assert status() == 401
    own = rtq.App(server.url)
    assert status() == 200  # With several, it says which.
    monkeypatch.delenv("RTQ_URL")
    with pytest.raises(rtq.InvalidInput, match=r"pass a handle, such as app.get\('t'\)"):
        token(task="t")
    other.cycle = other
    del other
    assert (status(), own.namespace) == (200, "default")


@pytest.mark.parametrize("ending", ["delete", "delete when empty", "erase"])
def test_a_token_does_not_reach_a_later_sequence_with_the_key(site, browser, ending):
    def statuses(made, task):
        routes = ("GET sequences/chat", f"GET tasks/{task.id}")
        return [browser(made, route).status_code for route in routes]

    early = token(sequence="chat", allow=EVERY_RIGHT)
    first = site.add(sequence="chat", tenant="acme")
    site.complete(site.one())
    late = token(sequence="chat", allow=EVERY_RIGHT, ttl="1m")
    assert statuses(early, first) == statuses(late, first) == [200, 200]
    if ending == "delete when empty":
        site.run(actions.purge([first.id]))
        assert browser(early, "GET sequences/chat").status_code == 200
    site.app.erase(tenant="acme") if ending == "erase" else site.app.sequence("chat").delete()
    second, new = site.add(sequence="chat"), token(sequence="chat")
    assert statuses(early, second) == statuses(late, second) == [404, 404]
    for route in ("GET /stream", "POST /cancel"):
        assert browser(early, route, "sequences/chat").status_code == 404
    assert (statuses(new, second), statuses(new, first)) == ([200, 200], [200, 403])
    with pytest.raises(rtq.InvalidState, match="has gone"):  # As if just after a token's check.
        site.run(sequences.cancel("chat", None, stamp="an earlier one"))
    assert second.info().state == "ready"


def test_a_sequences_stamp_expires_an_hour_after_its_last_token(site):
    for ttl in ("1m", "1d", "1m"):
        token(sequence="chat", ttl=ttl)
    assert round(audit.ask(site.link, "TTL", f"{site.link.prefix}token_stamp:chat") / 3600) == 25


def test_a_task_that_left_nothing_is_told_as_completed(site, browser):
    task = site.add(id="t", keep=False)
    made = [token(task=task, allow=EVERY_RIGHT), token(run="t", allow=EVERY_RIGHT)]
    site.complete(site.one())
    made.append(token(task="t", allow=EVERY_RIGHT))
    for each in made:
        assert browser(each, "GET tasks/t").json()["state"] == "completed"
        (end,) = entries(browser(each, "GET tasks/t/stream"))
        assert told([end]) == [("end", "completed")]
        again = {"Last-Event-ID": str(end["cursor"])}
        assert browser(each, "GET tasks/t/stream", headers=again).status_code == 204
        assert browser(each, "POST tasks/t/cancel").json() == {"changed": False}
        for route in (ROUTES["send"], ROUTES["answer"]):
            assert browser(each, route, "tasks/t").status_code == 409
    assert browser(made[1], "GET runs/t").json()["state"] == "completed"
    assert browser(made[1], "POST runs/t/cancel").json() == {"changed": False}
    site.run(actions.purge(["t"]))
    site.add(id="t")
    assert {browser(each, "GET tasks/t").status_code for each in made} == {404}


def test_a_token_is_for_one_namespace_and_one_key(site, server, serve, monkeypatch):
    other = rtq.App(server.url, namespace="other")
    other.handler("job").using(id="t", queue="default").enqueue()
    url = f"/v1/tasks/t?token={token(task=site.add(id='t'))}"
    assert serve(rtq.http.create(other)).get(url).status_code == 401
    for keys, status in {f"{KEY[::-1]}, {KEY}\n": 200, KEY[::-1]: 401}.items():
        monkeypatch.setenv("RTQ_API_KEY", keys)
        assert serve(rtq.http.create(site.app)).get(url).status_code == status


def test_a_token_shows_no_arguments_errors_or_output(site, browser):
    task = site.job.using(max_failures=1).enqueue("private")
    site.update(claim := site.one(), "output", b"private")
    site.fail(claim)
    made = token(task=task)
    shown = {"id": task.id, "state": "failed", "reason": "failures_exhausted"}
    assert browser(made, f"GET tasks/{task.id}").json() == shown | {
        "result": None,
        "question": None,
    }
    assert told(entries(browser(made, f"GET tasks/{task.id}/stream"))) == [("end", "failed")]


@pytest.mark.slow
def test_an_open_stream_ends_when_its_token_expires(site, browser):
    made, began = token(task=site.add(id="t"), ttl=1), time.time()
    assert told(entries(browser(made, "GET tasks/t/stream"))) == []
    assert time.time() > began + 0.9
    until(lambda: browser(made, "GET tasks/t").status_code == 401)


def test_a_back_end_gets_tokens_over_http(site, api):
    site.add(id="t")
    made = api.post("/v1/tokens", json={"task": "t", "allow": ["send"]}).json()["token"]
    assert api.get(f"/v1/tasks/t?token={made}").status_code == 403
    assert api.post(f"/v1/tasks/t/signals/done?token={made}").is_success
    url = api.post("/v1/callbacks", json={"task": "t", "name": "done"}).json()["url"]
    assert url == rtq.http.callback_url(site.app.get("t"), "done", base_url=str(api.base_url))
    assert refusal(api.post("/v1/tokens", json={"task": "t", "ttl": "soon"})) == (422, "ttl")
    assert refusal(api.post("/v1/tokens", json={"task": "nothing"})) == (404, None)


def test_a_callback_url_only_sends_its_signal(site, api, browser, monkeypatch):
    task = site.add(id="plan/a")
    monkeypatch.setenv("RTQ_API_URL", f"{api.base_url}/")
    url = rtq.http.callback_url(task, "paid")
    assert url == asyncio.run(rtq.http.acallback_url(task, "paid"))
    assert api.post(url, json=1, headers={"Authorization": "Bearer the provider's"}).is_success
    assert task.info().unread_signals == 1
    made = urlsplit(url).query.removeprefix("token=")
    assert {browser(made, route, "tasks/plan%2Fa").status_code for route in ROUTES.values()} == {
        403
    }


@pytest.mark.slow
def test_a_handler_hands_out_a_callback_and_replays_with_it(working, live):
    task = working.task("await_callback")
    url = urlsplit(next(each.value for each in task.stream() if each.kind == "emit"))
    until(lambda: task.info().state == "pending")
    assert live.post(f"{url.path}?{url.query}", json="paid").is_success
    assert task.result(30) == "paid"


@pytest.mark.slow
def test_a_question_does_not_show_a_token_a_secret_argument(working, live):
    task = working.task("refund", "late", " with hunter2", sequence="masked")
    for subject, made in {
        f"tasks/{task.id}": token(task=task),
        "sequences/masked": token(sequence=working.app.sequence("masked")),
    }.items():
        with live.stream("GET", f"/v1/{subject}/stream?token={made}") as response:
            asked = next(each for each in entries(response) if each["kind"] == "question")
        assert asked["value"]["text"] == "Refund***?"
        assert "hunter2" not in live.get(f"/v1/tasks/{task.id}?token={made}").text
