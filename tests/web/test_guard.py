"""Who gets in, and what they may do."""

import pytest
from fastapi import FastAPI, HTTPException
from starlette.responses import RedirectResponse
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

import rtq
import rtq.web
from rtq.web._routes import _ROUTES
from tests.web import scenes
from tests.web.visitor import ORIGIN, Visitor

READS = [route.split()[1] for route in _ROUTES if route.startswith("GET")]
WRITES = [route.split()[1] for route in _ROUTES if route.startswith("POST")]


def client_of(app, base_url=ORIGIN, **options):
    options = options or {"token": "sesame"}
    return TestClient(rtq.web.create(app, **options), base_url=base_url, follow_redirects=False)


def anyone(request):
    return "ada"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"token": "t", "authenticate": anyone},
        {"token": ""},
        {"token": 5},
        {"authenticate": True},
        {"token": "t", "hosts": ["https://ops.test"]},
        {"token": "t", "hosts": ["ops.test:443"]},
    ],
)
def test_it_cannot_be_made_without_one_sound_way_in(app, options):
    with pytest.raises(rtq.InvalidInput):
        rtq.web.create(app, **options)


def test_nothing_is_read_or_changed_without_the_token(site):
    task, client = site.add(id="private"), client_of(site.app)
    fields = {"id": task.id, "queue": "default"}
    answers = [client.get(path, params={"id": task.id}) for path in READS]
    answers += [client.get("/tasks", params={"token": token}) for token in ("", "sesam", "é")]
    (cookie,) = client_of(site.app).get("/?token=sesame").cookies
    answers += [client.get("/tasks", headers={"Cookie": f"{cookie}=sesame"})]
    answers += [
        client.post(f"{path}?token=sesame", data=fields, headers={"Origin": ORIGIN})
        for path in WRITES
    ]
    assert {answer.status_code for answer in answers} == {401}
    assert not any("job" in answer.text or "sesame" in answer.text for answer in answers)
    assert task.info().state == "ready"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_token_is_swapped_for_a_cookie_and_leaves_the_address(site, scheme):
    site.add(id="a/b")
    client = client_of(site.app, f"{scheme}://localhost:9465")
    answer = client.get("/task?id=a%2Fb&token=sesame")
    cookie = answer.headers["set-cookie"]
    assert (answer.status_code, answer.headers["location"]) == (303, "/task?id=a%2Fb")
    assert {"HttpOnly", "SameSite=lax"} <= set(cookie.split("; "))
    assert ("Secure" in cookie, "sesame" in cookie) == (scheme == "https", False)
    assert client.get("/task?id=a%2Fb").status_code == 200
    other = client_of(site.app, f"{scheme}://localhost:9465", token="other")
    other.cookies = client.cookies
    assert other.get("/").status_code == 401


@pytest.mark.parametrize(
    ("headers", "is_secure"),
    [
        ({"X-Forwarded-Proto": "https"}, True),
        ({"X-Forwarded-Proto": "https, http"}, True),
        ({"Host": "ops.test", "Sec-Fetch-Site": "none"}, True),
        ({"Host": "ops.test", "Sec-Fetch-Site": "none", "X-Forwarded-Proto": "http"}, False),
        ({"Sec-Fetch-Site": "same-origin", "Referer": "https://ops.test/rtq/"}, True),
        ({"Sec-Fetch-Site": "same-origin", "Referer": "http://localhost:9465/"}, False),
        ({"Host": "ops.test"}, False),
        ({"Sec-Fetch-Site": "none"}, False),
    ],
)
def test_the_cookie_is_secure_if_the_browser_uses_https(app, headers, is_secure):
    answer = client_of(app, token="sesame", hosts=["ops.test"]).get(
        "/?token=sesame", headers=headers
    )
    assert ("Secure" in answer.headers["set-cookie"]) == is_secure


def test_a_cookie_from_a_link_becomes_secure_once_a_page_shows_that_it_uses_https(site):
    client = client_of(site.app, token="sesame")
    assert "Secure" not in client.get("/?token=sesame").headers["set-cookie"]
    from_a_page = {"Sec-Fetch-Site": "same-origin", "Referer": "http://localhost/"}
    assert "set-cookie" not in client.get("/", headers=from_a_page).headers
    answer = client.get("/", headers=from_a_page | {"Referer": "https://ops.test/"})
    assert (answer.status_code, "Secure" in answer.headers["set-cookie"]) == (200, True)


@pytest.mark.parametrize("stored", ["sesame", "sesame\n"])
@pytest.mark.parametrize("pasted", [" sesame", "sesame ", "\xa0sesame\r\n"])
def test_space_around_a_token_is_ignored(app, stored, pasted):
    assert client_of(app, token=stored).get("/", params={"token": pasted}).status_code == 303


def test_a_person_can_be_signed_in_to_two_consoles_of_one_host(site):
    host = FastAPI()
    host.mount("/staging", rtq.web.create(site.app, token="one"))
    host.mount("/", rtq.web.create(site.app, token="two"))
    visitor = Visitor(host)
    visitor.open("/staging/workers", token="one")
    visitor.open("/workers", token="two")
    visitor.open("/staging/workers")


@pytest.mark.parametrize(
    ("origin", "host", "status"),
    [
        ("http://localhost", "localhost:80", 401),
        ("https://localhost", "localhost:443", 401),
        ("http://localhost", "localhost:443", 403),
        ("http://localhost:8080", "localhost", 403),
    ],
)
def test_a_default_port_in_host_is_the_same_origin(app, origin, host, status):
    answer = client_of(app).post("/submit", headers={"Origin": origin, "Host": host})
    assert answer.status_code == status


