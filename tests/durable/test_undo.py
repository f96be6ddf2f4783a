"""A step's `undo` runs if its task fails for good or is cancelled."""

import asyncio
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, SecretStr

import rtq


@pytest.fixture
def undone():
    return []


@pytest.fixture
def release(app, undone):
    @app.task(backoff=0)
    def release(booking):
        undone.append(booking)
        if booking == "stuck":
            raise ValueError("the airline says no")

    return release


@pytest.fixture
def trip(app, release, calls):
    @app.task(backoff=0)
    def trip(*legs):
        ctx = rtq.current()
        for leg in legs:
            ctx.step(leg, calls, leg, undo=release)
        if not ctx.ask("Go?"):
            raise rtq.Fatal("called off")

    return trip


def waiting(sandbox, handler, *args):
    task = handler.enqueue(*args)
    sandbox.drain()
    return task


def test_a_cancel_while_it_waits_undoes_its_steps_newest_first(app, sandbox, trip, undone):
    task = waiting(sandbox, trip.using(tenant="acme", headers={"trace": "t"}), "air", "hotel")
    assert (task.info().undos_left, undone) == (2, [])
    task.cancel()
    first = app.get(task.info().undoing).info()
    assert (first.args, first.undoes, first.parents) == (["hotel"], task.id, [task.id])
    assert (first.tenant, first.headers) == ("acme", {"trace": "t"})
    assert len(list(app.list(name=first.name))) == 1
    sandbox.drain()
    assert undone == ["hotel", "air"]
    assert (task.info().undoing, task.info().undos_left) == (None, 0)
    air, hotel, _ = task.steps()
    assert (hotel.undo, hotel.undo_task) == (first.name, first.id)
    assert app.get(air.undo_task).info().state == "completed"


def test_a_failure_that_is_retried_or_a_completion_undoes_nothing(app, sandbox, release, undone):
    @app.task(backoff=0)
    async def flaky(failures):
        ctx = rtq.current()
        await ctx.astep("book", str, failures, undo=release)
        if ctx.attempt <= failures:
            raise ValueError

    done, dead = flaky.enqueue(2), flaky.enqueue(3)
    sandbox.drain()
    assert (done.info().state, done.info().undos_left) == ("completed", 0)
    assert (dead.info().state, undone) == ("failed", ["3"])


def test_an_undo_that_fails_is_a_failed_task_and_the_rest_go_on(app, sandbox, trip, undone):
    task = waiting(sandbox, trip, "air", "stuck", "car")
    task.reject()
    sandbox.drain()
    assert undone == ["car", "stuck", "stuck", "stuck", "air"]
    (failed,) = [each for each in app.list(state="failed") if each.undoes]
    assert (failed.reason, failed.args) == ("failures_exhausted", ["stuck"])


def test_undos_ignore_the_runs_budget_and_cancel(app, sandbox, undone):
    @app.task
    def part(booking):
        undone.append(rtq.current().step("refund", str, booking, cost=5))

    @app.task
    def refund(booking):
        rtq.current().spawn(part.prepare(booking)).result()

    @app.task(budget=1)
    def leg(name):
        rtq.current().step("book", str, name, cost=1, undo=refund)
        if name == "open":
            rtq.current().receive("never")

    @app.task(budget=2)
    def trip():
        ctx = rtq.current()
        ctx.spawn(leg.prepare("done")).result()
        ctx.spawn(leg.prepare("open")).result()

    run = app.get_run(waiting(sandbox, trip).id)
    run.cancel()
    sandbox.drain(check_replay=False)
    assert undone == ["open"]  # The subtask that completed is not undone.
    assert (run.info().state, run.info().spent) == ("cancelled", 2)


@pytest.mark.parametrize("how", ["spawner fails", "subtask fails", "workers die", "held", "budget"])
def test_every_way_of_ending_counts(app, sandbox, release, undone, how):
    wording = ["old"]

    @app.task
    def doomed():
        raise rtq.Fatal("no")

    @app.task(max_failures=1, budget=1)
    def book():
        ctx = rtq.current()
        ctx.step("book", str, "seat", undo=release)
        ctx.step("note", str, wording[0], cost=2 if how == "budget" else 0)
        if how == "subtask fails":
            ctx.spawn(doomed.prepare()).result()
        ctx.receive("go")

    @app.task
    def spawner():
        rtq.current().spawn(book.prepare())
        rtq.current().sleep(1)
        raise rtq.Fatal("no")

    task = (spawner if how == "spawner fails" else book).enqueue()
    if how == "workers die":
        sandbox.lose_worker(after_steps=1)
    sandbox.drain(skip_waits=True)
    if how == "held":
        wording[0] = "new"
        task.send("go")
        sandbox.drain()
        assert task.info().hold
        assert undone == []
        task.cancel()
        sandbox.drain()
    assert undone == ["seat"]


def test_steps_that_pass_max_steps_together_are_undone_too(app, sandbox, release, undone):
    async def book(name):
        await asyncio.sleep(0.001)
        return name

    @app.task(max_steps=1)
    async def trip():
        await asyncio.gather(*(rtq.current().astep(n, book, n, undo=release) for n in "ab"))

    assert waiting(sandbox, trip).info().reason == "steps_exhausted"
    assert sorted(undone) == ["a", "b"]


def test_a_sequences_next_task_waits_for_the_undos(app, sandbox, trip, undone):
    @app.task(priority=5)
    def look():
        return [*undone]

    first = waiting(sandbox, trip.using(sequence="chat"), "air", "hotel")
    second = look.using(sequence="chat", if_busy="interrupt").enqueue()
    sandbox.drain()
    assert (first.info().state, second.result(0)) == ("cancelled", ["hotel", "air"])


