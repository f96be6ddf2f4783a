"""A value arrives as it was sent: with its types, its zone, and the fields that were set."""

import dataclasses
import enum
import json
import typing
import uuid
from collections import Counter, OrderedDict, deque
from collections.abc import Collection, Iterable, Mapping, Set
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any, Literal
from zoneinfo import ZoneInfo

import msgpack
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, RootModel, SecretBytes, SecretStr

import rtq
from rtq._calls.signatures import Signature
from rtq._codec import scalars, values
from rtq._replay.results import StepResult
from tests.handlers.test_annotations import Pair, Row, by_name
from tests.handlers.test_types import ID, Level, Point, Tier, declare

BERLIN = ZoneInfo("Europe/Berlin")
NEW_YEAR = datetime(2027, 1, 1, 0, 30, tzinfo=BERLIN)
SECOND_HALF_PAST_TWO = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=BERLIN)
IN_INDIA = datetime(2027, 1, 1, 0, 30, tzinfo=timezone(timedelta(hours=5, minutes=30)))


class Rank(enum.IntEnum):
    FIRST = 1


class Address(BaseModel):
    model_config = ConfigDict(frozen=True)
    city: str | None = None
    street: str | None = None


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None
    address: Address | None = None
    request: uuid.UUID = Field(default_factory=uuid.uuid4)


class LoosePatch(BaseModel):
    name: str = None
    email: str = None


class Meeting(BaseModel):
    model_config = ConfigDict(frozen=True)
    at: datetime
    level: Literal[Level.LOW, Level.HIGH] | None = None


class Envelope(BaseModel):
    model_config = ConfigDict(extra="allow")
    body: dict[str, Any] = {}


@dataclasses.dataclass
class Batch:
    patches: list[Patch]
    row: Row
    weights: tuple[float, float] = (1, 0.5)


class Loose(typing.TypedDict):
    """Before Python 3.12, pydantic refuses this kind."""

    n: int


def essence(value):
    """All that a handler could tell of a value. Equality would miss most of it."""
    if isinstance(value, BaseModel):
        return type(value), essence(dict(value)), sorted(value.model_fields_set)
    if dataclasses.is_dataclass(value):
        return type(value), essence(vars(value))
    if isinstance(value, Mapping):
        return type(value), [(essence(key), essence(item)) for key, item in value.items()]
    if isinstance(value, Set):
        return type(value), sorted(repr(essence(item)) for item in value)
    if isinstance(value, list | tuple | deque):
        return type(value), [*map(essence, value)]
    if isinstance(value, datetime | time):
        return type(value), value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)
    if isinstance(value, SecretStr | SecretBytes):
        return type(value), value.get_secret_value()
    return type(value), repr(value)


def signature(annotation):
    def echo(value: annotation) -> annotation: ...

    return Signature("echo", echo), StepResult("echo", echo, None)


def assert_round_trips(annotation, value):
    arguments, step = signature(annotation)
    payload = arguments.encode((value,), {})
    assert essence(arguments.decode(payload)[0][0]) == essence(value)
    assert essence(step.decode(step.encode(value))) == essence(value)
    json.loads(values.to_json(values.decode_arguments(payload)))


