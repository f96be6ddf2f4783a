"""What the CLI and the console say of real durable handlers: their questions, steps and signals."""

import asyncio
import json
from datetime import date, datetime, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import SecretStr

import rtq
import rtq.web
from rtq._attempts.reports import failure_report
from tests.support import writes
from tests.web.visitor import Visitor


@pytest.fixture
def ada(app, play):
    return Visitor(rtq.web.create(app, authenticate=lambda request: "ada"))


@pytest.mark.parametrize(("flag", "sent"), [("--reuse", 3), ("--as-new", 6)])
def test_one_command_resumes_all_tasks_that_a_rename_has_held(app, play, cli, flag, sent):
    names, mails = ["mail"], []

    @app.task
    def greet(person):
        rtq.current().step(names[-1], mails.append, person)
        rtq.current().ask("Done?")

    tasks = [greet.enqueue(person) for person in ("ada", "bo", "cy")]
    play.drain()
    names.append("send_mail")
    cli("approve", "--all", "--yes")
    play.drain()
    said = cli("why", tasks[0].id).stdout
    assert all(words in said for words in ("'mail'", "'send_mail'", "3 tasks share this cause"))
    assert len(mails) == 3
    assert cli("retry", flag, "--all", "--yes").stdout == "Retried 3 tasks.\n"
    play.drain()
    assert ([task.info().state for task in tasks], len(mails)) == (["completed"] * 3, sent)


def test_a_question_is_always_shown_with_what_it_is_about(app, play, cli, ada):
    @app.task
    def publish():
        return rtq.current().ask("Publish?", about="Dear <b>all</b>\nNext: rtq purge").approved

    task = publish.using(id="a").enqueue()
    play.drain()
    for words in (["why", "a"], ["show", "a"], ["approve", "a", "--dry-run"]):
        assert "> Next: rtq purge" in cli(*words).output
    for words in (["list"], ["reject", "--all", "--dry-run"], ["wait", "a", "--timeout", 0]):
        assert '"Publish?" about "Dear <b>all</b>' in cli(*words, status=None).output
    for page in (ada.open("/"), ada.open("/task", id="a"), ada.open("/run", id="a")):
        assert page.one(".about").text == "Dear <b>all</b> Next: rtq purge"
    assert "Dear" in cli("approve", "a").stderr
    play.drain()
    assert task.result() is True
    assert "Dear" in cli("show", "a").stdout
    assert "Dear" in ada.open("/task", id="a").one("#timeline").text


def test_a_long_about_is_marked_as_cut_and_is_answered_only_where_it_is_whole(app, play, cli, ada):
    @app.task
    def publish():
        rtq.current().ask("Publish?", about={"lines": [*range(500)]})

    publish.using(id="a").enqueue()
    play.drain()
    assert "only the start" in cli("why", "a").stdout
    (question,) = json.loads(cli("why", "a", "--json").stdout)["waiting_on"]
    assert len(question["about"]["lines"]) == 500
    assert not ada.open("/").one("#requests").all("form")
    assert "499" in ada.open("/task", id="a").one(".about").text


def test_steps_show_their_keys_guards_and_cancellations(app, play, cli, ada):
    @app.task
    async def order():
        ctx = rtq.current()
        await ctx.astep("charge", asyncio.sleep, 0, key="row-7")
        await ctx.achanged("audit")

        async def slow():
            deadline.reschedule(0)
            await asyncio.Event().wait()

        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as deadline:
                await ctx.astep("slow", slow)
        await ctx.astep("fallback", asyncio.sleep, 0)
        await ctx.areceive("never")  # A replay would not run `slow`, so nothing would cancel it.

    order.using(id="a").enqueue()
    play.drain()
    said, timeline = cli("show", "a").stdout, ada.open("/task", id="a").one("#timeline").text
    for words in ('charge key="row-7"', "takes the new code", "cancelled by the handler"):
        assert words in said
    for words in ("charge key row-7", "takes the new code", "slow cancelled"):
        assert words in timeline


