"""Values are stored as plain data, and rebuilt from the handler's annotations."""

import dataclasses
import enum
import functools
import itertools
import json
import subprocess
import sys
import uuid
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar

import jsonschema
import pytest
from openai.types.chat import ChatCompletion
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, HttpUrl

import rtq
from rtq._store import fleet as store

ID = uuid.UUID("12345678-1234-5678-1234-567812345678")
T = TypeVar("T")


class Tier(enum.StrEnum):
    FREE = "free"
    PRO = "pro"


class Level(enum.Enum):
    LOW = 1
    HIGH = 2


@dataclasses.dataclass(frozen=True)
class Point:
    x: float
    label: bytes = b""


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    order_id: uuid.UUID = Field(alias="orderId")
    total: Decimal
    tier: Tier = Tier.FREE
    tags: set[str] = set()
    link: HttpUrl | None = None


class Rush(Order):
    by: date


class Page(BaseModel, Generic[T]):
    items: list[T]


ORDER = Order(
    orderId=ID, total=Decimal("19.90"), tags={"b", "a"}, link=HttpUrl("https://example.org/")
)
VALUES = [
    (uuid.UUID, ID),
    (uuid.UUID | None, None),
    (Decimal, Decimal("0.1000000000000000000001")),
    (date, date(2026, 2, 28)),
    (datetime, datetime(2026, 2, 28, 9, 30)),
    (time, time(9, 30, tzinfo=timezone(timedelta(hours=2)))),
    (timedelta, timedelta(days=3, microseconds=1)),
    (Tier, Tier.PRO),
    (Level, Level.HIGH),
    (Path, Path("a b/ü.txt")),
    (set[int], {3, 1, 2}),
    (frozenset[Point], frozenset({Point(1), Point(2)})),
    (Point, Point(float("inf"), b"\xff\x00")),
    (Order, ORDER),
    (list[Order], [ORDER, ORDER]),
    (dict[uuid.UUID, list[Level]], {ID: [Level.LOW]}),
    (dict[int, str], {1: "a"}),
    (tuple[uuid.UUID, int], (ID, 1)),
    (Page[Order], Page[Order](items=[ORDER])),
    (Annotated[uuid.UUID, "the order"], ID),
    (list[Tier] | None, [Tier.PRO]),
]


def declare(app, annotation, seen):
    def echo(value: annotation) -> annotation:
        seen.append(value)
        return value

    return app.task(echo)


def assert_same(got, value):
    assert (got, type(got)) == (value, type(value))
    if isinstance(value, list):
        assert [*map(type, got)] == [*map(type, value)]


@pytest.mark.parametrize(("annotation", "value"), VALUES, ids=[str(each[0]) for each in VALUES])
def test_a_value_arrives_and_returns_as_it_was(app, rtq_sandbox, annotation, value):
    sandbox, seen = rtq_sandbox(app), []
    echo = declare(app, annotation, seen)

    @app.task
    def spawner():
        ctx = rtq.current()
        seen.append(
            ctx.step(
                "step",
                lambda: value,
                returns=annotation,
            )
        )
        seen.append(ctx.spawn(echo.prepare(value=value)).result())
        for parent in ctx.parents.values():
            seen.extend([parent.result, *parent.args])

    task = echo.enqueue(value)
    last = spawner.using(after=task).enqueue()
    sandbox.drain()
    assert last.result(0) is None
    assert len(seen) >= 7  # The sandbox adds a replay.
    for got in (*seen, task.result(0), app.get(task.id).result(0)):
        assert_same(got, value)