TYPED = [
    (datetime, NEW_YEAR),
    (datetime, SECOND_HALF_PAST_TWO),
    (datetime, IN_INDIA),
    (tuple[datetime, uuid.UUID], (NEW_YEAR, ID)),
    (dict[datetime, int], {NEW_YEAR: 1}),
    (set[datetime], {NEW_YEAR}),
    (time, time(0, 30, tzinfo=BERLIN)),
    (Meeting, Meeting(at=NEW_YEAR)),
    (Meeting, Meeting(at=SECOND_HALF_PAST_TWO)),
    (Meeting, Meeting(at=IN_INDIA, level=Level.HIGH)),
    (set[Meeting], {Meeting(at=NEW_YEAR)}),
    (Patch, Patch(name="Anna")),
    (Patch, Patch()),
    (Patch, Patch(email=None, address=Address(city="Bonn"))),
    (LoosePatch, LoosePatch(name="Anna")),
    (dict[uuid.UUID, list[Patch]], {ID: [Patch(name="a"), Patch(email="b")]}),
    (set[Address], {Address(city="a"), Address(street="b")}),
    (RootModel[list[Patch]], RootModel[list[Patch]]([Patch(name="Anna")])),
    (Batch, Batch([Patch(name="Anna")], {"tier": Tier.PRO, "more": 1})),
    (Envelope, Envelope(body={"total": Decimal("1.10"), "tags": {1}}, due=NEW_YEAR)),
    (Row, {"more": 1, "tier": Tier.PRO}),
    (Pair, Pair(1, 2)),
    (list[Pair], [Pair(1, 2)]),
    (tuple[int, int], (1, 2)),
    (tuple[float, ...], (1, 2.0)),
    (tuple, (1, "a")),
    (Point, Point(1)),
    (Counter[str], Counter("aab")),
    (Counter[int], Counter([1, 1])),
    (OrderedDict[str, int], OrderedDict(b=1, a=2)),
    (deque[int], deque([1])),
    (set[str], {"a", "b"}),
    (set, {1, "a"}),
    (frozenset[tuple[int, int]], frozenset({(1, 2)})),
    (dict, {1: "a"}),
    (dict[int | str, int], {1: 1, "1": 2}),
    (dict[Rank, str], {Rank.FIRST: "a"}),
    (dict[Level, str], {Level.LOW: "a"}),
    (dict[tuple[int, int], str], {(1, 2): "a"}),
    (Literal[Level.LOW], Level.LOW),
    (Literal[Tier.PRO], Tier.PRO),
    (list[Tier | str], [Tier.PRO, "pro"]),
    (Level | int, Level.LOW),
    (uuid.UUID | str, ID),
    (uuid.UUID | str, str(ID)),
    (Collection[uuid.UUID], [ID]),
    (Collection[uuid.UUID], {ID}),
    (Iterable[int], {1}),
    (bytearray, bytearray(b"a")),
    (Loose, {"n": 1, "more": 2}),
]


@pytest.mark.parametrize(("annotation", "value"), TYPED, ids=[str(each[0]) for each in TYPED])
def test_an_annotated_value_round_trips(annotation, value):
    assert_round_trips(annotation, value)


def test_half_past_midnight_in_berlin_is_still_new_years_day(app, sandbox):
    @app.task
    def day_of(at: datetime, meeting: Meeting) -> list[date]:
        return [at.date(), meeting.at.date(), (at + timedelta(days=180)).astimezone(UTC).date()]

    task = day_of.enqueue(NEW_YEAR, Meeting(at=NEW_YEAR))
    sandbox.drain()
    assert task.result(0) == day_of(NEW_YEAR, Meeting(at=NEW_YEAR))
    assert task.result(0)[0] == date(2027, 1, 1)


def test_a_patch_changes_only_what_was_set(real_rig):
    @real_rig.app.task
    def update(patch: Patch): ...

    patch = Patch(name="Anna", address=Address(city="Bonn"))
    decode = real_rig.app._registry.handlers["update"].signature.decode
    for handler in (update, by_name(real_rig, update)):
        handler.enqueue(patch)
        (got,), _ = decode(real_rig.one().payload)
        assert got.model_dump(exclude_unset=True) == {"name": "Anna", "address": {"city": "Bonn"}}


def test_common_types_need_no_annotation_anywhere(app, sandbox):
    sent = {
        "id": ID,
        "total": Decimal("19.90"),
        "when": [date(2027, 1, 1), time(9, 30), NEW_YEAR, datetime(2027, 1, 1), timedelta(1, 2, 3)],
    }
    seen = []
    echo = declare(app, Any, seen)

    @app.task(backoff=0)
    def job(value):
        ctx = rtq.current()
        if ctx.handoff.checkpoint is None:
            ctx.checkpoint(value)
            raise rtq.Defer
        seen.extend([value, ctx.handoff.checkpoint, ctx.step("step", lambda: value)])
        seen.extend([ctx.receive("go").value, ctx.spawn(echo.prepare(value)).result()])
        ctx.emit(value)
        return value

    task = job.enqueue(sent)
    task.send("go", sent)
    sandbox.drain()
    (emitted,) = (entry.value for entry in task.stream() if entry.kind == "emit")
    for got in (*seen, emitted, task.result(0), task.info().result, task.info().args[0]):
        assert essence(got) == essence(sent)


