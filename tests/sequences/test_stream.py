"""One stream over all of a sequence's turns, and the entries that tasks' streams gain."""

import asyncio

import pytest

import rtq
from rtq._store import actions
from tests.support import audit


@pytest.fixture
def reply(app):
    def write(text):
        for word in text.split():
            rtq.current().emit(word)

    @app.task(backoff=0, sequence="chat")
    def reply(*texts, asks=False):
        ctx = rtq.current()
        for number, text in enumerate(texts):
            ctx.step("model", write, text, key=number)
        if asks:
            ctx.emit(ctx.ask("Send it?", about={"to": "Ada"}).approved)
        ctx.sequence.save(texts)

    return reply


def brief(entries):
    return [each.kind if each.kind in ("attempt", "gap") else each.value for each in entries]


def shown(entries, kind="emit"):
    """What a chat page shows, once it has dropped what no longer counts."""
    kept = []
    for entry in entries:
        if entry.kind == "attempt":
            kept = [each for each in kept if each.cursor <= entry.value]
        elif entry.kind == kind:
            kept.append(entry)
    return [each.value for each in kept]


def test_the_stream_has_every_turn_with_its_questions_and_answers(app, reply, sandbox):
    first, dropped, last = reply.enqueue("a b", asks=True), reply.enqueue("x"), reply.enqueue("c")
    sandbox.drain()
    dropped.cancel()
    first.approve("fine")
    sandbox.drain()
    entries = list(app.sequence("chat").stream())
    question = {"id": "1", "text": "Send it?", "about": {"to": "Ada"}, "until": None}
    answer = {"id": "1", "approved": True, "note": "fine"}
    own = ["attempt", "a", "b", question, answer, "attempt", True]
    assert brief(entries) == [*own, "completed", "cancelled", "attempt", "c", "completed"]
    assert [each.task for each in entries if each.kind == "end"] == [first.id, dropped.id, last.id]
    assert brief(first.stream()) == own
    assert shown(entries) == ["a", "b", True, "c"]
    cursors = [each.cursor for each in entries]
    assert cursors == sorted(set(cursors))
    for at, cursor in enumerate(cursors, 1):
        assert [each.cursor for each in app.sequence("chat").stream(cursor)] == cursors[at:]


def test_the_text_of_a_step_that_was_cut_short_no_longer_counts(app, sandbox):
    def write(word):
        rtq.current().emit(word)
        if word == "two" and rtq.current().attempt < 3:
            raise ValueError("cut short")

    @app.task(backoff=0, sequence="chat")
    def reply():
        for word in "one", "two":
            rtq.current().emit(f"about to say {word}")
            rtq.current().step("model", write, word)

    task = reply.enqueue()
    sandbox.drain()
    expected = ["about to say one", "one", "about to say two", "two"]
    assert shown(task.stream()) == shown(app.sequence("chat").stream()) == expected


def test_a_retry_from_a_step_voids_that_step_s_text(app, sandbox):
    @app.task(max_failures=1)
    def reply():
        ctx = rtq.current()
        for word in "one", "two":
            ctx.step(word, lambda word=word: ctx.emit(f"{word} {ctx.attempt}"))
        assert ctx.attempt > 1

    task = reply.enqueue()
    sandbox.drain()
    task.retry(from_step="two")
    sandbox.drain()
    assert shown(task.stream()) == ["one 1", "two 2"]


def test_a_retried_task_has_a_turn_of_its_own(app, reply, sandbox):
    first = reply.enqueue("a", asks=True)
    sandbox.drain()
    first.cancel()
    app.task(name="note", sequence="chat")(lambda: rtq.current().emit("b")).enqueue()
    first.retry()
    sandbox.drain()
    entries = list(app.sequence("chat").stream())
    kinds = ["attempt", "emit", "question", "end", "attempt", "emit", "end", "attempt", "question"]
    assert ([each.kind for each in entries], shown(entries)) == (kinds, ["a", "b"])


def test_a_cursor_resumes_after_turns_have_expired(app, reply, sandbox):
    sequence = app.sequence("chat")
    tasks = [reply.enqueue(text) for text in "abc"]
    sandbox.drain()
    cursors = [each.cursor for each in sequence.stream()]
    app._client.link.run(actions.purge([tasks[0].id]))
    rest = ["attempt", "b", "completed", "attempt", "c", "completed"]
    assert brief(sequence.stream(cursors[2])) == rest  # It had all of the turn that has gone.
    assert brief(sequence.stream(cursors[1])) == brief(sequence.stream()) == ["gap", *rest]
    sandbox.advance("2d")
    (gap,) = sequence.stream(cursors[2])
    assert list(sequence.stream(cursors[-1])) == []
    reply.enqueue("d")
    sandbox.drain()
    for cursor in gap.cursor, cursors[-1]:
        assert brief(sequence.stream(cursor)) == ["attempt", "d", "completed"]
    sequence.delete()
    reply.enqueue("e")
    sandbox.drain()
    assert brief(sequence.stream(cursors[-1])) == ["gap", "attempt", "e", "completed"]