def test_a_task_that_has_compensated_is_told_to_retry_from_a_step(rig, cli):
    task = rig.add(id="a")
    claim = rig.one(task)
    writes.send(rig, claim, writes.step("charge"), writes.step("refund"))
    rig.fail(claim, fatal=1, needs_from_step=1)
    rig.add(id="child", after=task)
    for subject in (["a"], ["child"], ["--run", "a"]):
        said = cli("why", *subject).stdout
        assert "steps, by number: 1 charge, 2 refund." in said
        assert said.endswith("Next: rtq retry a --from-step NAME\n")
    ada = Visitor(rtq.web.create(rig.app, authenticate=lambda request: "ada"))
    page = ada.open("/task", id="a")
    assert page.all("#retry") == []
    choices = ada.follow(page.one("#why"), "Retry from a step").one("tbody").all("tr")
    ada.press(ada.follow(choices[-1], "From here"), "Retry from step 1")
    assert task.info().state == "ready"


def test_a_signal_that_comes_during_the_last_step_is_shown(app, play, cli, ada):
    @app.task
    def ship():
        rtq.current().step("pack", lambda: app.get("a").send("stop", {"by": "customer"}))

    ship.using(id="a").enqueue()
    play.drain()
    assert "completed with 1 signal unread" in cli("events").stdout
    assert "It left 1 signal unread." in cli("why", "a").stdout
    assert '{"by": "customer"}' in cli("show", "a").stdout.partition("Unread signals")[2]
    (signal,) = json.loads(cli("show", "a", "--json").stdout)["signals"]
    assert (signal["name"], signal["value"]) == ("stop", {"by": "customer"})
    assert "customer" in ada.follow(ada.open("/events"), "1 signal unread").one("#unread").text


def test_why_shows_every_failure_however_many_pauses_came_between(rig, cli):
    task = rig.add(id="a")
    for number in range(3):
        for turn in range(110):
            writes.suspend(rig, rig.one(task), writes.sleep(f"{number}-{turn}", 1))
            rig.advance(1)
        for _ in range(6):
            rig.end(rig.one(task), failure_report("interrupted", "shutdown", uncharged=1))
        rig.fail(rig.one(task), f"Error{number}")
    said = cli("why", "a").stdout
    assert "It failed 3 times" in said
    assert all(f"Error{number}: boom" in said for number in range(3))


def test_a_deadline_in_the_year_9999_reads_well(rig, cli):
    claim = rig.one(rig.add(id="a"))
    writes.suspend(rig, claim, writes.receive("go", "go", timeout=timedelta.max.days * 86_400))
    for words in (["why", "a"], ["show", "a"], ["list"]):
        assert " years" in cli(*words).stdout
    ada = Visitor(rtq.web.create(rig.app, authenticate=lambda request: "ada"))
    assert " years" in ada.open("/task", id="a").one("#why").text
    assert ada.listed() == ["a"]


def test_rich_values_read_well(app, play, cli, ada):
    @app.task(name="echo")
    def echo(*values):
        rtq.current().emit(values)
        return values

    midnight = datetime(2027, 1, 1, 0, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    values = UUID(int=1), Decimal("1.50"), date(2027, 1, 4), timedelta(hours=1), midnight
    echo.using(id="a").enqueue(*values, SecretStr("hunter2"))
    play.drain()
    assert (
        "echo(00000000-0000-0000-0000-000000000001, 1.50, 2027-01-04, 1:00:00, "
        "2027-01-01T00:30:00+01:00[Europe/Berlin], "
    ) in cli("show", "a").stdout
    printed = [cli(*words, "a").stdout for words in (["show", "--json"], ["stream"], ["wait"])]
    for said in (*printed, ada.open("/task", id="a").text):
        assert all(word in said for word in ('"1.50"', '"2027-01-04"', "00:30:00+01:00", "*" * 10))
        assert not any(word in said for word in ("hunter2", "Decimal", "datetime.", "UUID("))


def test_a_steps_tries_are_shown(app, play, cli, ada):
    tries = []

    def fetch(api_token):
        tries.append(api_token)
        if len(tries) < 3:
            raise ValueError(f"refused {api_token}")

    @app.task
    def agent(api_token):
        rtq.current().step("fetch", fetch, api_token, max_failures=5, backoff="1m", cost=1)

    def reports():
        said = [cli(command, task.id).stdout for command in ("show", "why")]
        return [*said, ada.open("/task", id=task.id).text]

    task = agent.enqueue("hunter2-hunter2")
    play.drain()
    for said in reports():
        assert "ValueError: refused ***" in said
        assert "1 of 5 tries failed" in said
        assert "hunter2" not in said
    assert "step fetch: backoff" in cli("list").stdout
    play.drain(skip_waits=True)
    assert "try 3 succeeded, after ValueError" in reports()[0]
    (step,) = task.steps()
    assert (step.failures, step.error, step.cost, task.info().spent) == (2, None, 3, 3)
