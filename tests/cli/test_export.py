"""A run goes from a server, through `rtq export`, into a sandbox."""

import base64
import json
import math
import re
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import msgpack
import pytest
from pydantic import SecretStr

import rtq.testing
from rtq._codec import trees, values
from rtq._store import exports
from tests.support import audit
from tests.test_docs import blocks

SECRET = "hunter2-hunter2"


@dataclass
class Quote:
    price: Decimal
    days: dict[date, tuple[int, int]]
    deploy_key: UUID


QUOTE = Quote(Decimal("1.10"), {date(2027, 1, 4): (1, 2)}, UUID(int=7))


@pytest.fixture
def shop(app):
    """`order` fails at its last step until `shop.is_fixed`."""

    def effect(what, *_):
        shop.effects.append(what)
        return what

    def ship(token):
        if not shop.is_fixed:
            raise ValueError(f"refused {token}")
        return effect("ship")

    @app.task
    def part(n):
        return effect(f"part {n}")

    @app.task(max_failures=1, budget=10)
    def order(n: int, api_token: str, card: SecretStr):
        ctx = rtq.current()
        quote = ctx.step("quote", lambda: QUOTE, returns=Quote, cost=2)
        ctx.step("charge", effect, "charge", {"auth": api_token})
        made = ctx.spawn(part.prepare(n)).result()
        ctx.step("ship", ship, api_token)
        parents = [each.result for each in ctx.parents.values()]
        said = ctx.receive("note").value
        return [quote.days == QUOTE.days, made, *parents, said, api_token, card.get_secret_value()]

    def shop():
        task = order.using(after=part.enqueue(0)).enqueue(1, SECRET, SecretStr("4111-1111"))
        task.send("note", "thanks")
        return task

    shop.effects, shop.is_fixed, shop.part = [], False, part
    return shop


@pytest.fixture
def exported(cli, play, shop, tmp_path):
    def export(*flags):
        task = shop()
        play.drain()
        cli("export", task.id, "-o", tmp_path / "run.json", *flags)
        return task.info(), tmp_path / "run.json"

    return export


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "secrets"), [([], ["***", "***"]), (["--with-secrets"], [SECRET, "4111-1111"])]
)
def test_a_failed_run_is_retried_in_a_sandbox(app, shop, exported, flags, secrets):
    before, path = exported(*flags)
    assert [each in path.read_text() for each in (SECRET, "4111", str(QUOTE.deploy_key))] == [
        bool(flags)
    ] * 3
    assert path.stat().st_mode & 0o077 == 0
    shop.effects.clear()
    with rtq.testing.Sandbox(app) as sandbox:
        task = sandbox.load(path)
        audit.assert_consistent(sandbox._link)
        info = task.info()
        assert (info.state, info.spent, info.parents) == ("failed", 2, before.parents)
        assert info.error == f"ValueError: refused {secrets[0]}"
        assert sandbox.drain() == 0
        shop.is_fixed = True
        task.retry()
        sandbox.drain()
        assert task.result() == [True, "part 1", "part 0", "thanks", *secrets]
        with pytest.raises(rtq.InvalidState, match="already"):
            sandbox.load(path)
    assert shop.effects == ["ship"]
    audit.assert_no_leak(sandbox._link)


@pytest.mark.slow
def test_a_subtasks_retry_revives_the_rest_of_its_run(app, cli, play, tmp_path):
    works = []

    @app.task(max_failures=1)
    def child():
        return works[0]

    @app.task
    def parent():
        ctx = rtq.current()
        ctx.sequence.save([*(ctx.sequence.state or []), ctx.id])
        if ctx.id == "second":
            return ctx.spawn(child.using(id="child").prepare()).result(), ctx.sequence.state
        return None

    for id in ("first", "second"):
        parent.using(id=id, sequence="chat").enqueue()
    play.drain()
    (tmp_path / "run.json").write_text(cli("export", "child").stdout)
    with rtq.testing.Sandbox(app) as sandbox:
        task = sandbox.load(tmp_path / "run.json")
        audit.assert_consistent(sandbox._link)
        works.append("done")
        task.retry()
        sandbox.drain()
        assert app.get("second").result() == ["done", ["first"]]


@pytest.mark.slow
def test_a_plan_goes_on_from_its_failed_task(app, cli, play, tmp_path):
    works = []

    @app.task(max_failures=1)
    def stage(name):
        return works[0] if name == "b" else [each.result for each in rtq.current().parents.values()]

    play.drain()
    tasks = {"a": [], "b": ["a"], "c": ["a", "b"]}
    nodes = [{"name": n, "handler": "stage", "args": [n], "after": tasks[n]} for n in tasks]
    plan = {"id": "p", "tasks": nodes}
    cli("submit", "--file", "-", input=json.dumps(plan))
    play.drain()
    cli("export", "p", "-o", tmp_path / "run.json")
    with rtq.testing.Sandbox(app) as sandbox:
        task = sandbox.load(tmp_path / "run.json")
        audit.assert_consistent(sandbox._link)
        assert (task.id, app.get_run("p").info().state) == ("p/b", "failed")
        works.append("done")
        task.retry()
        sandbox.drain()
        assert app.get("p/c").result() == [[], "done"]


