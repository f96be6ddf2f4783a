"""The console behind nginx, in Chromium. Each starts from the guide's example."""

import re
import shlex
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.nginx import NAME, chromium, nginx
from tests.support.processes import ROOT, Fleet
from tests.support.servers import Server, free_port
from tests.support.waiting import finished

pytestmark = pytest.mark.slow

COMMAND, BLOCK = re.search(
    r"```sh\n(.*?)```.*?```nginx\n(.*?)```",
    (ROOT / "docs/guides/console-behind-a-proxy.md").read_text(),
    re.DOTALL,
).groups()

# Edits to the example.
STRIPPED = {":9465;": ":9465/;"}
DEFAULT_HOST = {"proxy_set_header Host $host:$server_port;": ""}
NO_SCHEME = {"proxy_set_header X-Forwarded-Proto $scheme;": ""}
NO_PORT = {"$host:$server_port": "$host"}
NO_TLS = {"443 ssl;": "443;"}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One Redis, one worker and the example's console, for all of the module's tests."""
    folder = tmp_path_factory.mktemp("proxy")
    server = Server(folder, "appendonly yes", "appendfsync always")
    fleet = Fleet(server.url, folder)
    fleet.server, fleet.address = server, f"127.0.0.1:{free_port()}"
    try:
        _, *arguments = shlex.split(COMMAND)
        web = fleet.start(*arguments, "--listen", fleet.address, env={"RTQ_WEB_TOKEN": "sesame"})
        fleet.worker(app="tests.web.app:app")
        web.says("/rtq/")
        yield fleet
    finally:
        fleet.close()
        server.kill()


@contextmanager
def proxied(folder, upstream, edits):
    """Yields the console's address."""
    places = {"127.0.0.1:9465": upstream, "/etc/ssl/ops": str(folder)}
    with nginx(folder, BLOCK, edits | places) as site:
        yield f"{site}/rtq"


@pytest.fixture
def tab(browser, shared, tmp_path, request):
    """Signed in through nginx. `tab.base` is the console's address."""
    with (
        proxied(tmp_path, shared.address, getattr(request, "param", {})) as base,
        browser.new_context(ignore_https_errors=True) as context,
    ):
        page, requested = context.new_page(), []
        page.base = base
        page.on("request", lambda request: requested.append(request.url))
        page.goto(f"{base}/workers")
        page.get_by_label("Token").fill(" sesame ")
        page.get_by_role("button").click()
        expect(page).to_have_url(f"{base}/workers")
        yield page
    assert [url for url in requested if not url.startswith(f"{base}/")] == []
    assert "sesame" not in (tmp_path / "access.log").read_text()


def press(tab, name):
    tab.get_by_role("button", name=name, exact=True).click()


def cases(**edits):
    return pytest.mark.parametrize("tab", edits.values(), ids=edits, indirect=True)


@cases(
    as_documented={},
    stripped=STRIPPED,
    default_headers=DEFAULT_HOST | NO_SCHEME,
    no_scheme=NO_SCHEME | NO_PORT,
    plain_http=NO_TLS,
)
def test_a_person_signs_in_submits_and_watches(tab, shared):
    tab.goto(f"{tab.base}/submit?handler=agent")
    tab.get_by_label("topic").fill("tides")
    press(tab, "Submit")
    expect(tab.locator("#log")).to_contain_text("reading about tides")
    (task,) = shared.app.list(state="in_progress")
    shared.app.get(task.id).cancel()
    expect(tab.locator("h1 + .state")).to_have_text("cancelled")
    (cookie,) = tab.context.cookies()
    assert (cookie["path"], cookie["secure"]) == ("/rtq", tab.base.startswith("https:"))


@cases(default_host=NO_TLS | DEFAULT_HOST, no_port=NO_TLS | NO_PORT)
def test_over_plain_http_a_refusal_names_the_header_that_the_proxy_changed(tab, shared):
    task = shared.task("fragile")
    finished(task)
    tab.goto(f"{tab.base}/task?id={task.id}")
    press(tab, "Retry")
    expect(tab.locator("body")).to_contain_text("proxy_set_header Host $host:$server_port;")
    assert task.info().actions == []


@cases(as_documented={}, default_host=DEFAULT_HOST, plain_http=NO_TLS)
def test_a_form_from_another_port_of_the_same_host_is_refused(tab):
    """The browser does send the cookie with it."""
    other = f"{tab.base.partition(':')[0]}://{NAME}:{free_port()}/"
    form = f'<form method="post" action="{tab.base}/queue/pause"><button>Go</button></form>'
    page = tab.context.new_page()
    page.route(other, lambda route: route.fulfill(body=form, content_type="text/html"))
    page.goto(other)
    press(page, "Go")
    expect(page.locator("body")).to_contain_text("not seem to come from the console's own pages")


def test_pages_and_the_login_outlast_an_outage_of_redis(tab, shared):
    late = tab.context.new_page()
    shared.server.kill()
    try:
        tab.context.clear_cookies()
        late.goto(f"{tab.base}/workers?token=sesame")
        for page in (tab, late):
            expect(page.get_by_role("alert")).to_contain_text("Redis is away")
    finally:
        shared.server.start()
    for page in (tab, late):
        expect(page.locator("#banner")).to_be_hidden()
        expect(page.locator("#workers")).to_contain_text("fragile")
