"""redis-py's credential providers, and the replies of managed and old servers."""

import asyncio
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import redis

import rtq
from tests.test_docs import blocks

FETCH_TOKEN = "def fetch_token(): return pathlib.Path('token').read_text()\nimport pathlib\n"


def accept(server, password):
    rules = ("reset", "on", f">{password}", "~*", "&*", "+@all")
    server.client.execute_command("ACL", "SETUSER", "queue", *rules)
    server.client.client_kill_filter(user="queue")


def users(server):
    return {client["user"] for client in server.client.client_list()}


@pytest.fixture
def app_with(server, monkeypatch):
    def make(provider):
        monkeypatch.setitem(sys.modules, "tokens", SimpleNamespace(provider=provider))
        return rtq.App(f"{server.url}?credential_provider=tokens:provider")

    return make


@pytest.mark.slow
def test_a_provider_in_the_current_folder_serves_a_worker_through_a_rotation(server, tmp_path):
    (documented,) = blocks("docs/reference/redis.md", "py")
    (tmp_path / "redis_login.py").write_text(documented + FETCH_TOKEN)
    (tmp_path / "token").write_text("first")
    accept(server, "first")
    url = f"{server.url}?credential_provider=redis_login:provider"
    rtq_in_folder = [sys.executable, "-P", "-m", "rtq"]  # -P keeps the folder off sys.path.
    argv = [*rtq_in_folder, "worker", "--allow-commands", "--url", url]
    app = rtq.App(server.url)
    with subprocess.Popen(argv, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as worker:
        try:
            app.command.enqueue(["true"]).result(60)
            assert "queue" in users(server)
            (tmp_path / "token").write_text("s3cond")
            accept(server, "s3cond")
            app.command.enqueue(["true"]).result(60)
            assert "queue" in users(server)
        finally:
            worker.terminate()
        assert "s3cond" not in worker.stderr.read()


def test_redis_pys_own_provider_works_with_and_without_a_user(server, app_with):
    accept(server, "pw")
    app = app_with(redis.UsernamePasswordCredentialProvider("queue", "pw"))
    assert asyncio.run(app.acounts()) == app.counts()
    assert "queue" in users(server)
    server.client.config_set("requirepass", "only")
    assert app_with(redis.UsernamePasswordCredentialProvider(password="only")).counts()


def test_a_provider_that_fails_is_retried_and_its_words_are_not_shown(server, app_with):
    def get_credentials():
        if failures and failures.pop():
            raise RuntimeError("the token s3cret has expired")
        return "queue", "pw"

    accept(server, "pw")
    app, failures = app_with(SimpleNamespace(get_credentials=get_credentials)), [True] * 100
    with pytest.raises(rtq.Unavailable, match="provider raised RuntimeError") as caught:
        app.counts()
    assert "s3cret" not in str(caught.value)
    failures.clear()
    app.counts()
    failures += [True] * 3
    accept(server, "pw")
    assert app.counts()["ready"] == len(failures) == 0


@pytest.mark.parametrize(
    ("provider", "words"),
    [
        (redis.CredentialProvider, "must be an instance"),
        ("text", "must be an instance"),
        (None, "must be an instance"),
        (SimpleNamespace(get_credentials=lambda: "pw"), "must return"),
    ],
)
def test_a_bad_provider_is_named(app_with, provider, words):
    with pytest.raises(rtq.Misconfigured, match=words):
        app_with(provider).counts()


def test_a_provider_that_cannot_be_imported_is_named():
    url = f"{rtq.App()._client.url}?credential_provider=absent_module:provider"
    with pytest.raises(rtq.Misconfigured, match="No module named 'absent_module'"):
        rtq.App(url).counts()


@pytest.mark.parametrize(
    ("reply", "error", "words"),
    [
        ("ERR service is not available", rtq.Unavailable, "service is not available"),
        ("ERR IAM Authentication service is not available", rtq.Unavailable, "IAM"),
        ("ERR Exceeded limit of IAM Authentication requests", rtq.Unavailable, "Exceeded limit"),
        ("ERR could not verify hunter2h", rtq.Unavailable, "could not check the login"),
        ("WRONGPASS invalid username-password pair", rtq.Misconfigured, "refused the login"),
        ("ERR invalid password", rtq.Misconfigured, "refused the login"),
        ("ERR unknown command 'AUTH', with args 'hunter2h'", rtq.Misconfigured, "refused"),
        ("ERR wrong number of arguments for 'auth' command", rtq.Misconfigured, "too old"),
    ],
)
def test_only_a_clear_refusal_of_a_login_is_final(shared_server, impostors, reply, error, words):
    impostor = impostors(shared_server)
    impostor.replies["AUTH"] = f"-{reply}"
    with pytest.raises(error, match=words) as caught:
        rtq.App(impostor.url.replace("//", "//:hunter2hunter2@")).counts()
    assert "hunter2" not in str(caught.value)


@pytest.mark.slow
def test_a_worker_waits_out_elasticaches_login_service(server, impostor, fleets):
    accept(server, "pw")
    impostor.replies["AUTH"] = "-ERR service is not available"
    fleet = fleets(impostor.url.replace("//", "//queue:pw@"))
    worker = fleet.worker(wait=False)
    worker.says("waiting for Redis")
    impostor.replies.clear()
    assert fleet.task("echo", 1).result(60) == 1


def test_a_connection_whose_login_has_lapsed_is_replaced(server, impostor):
    def hear(data):
        if b"AUTH" in data:
            impostor.replies.clear()

    accept(server, "pw")
    app = rtq.App(impostor.url.replace("//", "//queue:pw@"))
    app.counts()
    impostor.replies["FCALL"], impostor.drop_reply_if = "-NOAUTH Authentication required.", hear
    assert app.counts()["ready"] == 0
    assert not impostor.replies


def findings(run_cli, url, status):
    printed = run_cli("doctor", "--json", "--url", url, status=status).stdout
    return {each["check"]: (each["level"], each["message"]) for each in json.loads(printed)}


@pytest.mark.parametrize("info", ["redis_version:6.2.6", "-NOPERM no permissions"])
def test_redis_6_is_named_even_if_it_hides_its_version(impostor, run_cli, info):
    syntax_error = (
        "-ERR Error compiling script (new function): user_script:1: unexpected symbol near '#'"
    )
    impostor.replies = {
        "INFO": info,
        "FCALL": "-ERR unknown command `FCALL`",
        "EVALSHA": syntax_error,  # Redis 6 gives this to the EVAL that uploads the script.
    }
    with pytest.raises(rtq.Misconfigured, match=r"too old; upgrade to Redis 7\.0"):
        rtq.App(impostor.url).command.enqueue(["true"])
    found = findings(run_cli, impostor.url, 1).values()
    assert ["too old" in message for level, message in found if level == "error"] == [True]


ONLINE = "slave0:ip=10.0.0.2,port=6379,state=online,offset=1,lag=0"


@pytest.mark.parametrize(
    ("lines", "level", "words"),
    [
        (["os:Amazon ElastiCache"], "warning", "add a replica"),
        (["os:Amazon ElastiCache", ONLINE.replace("online", "wait_bgsave")], "warning", "add a"),
        (["os:Amazon ElastiCache", ONLINE], "ok", "a replica keeps the tasks"),
        (["os:Amazon MemoryDB"], "ok", "transaction log"),
        (["os:Linux"], "warning", "add a replica if the service has no such setting"),
        (["os:Linux", ONLINE], "unknown", "the replica takes over"),
    ],
)
def test_a_managed_server_gets_advice_on_replicas(
    shared_server, impostors, run_cli, lines, level, words
):
    impostor = impostors(shared_server)
    info = "\r\n".join(["redis_version:7.1.0", "aof_enabled:0", *lines])
    impostor.replies = {"INFO": info, "CONFIG": "-ERR unknown command 'CONFIG'"}
    found = findings(run_cli, impostor.url, None)["persistence"]
    assert (found[0], words in found[1]) == (level, True)