@pytest.mark.slow
def test_a_waiting_task_replays_to_its_question(app, cli, play, tmp_path):
    @app.task
    def refund(password):
        return bool(rtq.current().ask(f"Use {password}?", about={"password": password}))

    id = refund.enqueue(SECRET).id
    play.drain()
    (tmp_path / "run.json").write_text(said := cli("export", id).stdout)
    assert SECRET not in said
    with rtq.testing.Sandbox(app) as sandbox:
        task = sandbox.load(tmp_path / "run.json")
        sandbox.drain()
        task.approve()
        sandbox.drain()
        assert task.result() is True


@pytest.mark.slow
def test_secrets_in_names_keys_and_follow_ups_are_masked(app, cli, play, tmp_path):
    ran = []

    @app.task
    def alert():
        pass

    @app.task(max_failures=1)
    def login(password):
        ctx = rtq.current()
        ctx.step("by key", lambda: ran.append("key"), key=password)
        ctx.step(f"by {password}", lambda: ctx.step("inner", ran.append, "name"))
        return 1 / (len(ran) - 2)

    id = login.using(on_failure=alert.using(headers={"cookie": SECRET})).enqueue(f'é"{SECRET}').id
    play.drain()
    (tmp_path / "run.json").write_text(said := cli("export", id).stdout)
    assert SECRET not in said
    ran.clear()
    with rtq.testing.Sandbox(app) as sandbox:
        task = sandbox.load(tmp_path / "run.json")
        task.retry()
        sandbox.drain()
        assert (task.result(), ran) == (-0.5, [])


def test_secrets_in_bytes_and_in_keys_are_masked(app, cli, play, tmp_path):
    @app.task(max_failures=1)
    def login(password, signing_key: bytes, credentials):
        made = rtq.current().step(
            "make",
            lambda: [
                b"\xff" + password.encode(),
                {password: 1, signing_key.decode(): 2},
                b"redis://ann:in-a-url@host",
                b"\xffharmless",
            ],
        )
        raise ValueError(made[0], made[-1], credentials["oauth2_user"])

    id = login.enqueue(SECRET, b"held-as-bytes", {"oauth2_user": "ann", "sk-9f3k2m": "admin"}).id
    play.drain()
    (tmp_path / "run.json").write_text(said := cli("export", id).stdout)
    decoded = map(base64.b64decode, re.findall(r'"\$bytes": "(.*)"', said))
    everything = said + str([*decoded])
    secrets = [SECRET, "held-as-bytes", "in-a-url", "sk-9f3k2m"]
    assert [each for each in secrets if each in everything] == []
    with rtq.testing.Sandbox(app) as sandbox:
        task = sandbox.load(tmp_path / "run.json")
        task.retry()
        sandbox.drain()
        assert task.info().error == r"ValueError: (b'\xff***', b'\xffharmless', '***')"


def test_keys_of_any_type_are_masked_and_may_name_a_secret():
    def masked(value):
        tree = trees.to_tree(msgpack.packb(value))
        hide = lambda text, hides: "***" if hides else text.replace(SECRET, "***")  # noqa: E731
        packed = trees.from_tree(trees.masked(tree, "cookie".__eq__, hide, hides=False))
        return msgpack.unpackb(packed, strict_map_key=False, use_list=False)

    assert masked({b"cookie": b"a", (SECRET, 1): 2}) == {b"cookie": b"", ("***", 1): 2}


@pytest.mark.slow
def test_a_file_loads_as_people_save_it_or_is_refused_whole(app, exported, monkeypatch):
    before, path = exported()
    clean = path.read_text()
    for saved in (clean.replace("\n", "\r\n").encode("utf-8-sig"), clean.encode("utf-16")):
        path.write_bytes(saved)
        with rtq.testing.Sandbox(app) as sandbox:
            assert sandbox.load(path).id == before.id
    damaged = {
        "": "not whole JSON",
        clean[:-100]: "not whole JSON",
        "[" * 100_000: "not whole JSON",
        '{"tasks": []}': "not an export",
        clean.replace('"rtq_export": 1', '"rtq_export": 2'): "another release",
        clean.replace('"lane"', '"lame"'): "damaged.*in task '",
        clean.replace('"last_step": "', '"last_step": "x'): "damaged",
        clean.replace('"number": "2"', '"number": 2'): "damaged",
    }
    with rtq.testing.Sandbox(app) as sandbox:
        for content, words in damaged.items():
            path.write_text(content)
            with pytest.raises(rtq.InvalidInput, match=words):
                sandbox.load(path)
        with pytest.raises(rtq.InvalidInput, match="cannot read"):
            sandbox.load(path.parent)
        monkeypatch.setattr(exports, "MAX_BYTES", 100)
        with pytest.raises(rtq.InvalidInput, match="larger than"):
            sandbox.load(path)
        assert not any(app.counts().values())