@pytest.mark.parametrize(
    "value", [ID, Decimal("1.10"), date.min, time(9), IN_INDIA, timedelta(-1, 2, 30), timedelta()]
)
def test_json_of_a_value_can_be_submitted_again(value):
    arguments, _ = signature(type(value))
    payload = arguments.encode((json.loads(values.to_json(value)),), {})
    assert arguments.decode(payload) == ([value], {})


def test_a_zone_that_the_reader_lacks_or_has_other_rules_for_keeps_the_instant():
    code, (wall, fold, (offset, key, name)) = scalars.take_apart(NEW_YEAR)
    unknown = scalars.put_together(
        code, [wall, fold, [offset, "Mars/Olympus", name]], secrets=False
    )
    assert unknown.isoformat() == NEW_YEAR.isoformat()
    revised = scalars.put_together(code, [wall, fold, [0, key, name]], secrets=False)
    assert (revised, revised.tzinfo) == (NEW_YEAR.replace(tzinfo=UTC), BERLIN)


@pytest.mark.parametrize("code", [*scalars.CODES[:-1]])
def test_a_damaged_value_is_an_error_that_readers_expect(code):
    with pytest.raises(rtq.InvalidInput, match="damaged"):
        values.decode_arguments(msgpack.packb([[msgpack.ExtType(code, b"\xa1x")], {}]))


zones = st.sampled_from(
    [None, UTC, BERLIN, ZoneInfo("America/St_Johns"), timezone(timedelta(hours=-3), "BRT")]
) | st.builds(timezone, st.timedeltas(timedelta(hours=-23), timedelta(hours=23)))
SCALARS = {
    bool: st.booleans(),
    int: st.integers(-(2**63), 2**64 - 1),
    float: st.floats(allow_nan=False) | st.integers(-9, 9),
    str: st.text(max_size=5),
    bytes: st.binary(max_size=5),
    uuid.UUID: st.uuids(),
    Decimal: st.decimals(allow_nan=False, allow_infinity=False),
    date: st.dates(),
    time: st.times(timezones=zones),
    datetime: st.datetimes(datetime(1900, 1, 1), datetime(2400, 1, 1), timezones=zones),
    timedelta: st.timedeltas(),
}
HASHABLE = SCALARS | {
    Tier: st.sampled_from(Tier),
    Level: st.sampled_from(Level),
    Pair: st.builds(Pair, st.integers(0, 9), st.integers(0, 9)),
}
addresses = st.fixed_dictionaries({}, optional={"city": st.none() | SCALARS[str]}).map(
    Address.model_validate
)
LEAVES = HASHABLE | {
    SecretStr: st.builds(SecretStr, SCALARS[str]),
    Meeting: st.builds(Meeting, at=SCALARS[datetime]),
    Patch: st.fixed_dictionaries({}, optional={"name": SCALARS[str], "address": addresses}).map(
        Patch.model_validate
    ),
}


def _containers(inner):
    """Each is an annotation, and a strategy for its values."""
    keys = st.sampled_from([*HASHABLE.items()])
    return st.one_of(
        inner.map(lambda a: (list[a[0]], st.lists(a[1], max_size=2))),
        inner.map(lambda a: (a[0] | None, st.none() | a[1])),
        keys.map(lambda a: (set[a[0]], st.sets(a[1], max_size=2))),
        st.builds(lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1])), inner, inner),
        st.builds(
            lambda a, b: (dict[a[0], b[0]], st.dictionaries(a[1], b[1], max_size=2)), keys, inner
        ),
    )


seeded = settings(
    derandomize=True, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)


@pytest.mark.slow
@seeded
@given(st.recursive(st.sampled_from([*LEAVES.items()]), _containers, max_leaves=4), st.data())
def test_any_value_of_a_random_annotation_round_trips(kind, data):
    annotation, strategy = kind
    assert_round_trips(annotation, data.draw(strategy))


@pytest.mark.slow
@seeded
@given(
    st.recursive(
        st.one_of(*SCALARS.values()),
        lambda inner: st.lists(inner) | st.dictionaries(SCALARS[str], inner),
        max_leaves=6,
    )
)
def test_any_value_that_needs_no_annotation_round_trips(value):
    assert_round_trips(Any, value)
    encoded = values.encode("the value", value)
    assert essence(values.decode_all(encoded * 2)) == essence([value, value])
