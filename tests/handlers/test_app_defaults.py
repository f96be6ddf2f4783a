"""`App(defaults=...)`."""

import json

import pytest

import rtq
from rtq._calls.published import Published
from rtq._operator.changing import single_task
from rtq._operator.changing.bounds import Bounds
from rtq._plans.entries import call_of
from rtq._store import work

DEFAULTS = {
    "queue": "shop",
    "max_failures": 1,
    "budget": 5,
    "needs": {"db": 2},
    "headers": {"team": "shop", "zone": "eu"},
    "on_failure": "alert",
}


@pytest.fixture
def app():
    return rtq.App(defaults=DEFAULTS)


@pytest.fixture
def sandbox(app, rtq_sandbox):
    return rtq_sandbox(app)


@pytest.fixture
def alerts(app):
    alerted = []

    @app.task
    def alert():
        alerted.extend(each.name for each in rtq.current().parents.values())
        raise OSError("the pager is down too")

    return alerted


def facts(task):
    info = task.info()
    return info.queue, info.max_failures, info.budget, sorted(info.needs), info.headers


SHOP = ("shop", 1, 5, ["db"], DEFAULTS["headers"])


def test_the_decorator_goes_over_the_defaults_and_using_over_both(app, sandbox, alerts):
    plain = app.task(lambda: None, name="plain")
    own = app.task(lambda: None, name="own", max_failures=4, needs="llm", headers={"zone": "us"})
    assert facts(plain.enqueue()) == facts(app.command.enqueue(["true"])) == SHOP
    assert facts(own.enqueue()) == ("shop", 4, 5, ["db", "llm"], {"team": "shop", "zone": "us"})
    assert facts(own.using(queue="bulk", max_failures=2).enqueue())[:2] == ("bulk", 2)
    assert own.enqueue().info().weights == {"db": 2}


def test_a_handler_can_go_back_to_rtqs_own_defaults(rtq_sandbox):
    app = rtq.App(defaults=DEFAULTS | {"approval": True, "expires": "1h"})
    sandbox = rtq_sandbox(app)
    back = {"queue": "default", "max_failures": 3, "needs": [], "approval": False}
    unset = dict.fromkeys(["budget", "headers", "on_failure", "expires"])
    task = app.task(lambda: 7, name="job", **back, **unset).enqueue()
    assert facts(task) == ("default", 3, None, [], {})
    assert task.info().expires_at is None
    sandbox.drain()
    assert task.result(0) == 7


def test_subtasks_followups_undos_and_ticks_have_the_defaults(app, sandbox, alerts):
    leaf = app.task(lambda value=None: None, name="leaf")
    app.schedule("hourly", leaf.prepare(), every="1h")

    @app.task
    def root(fails):
        ctx = rtq.current()
        ctx.step("book", lambda: 1, undo=leaf)
        assert not fails
        ctx.spawn(leaf.prepare()), ctx.then(leaf.prepare())

    root.enqueue(False), root.enqueue(True)
    sandbox.advance("1h")
    sandbox.drain()
    assert [facts(app.get(each.id)) for each in app.list(name="leaf")] == [SHOP] * 4


def test_a_default_on_failure_is_called_once_and_never_for_itself(app, request, rtq_sandbox):
    earlier = app.task(lambda: 1 / 0, name="earlier")
    alerted = request.getfixturevalue("alerts")
    later = app.task(lambda: 1 / 0, name="later")
    # No worker has published `alert` yet, so the calls must not depend on that.
    for call in (earlier.prepare(), later.prepare(), app.command.prepare(["false"])):
        assert call._template.unknown_handlers == []
    sandbox = rtq_sandbox(app)
    earlier.enqueue(), later.enqueue(), app.handler("alert").enqueue()
    assert sandbox.drain(skip_waits=True) == 5
    assert sorted(alerted) == ["earlier", "later"]


def test_an_on_failure_that_is_declared_later_keeps_the_options_it_was_given(app, sandbox, request):
    job = app.task(lambda: 1 / 0, name="job", on_failure=app.handler("alert").using(queue="pager"))
    request.getfixturevalue("alerts")
    job.enqueue()
    sandbox.drain()
    assert [(each.queue, each.budget) for each in app.list(name="alert")] == [("pager", 5)]


def test_a_misspelt_on_failure_is_refused_at_the_enqueue(rtq_sandbox):
    app = rtq.App(defaults={"on_failure": "alret"})
    job, _ = app.task(lambda: None, name="job"), app.task(lambda: None, name="alert")
    rtq_sandbox(app)
    with pytest.raises(rtq.InvalidInput, match=r"on_failure of job.*defaults.*'alret'.*'alert'"):
        job.enqueue()


TYPO = """
import rtq
app = rtq.App(defaults={"on_failure": "alret"})
for name in "job", "other", "alert":
    app.task(lambda: None, name=name)
"""


