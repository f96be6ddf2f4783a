"""Creating, reading, signalling and cancelling with the key."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from rtq._store import actions, signals
from tests.http_api.reading import entries, refusal, told
from tests.support.waiting import until

CHARGE = {"handler": "charge", "kwargs": {"customer": {"id": 7}, "amount": "1.50"}}


def test_a_task_is_created_read_and_waited_for(site, api):
    created = api.post("/v1/tasks", json=CHARGE | {"tenant": "acme", "timeout": "30s"})
    assert created.status_code == 201
    id = created.json()["id"]
    info = site.app.get(id).info()
    assert (info.run_id, info.tenant, info.budget) == (id, "acme", 5)
    assert info.submitted_by == "the key through HTTP"
    assert api.get(f"/v1/tasks/{id}?wait=0.05").json()["state"] == "ready"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(api.get, f"/v1/tasks/{id}?wait=100")
        site.complete(site.one(), {"access_token": "for-the-program"})
        assert waiting.result().json()["result"] == {"access_token": "for-the-program"}


def test_secrets_in_arguments_are_masked(api):
    id = api.post("/v1/tasks", json={"handler": "charge", "args": [{"id": 1}, 2, "sk-1"]}).json()
    assert api.get(f"/v1/tasks/{id['id']}").json()["args"][2] == "***"


def test_any_id_reaches_its_task(site, api):
    for id, path in {
        "a/b": "a%2Fb",
        "a%2Fb": "a%252Fb",
        "a/stream": "a%2fstream",
        "é?": "é%3F",
    }.items():
        site.add(id=id)
        assert api.get(f"/v1/tasks/{path}").json()["id"] == id
        assert api.post(f"/v1/tasks/{path}/signals/x%2Fy").status_code == 200
        assert site.run(signals.unread(id))[0].name == "x/y"


def test_a_refusal_names_its_field_and_writes_nothing(site, api):
    kwargs = CHARGE["kwargs"]
    for fields, field in [
        ({"handler": None}, "handler"),
        ({"handler": "chrage"}, "handler"),
        ({"handler": "chrage", "queue": "default"}, "handler"),
        ({"handler": "rtq.command", "queue": "default", "args": [["true"]]}, "handler"),
        ({"handler": None, "kwargs": None, "command": ["true"]}, "command"),
        ({"retries": 2}, "retries"),
        ({"priority": "high"}, "priority"),
        ({"timeout": "2m"}, "timeout"),
        ({"budget": 6}, "budget"),
        ({"on_failure": "nobody"}, "on_failure"),
        ({"after": ["nothing"]}, "after"),
        ({"debounce": "1s"}, "debounce"),
        ({"args": 5}, "args"),
        ({"handler": "job", "kwargs": None, "args": [1, 2**70]}, "args.1"),
        ({"kwargs": kwargs | {"api_key": [2**70]}}, "kwargs.api_key"),
        ({"kwargs": {}}, "kwargs"),
        ({"kwargs": kwargs | {"amount": "lots"}}, "kwargs.amount"),
        ({"kwargs": kwargs | {"customer": {"id": 1, "plna": "x"}}}, "kwargs.customer"),
        ({"kwargs": None, "args": [{"id": "x"}, 1]}, "args.0"),
    ]:
        assert refusal(api.post("/v1/tasks", json=CHARGE | fields)) == (422, field), fields
    assert refusal(api.post("/v1/tasks", content="{")) == (400, None)
    assert refusal(api.post("/v1/tasks", content="[]")) == (422, None)
    assert refusal(api.get("/v1/tasks/a?wait=-1")) == (422, "wait")
    assert refusal(api.get("/v1/tasks/a b")) == (422, "id")
    assert refusal(api.get("/v1/tasks/a")) == refusal(api.get("/v2")) == (404, None)
    assert refusal(api.delete("/v1/tasks/a")) == (405, None)
    assert sum(site.app.counts().values()) == 0


def test_odd_json_is_refused_wherever_it_is(site, api):
    site.add(id="t")
    places = [
        'POST tasks {"handler": %s}',
        'POST tasks {"handler": "job", %s: 1}',
        'POST tasks {"handler": "job", "tenant": [%s]}',
        'POST tasks {"handler": "job", "args": [%s]}',
        "POST tasks/t/signals/s %s",
        'POST runs {"tasks": [{"handler": "job", "args": [%s]}]}',
        'POST tokens {"task": "t", "ttl": %s}',
        'PUT schedules/s {"task": {"handler": "job"}, "every": %s}',
        'PUT schedules/s {"task": {"handler": "job"}, "cron": "* * * * *", "timezone": %s}',
    ]
    for odd in (r'"\ud800"', "NaN", "1e" + "9" * 30, "9" * 5000, "[" * 5000 + "]" * 5000):
        for place in places:
            method, path, body = (place % odd).split(" ", 2)
            response = api.request(method, f"/v1/{path}", content=body)
            assert response.status_code in (400, 422), (place, odd[:10])


def test_a_repeat_of_a_request_makes_no_second_task(site, api):
    def post(body, key="order-1"):
        return api.post("/v1/tasks", content=body, headers={"Idempotency-Key": key})

    body = '{"handler": "charge", "args": [{"id": 1}, 0.10000000000000000001]}'
    assert post('{"handler": "chrage"}').status_code == 422
    with ThreadPoolExecutor() as pool:
        (id,) = {each.json()["id"] for each in pool.map(post, [body] * 6)}
    reordered = '{"args":[{"id":1},0.10000000000000000001],"handler":"charge"}'
    assert post(reordered).json() == {"id": id}
    assert refusal(post(body.replace("01]", "02]"))) == (422, "Idempotency-Key")
    site.complete(site.one())
    site.run(actions.purge([id]))
    assert post(body).json() == {"id": id}
    assert sum(site.app.counts().values()) == 0
    assert post(body, "order-2").json() != {"id": id}
    site.advance(24 * 3600 + 1)
    assert post(body).json() != {"id": id}


def test_a_busy_sequence_does_not_use_up_a_key(site, api):
    ahead = site.add(sequence="chat")
    task = {"handler": "job", "sequence": "chat", "if_busy": "reject"}
    request = {"json": task, "headers": {"Idempotency-Key": "k"}}
    assert refusal(api.post("/v1/tasks", **request)) == (409, None)
    ahead.cancel()
    assert api.post("/v1/tasks", **request).status_code == 201


def test_an_erased_tenants_keys_name_no_task(site, api):
    request = {"json": {"handler": "job", "tenant": "acme"}, "headers": {"Idempotency-Key": "k"}}
    api.post("/v1/tasks", **request)
    site.app.erase(tenant="acme")
    assert api.post("/v1/tasks", **request).json() == {"id": "erased"}
    assert sum(site.app.counts().values()) == 0


def test_the_apps_hooks_see_each_task(site, api):
    site.app.on_enqueue(lambda call: call.headers.update(trace="t1"))
    id = api.post("/v1/tasks", json=CHARGE).json()["id"]
    (planned,) = api.post("/v1/runs", json={"tasks": [CHARGE]}).json()["tasks"]
    assert [site.app.get(it).info().headers for it in (id, planned)] == [{"trace": "t1"}] * 2


@pytest.mark.slow
def test_a_task_that_is_not_kept_is_still_seen_to_complete(live):
    request = {"json": {"handler": "ping"}, "headers": {"Idempotency-Key": "ping"}}
    id = live.post("/v1/tasks", **request).json()["id"]
    for query in ("?wait=30", ""):
        assert live.get(f"/v1/tasks/{id}{query}").json()["state"] == "completed"
    assert told(entries(live.get(f"/v1/tasks/{id}/stream"))) == [("end", "completed")]
    assert live.post(f"/v1/tasks/{id}/cancel").json() == {"changed": False}
    assert live.post("/v1/tasks", **request).json() == {"id": id}


def test_a_signal_is_whatever_the_sender_posts(site, api):
    task, form = site.add(), "application/x-www-form-urlencoded"
    cases = [
        ("application/json", b'\xef\xbb\xbf{"n": 9007199254740993}', {"n": 9007199254740993}),
        ("application/cloudevents+json; charset=utf-8", b"[1.5]", [1.5]),
        ("", b"", None),
        (form, b'{"from": "curl"}', {"from": "curl"}),
        (form, b"a=1&b=%C3%A9&a=2", {"a": ["1", "2"], "b": "é"}),
        ("", b"[19.990000000000000000001, 0.1]", [Decimal("19.990000000000000000001"), 0.1]),
        ("", b"%d" % 2**70, Decimal(2**70)),
        ("text/plain", b"5", "5"),
        ('text/plain; charset="ISO-8859-1"', b"\xe9", "é"),
        (f"{form};charset=iso-8859-1", b"a=%E9", {"a": "é"}),
        ("image/png", b"\x89PNG", b"\x89PNG"),
    ]
    for kind, body, _ in cases:
        api.post(f"/v1/tasks/{task.id}/signals/s", content=body, headers={"Content-Type": kind})
    assert [each.value for each in site.run(signals.unread(task.id))] == [it[2] for it in cases]
    damaged = {"content": b"\xe9", "headers": {"Content-Type": "text/plain"}}
    assert refusal(api.post(f"/v1/tasks/{task.id}/signals/s", **damaged)) == (422, "Content-Type")


def test_a_repeated_signal_is_dropped_and_a_late_one_refused(site, api):
    task = site.add()
    for name, header in [("a", "Idempotency-Key"), ("a", "webhook-id"), ("b", "webhook-id")]:
        assert api.post(f"/v1/tasks/{task.id}/signals/{name}", headers={header: "1"}).is_success
    assert task.info().unread_signals == 2
    cancels = [api.post(f"/v1/tasks/{task.id}/cancel").json()["changed"] for _ in range(2)]
    assert cancels == [True, False]
    assert refusal(api.post(f"/v1/tasks/{task.id}/signals/a")) == (409, None)


def test_a_plain_approval(site, api):
    task = site.add(approval=True)
    url = f"/v1/tasks/{task.id}/answer"
    assert refusal(api.post(url, json={"approved": "no"})) == (422, "approved")
    assert refusal(api.post(url, json={"approved": True, "note": "x" * 3000})) == (422, "note")
    assert api.post(url, json={"approved": True}).is_success
    assert task.info().state == "ready"


@pytest.mark.slow
def test_an_answer_goes_only_to_the_question_that_it_names(live):
    id = live.post("/v1/tasks", json={"handler": "refund", "args": ["late"]}).json()["id"]
    question = until(lambda: live.get(f"/v1/tasks/{id}").json()["question"])
    assert (question["text"], question["about"]) == ("Refund?", {"amount": 5})
    url, answer = f"/v1/tasks/{id}/answer", {"approved": True, "note": "fine"}
    assert refusal(live.post(url, json=answer)) == (422, "question")
    assert refusal(live.post(url, json=answer | {"question": "q99"})) == (409, None)
    assert live.post(url, json=answer | {"question": question["id"]}).is_success
    assert live.get(f"/v1/tasks/{id}?wait=30").json()["result"] == "fine"


def test_long_numbers_go_out_as_text(site, api):
    task = site.add()
    site.complete(site.one(), [2**53 - 1, 2**53, -(2**63), Decimal("0.10"), 0.5, True])
    result = api.get(f"/v1/tasks/{task.id}").json()["result"]
    assert result == [2**53 - 1, str(2**53), str(-(2**63)), "0.10", 0.5, True]


def test_a_plan_makes_a_run(site, api):
    tasks = [{"name": "a", "handler": "job"}, {"name": "b", "handler": "job", "after": "a"}]
    for _ in range(2):
        created = api.post("/v1/runs", json={"id": "plan", "budget": 3, "tasks": tasks}).json()
        assert (created["id"], created["tasks"]) == ("plan", ["plan/a", "plan/b"])
    run = api.get("/v1/runs/plan?wait=0.01").json()
    assert (run["state"], run["budget"], sum(run["counts"].values())) == ("running", 3, 2)
    assert [api.post("/v1/runs/plan/cancel").json()["changed"] for _ in range(2)] == [True, False]
    keyed = api.post("/v1/runs", json={"tasks": tasks}, headers={"Idempotency-Key": "k"})
    assert refusal(keyed) == (422, "id")


def test_a_plans_error_names_the_field_inside_its_task(api):
    def second(task):
        return {"tasks": [CHARGE, task]}

    job = {"handler": "job"}
    for field, plan in {
        "tasks.1.timeout": second(CHARGE | {"timeout": "2m"}),
        "tasks.1.command": second({"command": ["true"]}),
        "tasks.1.handler": second({"handler": "nothing"}),
        "tasks.1.delay": second(job | {"delay": "soon"}),
        "tasks.1.colour": second(job | {"colour": "red"}),
        "tasks.1.after": second(job | {"after": "nothing"}),
        "tasks.1.kwargs.amount": second(CHARGE | {"kwargs": CHARGE["kwargs"] | {"amount": "x"}}),
        "tasks.1": second(7),
        "tasks.b.delay": {"tasks": {"a": job, "b": job | {"delay": "soon"}}},
        "defaults.timeout": {"defaults": {"timeout": "2m"}, "tasks": [CHARGE]},
        "budget": {"budget": "much", "tasks": [job]},
    }.items():
        assert refusal(api.post("/v1/runs", json=plan)) == (422, field)


def test_a_sequence_is_read_cancelled_and_deleted(site, api):
    first, second = site.add_many(2, sequence="chat 1/2")
    url = "/v1/sequences/chat%201%2F2"
    found = api.get(url).json()
    assert (found["current"], found["waiting"]) == (first.id, [second.id])
    assert api.post(f"{url}/cancel").json() == api.delete(url).json() == {"changed": True}
    assert second.info().state == "cancelled"


def test_schedules(api):
    url, new = "/v1/schedules/digest%2Facme", {"task": CHARGE | {"tenant": "acme"}, "every": 900}
    assert api.put(url, json=new).json()["timetable"] == "every 15m"
    assert api.post(f"{url}/pause").json() == {"changed": True}
    (listed,) = api.get("/v1/schedules?tenant=acme").json()["schedules"]
    assert (listed["name"], listed["paused"]) == ("digest/acme", True)
    assert api.post(f"{url}/resume").json() == api.delete(url).json() == {"changed": True}
    assert refusal(api.get(url)) == (404, None)
    for fields, field in [
        ({"task": CHARGE | {"budget": 6}}, "task.budget"),
        ({"task": {"command": ["true"]}}, "task.command"),
        ({"every": "often"}, "every"),
        ({"every": None, "cron": "daily at 9"}, "cron"),
        ({"every": None, "cron": "0 9 * * *", "timezone": "Mars"}, "timezone"),
        ({"timezone": "UTC"}, "timezone"),
    ]:
        assert refusal(api.put(url, json=new | fields)) == (422, field)
