"""The lowest limit holds, among the declarations that count."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rtq
from rtq._declarations.resources import covering
from rtq._store import config, limits
from tests.support.apps import Apps


def add(app, count, *needs):
    return [app.handler("job").using(needs=needs).enqueue() for _ in range(count)]


def limit_of(apps, name):
    (found,) = apps.rig.run(limits.read([name]))
    return next(iter(found.limits), None)


def test_an_app_with_no_limit_does_not_lift_that_of_another(rig):
    apps = Apps(rig)
    a = apps.declaring("a", "a", {"db": {"concurrency": 1}})
    apps.declaring("b", "b", {"db": {}})
    add(a, 6, "db")
    assert len(rig.claim(worker="b")) == 1
    apps.stop("b")
    assert rig.claim(worker="a") == []


def test_a_rollback_lifts_a_rate(apps):
    app = apps.declaring("new", "a", {"llm": {"rate": "1/hour"}})
    add(app, 3, "llm")
    assert len(apps.rig.claim(worker="new")) == 1
    apps.stop("new")
    assert apps.in_force("llm") == {"rate": "1/1h"}
    apps.declaring("old", "a")
    assert len(apps.rig.claim(worker="old")) == 2
    assert apps.rig.run(config.read()).resources == []


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_canary_holds_while_it_lives(apps, ending):
    app = apps.declaring("main", "a", {"db": {"concurrency": 3}})
    apps.declaring("canary", "a", {"db": {"concurrency": 1}})
    add(app, 5, "db")
    (claim,) = apps.rig.claim(worker="main")
    getattr(apps, ending)("canary")
    apps.advance(20)
    apps.rig.beat(claim, worker="main")
    apps.advance(20)
    assert len(apps.rig.claim(worker="main")) == 2


def test_a_higher_limit_waits_for_the_last_old_worker(apps):
    for worker, limit in (("old1", 2), ("old2", 2), ("new", 9)):
        apps.declaring(worker, "a", {"db": {"concurrency": limit}})
    apps.stop("old1")
    assert apps.in_force("db") == {"concurrency": "2"}
    apps.stop("old2")
    assert apps.in_force("db") == {"concurrency": "9"}


def test_two_pools_of_one_app_hold_together(apps):
    apps.declaring("gpu", "a", {"db": {"concurrency": 4}, "gpu": {"concurrency": 1}})
    apps.declaring("web", "a", {"db": {"rate": "5/s"}})
    assert apps.in_force("db") == {"concurrency": "4", "rate": "5/1s"}
    assert apps.in_force("gpu") == {"concurrency": "1"}


def test_a_stall_of_redis_drops_no_declaration(apps):
    apps.declaring("one", "a", {"db": {"concurrency": 1}})
    apps.rig.advance(100)
    apps.declaring("two", "a")
    apps.rig.reap(steady_for=1)
    assert apps.in_force("db") == {"concurrency": "1"}


def test_an_app_with_no_worker_keeps_its_limits_until_it_is_forgotten(apps):
    apps.declaring("a", "a", {"db": {"concurrency": 1}})
    b = apps.declaring("b", "b", {"db": {"concurrency": 3}})
    with pytest.raises(rtq.InvalidState, match="has a live worker"):
        apps.rig.run(config.forget("a", "ann"))
    apps.kill("a")
    apps.advance(400 * 86_400)
    add(b, 5, "db")
    assert len(apps.rig.claim(worker="b")) == 1
    apps.rig.run(config.forget("a", "ann"))
    assert len(apps.rig.claim(worker="b")) == 2
    assert apps.rig.events("app_forgotten")[-1].details == {"by": "ann"}


def test_an_app_can_be_forgotten_when_no_reaper_is_left(apps):
    apps.declaring("a", "a", {"db": {"concurrency": 1}})
    apps.rig.advance(31)
    apps.rig.run(config.forget("a", "ann"))
    assert (apps.names(), apps.in_force("db")) == ([], {})
    assert not apps.rig.beat(worker="a").joined


PATTERNS = ["*", "llm:*", "llm:big*", "*:eu", "llm:*:eu", "llm:big", "llm:big:eu", "db:eu"]
NAMES = ["llm:a", "llm:big", "llm:bigger", "llm:big:eu", "llm:a:eu", "llm:eu", "db:eu", "db"]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ({"llm:*": 1}, {"llm:big": 9}, {"llm:big": 1, "llm:a": 1}),
        ({"llm:*": 1, "llm:big": 9}, {}, {"llm:big": 9, "llm:a": 1}),
        ({"llm:*": 1, "llm:big*": 9}, {"llm:*": 5}, {"llm:bigger": 5, "llm:a": 1}),
        ({"llm:*": 9}, {"*:eu": 2}, {"llm:a:eu": 2, "llm:eu": 2, "llm:a": 9, "db:eu": 2}),
        ({"llm:*": 9, "*:eu": 2}, {}, {"llm:a:eu": 9}),
    ],
)
def test_a_name_takes_the_lowest_of_what_each_app_would_give_it(apps, a, b, expected):
    for name, stated in (("a", a), ("b", b)):
        apps.declaring(name, name, {key: {"concurrency": n} for key, n in stated.items()})
    assert {name: limit_of(apps, name).limit for name in expected} == expected


EXAMPLES = settings(
    derandomize=True,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@EXAMPLES
@given(
    st.lists(st.dictionaries(st.sampled_from(PATTERNS), st.integers(1, 9)), min_size=3, max_size=3)
)
def test_no_mix_of_patterns_passes_an_apps_limit(apps, declared):
    for name, stated in zip("abc", declared, strict=True):
        apps.declaring(name, name, {key: {"concurrency": n} for key, n in stated.items()})
    for name in NAMES:
        own = [each[key] for each in declared if (key := covering(each, name))]
        found = limit_of(apps, name)
        assert found.limit <= min(own) if own else found is None


@pytest.mark.parametrize(
    ("option", "a", "b", "expected"),
    [
        ("rate", "50/min", "20/min", "20/1m"),
        ("rate", "10/s", "100/min", "10/6s"),
        ("rate", "60/min", "100/hour", "50/30m"),
        ("rate", "1/hour", "50/min", "1/1h"),
        ("budget", "5/hour", "50/day", "5/144m"),
        ("budget", "2.5/day", "50/day", "2.5/1d"),
        ("threshold", None, 8, "8"),
        ("cooldown", "1s", "1m", "1m"),
    ],
)
def test_the_safest_of_two_values_holds(apps, option, a, b, expected):
    apps.declaring("a", "a", {"llm": {option: a}})
    apps.declaring("b", "b", {"llm": {option: b}})
    assert apps.in_force("llm") == {option: expected}


@EXAMPLES
@given(st.lists(st.tuples(st.integers(1, 500), st.integers(1, 4000)), min_size=3, max_size=3))
def test_the_rate_in_force_keeps_within_each_apps_own(apps, rates):
    for name, (count, seconds) in zip("abc", rates, strict=True):
        apps.declaring(name, name, {"llm": {"rate": f"{count}/{seconds}s"}})
    found = limit_of(apps, "llm")
    period_ms = round(found.period_seconds * 1000)
    for count, seconds in rates:
        assert found.limit * -(-seconds * 1000 // period_ms) <= count


def test_a_default_does_not_overrule_a_breakers_stated_options(apps):
    apps.declaring("a", "a", {"llm": {"threshold": 20, "cooldown": "1s"}})
    apps.declaring("b", "b", {"llm": {"concurrency": 2}})
    assert apps.in_force("llm") == {"concurrency": "2", "threshold": "20", "cooldown": "1s"}
    apps.declaring("c", "c", {"llm": {"threshold": 5}})
    assert apps.in_force("llm")["threshold"] == "5"
    apps.stop("c")
    assert apps.in_force("llm")["threshold"] == "20"


def test_the_sandbox_follows_the_apps_latest_declaration(app, sandbox):
    job = app.task(name="job", needs=["llm"])(lambda: None)
    job.enqueue()
    assert sandbox.drain() == 1
    app.resource("llm", rate="1/hour")
    app.enqueue_many([job.prepare() for _ in range(3)])
    assert sandbox.drain() == 1