@pytest.mark.parametrize("after", ["12", 12, "f" * 14 + "-" + "f" * 14])
def test_a_bad_cursor_is_refused(app, after):
    with pytest.raises(rtq.InvalidInput, match="the cursor of an entry"):
        app.sequence("chat").stream(after)


def test_async_readers_share_connections_and_write_nothing(real_rig):
    rig, readers = real_rig, 50

    async def two_turns(key):
        ends = []
        async for entry in rig.app.sequence(key).astream():
            ends += [entry.task] if entry.kind == "end" else []
            if len(ends) == 2:
                break
        return ends

    async def main():
        reading = asyncio.gather(*(two_turns(f"s{n % 5}") for n in range(readers)))
        await rig.app.sequence("s0").ainfo()
        assert audit.keys(rig.link, "*sequence*") == set()
        turns = []
        for _ in range(2):
            turns.append([rig.add(sequence=f"s{n}").id for n in range(5)])
            await asyncio.to_thread(rig.drain)
        assert len(audit.ask(rig.link, "CLIENT", "LIST").splitlines()) < 8
        assert await reading == [*map(list, zip(*turns, strict=True))] * (readers // 5)

    asyncio.run(asyncio.wait_for(main(), 30))


@pytest.mark.parametrize("backoff", [0, "1m"])
@pytest.mark.parametrize("before", [[], ["before"]])
def test_the_text_of_a_step_s_failed_tries_no_longer_counts(app, sandbox, backoff, before):
    tries = iter([1, 2, 3])

    def write():
        rtq.current().emit(number := next(tries))
        assert number == 3

    @app.task(sequence="chat")
    def reply():
        for text in before:
            rtq.current().emit(text)
        rtq.current().step("model", write, max_failures=3, backoff=backoff)

    reply.enqueue()
    sandbox.drain(skip_waits=True)
    assert shown(app.sequence("chat").stream()) == [*before, 3]


async def say(*words, fails=False):
    for word in words:
        rtq.current().emit(word)
        await asyncio.sleep(0)
    assert not fails


@pytest.mark.parametrize("tries", [None, 3])
@pytest.mark.parametrize("cut_short_after", [1, 30])
def test_a_step_s_text_is_voided_from_among_that_of_others(app, sandbox, tries, cut_short_after):
    runs = iter([1, 2, 3])

    async def flaky():
        await say(*["a"] * cut_short_after, fails=next(runs) < 3)

    @app.task(backoff=0, sequence="chat")
    async def reply():
        ctx = rtq.current()
        ctx.emit("hello")
        options = {"max_failures": tries, "backoff": 0} if tries else {}
        await asyncio.gather(ctx.astep("a", flaky, **options), ctx.astep("b", say, "b1", "b2"))

    task = reply.enqueue()
    sandbox.drain()
    words = shown(app.sequence("chat").stream())
    assert [each for each in words if each != "a"] == ["hello", "b1", "b2"]
    assert (words.count("a"), task.info().state) == (cut_short_after, "completed")
    assert "gap" not in brief(task.stream())
    audit.assert_consistent(app._client.link)


@pytest.mark.parametrize("options", [{}, {"max_failures": 2, "backoff": 0}])
def test_a_step_s_text_is_voided_from_around_that_of_a_step_inside_it(app, sandbox, options):
    runs = iter([1, 2])

    async def outer():
        await say("before")
        await rtq.current().astep("inner", say, "inner")
        await say("after", fails=next(runs) == 1)

    @app.task(backoff=0)
    async def reply():
        await rtq.current().astep("outer", outer, **options)

    task = reply.enqueue()
    sandbox.drain()
    assert shown(task.stream()) == ["inner", "before", "after"]


def test_concurrent_steps_that_complete_stream_nothing_twice(app, sandbox):
    @app.task
    async def reply():
        ctx = rtq.current()
        await asyncio.gather(ctx.astep("a", say, *"aaaa"), ctx.astep("b", say, "b"))
        await ctx.asleep("1h")

    task = reply.enqueue()
    sandbox.drain(skip_waits=True)
    assert sorted(each.value for each in task.stream() if each.kind == "emit") == [*"aaaab"]
    assert audit.keys(app._client.link, "*marks*") == set()


def test_a_question_outlasts_the_voided_text_around_it(app, sandbox):
    async def slow():
        await say("text")
        while not shown(entries(), "question"):
            await asyncio.sleep(0)
        assert rtq.current().attempt > 1

    def entries():
        return list(app.sequence("chat").stream(follow=False))

    @app.task(backoff=0, sequence="chat")
    async def reply():
        ctx = rtq.current()
        await asyncio.gather(ctx.astep("slow", slow), ctx.aask("Go on?"))

    reply.enqueue()
    sandbox.drain()
    assert [type(each) for each in shown(entries(), "question")] == [dict]
    assert shown(entries()) == ["text"]
