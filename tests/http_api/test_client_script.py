"""`follow`, from /v1/client.js. test_chat_example.py has it follow a sequence through crashes."""

import pytest
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount

import rtq.http
from tests.support.nginx import NAME, chromium

pytestmark = pytest.mark.slow

FOLLOW = """async ([api, id]) => {
    const { follow } = await import(`${api}/client.js`);
    window.seen = [];
    const onchange = entries => (seen = entries.map(entry => entry.value));
    follow(`${api}/tasks/${id}/stream`, { token: getToken, onchange });
}"""


def test_a_page_on_another_site_follows_a_task_while_its_tokens_expire(working, serve):
    origin = f"http://{NAME}:{serve(HTMLResponse('')).base_url.port}"
    mount = Mount("/a/b", rtq.http.create(working.app, origins=[origin]))
    api = f"http://{NAME}:{serve(Starlette(routes=[mount])).base_url.port}/a/b/v1"
    task = working.task("talk", "private")
    tokens = []

    def get_token():
        tokens.append(rtq.http.token(task=task, ttl=2 if len(tokens) < 2 else "1h"))
        task.send("word", str(len(tokens)))
        if len(tokens) == 1:
            raise ConnectionError("the first request for a token fails")
        if len(tokens) == 3:
            task.send("word", None)
        return tokens[-1]

    with chromium() as browser:
        page = browser.new_page()
        page.expose_function("getToken", get_token)
        page.goto(origin)
        page.evaluate(FOLLOW, [api, task.id])
        page.wait_for_function("seen.includes('completed')")
        assert page.evaluate("seen") == ["1", "2", "3", "completed"]
