"""Middleware, on_enqueue and headers."""

import asyncio
import contextlib
import logging
from contextvars import ContextVar

import pytest

import rtq

request_id = ContextVar("request_id", default=None)


def noting(log, label):
    def middleware(ctx):
        log.append(f"{label} in")
        try:
            yield
        except BaseException as error:
            log.append(f"{label} {type(error).__name__}")
            raise
        log.append(f"{label} out")

    return middleware


def noting_async(log, label):
    async def middleware(ctx):
        with contextlib.contextmanager(noting(log, label))(ctx):
            await asyncio.sleep(0)
            yield

    return middleware


@pytest.mark.parametrize("mode", ["def", "async", "process"])
def test_middleware_nests_in_order_and_only_around_attempts(app, sandbox, mode):
    log = []
    for middleware in (noting(log, "a"), noting_async(log, "b"), noting(log, "c")):
        app.middleware(middleware)

    async def later():
        log.append("handler")

    handler = (
        app.task(lambda: log.append("handler"), name="job")
        if mode == "def"
        else app.task(later, mode=mode)
    )
    handler.enqueue()
    asyncio.run(sandbox.adrain())
    expected = ["a in", "b in", "c in", "handler", "c out", "b out", "a out"]
    assert log == [line for line in expected if mode != "def" or not line.startswith("b")]
    log.clear()
    handler() if mode == "def" else asyncio.run(handler())
    assert log == ["handler"]


def test_middleware_sees_every_kind_of_ending(app, sandbox):
    log = []
    app.middleware(noting(log, "saw"))

    @app.task(max_failures=1)
    def job(how):
        if how == "wait":
            rtq.current().receive("go")
        if how == "unstorable":
            return object()
        raise {"error": ValueError(), "defer": rtq.Defer("1h"), "outage": rtq.Outage("llm")}[how]

    for how in ("error", "defer", "outage", "wait", "unstorable"):
        job.enqueue(how)
    sandbox.drain()
    endings = ["ValueError", "Defer", "Outage", "Suspended", "BadValue"]
    assert log[1::2] == [f"saw {each}" for each in endings]


def test_middleware_can_replace_an_exception_but_not_swallow_it(app, sandbox):
    @app.middleware
    def careless(ctx):
        try:
            yield
        except KeyError:
            raise rtq.Defer("1h") from None
        except BaseException:
            pass

    deferred = app.task(lambda: {}["k"], name="deferred").enqueue()
    failed = app.task(lambda: 1 / 0, name="failed", max_failures=1).enqueue()
    waits = app.task(lambda: rtq.current().receive("go"), name="waits").enqueue()
    sandbox.drain()
    assert deferred.info().attempts[0].outcome == "deferred"
    assert failed.info().error == "ZeroDivisionError: division by zero"
    assert waits.info().attempts[0].outcome == "suspended"


def raises_first(ctx):
    raise OSError("no database")
    yield


def raises_last(ctx):
    yield
    raise OSError("no database")


def never_yields(ctx):
    yield from ()


def yields_twice(ctx):
    yield
    yield


async def yields_twice_async(ctx):
    yield
    yield


async def raises_async(ctx):
    yield
    raise OSError("no database")


@pytest.mark.parametrize(
    ("middleware", "words"),
    [
        (raises_first, "OSError: no database"),
        (raises_last, "OSError: no database"),
        (raises_async, "OSError: no database"),
        (never_yields, "RuntimeError: generator didn't yield"),
        (yields_twice, "RuntimeError: generator didn't stop"),
        (yields_twice_async, "RuntimeError: generator didn't stop"),
    ],
)
def test_a_middleware_that_raises_is_named_and_the_task_is_retried(app, sandbox, middleware, words):
    app.middleware(middleware)

    @app.task
    async def job():
        return "done"

    task = job.enqueue()
    sandbox.drain()
    assert task.info().attempts[0].error == f"the middleware {middleware.__name__} raised {words}"
    app._registry.hooks.middleware.clear()
    sandbox.drain(skip_waits=True)
    assert task.result(0) == "done"


def test_a_middleware_that_raises_at_a_suspension_is_logged(app, sandbox, caplog):
    @app.middleware
    def tidy(ctx):
        try:
            yield
        finally:
            raise OSError("no database")

    task = app.task(lambda: rtq.current().receive("go"), name="waits").enqueue()
    sandbox.drain()
    assert task.info().attempts[0].outcome == "suspended"
    assert "tidy raised as the attempt ended" in caplog.text


@pytest.mark.parametrize(
    ("decorator", "hook", "words"),
    [
        ("middleware", lambda ctx: None, "a function that yields once"),
        ("middleware", contextlib.contextmanager(raises_last), "no @contextmanager"),
        ("middleware", lambda: (yield), "one argument, the context"),
        ("lifespan", raises_last, "no arguments"),
        ("on_enqueue", raises_last, "a plain def"),
        ("on_enqueue", asyncio.sleep, "a plain def"),
        ("on_enqueue", lambda: None, "one argument, the call"),
    ],
)
def test_a_hook_of_the_wrong_shape_is_refused(app, decorator, hook, words):
    with pytest.raises(rtq.InvalidInput, match=words):
        getattr(app, decorator)(hook)


