"""Checked by mypy in test_package.py. An ignore that is not needed is an error too."""

from collections.abc import AsyncIterator, Generator, Iterator
from typing import Any, assert_type
from uuid import UUID

import rtq

app = rtq.App()


@app.task
def add(a: int, b: int = 1) -> int:
    return a + b


@app.task(needs=["llm"], timeout="2h")
async def ask(prompt: str) -> list[str]:
    return [prompt]


async def use() -> None:
    assert_type(add(1), int)
    assert_type(await ask("hi"), list[str])
    assert_type(add.enqueue(1, b=2).result(), int)
    assert_type(ask.using(priority=1).enqueue("hi").result(), list[str])
    assert_type(await (await ask.aenqueue("hi")).aresult(), list[str])
    assert_type(app.enqueue_many([add.prepare(1)])[0].result(), int)
    assert_type(rtq.current().then(ask.prepare("hi")), rtq.Call[list[str]])
    add.using(after=[add.prepare(1), ask.enqueue("hi"), "an-id"], budget=0.5)
    app.enqueue_many([add.prepare(1), ask.prepare("hi")])
    app.command.using(needs="llm").enqueue(["agent"], cwd="repo")

    add.enqueue("one")  # type: ignore[arg-type]
    ask.prepare()  # type: ignore[call-overload]
    add.using(retries=3)  # type: ignore[call-arg]
    add.using(priority="high")  # type: ignore[arg-type]


async def words(text: str) -> list[str]:
    return text.split()


async def use_durably(ctx: rtq.Context) -> None:
    assert_type(ctx.step("count", len, "text", cost=lambda count: count / 100), int)
    assert_type(await ctx.astep("split", words, "a b", cost=lambda found: len(found)), list[str])
    assert_type(await ctx.astep("count", len, "text"), int)
    subtask = await ctx.aspawn(ask.prepare("hi"))
    assert_type(await subtask.aresult(), list[str])
    assert_type(ctx.wait_for([ctx.spawn(add.prepare(1))])[0].result(), int)
    assert_type((await ctx.areceive("hook", timeout="1h")).name, str)
    assert_type(ctx.ask("Go?").note, str | None)
    assert_type(app.get_run("id").wait(), rtq.RunInfo)

    ctx.spawn(add)  # type: ignore[arg-type]


@app.middleware
def timing(ctx: rtq.Context) -> Iterator[None]:
    assert_type(ctx.headers, dict[str, str])
    assert_type(ctx.step("id", lambda: "text", returns=UUID), UUID)
    yield


@app.middleware
def audit(ctx: rtq.Context) -> Generator[None, object, None]:
    assert_type(ctx.kwargs, dict[str, Any])
    assert_type((yield), object)


rtq.App(defaults={"timeout": "5m", "needs": ["db"]})
rtq.App(defaults={"max_failures": "many"})  # type: ignore[arg-type]


@app.lifespan
async def engine() -> AsyncIterator[None]:
    yield


@app.on_enqueue
def stamp(call: rtq.Call[object]) -> None:
    call.headers["name"] = call.name


@app.task
async def tell() -> None:
    assert_type(await rtq.current().astep("ids", list, returns=list[UUID]), list[UUID])


@app.task(on_failure=tell, fatal_on=(KeyError, OSError), expires="1h", unique_until="started")
def careful() -> None: ...