def test_what_is_stored_is_plain_data_that_names_no_type(app, sandbox):
    task = declare(app, Order, []).enqueue(ORDER)
    sandbox.drain()
    plain = {
        "order_id": str(ID),
        "total": "19.90",
        "tier": "free",
        "tags": ["a", "b"],
        "link": "https://example.org/",
    }
    assert (task.info().args, task.info().result) == ([plain], plain)
    app._registry.handlers.clear()  # As in a process that lacks the handler's code.
    assert task.result(0) == plain


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        (Any, Path("a"), "args[0] is of type PosixPath.*annotate the parameter 'value'"),
        (str, Path("a"), "annotate the parameter 'value'"),
        (dict[str, Any], {"at": Path("a")}, "is of type PosixPath"),
        ("Unknown", Path("a"), "let the annotation Unknown be found"),
        (Order, Rush(orderId=ID, total=Decimal(1), by=date.min), "Rush would come back as Order"),
        (Path | str, Path("a"), "PosixPath would come back as str"),
        (Iterable[int], itertools.count(), "is of type count"),
        (Point, Point("far"), "x: Input should be a valid number"),
        (uuid.UUID, date.min, "does not fit uuid.UUID"),
        (subprocess.Popen, object(), "pydantic cannot rebuild that type"),
        (list[bytes | Path], [bytes(2**20), Path("a")] * 17, "too large"),
    ],
    ids=range(11),
)
def test_a_value_that_would_not_come_back_is_refused(app, sandbox, annotation, value, words):
    with pytest.raises(rtq.InvalidInput, match=words.replace("[", r"\[")):
        declare(app, annotation, []).enqueue(value)
    assert not any(app.counts().values())


@pytest.mark.parametrize(
    ("annotation", "given", "arrives"),
    [
        (uuid.UUID, str(ID), ID),
        (Path, "a/b", Path("a/b")),
        (Order, {"orderId": str(ID), "total": 1}, Order(orderId=ID, total=Decimal(1))),
        (Point, {"x": 1, "unknown": 2}, Point(1)),
        (Point, {"x": Decimal("0.5")}, Point(0.5)),
        (int, "5", 5),
        (float, 1, 1),
        (float, Decimal("0.5"), 0.5),
        (set[int], [1, 1], {1}),
        (list[int], {1}, [1]),
        (list[uuid.UUID], [ID, str(ID)], [ID, ID]),
        (tuple[int, int], [1, 2], (1, 2)),
        (datetime, "2026-01-01T00:00Z", datetime(2026, 1, 1, tzinfo=UTC)),
        (str, Tier.PRO, "pro"),
        (Tier, "pro", Tier.PRO),
        (Level | None, 2, Level.HIGH),
        (Literal[Level.LOW], 1, Level.LOW),
        (list[Tier], ["pro"], [Tier.PRO]),
        (Annotated[str, AfterValidator(lambda text: text + "!")], "once", "once!"),
    ],
)
def test_an_annotation_applies_to_what_is_given(app, sandbox, annotation, given, arrives):
    seen = []
    declare(app, annotation, seen).enqueue(given)
    sandbox.drain()
    assert_same(seen[0], arrives)


def test_star_arguments_are_rebuilt_one_by_one(app, sandbox):
    @app.task
    def gather(first: int, /, *ids: uuid.UUID, on: date, **paths: Path) -> str:
        return repr((first, ids, on, paths))

    args, kwargs = (1, ID, ID), {"on": date.min, "first": Path("p")}
    tasks = [gather.enqueue(*args, **kwargs)]
    sandbox.drain()
    assert [task.result(0) for task in tasks] == [gather(*args, **kwargs)]


def test_an_sdks_response_is_a_steps_result(app, sandbox):
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": {"role": "assistant", "content": "hi"},
    }
    reply = ChatCompletion.construct(
        id="c", object="chat.completion", created=1, model="m", choices=[choice], novelty=1
    )
    reply._request_id = "r"

    async def call() -> ChatCompletion:
        return reply

    @app.task
    async def agent():
        answer = await rtq.current().astep("call", call)
        await rtq.current().asleep("1h")
        return [answer.choices[0].message.content, answer.novelty]

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert task.result(0) == ["hi", 1]


def test_returns_converts_plain_data_and_a_wrong_one_loses_no_work(app, sandbox):
    paid, returns = [], [uuid.UUID]

    @app.task
    def job():
        point = rtq.current().step("s", lambda: paid.append(1) or {"x": 2}, returns=returns[0])
        return point.x

    task = job.enqueue()
    sandbox.drain()
    assert task.info().reason == "fatal"
    assert "the result of the step 's' does not fit uuid.UUID" in task.info().error
    returns[0] = Point
    task.retry()
    sandbox.drain()
    assert (task.result(0), paid) == (2, [1])


