"""Bad input gets a typed error that names the option and the value."""

import enum
from collections import OrderedDict
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rtq
from rtq._codec import values
from rtq._connections import address
from rtq._core import units
from rtq._core.text import printable


@pytest.fixture
def job(app):
    @app.task
    def job(first=None, *, second=None):
        return first

    return job


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_failure": 1}, "unknown option 'max_failure'; did you mean 'max_failures'"),
        ({"countdown": 1}, "did you mean 'delay'"),
        ({"mode": "async"}, "mode belongs on @app.task"),
        ({"max_failures": 0}, "max_failures must be a whole number from 1 to 10,000, got 0"),
        ({"max_failures": None}, "max_failures must be"),
        ({"max_failures": True}, "max_failures must be"),
        ({"priority": 101}, "from -100 to 100, got 101"),
        ({"timeout": 0}, "timeout must be longer than 0"),
        ({"timeout": None}, "timeout must be seconds"),
        ({"timeout": "soon"}, "got 'soon'"),
        ({"timeout": "5 months"}, "timeout must be"),
        ({"timeout": "5M"}, "timeout must be"),
        ({"timeout": "1,5h"}, "timeout must be"),
        ({"delay": -1}, "from 0 to 10 years"),
        ({"delay": float("nan")}, "delay must be"),
        ({"delay": 10**400}, "delay must be"),
        ({"backoff": 60, "max_backoff": 1}, "at most max_backoff"),
        ({"not_before": datetime(2027, 1, 4)}, "not_before is naive"),
        ({"not_before": "2027-01-04T09:00"}, "add its offset"),
        ({"not_before": 1800000000}, "a datetime or ISO text"),
        ({"queue": "two words"}, "no spaces"),
        ({"id": "a\nb"}, "id must be"),
        ({"id": "x" * 201}, "1 to 200"),
        ({"id": 7}, "id must be text"),
        ({"unique": True}, "unique must be a key"),
        ({"needs": ["repo:*"]}, "only app.resource takes a pattern"),
        ({"needs": [f"r{n}" for n in range(17)]}, "at most 16"),
        ({"after": [3]}, "a task, a call or an id"),
        ({"on_parent_failure": "skip"}, "'fail' or 'run'"),
        ({"approval": "yes"}, "True or False"),
        ({"budget": -1}, "budget must be"),
        ({"budget": "NaN"}, "budget must be"),
        ({"budget": True}, "budget must be"),
    ],
)
def test_a_bad_option_is_refused(job, options, words):
    with pytest.raises(rtq.InvalidInput) as caught:
        job.using(**options)
    assert words in str(caught.value)


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"a": [1, {2}]}, "args[0]['a'][1] is of type set"),
        ([1j], "args[0][0] is of type complex"),
        ({"a": {1: 2}}, "args[0]['a'] has the key 1"),
        ({"n": 2**64}, "args[0]['n'] does not fit in 64 bits"),
        ("\udcff", "args[0] is not valid Unicode"),
        (b"x" * 17_000_000, "the limit is 16 MiB"),
        (nested(100), "nested more than 64"),
        (nested(50), "too large"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_would_not_come_back_is_refused_with_its_path(job, value, words):
    with pytest.raises(rtq.InvalidInput) as caught:
        job.prepare(value)
    assert words in str(caught.value)
    assert values.decode_arguments(job.prepare("still sound")._payload) == (["still sound"], {})


storable = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
    | st.datetimes(datetime(1900, 1, 1), datetime(2400, 1, 1), timezones=st.just(UTC)),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(storable)
def test_an_accepted_value_comes_back_equal(value):
    assert values.decode_arguments(values.encode_arguments((value,), {"k": value})) == (
        [value],
        {"k": value},
    )


def test_tuples_and_subclasses_come_back_as_plain_values():
    colour = enum.StrEnum("Colour", "RED").RED
    assert values.decode(values.encode("v", (colour, OrderedDict(a=1)))) == ["red", {"a": 1}]


def test_arguments_must_fit_the_signature(job):
    with pytest.raises(rtq.InvalidInput, match=r"do not fit job\(first=..., \*, second=...\)"):
        job.prepare(1, 2)
    with pytest.raises(rtq.InvalidInput, match=r"options go in .using\(queue=...\)"):
        job.prepare(queue="fast")


@pytest.mark.parametrize(
    ("given", "ms"),
    [
        (1.5, 1500),
        ("90", 90_000),
        ("1h30m", 5_400_000),
        ("2 min 5s", 125_000),
        ("250ms", 250),
        ("2hrs", 7_200_000),
        ("1 Hour and 30\N{NO-BREAK SPACE}Minutes", 5_400_000),
        ("1H, 500 milliseconds", 3_600_500),
        (timedelta(days=1), 86_400_000),
        (1e-9, 1),
    ],
)
def test_durations(given, ms):
    assert units.duration_ms("d", given) == ms


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.25, "250ms"), (2, "2s"), (59.7, "1m"), (5400, "1h30m"), (90_061, "1d1h")],
)
def test_durations_are_printed_as_options_take_them(seconds, text):
    assert units.format_duration(seconds) == text


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda app: app.resource("a*b*"), "one '*'"),
        (lambda app: app.resource("r", trips_on="Timeout"), "trips_on must be"),
        (lambda app: app.resource("r", trips_on=int), "trips_on must be"),
        (lambda app: app.resource("r", rate="fast"), "such as '50/min'"),
        (lambda app: app.resource("r", rate="0/s"), "rate must be"),
        (lambda app: app.resource("r", concurrency=0), "concurrency must be"),
        (lambda app: app.resource("r", cooldown="1h", max_cooldown="1m"), "at most max_cooldown"),
        (lambda app: app.task("name"), "write name=..."),
        (lambda app: app.task(mode="async")(print), "needs an `async def`"),
        (lambda app: app.task(lambda: (yield)), "generator"),
        (lambda app: app.task(name="job")(lambda: 1), "already exists"),
        (lambda app: app.task(name="rtq.command")(lambda: 1), "reserved"),
        (lambda app: app.enqueue_many([app.command]), "handler.prepare"),
        (lambda app: app.list(state="running"), "unknown state"),
        (lambda app: app.schedule("s", app.command, every=5), "handler.prepare"),
        (lambda app: app.schedule("s", app.command.prepare(["a"])), "either cron"),
        (
            lambda app: app.schedule("s", app.command.prepare(["a"]), cron="61 * * * *"),
            "minutes are 0-59",
        ),
        (
            lambda app: app.schedule("s", app.command.prepare(["a"]), cron="0 0 31 2 *"),
            "cron must be",
        ),
        (
            lambda app: app.schedule(
                "s", app.command.prepare(["a"]), cron="* * * * *", timezone="Mars"
            ),
            "timezone must be",
        ),
        (lambda app: app.retention(completed="forever"), "completed must be"),
        (lambda app: rtq.App(namespace="a}b"), "namespace must be"),
        (lambda app: rtq.Outage("two words"), "resource must be"),
        (lambda app: rtq.Defer("tomorrow"), "delay must be"),
    ],
)
def test_a_bad_declaration_is_refused(app, job, declare, words):
    with pytest.raises(rtq.InvalidInput) as caught:
        declare(app)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "http://:hunter2@host",
        ":hunter2@host",
        "redis://:hunter2/x@host",
        "redis://:123/hunter2@host",
        "redis://:hunter2#x@host",
        "redis://:x?hunter2@host",
        "redis://user:hunter2",
        "redis://host/hunter2",
        "redis://host?hunter2=1",
        "redis://:hunter2@a,b",
        "redis://:hunter2@host?ssl_ca_certs=x",
        "redis+sentinel://:hunter2@host",
        "redis+cluster://:hunter2@host/3",
        "unix://:hunter2/x@/socket",
    ],
)
def test_a_bad_url_is_refused_and_never_quoted(url):
    with pytest.raises(rtq.InvalidInput, match="the Redis URL") as caught:
        rtq.App(url)
    assert "hunter2" not in str(caught.value)