def test_only_a_retry_that_forgets_the_undone_steps_is_accepted(sandbox, trip, calls, undone):
    task = waiting(sandbox, trip, "air", "hotel")
    task.cancel()
    for options in {}, {"from_step": "air"}:
        with pytest.raises(rtq.InvalidState, match="is undoing its steps"):
            task.retry(**options)
    sandbox.drain()
    assert task.info().needs_from_step
    for options in {}, {"from_step": "hotel"}:
        with pytest.raises(rtq.InvalidState, match="undone its steps from number 1 on"):
            task.retry(**options)
    task.retry(from_step="air")
    sandbox.drain()
    assert calls == ["air", "hotel"] * 2
    task.cancel()
    sandbox.drain()
    assert undone == ["hotel", "air"] * 2


@pytest.mark.parametrize("undo_on", ["outer", "inner"])
def test_a_retry_must_forget_the_steps_inside_and_around_too(app, sandbox, release, calls, undo_on):
    def outer():
        undo = release if undo_on == "inner" else None
        return rtq.current().step("inner", calls, "seat", undo=undo)

    @app.task
    def trip():
        options = {"undo": release} if undo_on == "outer" else {"once": True}
        rtq.current().step("outer", outer, **options)
        raise rtq.Fatal("no")

    task = waiting(sandbox, trip)
    with pytest.raises(rtq.InvalidState, match="from number 1 on"):
        task.retry(from_step=undo_on)
    task.retry(from_step=1)
    sandbox.drain()
    assert calls == ["seat", "seat"]


def test_a_retried_subtask_does_not_revive_an_undone_spawner(app, sandbox, release):
    @app.task(max_failures=1)
    def pay():
        assert rtq.current().attempt > 1

    @app.task
    def trip():
        rtq.current().step("book", str, "seat", undo=release)
        rtq.current().spawn(pay.using(id="pay").prepare()).result()

    task = waiting(sandbox, trip)
    app.get("pay").retry()
    sandbox.drain()
    assert (app.get("pay").info().state, task.info().state) == ("completed", "failed")
    with pytest.raises(rtq.InvalidState, match=r"retried only in part.*undone its steps"):
        app.get_run(task.id).retry()


def test_a_cancel_lets_the_step_finish_with_the_steps_inside_it(app, sandbox, release, undone):
    reached = []

    async def book():
        ctx = rtq.current()
        await app.get(ctx.id).acancel()
        return [await ctx.astep(name, str, name, once=True, cost=1) for name in "ab"]

    @app.task
    async def trip():
        await rtq.current().astep("book", book, undo=release)
        reached.append("beyond")

    task = waiting(sandbox, trip)
    assert (task.info().state, undone, reached) == ("cancelled", [["a", "b"]], [])


def test_concurrent_steps_are_undone_in_reverse_of_their_ending(app, sandbox, release, undone):
    @app.task
    async def trip():
        ctx, first = rtq.current(), asyncio.Event()

        async def book(name):
            await first.wait() if name == "slow" else None
            return name

        async def quick():
            await ctx.astep("quick", book, "quick", undo=release)
            first.set()

        await asyncio.gather(ctx.astep("slow", book, "slow", undo=release), quick())
        raise rtq.Fatal("no")

    waiting(sandbox, trip)
    assert undone == ["slow", "quick"]


class Booking(BaseModel):
    id: UUID
    price: Decimal
    token: SecretStr


@dataclass
class Stay:
    nights: tuple[date, date]


BOOKING = Booking(id=uuid4(), price=Decimal("1.10"), token=SecretStr("s"))


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *[(Booking, BOOKING), (Stay, Stay((date(2027, 1, 1), date(2027, 1, 2))))],
        *[(tuple[int, int], (1, 2)), (set[str], {"a"}), (UUID, BOOKING.id), (None, None)],
    ],
)
def test_the_result_arrives_typed(app, sandbox, undone, kind, value, by_name):
    @app.task(name="release", max_failures=7)
    def release(booking: kind):
        undone.append((booking, rtq.current().max_failures))

    def book() -> kind:
        return value

    @app.task
    def trip():
        rtq.current().step("book", book, undo="release" if by_name else release)
        raise rtq.Fatal("no")

    waiting(sandbox, trip)
    assert undone == [(value, 7)]


def test_a_result_that_does_not_fit_is_stored_and_fails_the_undo(app, sandbox):
    @app.task
    def release(booking: Booking): ...

    @app.task
    def trip():
        rtq.current().step("book", str, "seat", undo=release)
        raise rtq.Fatal("no")

    (step,) = waiting(sandbox, trip).steps()
    undo = app.get(step.undo_task).info()
    assert (step.result, undo.state, undo.args) == ("seat", "failed", ["seat"])
    assert "does not fit" in undo.error


def test_an_undo_that_could_not_run_is_refused_before_the_step(app, sandbox, release, calls):
    two = app.task(name="two")(lambda a, b: None)
    bad = {
        "a handler made by @app.task": print,
        "missing a required argument": two,
        "does not fit two": "two",
        "no worker has published": "nobody",
        "with no unique": release.using(unique="u"),
        "with no expires": release.using(expires="1h"),
    }

    @app.task(max_failures=1)
    def trip(words):
        rtq.current().step("book", calls, undo=bad[words])

    for words in bad:
        assert words in waiting(sandbox, trip, words).info().error
    assert calls == []