def test_a_result_with_no_annotation_says_what_to_add(app, sandbox):
    result = app.task(lambda: Path("a"), name="result").enqueue()
    step = app.task(lambda: rtq.current().step("s", lambda: Path("a")), name="step").enqueue()
    sandbox.drain()
    assert "annotate what the handler returns" in result.info().error
    assert "pass returns=" in step.info().error


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (uuid.UUID, "hunter2"),
        (int, "hunter2"),
        (int, 2.5),
        (int, None),
        (str, 5),
        (str, ID),
        (Tier, "hunter2"),
        (list[str], "hunter2"),
        (list[int], [1, "hunter2"]),
        (dict[str, int], {"a": "hunter2"}),
        (tuple[int, int], (1, 2, 3)),
        (Literal["slow", "fast"], "hunter2"),
        (Annotated[int, Field(gt=0)], 0),
        (Order, {"total": 1}),
    ],
)
def test_a_wrong_value_is_refused_and_not_shown(app, annotation, value):
    with pytest.raises(
        rtq.InvalidInput, match="the argument value of echo does not fit"
    ) as refusal:
        declare(app, annotation, []).prepare(value)
    assert "hunter2" not in str(refusal.value)


def test_a_default_of_none_takes_none(app, sandbox):
    @app.task
    def report(day: date = None, title: str = None):  # noqa: RUF013
        return [day, title]

    task = report.enqueue(None, title=None)
    sandbox.drain()
    assert task.result(0) == [None, None]


@pytest.mark.parametrize(
    ("annotation", "result", "arrives"),
    [
        (tuple[int, int], (1, 2), (1, 2)),
        (uuid.UUID, str(ID), ID),
        (Point, {"x": 1, "unknown": 2}, Point(1)),
        (str, None, None),
        (None, "done", "done"),
        (dict[str, int], {"a": "many"}, {"a": "many"}),
        (uuid.UUID, "unknown", "unknown"),
        (Order, {"error": Decimal(1)}, {"error": Decimal(1)}),
        (subprocess.Popen, [1], [1]),
        ("Unknown", [1], [1]),
    ],
)
def test_a_result_is_converted_if_it_fits_and_else_kept(app, sandbox, annotation, result, arrives):
    seen = []

    @app.task
    def work() -> annotation:
        return result

    def step() -> annotation:
        return result

    @app.task
    def job():
        ctx = rtq.current()
        seen.extend([ctx.step("step", step), ctx.spawn(work.prepare()).result()])

    task, spawner = work.enqueue(), job.enqueue()
    sandbox.drain()
    assert spawner.info().state == "completed"
    for got in (*seen, task.result(0)):
        assert_same(got, arrives)


@pytest.fixture
def shop(real_rig):
    """The handler is published, and `rtq` finds it by name."""

    @real_rig.app.task
    def ship(
        order: Order,
        price: Decimal = Decimal(0),
        *paths: Path,
        tier: Tier = Tier.PRO,
        note: Annotated[str, "for the driver"] = "secret default",
        speed: Literal["slow", "fast"] = "slow",
        copies: int = 1,
    ):
        """Send an order.

        It goes today.
        """

    real_rig.join()
    return real_rig


def arguments_in(rig):
    return rig.app._registry.handlers["ship"].signature.decode(rig.one().payload)


def test_json_from_the_cli_and_from_plans_is_converted(shop, cli, tmp_path):
    order = {"orderId": str(ID), "total": "1.10"}
    expected = [Order(orderId=ID, total=Decimal("1.10")), Decimal("0.10"), Path("2026")]
    cli("submit", "ship", json.dumps(order), "0.10", "2026", "--kwarg", "tier=free")
    args, kwargs = arguments_in(shop)
    assert (args, str(args[1]), kwargs["tier"].name) == (expected, "0.10", "FREE")
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps([{"handler": "ship", "args": [order, "0.10", "2026"]}]))
    cli("submit", "-f", plan)
    assert arguments_in(shop) == (expected, {})


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (
            ['{"orderId": "hunter2", "total": 1}'],
            "order of ship does not fit: orderId: it is not a",
        ),
        (['{"total": 1}'], "'orderId' is a required property"),
        (["hunter2"], "order of ship is not JSON"),
        ([f'{{"orderId": "{ID}", "total": 1}}', "--kwarg", "tier=gold"], "one of ['free', 'pro']"),
    ],
)
def test_json_that_does_not_fit_is_refused_before_it_is_stored(shop, cli, words, problem):
    said = cli("submit", "ship", *words, status=2).stderr
    assert problem in said
    assert "hunter2" not in said
    assert not any(shop.app.counts().values())


