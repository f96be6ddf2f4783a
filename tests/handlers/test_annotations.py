"""Annotations that are more than a class: aliases, flags, unions, TypedDicts and the like."""

import enum
import functools
import uuid
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple, NewType

import pytest
from pydantic import BaseModel, field_validator
from typing_extensions import TypeAliasType, TypedDict

import rtq
from rtq._calls.published import HandlerInfo
from tests.handlers.test_types import ID, Tier, declare


class Right(enum.Flag):
    READ = 1
    WRITE = 2


class Row(TypedDict):
    tier: Tier


class Pair(NamedTuple):
    left: int
    right: int


class Cat(BaseModel):
    name: str


class Dog(BaseModel):
    name: str


class Touchy(BaseModel):
    code: int

    @field_validator("code", mode="before")
    @classmethod
    def look_up(cls, name):
        return {"one": 1}[name]


def by_name(rig, handler):
    """As a producer that lacks the code has it."""
    rig.join()
    producer = rtq.App("redis://unused", namespace=rig.link.namespace)
    producer._client.link = rig.link
    return producer.handler(handler.name)


def arguments(rig, handler):
    return rig.app._registry.handlers[handler.name].signature.decode(rig.one().payload)[0]


@pytest.mark.parametrize(
    ("annotation", "given", "arrives"),
    [
        (NewType("Plan", Tier), "pro", Tier.PRO),
        (TypeAliasType("Tiers", list[Tier]), ["pro"], [Tier.PRO]),
        (Tier | str, Tier.PRO, Tier.PRO),
        (Tier | str, "pro", "pro"),
        (Row, {"tier": Tier.PRO, "more": 1}, {"tier": Tier.PRO, "more": 1}),
        (Iterable[uuid.UUID], [ID], [ID]),
        (Pair, Pair(1, 2), Pair(1, 2)),
    ],
)
def test_what_arrives_from_python(app, sandbox, annotation, given, arrives):
    seen = []
    declare(app, annotation, seen).enqueue(given)
    sandbox.drain()
    assert repr(seen) == repr([arrives])


@pytest.mark.parametrize(
    ("annotation", "given", "arrives"),
    [
        (Right, 3, Right.READ | Right.WRITE),
        (Right, Right(0), Right(0)),
        (list[Row], [{"tier": "pro", "more": 1}], [{"tier": Tier.PRO, "more": 1}]),
        (Iterable[uuid.UUID], [str(ID)], [ID]),
    ],
)
def test_what_arrives_from_json(real_rig, annotation, given, arrives):
    echo = declare(real_rig.app, annotation, [])
    by_name(real_rig, echo).enqueue(given)
    assert repr(arguments(real_rig, echo)) == repr([arrives])


def test_a_default_of_none_takes_none(real_rig):
    @real_rig.app.task
    def report(day: date = None): ...  # noqa: RUF013

    by_name(real_rig, report).enqueue(None)
    assert arguments(real_rig, report) == [None]


def test_a_union_keeps_its_order_whatever_other_handlers_declare(app, sandbox):
    @app.task
    def cats_first(pet: Cat | Dog) -> str:
        return type(pet).__name__

    @app.task
    def dogs_first(pet: Dog | Cat) -> str:
        return type(pet).__name__

    tasks = [cats_first.enqueue(Cat(name="a")), dogs_first.enqueue(Dog(name="a"))]
    sandbox.drain()
    assert [task.result(0) for task in tasks] == ["Cat", "Dog"]


def test_a_result_whose_validator_raises_is_not_paid_for_again(app, sandbox):
    @app.task(backoff=0)
    def make() -> Touchy:
        return Touchy(code="one")

    task = make.enqueue()
    sandbox.drain()
    assert (task.info().reason, task.info().failures) == ("fatal", 1)
    assert "KeyError" in task.info().error


def test_on_failure_sees_a_task_whose_arguments_made_a_validator_raise(app, sandbox):
    seen = []

    @app.task
    def tell():
        seen.extend(parent.args for parent in rtq.current().parents.values())

    app.handler("take").using(queue="default", max_failures=1, on_failure=tell).enqueue({"code": 2})

    @app.task
    def take(value: Touchy): ...

    sandbox.drain()
    assert seen == [[{"code": 2}]]


def test_returns_that_names_nothing_is_refused_before_the_step_runs(app, sandbox):
    calls = []

    @app.task(max_failures=1)
    def work():
        rtq.current().step("pay", lambda: calls.append(1), returns="Cat")

    task = work.enqueue()
    sandbox.drain()
    assert "returns takes a type" in task.info().error
    assert not calls


def test_partials_and_callable_objects_publish_their_docstrings(app):
    def greet(greeting, name):
        """Greet someone."""

    class Greeter:
        """Greet someone."""

        def __call__(self, name): ...

    for name, function in {"partial": functools.partial(greet, "Hi"), "object": Greeter()}.items():
        app.task(name=name)(function)
        publication = app._registry.handlers[name].publication
        assert HandlerInfo.decode(name, publication).doc == "Greet someone."
