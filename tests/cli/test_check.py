"""`rtq check` runs as a process, against tasks that an earlier version of its app has stored."""

import json
import os
import subprocess
import sys

import pytest

import rtq.testing
from rtq._connections import address
from rtq._connections.link import Link
from tests.test_docs import blocks

pytestmark = pytest.mark.slow

APP = """
import asyncio, os, time
from dataclasses import dataclass
import rtq

app = rtq.App(name="shop")

def effect(what):
    with open(LEDGER, "a") as ledger:
        print(what, file=ledger)
    return what

@dataclass
class Quote:
    price: int

@app.task
def order(n: int, api_token: str = ""):
    ctx = rtq.current()
    print("printed")
    ctx.emit("emitted")
    ctx.checkpoint(n)
    mail.enqueue("hello")
    ctx.step("quote", lambda: Quote(3), returns=Quote)
    ctx.step("charge", effect, f"charge {n}")
    # order
    ctx.receive("paid")
    effect("after the wait")

@app.task
async def branches():
    ctx = rtq.current()

    async def branch(name):
        await ctx.astep("a", effect, name)
        await ctx.astep("b", effect, name + "!")
        await ctx.areceive(name)

    await asyncio.gather(branch("x"), branch("y"))

@app.task(backoff="1h")
def between_steps():
    rtq.current().step("a", effect, "a")
    effect("after the last step")
    raise ValueError

@app.task
def mail(to: str):
    effect("mail")
"""


@pytest.fixture
def check(server, tmp_path):
    source = f"LEDGER = {str(tmp_path / 'ledger')!r}\n{APP}"
    module = type(sys)("shop")
    sys.modules["shop"] = module
    exec(compile(source, "shop", "exec", dont_inherit=True), vars(module))
    sandbox = rtq.testing.Sandbox(module.app)
    sandbox._link = Link(address.parse(server.url), "default")
    with sandbox:
        for n in range(8):
            module.order.using(id=f"order-{n}").enqueue(n, "hunter2-hunter2")
        module.branches.enqueue()
        module.between_steps.enqueue()
        sandbox.drain()
        module.mail.enqueue("ada")
    sandbox._link.close()
    del sys.modules["shop"]

    def run(*flags, edits=(), status, url=server.url):
        edited = source
        for old, new in dict(edits).items():
            assert old in edited
            edited = edited.replace(old, new)
        (tmp_path / "shop.py").write_text(edited)
        before = (tmp_path / "ledger").read_text(), changes()
        argv = [sys.executable, "-B", "-m", "rtq", "check", "shop:app", "--url", url, "-c", "1"]
        done = subprocess.run([*argv, *flags], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        assert ((tmp_path / "ledger").read_text(), changes()) == before
        return json.loads(done.stdout) if "--json" in flags else done.stdout + done.stderr

    def changes():
        return server.client.info()["rdb_changes_since_last_save"]

    return run


def causes(found):
    return {(each["kind"], each["handler"]): each["count"] for each in found["problems"]}


def test_a_safe_change_passes_for_a_user_who_may_only_read(check, server):
    (acl,) = (each for each in blocks("docs/reference/redis.md", "text") if "SETUSER ci" in each)
    server.client.execute_command(*acl.split())
    guarded = 'if ctx.changed("audit"): ctx.step("audit", effect, "audit")'
    found = check(
        "--json",
        edits={"# order": guarded, "import rtq": "import rtq; print('imported')"},
        status=0,
        url=server.url.replace("://", "://ci:password@"),
    )
    assert (found["checked"], found["in_part"], found["problems"]) == (11, 0, [])


def test_it_loads_no_functions_into_a_server_that_lacks_those_of_its_release(check, server):
    server.client.execute_command("FUNCTION", "FLUSH")
    assert check("--json", status=0)["checked"] == 11
    assert server.client.execute_command("FUNCTION", "LIST") == []


def test_problems_are_grouped_by_cause(check):
    edits = {
        "charge {n}": "pay {n}",
        'name + "!"': 'name + "?"',
        "def between_steps": "def renamed",
        "to: str": "to: str, subject: str",
        'mail.enqueue("hello")': 'mail.enqueue("hello", "you")',
    }
    found = check("--json", edits=edits, status=1)
    assert causes(found) == {
        ("diverges", "order"): 8,
        ("diverges", "branches"): 1,
        ("no_handler", "between_steps"): 1,
        ("diverges", "mail"): 1,
    }
    assert "argument `what` differs" in found["problems"][0]["problem"]


def test_a_filter_narrows_it_and_a_result_must_fit(check):
    said = check("--name", "order", edits={"price: int": "cents: int"}, status=1)
    assert "8 tasks of order would be held for a fix" in said
    assert "A held task repeats nothing." in said
    assert "Checked 8 unfinished tasks: 8 with a problem." in said


def test_a_handler_that_hangs_exits_raises_or_writes_does_not_stop_it(check):
    trouble = """if n == 0: time.sleep(600)
    if n == 1: os._exit(3)
    if n in (2, 3): raise KeyError(f"{n} {api_token}")
    if n == 4: app.get("order-5").cancel()"""
    found = check("--json", "--timeout", "2s", edits={"# order": trouble}, status=1)
    assert causes(found) == {("hangs", "order"): 1, ("exits", "order"): 1, ("raises", "order"): 2}
    assert (found["checked"], found["in_part"]) == (11, 1)
    assert [each["tasks"] for each in found["stops"]] == [["order-4"]]
    assert "hunter2" not in json.dumps(found)


def test_it_says_what_it_could_not_check(check):
    edits = {'effect, f"charge {n}")': 'effect, f"charge {n}")\n    ctx.sleep(5)'}
    said = " ".join(check("--name", "order", "--strict", edits=edits, status=1).split())
    assert "8 tasks of order could be checked only in part The replay stopped at the sleep" in said
    assert "Checked 8 unfinished tasks: no problem found, but 8 only in part." in said
    assert "namespace typo at 127.0.0.1" in check("--namespace", "typo", status=0)


def test_it_gives_up_on_a_handler_that_always_exits(check):
    found = check("--json", edits={"# order": "os._exit(1)"}, status=1)
    assert (causes(found), found["given_up"], found["checked"]) == ({("exits", "order"): 5}, 3, 8)


def test_an_app_that_does_not_import_is_an_error(check):
    assert "cannot load the app" in check(edits={"import rtq": "import nothing"}, status=2)


def test_it_does_not_pass_without_the_blob_store(check, server, tmp_path):
    producer = rtq.App(server.url, blobs=(tmp_path / "blobs").as_uri())
    producer.task(name="mail")(lambda to: None).enqueue(os.urandom(50_000).hex())
    said = check("--name", "mail", status=1)
    assert ("1 task of mail could not be read" in said, "$RTQ_BLOBS" in said) == (True, True)
