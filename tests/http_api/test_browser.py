"""Chromium's own EventSource, through nginx as docs/guides/api-behind-a-proxy.md sets it up."""

import re
import signal

import pytest

import rtq.http
from tests.support.nginx import chromium, nginx
from tests.support.processes import ROOT
from tests.support.servers import free_port
from tests.support.waiting import until

pytestmark = pytest.mark.slow

(BLOCK,) = re.findall(
    r"```nginx\n(.*?)```", (ROOT / "docs/guides/api-behind-a-proxy.md").read_text(), re.DOTALL
)
# Unlike a real page, it never closes the stream.
FOLLOW = """url => {
    window.seen = [];
    window.source = new EventSource(url);
    source.onmessage = event => {
        const { kind, value } = JSON.parse(event.data);
        if (kind !== "attempt") seen.push(value);
    };
}"""


def test_a_stream_outlives_its_server_and_stops_after_the_end(working, tmp_path):
    address = f"127.0.0.1:{free_port()}"

    def start():
        process = working.start("serve", "--listen", address)
        process.says("is ready")
        return process

    def say(words):
        for word in words:
            task.send("word", word)

    def sees(words):
        until(lambda: len(page.evaluate("seen")) >= len(words))
        assert page.evaluate("seen") == words

    def retries():
        return (tmp_path / "access.log").read_text().count("/stream")

    server, task = start(), working.task("talk", "private", id="chat/1")
    made, said = rtq.http.token(task=task), [*"abc"]
    places = {"127.0.0.1:9466": address, "/etc/ssl/api": str(tmp_path)}
    with nginx(tmp_path, BLOCK, places) as site, chromium() as browser:
        page = browser.new_page(ignore_https_errors=True)
        page.goto(f"{site}/v1/")
        page.evaluate(FOLLOW, f"/v1/tasks/chat%2F1/stream?token={made}")
        say(said)
        sees(said)
        for number, words in (signal.SIGKILL, "def"), (signal.SIGTERM, "ghi"):
            before = retries()
            say(words[0])
            server.send_signal(number)
            server.wait(30)
            say(words[1:])
            until(lambda: retries() >= before + 2)  # noqa: B023  # One met no server.
            server = start()
            sees(said := [*said, *words])
        say([None])
        sees([*said, "completed"])
        until(lambda: page.evaluate("source.readyState === EventSource.CLOSED"))
        sees([*said, "completed"])
    assert server.stop() == 0
    access = (tmp_path / "access.log").read_text()
    assert access.endswith('/stream" 204\n')
    assert made not in access + (tmp_path / "nginx.log").read_text()
