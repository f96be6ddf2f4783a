"""What handlers and middleware see of a task's arguments and its result."""

import base64
from dataclasses import dataclass
from uuid import UUID, uuid4

import pytest
from pydantic import SecretStr

import rtq


@dataclass
class Order:
    items: list[str]


@pytest.fixture
def sandbox(app, rtq_sandbox):
    return rtq_sandbox(app)


def test_the_arguments_enqueue_the_same_call_again(app, sandbox):
    seen, id = [], uuid4()

    @app.task
    def ship(id: UUID, order: Order, *, key: SecretStr, express: bool = False):
        ctx = rtq.current()
        order.items.pop()
        seen.append((ctx.args, ctx.kwargs))
        if len(seen) == 1:
            ship.enqueue(*ctx.args, **ctx.kwargs)

    ship.enqueue(str(id), Order(["tea"]), key="hush")
    sandbox.drain()
    assert seen == [((id, Order(["tea"])), {"key": SecretStr("hush")})] * 2
    assert "hush" not in repr(seen)


def test_a_middleware_that_edits_the_arguments_for_its_log_spoils_no_later_read(app, sandbox):
    @app.middleware
    def redact(ctx):
        ctx.kwargs.pop("password"), ctx.args[0].clear()
        yield

    @app.task
    def job(items, password):
        return [rtq.current().args[0], rtq.current().kwargs]

    task = job.enqueue(["tea"], password="hush")
    sandbox.drain()
    assert task.result(0) == [["tea"], {"password": "hush"}]


@pytest.mark.parametrize("read_first", [True, False])
@pytest.mark.parametrize("size", [1, pytest.param(17_000_000, marks=pytest.mark.slow)])
def test_encrypted_and_large_arguments_are_there_too(rtq_sandbox, tmp_path, size, read_first):
    key = base64.b64encode(b"k" * 32).decode()
    app = rtq.App(blobs=f"file://{tmp_path}", encryption_keys=[key])

    @app.middleware
    def look(ctx):
        assert not read_first or ctx.args
        yield

    @app.task
    async def same(data):
        return rtq.current().args == (data,)

    sandbox, task = rtq_sandbox(app), same.enqueue(bytes(size))
    sandbox.drain()
    assert task.result(0) is True


def test_a_middleware_that_reads_unfit_arguments_changes_no_ending(app, sandbox):
    @app.middleware
    def look(ctx):
        assert ctx.args
        yield

    stale = app.task(lambda a: None, name="job").enqueue(1)
    del app._registry.handlers["job"]
    app.task(lambda a, b: None, name="job")
    wrong = app.handler("later").using(queue="default").enqueue("no id")

    @app.task
    def later(id: UUID): ...

    sandbox.drain()
    assert stale.info().attempts[0].outcome == "held"
    assert wrong.info().reason == "fatal"


@pytest.mark.parametrize("mode", ["def", "async", "process"])
def test_middleware_sees_the_call_and_its_result_and_changes_neither(app, sandbox, mode):
    seen = []

    @app.middleware
    def outer(ctx):
        seen.append((ctx.kwargs.pop("items"), (yield)))
        return "another result"

    @app.middleware
    async def inner(ctx):
        if result := (yield):
            result.items.append("late")

    def pack(items) -> Order | None:
        return Order(items) if items else None

    async def apack(items) -> Order | None:
        return pack(items)

    handler = app.task(pack) if mode == "def" else app.task(apack, mode=mode)
    tasks = [handler.enqueue(items=["tea"]), handler.enqueue(items=[])]
    tasks.append(handler.using(keep=False).enqueue(items=["tea"]))
    sandbox.drain()
    returned = Order(["tea"] if mode == "def" else ["tea", "late"])
    assert seen == [(["tea"], returned), ([], None), (["tea"], returned)]
    assert [task.result(0) for task in tasks] == [Order(["tea"]), None, None]


def test_middleware_sees_a_commands_arguments(app, rtq_sandbox):
    seen = []

    @app.middleware
    def look(ctx):
        yield
        seen.append((ctx.args, ctx.kwargs))

    sandbox = rtq_sandbox(app, allow_commands=True)
    app.command.enqueue(["true"], cwd="/")
    sandbox.drain()
    assert seen == [((["true"],), {"cwd": "/"})]