def test_a_sentinel_url():
    found = address.parse("rediss+sentinel://u:p%40ss@a,[::1]:7/queue/3?sentinel_password=s")
    assert (found.hosts, found.path, found.db) == ([("a", 26379), ("::1", 7)], "queue", 3)
    assert (found.login.password, found.sentinel_login.password) == ("p@ss", "s")
    assert found.tls.check_hostname


@pytest.mark.parametrize(
    "name",
    [
        "\N{WOMAN}\N{ZERO WIDTH JOINER}\N{PERSONAL COMPUTER}",
        "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        "\U0001fae9",
        "\u0645\u06cc\N{ZERO WIDTH NON-JOINER}\u0631\u0648\u0645",
    ],
    ids=["joined emoji", "flag", "recent emoji", "Persian"],
)
def test_a_name_may_hold_what_people_write(job, sandbox, name):
    task = job.using(id=name, queue=name, unique=name, needs=name).enqueue()
    info = task.info()
    assert (info.id, info.queue, info.needs) == (name, name, [name])
    assert printable(f"{name}\x1b") == f"{name}\\x1b"


@pytest.mark.parametrize("name", ["a\u200db", "é\u200d", "é\u202eé", "a\U000e0067"], ids=ascii)
def test_a_name_may_not_hide_characters(job, name):
    with pytest.raises(rtq.InvalidInput, match="printable"):
        job.using(id=name)
    assert printable(name).isprintable()