def test_a_producer_without_the_code_may_send_objects_or_json(shop, server):
    ship = rtq.App(server.url).handler("ship")
    ship.enqueue(ORDER, Decimal(2))
    assert arguments_in(shop) == ([ORDER, Decimal(2)], {})
    with pytest.raises(rtq.InvalidInput, match="note of ship takes only plain data"):
        ship.enqueue(ORDER, note=ID)
    with pytest.raises(rtq.InvalidInput, match="copies of ship does not fit: it must be of type"):
        ship.enqueue(ORDER, copies="two")
    with pytest.raises(rtq.InvalidInput, match="is of type object"):
        ship.enqueue(object())


def test_a_call_made_before_any_worker_has_published_is_converted_too(app, sandbox):
    task = app.handler("echo").using(queue="default").enqueue(str(ID))
    declare(app, uuid.UUID, [])
    sandbox.drain()
    assert task.result(0) == ID


def test_workers_publish_a_schema_and_a_docstring(shop):
    (ship,) = (each for each in shop.run(store.handlers()) if each.name == "ship")
    jsonschema.Draft202012Validator.check_schema(ship.schema)
    fields = ship.schema["properties"]
    assert ship.doc == "Send an order.\n\nIt goes today."
    assert (ship.schema["required"], [*ship.schema["$defs"]]) == (["order"], ["Order", "Tier"])
    assert fields["note"] == {"type": "string", "description": "for the driver"}
    assert fields["copies"] == {"type": "integer", "default": 1}
    assert fields["tier"] == {"$ref": "#/$defs/Tier", "default": "pro"}
    assert fields["speed"] == {"enum": ["slow", "fast"]}
    assert fields["paths"]["items"]["format"] == "path"


@pytest.mark.slow
def test_pydantic_is_imported_only_when_an_annotation_needs_it():
    program = """if True:
        import sys, uuid, rtq.testing
        app = rtq.App()

        @app.task
        def plain(names: list[str], limit: int | None = None) -> dict[str, float]:
            rtq.current().step("sloppy", nothing)
            rtq.current().step("demanded", list, returns=list[str])
            return rtq.current().step("s", dict)

        def nothing() -> str: ...

        with rtq.testing.Sandbox(app) as sandbox:
            task = plain.enqueue(["a"])
            sandbox.drain()
            assert task.result(0) == {}
            app.task(name="any")(lambda id: None).prepare(uuid.uuid4())

        @app.task
        def typed(id: uuid.UUID): ...

        assert not {"pydantic", "jsonschema"} & sys.modules.keys()
        typed.prepare(uuid.uuid4())
        assert "pydantic" in sys.modules
    """
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_annotations_may_be_text_and_name_what_comes_later(app, sandbox):
    @app.task
    @functools.cache
    def later(tier: "Tier", *, of: "Afterwards | None") -> "list[Afterwards]":
        return [of] * (tier is Tier.PRO)

    task = later.enqueue(Tier.PRO, of=Afterwards(1))
    sandbox.drain()
    assert task.result(0) == [Afterwards(1)]


@dataclasses.dataclass(frozen=True)
class Afterwards:
    n: int


def test_a_step_that_returns_a_subclass_gives_the_annotated_class(app, sandbox):
    def order() -> Order:
        return Rush(orderId=ID, total=Decimal(1), by=date.min)

    @app.task
    def job() -> Order:
        return rtq.current().step("order", order)

    task = job.enqueue()
    sandbox.drain()
    assert_same(task.result(0), Order(orderId=ID, total=Decimal(1)))
