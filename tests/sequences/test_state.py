"""What handlers see of their sequence."""

import asyncio

import pytest

import rtq


@pytest.fixture
def say(app):
    @app.task(backoff=0, max_failures=2)
    def say(text, then="complete"):
        ctx = rtq.current()
        missed = [each.args[0] for each in ctx.sequence.missed]
        heard = [*(ctx.sequence.state or []), *missed, text]
        ctx.sequence.save(heard)
        if then != "complete":
            ctx.step("think", str.upper, text, key=0)
        if then == "wait":
            ctx.receive("go")
        elif then == "fail":
            raise ValueError("boom")
        return missed

    return say.using(sequence="chat")


def test_a_state_is_stored_only_by_a_task_that_completes(app, say, sandbox):
    say.enqueue("a")
    failing = say.enqueue("b", "fail")
    sandbox.drain()
    assert (failing.info().state, app.sequence("chat").info().state) == ("failed", ["a"])
    third, fourth = say.enqueue("c"), say.enqueue("d")
    sandbox.drain()
    assert (third.result(), fourth.result()) == (["b"], [])
    info = app.sequence("chat").info()
    assert (info.state, info.saved_by) == (list("abcd"), fourth.id)


def test_a_conversation_whose_first_message_waits_keeps_its_order(app, say, sandbox):
    first = say.enqueue("1", "wait")
    say.enqueue("2")
    say.enqueue("3")
    assert sandbox.drain() == 1
    first.send("go")
    sandbox.drain()
    assert app.sequence("chat").info().state == list("123")


def test_interrupted_messages_reach_the_next_turn(app, say, sandbox):
    say.enqueue("a", "wait")
    sandbox.drain()
    say.using(if_busy="interrupt").enqueue("b")
    say.using(if_busy="interrupt").enqueue("c")
    sandbox.drain()
    assert app.sequence("chat").info().state == list("abc")


def test_missed_is_the_same_for_every_attempt_of_a_turn(app, say, sandbox):
    say.enqueue("a").cancel()
    waiting, behind, last = say.enqueue("b", "wait"), say.enqueue("c"), say.enqueue("d")
    sandbox.drain()
    sandbox.advance("3d")  # The retention of "a" ends.
    behind.cancel()
    waiting.send("go")
    sandbox.drain()
    assert (waiting.result(), last.result()) == (["a"], ["c"])


@pytest.mark.slow
def test_missed_has_the_last_hundred(app, say, sandbox):
    app.enqueue_many([say.prepare(number) for number in range(105)])
    last = say.using(if_busy="interrupt").enqueue("last")
    sandbox.drain()
    assert last.result() == list(range(5, 105))


def test_a_plain_retry_is_refused_once_the_state_has_changed_under_its_steps(say, sandbox):
    failing, unstarted = say.enqueue("a", "fail"), say.enqueue("b")
    unstarted.cancel()
    sandbox.drain()
    failing.retry()  # Nothing has been saved since.
    sandbox.drain()
    say.enqueue("c")
    sandbox.drain()
    with pytest.raises(rtq.InvalidState, match=r"state has changed.*--from-step"):
        failing.retry()
    unstarted.retry()
    failing.retry(from_step="think")
    assert sandbox.drain() == 3


@pytest.mark.parametrize("from_step", [None, "second", "first"])
def test_old_steps_are_not_replayed_over_a_state_that_changed_after_the_retry(
    app, say, sandbox, from_step
):
    @app.task(sequence="chat", max_failures=1)
    def reply(text):
        ctx = rtq.current()
        seen = ctx.step("first", list, ctx.sequence.state or [], key=0)
        ctx.step("second", int)
        assert ctx.attempt > 1
        ctx.sleep("1h")
        ctx.sequence.save([*seen, "reply"])

    task, ahead = reply.enqueue("hi"), say.enqueue("ahead", "wait")
    sandbox.drain()
    task.retry(from_step=from_step)
    ahead.send("go")
    sandbox.drain(skip_waits=True)
    if from_step != "first":
        assert (task.info().reason, len(task.info().attempts)) == ("state_changed", 1)
        assert "state changed while it waited" in task.info().error
        task.retry(from_step="first")
        sandbox.drain(skip_waits=True)
    assert app.sequence("chat").info().state == ["hi", "ahead", "reply"]


@pytest.mark.parametrize("how", ["spawn", "wait_for", "result"])
def test_a_wait_for_a_later_task_of_the_sequence_is_refused(app, say, sandbox, how):
    @app.task(sequence="chat", max_failures=1)
    def impatient():
        ctx = rtq.current()
        if how == "spawn":
            ctx.spawn(say.prepare("later")).result()
        elif how == "wait_for":
            ctx.wait_for([say.enqueue("later")])
        else:
            say.enqueue("later").result()

    task = impatient.enqueue()
    sandbox.drain()
    assert "is in this task's own sequence" in task.info().error


def test_subtasks_and_follow_ups_do_not_inherit_a_sequence(app, sandbox):
    @app.task
    def child():
        ctx = rtq.current()
        with pytest.raises(rtq.InvalidState, match="is in no sequence"):
            ctx.sequence.save(1)
        return bool(ctx.sequence)

    @app.task(sequence="s")
    async def parent():
        ctx = rtq.current()
        follow_up = ctx.then(child.prepare())
        ctx.sequence.save([await (await ctx.aspawn(child.prepare())).aresult(), ctx.sequence.key])
        return follow_up.id

    task = parent.enqueue()
    asyncio.run(sandbox.adrain())
    assert app.get(task.result()).result() is False
    assert asyncio.run(app.sequence("s").ainfo()).state == [False, "s"]


def test_what_cannot_be_saved_fails_the_task_and_keeps_the_state(app, say, sandbox):
    @app.task(sequence="chat", max_failures=1)
    def wrong(how):
        ctx = rtq.current()
        if how == "in a step":
            ctx.step("save", lambda: ctx.sequence.save(1))
        ctx.sequence.save(object())

    say.enqueue("a")
    in_step, unstorable = wrong.enqueue("in a step"), wrong.enqueue("an object")
    sandbox.drain()
    assert "cannot save the sequence's state" in in_step.info().error
    assert "the state" in unstorable.info().error
    assert app.sequence("chat").info().state == ["a"]


def test_the_next_task_waits_for_the_undos(app, sandbox):
    order = []

    @app.task(delay="1m")
    def release(seat):
        order.append("undo")

    @app.task(sequence="s")
    def book(fails):
        rtq.current().step("book", lambda: order.append("book") or 7, undo=release)
        if fails:
            raise rtq.Fatal("no")

    book.enqueue(True)
    book.enqueue(False)
    sandbox.drain(skip_waits=True)
    assert order == ["book", "undo", "book"]


@pytest.mark.parametrize("key", ["", "a\nb", 42, "x" * 513])
def test_a_bad_key_is_refused(app, say, key):
    with pytest.raises(rtq.InvalidInput, match="1 to 512 printable"):
        app.sequence(key)
    with pytest.raises(rtq.InvalidInput, match="sequence"):
        say.using(sequence=key)


@pytest.mark.parametrize("if_busy", ["interrupt", "reject"])
def test_a_call_that_forgets_the_key_of_if_busy_is_refused(app, sandbox, if_busy):
    @app.task(if_busy=if_busy)
    def job():
        pass

    with pytest.raises(rtq.InvalidInput, match="needs sequence"):
        job.enqueue()
    job.using(sequence="chat").enqueue()
    job.using(if_busy="queue").enqueue()
    assert sandbox.drain() == 2
