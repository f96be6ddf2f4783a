import asyncio
import base64
import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import standardwebhooks

import rtq
from rtq._maintenance.retrying_store import RetryingStore
from rtq._monitor.notifier import Notifier
from rtq._monitor.webhook import Webhook
from tests.support.waiting import finished, until
from tests.web import scenes

ASKING = """
import rtq

app = rtq.App()

@app.task
def ask(*questions):
    return [rtq.current().ask(each).approved for each in questions]
"""


@pytest.fixture
def hook():
    """A receiver. It answers with each of `statuses`, and then with 200."""

    class Requests(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(data := self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((data, dict(self.headers)))
            status = server.statuses.pop(0) if server.statuses else 200
            (server.posts if status == 200 else server.refused).append(body)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Retry-After", server.retry_after)
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Requests) as server:
        server.posts, server.refused, server.statuses, server.requests = [], [], [], []
        server.retry_after = ""
        server.url = f"http://127.0.0.1:{server.server_port}/services/SECRET"
        server.kinds = lambda: [event["kind"] for post in server.posts for event in post["events"]]
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def notifier(rig, hook):
    """Call it to have one monitor look once."""
    one = Notifier(RetryingStore(rig.link.address, "default", 2), Webhook(hook.url), pauses=[0, 0])
    return lambda: asyncio.run(one.deliver())


def test_each_try_is_signed_with_each_secret(real_rig, hook, monkeypatch):
    new, old, other = (f"whsec_{base64.b64encode(bytes([n]) * 32).decode()}" for n in range(3))
    monkeypatch.setenv("RTQ_WEBHOOK_SECRET", f"{new}, {old.rstrip('=')}\n")
    hook.statuses.append(500)
    deliver = notifier(real_rig, hook)
    for name in ("café", "llm"):
        real_rig.app.breaker(name).open(60)
        deliver()
    for request in hook.requests:
        assert all(standardwebhooks.Webhook(it).verify(*request)["events"] for it in (new, old))
        with pytest.raises(standardwebhooks.WebhookVerificationError):
            standardwebhooks.Webhook(other).verify(*request)
    first, again, second = (headers["Webhook-Id"] for _, headers in hook.requests)
    assert first == again != second


@pytest.mark.parametrize("secret", ["whsec_c2hvcnQ=", "not-base64!" * 5, "é" * 40])
def test_a_weak_secret_is_refused_and_not_quoted(secret, monkeypatch):
    monkeypatch.setenv("RTQ_WEBHOOK_SECRET", secret)
    with pytest.raises(rtq.Misconfigured, match="24 random bytes") as refusal:
        Webhook("http://127.0.0.1/hook")
    assert secret not in str(refusal.value)


def test_a_cause_of_holds_is_announced_once_without_its_problem(real_rig, hook):
    first, *_ = scenes.hold(real_rig, 5)
    notifier(real_rig, hook)()
    (post,) = hook.posts
    assert post["counts"] == {"tasks_held": 1}
    assert f"tasks of job are held for a fix, with the cause {scenes.CAUSE}" in post["text"]
    assert post["text"].endswith(f"Next: rtq why {first.id}")
    assert "charge" not in json.dumps(post)


def test_unread_signals_are_announced_without_their_values(real_rig, hook):
    task = real_rig.add(id="late")
    claim = real_rig.one(task)
    task.send("stop", "PRIVATE")
    real_rig.complete(claim)
    notifier(real_rig, hook)()
    (post,) = hook.posts
    assert post["text"].endswith("(job) completed with 1 signal unread. Next: rtq show late")
    assert "PRIVATE" not in json.dumps(post)


@pytest.mark.slow
def test_two_monitors_announce_each_kind_of_trouble_once_and_no_user_data(fleet, hook):
    monitors = [
        fleet.start("monitor", "--webhook", hook.url),
        fleet.start("monitor", env={"RTQ_WEBHOOK": hook.url}),
    ]
    failing = fleet.task("bad", "raise", id="<!channel>")
    until(lambda: "no_worker" in hook.kinds())
    worker, orphan = (
        fleet.worker("--heartbeat-ttl", 2),
        fleet.task("hold", "PRIVATE", max_failures=1),
    )
    finished(failing)
    fleet.started(orphan)
    worker.kill()
    finished(orphan)
    fleet.app.breaker("llm").open(60)
    fleet.app.breaker("llm").reset()
    fleet.task("echo", "PRIVATE", approval=True)
    until(lambda: "approval_needed" in hook.kinds())
    assert hook.kinds() == [
        "no_worker",
        "task_failed",
        "task_orphaned",
        "task_failed",
        "breaker_opened",
        "breaker_closed",
        "approval_needed",
    ]
    texts = "".join(post["text"] for post in hook.posts)
    assert "Next: rtq why '&lt;!channel&gt;'" in texts
    assert "<" not in texts
    assert not any(word in json.dumps(hook.posts) for word in ("PRIVATE", "boom"))
    assert not any("SECRET" in monitor.log for monitor in monitors)


@pytest.mark.slow
def test_a_restarted_monitor_delivers_what_it_missed_or_had_in_flight(fleet, hook):
    monitor = fleet.start("monitor", "--webhook", hook.url)
    fleet.app.breaker("delivered").open(60)
    until(lambda: hook.posts)
    hook.statuses += [500] * 20
    fleet.app.breaker("in-flight").open(60)
    until(lambda: hook.refused)
    monitor.kill()
    monitor.wait()
    hook.statuses.clear()
    fleet.app.breaker("missed").open(60)
    fleet.start("monitor", "--webhook", hook.url)
    until(lambda: len(hook.kinds()) >= 3)
    assert [e["subject"] for post in hook.posts for e in post["events"]] == [
        "delivered",
        "in-flight",
        "missed",
    ]


def test_a_storm_is_one_digest(real_rig, hook):
    real_rig.add_many(600)
    for claim in real_rig.claim(600):
        real_rig.fail(claim, fatal=1)
    real_rig.app.breaker("llm").open(60)
    notifier(real_rig, hook)()
    (post,) = hook.posts
    assert post["counts"] == {"task_failed": 600, "breaker_opened": 1}
    assert "breaker llm opened" in post["text"]
    assert "closes by itself" in post["text"]
    assert len(post["text"]) < 2000


def test_a_digest_of_long_ids_fits_a_chat_message(real_rig, hook):
    for n in range(6):
        real_rig.kill(real_rig.add(id=f"{n}" * 200))
    notifier(real_rig, hook)()
    (post,) = hook.posts
    assert (len(post["text"]) <= 2000, len(post["events"])) == (True, 5)
    assert post["text"].endswith("more. Next: rtq events")


def test_its_commands_name_the_namespace_and_the_url_but_no_password(servers, fleets, hook):
    server = servers()
    server.client.config_set("requirepass", "hunter2")
    fleet = fleets(f"redis://:hunter2@127.0.0.1:{server.port}", "prod")
    fleet.start("monitor", "--webhook", hook.url, "--url", f"{fleet.url}/0")
    fleet.task("echo", id="t", approval=True)
    url = f"redis://:${{REDIS_PASSWORD?}}@127.0.0.1:{server.port}/0"
    (post,) = until(lambda: hook.posts)
    assert post["text"].endswith(f'Next: rtq approve t --namespace prod --url "{url}"')


def test_a_trickle_of_events_does_not_become_a_post_each(real_rig, hook):
    look = notifier(real_rig, hook)
    for n in range(30):
        real_rig.app.breaker(f"host{n}").open(60)
        look()
    assert 5 <= len(hook.posts) <= 8


@pytest.mark.parametrize(
    ("statuses", "delivered"), [([503, 429], 1), ([500] * 3, 0), ([404], 0), ([302], 0)]
)
def test_retries_are_bounded_and_a_loss_is_owned_up_to(real_rig, hook, statuses, delivered):
    look, hook.statuses = notifier(real_rig, hook), list(statuses)
    real_rig.app.breaker("first").open(60)
    look()
    assert (len(hook.refused), len(hook.posts)) == (len(statuses), delivered)
    real_rig.app.breaker("second").open(60)
    look()
    assert ("could not be delivered" in hook.posts[-1]["text"]) == (not delivered)


def test_a_broken_webhook_is_logged_once_and_so_is_its_recovery(real_rig, hook, caplog):
    look, hook.statuses = notifier(real_rig, hook), [500] * 9
    for n in range(5):
        real_rig.app.breaker(f"host{n}").open(60)
        look()
    assert [line.replace(f" at 127.0.0.1:{hook.server_port}", "") for line in caplog.messages] == [
        "the webhook failed (it answered 500); trying again in 0s",
        "gave up on events for the webhook: it answered 500",
        "the webhook works again; it missed 3 events",
    ]


@pytest.mark.parametrize(
    ("host", "given", "posted"),
    [
        ("discord.com", "", "/slack"),
        ("ptb.discordapp.com", "/?thread_id=2", "/slack?thread_id=2"),
        ("discord.com", "/slack", "/slack"),
        ("example.com", "", ""),
    ],
)
def test_a_discord_url_leads_to_its_endpoint_for_slacks_format(host, given, posted):
    url = f"https://{host}/api/webhooks/1/to-ken"
    assert Webhook(url + given)._url == url + posted


@pytest.mark.parametrize(
    ("status", "retry_after", "pause"),
    [(429, "300", 300), (503, "Fri, 01 Jan 2200 00:00:00 GMT", 600)],
)
def test_a_receiver_that_asks_for_a_wait_gets_it_up_to_a_bound(
    fleet, hook, status, retry_after, pause
):
    hook.statuses, hook.retry_after = [status], retry_after
    monitor = fleet.start("monitor", "--webhook", hook.url)
    fleet.app.breaker("llm").open(60)
    monitor.says(f"trying again in {pause}s")
    assert monitor.stop() == 0
    assert (len(hook.refused), hook.posts) == (1, [])


def test_a_bad_webhook_url_is_refused_without_being_shown(run_cli):
    assert "SECRET" not in run_cli("monitor", "--webhook", "ftp://host/SECRET", status=2).output
    assert "--webhook must" in run_cli("monitor", "--webhook", "http://a..b/", status=2).output


def test_a_receiver_that_never_answers_does_not_hold_up_a_shutdown(fleet):
    with socket.create_server(("127.0.0.1", 0)) as receiver:
        receiver.settimeout(30)
        monitor = fleet.start(
            "monitor", "--webhook", f"http://127.0.0.1:{receiver.getsockname()[1]}"
        )
        fleet.app.breaker("llm").open(60)
        with receiver.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nX: ")
            monitor.terminate()

            def drip():
                with suppress(OSError):
                    connection.sendall(b"x")
                return monitor.poll() is not None

            until(drip)
    assert monitor.returncode == 0


@pytest.mark.slow
def test_each_question_is_announced_once_and_without_its_text(fleet, hook, cli):
    fleet.start("monitor", "--webhook", hook.url)
    (fleet.folder / "asking.py").write_text(ASKING)
    fleet.worker(app="asking:app", cwd=fleet.folder)
    task = fleet.task("ask", "PRIVATE <!channel>?", "Sure?", id="<!here>")
    for count in (1, 2):
        until(lambda: len(hook.posts) == count)  # noqa: B023
        (event,) = hook.posts[-1]["events"]
        assert (event["kind"], event["subject"]) == ("approval_needed", task.id)
        cli("approve", task.id, "--question", event["details"]["question"])
    assert task.result(30) == [True, True]
    assert hook.kinds() == ["approval_needed"] * 2
    assert hook.posts[0]["text"].endswith("asks a question. Next: rtq why '&lt;!here&gt;'")
    assert "PRIVATE" not in json.dumps(hook.posts)


def test_notifications_link_to_the_console_and_never_carry_its_token(fleet, hook):
    fleet.start("monitor", "--webhook", hook.url, "--web-url", "https://ops.test/rtq/?token=TOKEN")
    fleet.task("echo", id="a/b?c#d&e", approval=True)
    fleet.app.breaker("llm").open("1h")
    until(lambda: {"approval_needed", "breaker_opened"} <= set(hook.kinds()))
    links = {event["kind"]: event["url"] for post in hook.posts for event in post["events"]}
    assert links == {
        "approval_needed": "https://ops.test/rtq/task?id=a%2Fb%3Fc%23d%26e",
        "breaker_opened": "https://ops.test/rtq/",
    }
    assert set(links.values()) <= {word for post in hook.posts for word in post["text"].split()}
    assert "TOKEN" not in json.dumps(hook.posts)


def test_a_console_address_that_is_no_url_is_refused_without_being_repeated(cli):
    said = cli("monitor", "--web-url", "ops.test/?token=TOKEN", status=2).stderr
    assert "--web-url must be" in said
    assert "TOKEN" not in said