def test_the_context_tells_what_middleware_needs(app, sandbox):
    seen = []

    @app.middleware
    def note(ctx):
        seen.append((ctx.name, ctx.queue, ctx.tenant, ctx.run_id, ctx.max_failures, ctx.headers))
        yield

    inner = app.task(lambda: None, name="inner", queue="q", headers={"b": "own"})
    outer = app.task(lambda: rtq.current().spawn(inner.prepare()).id, name="outer")
    plain = inner.using(headers=None).enqueue()
    sandbox.drain()
    headers = {"a": "line\nbreak ü", "b": ""}
    first = outer.using(tenant="acme", max_failures=5, headers=headers).enqueue()
    sandbox.drain(check_replay=False)
    assert seen == [
        ("inner", "q", None, plain.id, plain.info().max_failures, {}),
        ("outer", "default", "acme", first.id, 5, headers),
        ("inner", "q", "acme", first.id, 3, headers | {"b": "own"}),
    ]
    assert first.info().headers == headers


def test_on_enqueue_runs_in_the_callers_context_for_every_way_to_enqueue(app, sandbox):
    @app.on_enqueue
    def stamp(call):
        call.headers["request"] = f"{request_id.get()}/{call.name}"
        call.headers.pop("private", None)

    leaf = app.task(lambda: None, name="leaf", headers={"private": "x"})

    @app.task
    def root():
        request_id.set("handler")
        ctx = rtq.current()
        spawned = ctx.spawn(leaf.prepare())
        spawned.result()
        return [spawned.id, ctx.then(leaf.prepare()).id]

    async def request():
        request_id.set("web")
        return [
            leaf.enqueue(),
            await leaf.aenqueue(),
            *app.enqueue_many([prepared]),
            *await app.aenqueue_many([leaf.prepare()]),
            root.using(headers={"kept": "1"}).enqueue(),
        ]

    prepared = leaf.prepare()
    *leaves, first = asyncio.run(request())
    sandbox.drain()
    assert [each.info().headers for each in leaves] == [{"request": "web/leaf"}] * 4
    assert prepared.headers == {"private": "x"}
    descendants = [app.get(id).info().headers for id in first.result(0)]
    assert descendants == [{"kept": "1", "request": "handler/leaf"}] * 2


def test_an_on_enqueue_hook_that_goes_wrong_enqueues_nothing(app, sandbox):
    job = app.task(lambda n: None, name="job")
    values = ["fine", 7]

    @app.on_enqueue
    def stamp(call):
        call.headers["n"] = values.pop(0)

    with pytest.raises(rtq.InvalidInput, match="the header 'n' must be text, got a int"):
        app.enqueue_many([job.prepare(1), job.prepare(2)])
    with pytest.raises(IndexError, match=r"on_enqueue hook .*stamp raised this"):
        job.enqueue(1)
    assert not any(app.counts().values())


@pytest.mark.parametrize(
    "headers",
    [["a"], {"a b": "c"}, {1: "c"}, {"a": None}, {"a": "\ud800"}, {"a": "x" * 20_000}],
    ids=range(6),
)
def test_bad_headers_are_refused(app, headers):
    with pytest.raises(rtq.InvalidInput, match="header"):
        app.task(print, headers=headers)


def test_a_handlers_exception_is_logged_inside_the_middleware(app, sandbox, caplog):
    @app.middleware
    def with_request_id(ctx):
        token = request_id.set(ctx.headers["request"])
        try:
            yield
        finally:
            request_id.reset(token)

    @app.task(headers={"request": "r1"}, max_failures=1)
    def job(error):
        raise {"error": KeyError("k"), "defer": rtq.Defer("1h"), "outage": rtq.Outage("llm")}[error]

    caplog.handler.addFilter(lambda record: vars(record).update(request=request_id.get()) or True)
    task, *_ = (job.enqueue(error) for error in ("error", "defer", "outage"))
    sandbox.drain()
    (record,) = caplog.records
    assert (record.levelno, record.exc_info[0]) == (logging.ERROR, KeyError)
    assert (record.task_id, record.request) == (task.id, "r1")


@pytest.mark.parametrize("drain", ["drain", "adrain", "drain in a loop"])
def test_a_drain_runs_inside_the_lifespans_and_on_their_loop(app, rtq_sandbox, drain):
    sandbox, log, state = rtq_sandbox(app), [], {}

    @app.lifespan
    def plain():
        log.append("plain in")
        yield
        log.append("plain out")

    @app.lifespan
    async def engine():
        state["loop"] = asyncio.get_running_loop()
        yield
        log.append("engine out")

    async def uses_engine():
        log.append(asyncio.get_running_loop() is state["loop"])

    for mode in ("async", "process"):
        app.task(uses_engine, name=mode, mode=mode).enqueue()

    async def in_a_loop():
        return await sandbox.adrain() if drain == "adrain" else sandbox.drain()

    assert (sandbox.drain() if drain == "drain" else asyncio.run(in_a_loop())) == 2
    assert log == ["plain in", True, True, "engine out", "plain out"]


def test_a_lifespan_that_raises_in_the_sandbox_reaches_the_test_and_charges_nothing(app, sandbox):
    @app.lifespan
    async def engine():
        raise OSError("no database")
        yield

    task = app.task(print).enqueue()
    with pytest.raises(OSError, match="no database"):
        sandbox.drain()
    assert (task.info().state, task.info().attempts) == ("ready", [])