@pytest.mark.slow
def test_a_laptop_needs_no_key_and_no_blob_store(cli, server, tmp_path, monkeypatch):
    def define(app):
        @app.task
        def read(text):
            ctx = rtq.current()
            ctx.progress("reading")
            page = ctx.step("fetch", lambda: text * 2)
            return len(page) if ctx.ask("Go on?", about="page") else None

        return read

    with monkeypatch.context() as patch:
        patch.setenv("RTQ_ENCRYPTION_KEYS", base64.b64encode(bytes(32)).decode())
        patch.setenv("RTQ_BLOBS", (tmp_path / "blobs").as_uri())
        read = define(app := rtq.App())
        play = rtq.testing.Sandbox(app)
        play._link = app._client.link
        with play:
            id = read.enqueue("x" * 50_000).id
            play.drain()
        play._link.close()
        cli("export", id, "-o", tmp_path / "run.json")
    assert any((tmp_path / "blobs").iterdir())
    assert "$RTQ_" in cli("export", id, status=2).stderr
    define(app := rtq.App())
    with rtq.testing.Sandbox(app) as sandbox:
        task = sandbox.load(tmp_path / "run.json")
        assert task.info().progress == "reading"
        sandbox.drain()
        assert task.info().waiting_on[0].text == "Go on?"
        task.approve()
        sandbox.drain()
        assert task.result() == 100_000


@pytest.mark.slow
def test_the_guides_script_runs_on_an_export_by_a_user_who_may_only_read(
    app, cli, play, server, shop, tmp_path, monkeypatch, capsys
):
    id = shop().id
    play.drain()
    (acl,) = (each for each in blocks("docs/reference/redis.md", "text") if "SETUSER ci" in each)
    server.client.execute_command(*acl.split())
    monkeypatch.setenv("RTQ_URL", server.url.replace("://", "://ci:password@"))
    assert "refused" in cli("show", id).stdout
    cli("export", id, "-o", tmp_path / "run.json")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "tasks", SimpleNamespace(app=app))
    shop.is_fixed = True
    exec(blocks("docs/guides/debug-a-run.md", "python debug.py")[0], {})
    assert capsys.readouterr().out == "ValueError: refused ***\ncompleted\n"


def test_an_unknown_id_is_an_error(cli):
    assert "there is no" in cli("export", "nobody", status=2).stderr


@pytest.mark.parametrize(
    "value",
    [
        {"$bytes": "not bytes", "b": b"\xff"},
        [math.inf, -0.0, 2**63, "é😀", datetime(2027, 1, 4, microsecond=1, tzinfo=UTC)],
        values.flattened([QUOTE, {1, 2}]),
    ],
)
def test_a_value_comes_back_from_json_byte_for_byte(value):
    packed = values.encode("it", value)
    tree = json.loads(json.dumps(trees.to_tree(packed), allow_nan=False))
    assert trees.from_tree(tree) == packed


def test_every_secret_of_a_run_is_masked_wherever_it_is_quoted(app, cli, play):
    tokens = [f"sk-live-{number:04}" for number in range(300)]

    @app.task
    def rotate():
        return {"api_keys": tokens, "log": " ".join(tokens)}

    @app.task(max_failures=1)
    def audit_keys():
        raise ValueError(rtq.current().spawn(rotate.prepare()).result()["api_keys"][-1])

    id = audit_keys.enqueue().id
    play.drain()
    said = cli("export", id).stdout
    assert "sk-live" not in said
    assert "ValueError: ***" in said


def test_a_secret_is_masked_whole_though_an_earlier_one_is_its_start(app, cli, play):
    @app.task
    def login(password):
        return [f"got {password}-signed", {"token": f"{password}-signed"}]

    id = login.enqueue(SECRET).id
    play.drain()
    assert "signed" not in cli("export", id).stdout


def test_a_header_is_masked_where_a_result_quotes_it(app, cli, play):
    @app.task
    def call():
        return f"sent {SECRET}"

    id = call.using(headers={"authorization": SECRET}).enqueue().id
    play.drain()
    assert "sent ***" in cli("export", id).stdout


def test_a_secret_is_masked_where_a_command_quotes_it(app, cli, play):
    @app.task
    def login(password):
        rtq.current().spawn(app.command.prepare(["login", password]))

    id = login.enqueue(SECRET).id
    play.drain()
    said = cli("export", id).stdout
    assert SECRET not in said
    assert re.search(r'"login",\s*"\*\*\*"', said)