@pytest.mark.slow
def test_a_check_and_a_worker_report_an_on_failure_that_no_app_has(fleet, tmp_path):
    (tmp_path / "typo.py").write_text(TYPO)
    (tmp_path / "pager.py").write_text(
        "import rtq\napp = rtq.App()\napp.task(lambda: None, name='alret')"
    )
    check = fleet.start("check", "typo:app", cwd=tmp_path)
    assert check.wait(30) == 1
    worker = fleet.worker(app="typo:app", cwd=tmp_path)
    for process in check, worker:
        assert process.log.count("'alret'") == 1
        assert "no problem" not in process.log
    fleet.worker(app="pager:app", cwd=tmp_path)
    assert fleet.start("check", "typo:app", cwd=tmp_path).wait(30) == 0


def publish(app, rig):
    manifest = app._registry.manifest("", "default", commands=False)
    rig.run(work.join("w", manifest, queues=[], slots=1, lease=30))


def test_a_plan_and_the_cli_can_clear_an_option(app, alerts, real_rig, cli):
    app.task(lambda: None, name="job")
    publish(app, real_rig)

    def budgets(plan):
        ids = cli("submit", "--file", "-", input=plan).stdout.split()
        return [real_rig.app.get(id).info().budget for id in ids]

    tasks = "tasks:\n- {handler: job}\n- {handler: job, budget: null}\n- handler: job\n  budget:"
    assert budgets(tasks) == [5, None, 5]
    assert budgets("defaults: {budget: 2}\n" + tasks) == [2, None, 2]
    assert budgets("defaults: {budget: null}\n" + tasks) == [None] * 3
    named = '{"id": "p", "tasks": [{"name": "a", "handler": "job", "id": null, "after": null}]}'
    assert cli("submit", "--file", "-", input=named).stdout.split() == ["p/a"]
    id = cli("submit", "job", "--unset", "budget", "--unset", "headers").stdout.strip()
    assert facts(real_rig.app.get(id)) == ("shop", 1, None, ["db"], {})


def test_an_option_that_always_has_a_value_cannot_be_cleared():
    with pytest.raises(rtq.InvalidInput, match="timeout cannot be null"):
        call_of({"handler": "job", "timeout": None})


def test_assistants_and_the_http_api_cannot_clear_a_bound(app, alerts):
    app.task(lambda: None, name="job", tenant="acme", expires="1h", delay=1, after="first")
    published = Published({"job": app._registry.handlers["job"].publication})
    bound = ["tenant", "delay", "expires", "after", "on_failure", "budget", "headers"]
    plain, with_nulls = (
        single_task.read({"handler": "job"} | nulls, published, Bounds("", None))._template.options
        for nulls in ({}, dict.fromkeys([*bound, "timeout"]))
    )
    assert with_nulls == plain


def test_a_call_by_name_has_the_defaults_of_the_app_with_the_code(app, alerts, real_rig, cli):
    app.task(lambda: None, name="job")
    publish(app, real_rig)
    other = rtq.App(defaults={"max_failures": 9, "queue": "other"})
    ids = [other.handler("job").enqueue().id, cli("submit", "job").stdout.strip()]
    ids += cli(
        "submit", "--file", "-", input=json.dumps({"tasks": [{"handler": "job"}]})
    ).stdout.split()
    assert [facts(other.get(id)) for id in ids] == [SHOP] * 3


def test_the_defaults_bound_assistants_and_the_http_api(app, alerts):
    app.task(lambda: None, name="job")
    published = Published({"job": app._registry.handlers["job"].publication})
    asked = rtq.App().handler("job").using(max_failures=2, budget=6, timeout="1m")
    breaches = Bounds("", None).breaches(asked._template, published)
    assert [each.field for each in breaches] == ["max_failures", "budget"]


@pytest.mark.parametrize(
    ("defaults", "words"),
    [
        ({"timeot": 5}, "in defaults, unknown option 'timeot'.*'timeout'"),
        ({"max_retries": 5}, "'max_failures', which also counts the first attempt"),
        ({"task_time_limit": 5}, "did you mean 'timeout'"),
        ({"zzz": 5}, "the options are queue, priority, needs, delay,"),
        ({"keep": False}, "defaults cannot have keep"),
        ({"unique_until": "started"}, "defaults cannot have unique_until"),
        ({"max_failures": 0}, "in defaults, max_failures must be a whole number from 1"),
        ({"fatal_on": OSError}, "belongs on @app.task"),
        ({"expires": "2030-01-01"}, "must be a duration"),
        ([("timeout", 5)], "must be a dict"),
        ({1: 2}, "must be a dict"),
        *(
            ({name: "x"}, f"defaults cannot have {name}, since")
            for name in ["id", "unique", "after", "sequence", "debounce", "not_before", "tenant"]
        ),
    ],
)
def test_bad_defaults_are_refused_as_the_app_is_made(defaults, words):
    with pytest.raises(rtq.InvalidInput, match=words):
        rtq.App(defaults=defaults)