def test_the_swap_never_leads_to_another_host(app):
    answer = client_of(app).get(f"{ORIGIN}//elsewhere.test/?token=sesame")
    assert answer.headers["location"] == "/elsewhere.test/"


def test_a_lasting_link_asks_for_the_token_and_then_leads_on(site):
    site.add(id="a/b")
    visitor = Visitor(rtq.web.create(site.app, token="sesame"))
    page = visitor.press(visitor.open("/task", 401, id="a/b"), "Open the console", token="sesame")
    assert (page.one("h1").text, page.url.query) == ("job", b"id=a%2Fb")


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((name, 200) for name in ("localhost:1", "127.0.0.1", "[::1]:2", "OPS.test", "a.eu.test")),
        *(
            (name, 400)
            for name in ("other.test", "localhost.other.test", "eu.test", "", "a/ops.test")
        ),
    ],
)
def test_it_answers_only_to_its_own_names(site, host, status):
    client = client_of(site.app, authenticate=anyone, hosts=["ops.test", "*.eu.test"])
    assert client.get("/workers", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "null"},
        {"Origin": "http://other.test"},
        {"Origin": "http://localhost:3000"},
        {"Sec-Fetch-Site": "same-site", "Origin": ORIGIN},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_no_method_but_reading_is_taken_from_another_origin(site, headers):
    task, client = site.add(), client_of(site.app, authenticate=anyone)
    for method in ("POST", "PUT", "PATCH", "DELETE", "OPTIONS"):
        answer = client.request(method, "/task/cancel", data={"id": task.id}, headers=headers)
        assert answer.status_code == 403
    assert client.get("/task/cancel", params={"id": task.id}).status_code == 404
    assert task.info().state == "ready"
    form = {"id": task.id, "seen": f"{10**15}-now"}
    client.post("/task/cancel", data=form, headers={"Sec-Fetch-Site": "same-origin"})
    assert task.info().state == "cancelled"


def test_it_takes_no_websocket(app):
    with pytest.raises(WebSocketDisconnect), client_of(app).websocket_connect("/"):
        pass


def test_read_only_is_enforced_on_the_server_and_offers_no_button(site):
    (failed,) = scenes.fail(site, "KeyError")
    asking = scenes.ask(site, "Ship it?")
    scenes.schedule(site, "nightly", site.job.prepare())
    site.app.breaker("llm").open("1h")
    visitor = Visitor(rtq.web.create(site.app, authenticate=anyone, read_only=True))
    for path in WRITES:
        answer = visitor.client.post(path, data={"id": failed.id})
        assert (answer.status_code, "read-only" in answer.text) == (403, True)
    pages = [
        visitor.open(path) for path in scenes.PAGES if path not in ("/submit", "/schedule/put")
    ]
    pages += [visitor.open(p, id=task.id) for p in ("/task", "/run") for task in (failed, asking)]
    assert not [form for page in pages for form in page.all("[method]") if form["method"] == "post"]
    assert failed.info().state == "failed"


def test_every_answer_has_a_strict_policy_that_the_pages_keep_to(ada, app):
    refused = client_of(app).get("/")
    for answer in (refused, *map(ada.client.get, ["/", "/nowhere", "/static/console.js"])):
        policy = answer.headers["content-security-policy"]
        assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
        assert ("unsafe" in policy, answer.headers["x-content-type-options"]) == (False, "nosniff")
    for page in map(ada.open, scenes.PAGES):
        assert page.all("[style]") + page.all("style") == []
        assert [script.text for script in page.all("script")] == [""]
        addresses = [e[name] for name in ("src", "href") for e in page.all(f"[{name}]")]
        assert all(address[0] in "/#" for address in addresses)


def test_mounted_it_asks_the_host_who_is_there_and_stays_under_its_prefix(site):
    async def authenticate(request):
        match request.cookies.get("user"):
            case None:
                return RedirectResponse("/login")
            case "expired":
                raise HTTPException(401)
            case user:
                return user if user in request.app.state.staff else None

    host = FastAPI()
    host.state.staff = {"grace"}
    host.mount("/ops/queue", rtq.web.create(site.app, authenticate=authenticate), name="console")
    (task,), visitor = scenes.fail(site, "KeyError"), Visitor(host)
    assert visitor.client.get("/ops/queue/", follow_redirects=False).headers["location"] == "/login"
    for user, status in (("expired", 401), ("guest", 403), ("grace", 200)):
        visitor.client.cookies.set("user", user)
        assert visitor.client.get("/ops/queue/").status_code == status
    for page in [visitor.open(f"/ops/queue{path}") for path in scenes.PAGES]:
        addresses = [e[name] for name in ("src", "href", "action") for e in page.all(f"[{name}]")]
        assert all(address.startswith(("/ops/queue/", "#")) for address in addresses)
    visitor.press(visitor.open("/ops/queue/task", id=task.id), "Retry")
    assert [(action.kind, action.by) for action in task.info().actions] == [("retry", "grace")]


def test_an_answer_of_authenticate_that_is_no_name_lets_nobody_in(site):
    with pytest.raises(rtq.InvalidInput, match="a name, None or a response"):
        client_of(site.app, authenticate=lambda request: object()).get("/")
