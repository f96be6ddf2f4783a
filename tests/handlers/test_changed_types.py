"""What a stored value does when a deploy has changed its annotation."""

import dataclasses
import gc
import uuid
import weakref
from datetime import date
from typing import Any

import pytest
from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    create_model,
    field_validator,
    model_serializer,
    model_validator,
)

import rtq
from rtq._api.registry import Registry
from rtq._calls.signatures import Signature
from rtq._codec import values
from rtq._codec.annotations import NoLongerFits
from rtq._replay.results import StepResult
from tests.handlers.test_annotations import Pair, by_name
from tests.handlers.test_round_trips import Patch, signature
from tests.handlers.test_types import ID, declare


class Refund(BaseModel):
    amount: int


class Renamed(BaseModel):
    cents: int = 0
    request: uuid.UUID = Field(default_factory=uuid.uuid4)


@dataclasses.dataclass(frozen=True)
class RenamedRecord:
    cents: int = 0


class Aliased(BaseModel):
    cents: int = Field(0, validation_alias=AliasChoices("cents", "amount"))


class Talkative(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def refuse(cls, amount):
        raise ValueError(f"{amount} is too much")


def migrated(migrate):
    class Migrated(Renamed):
        @model_validator(mode="before")
        @classmethod
        def from_older(cls, data):
            return migrate(data)

    return Migrated


def pops(data):
    data["cents"] = data.pop("amount")
    return data


def readers(before, value, after):
    """Read back, under `after`, an argument, a step's result and a subtask's result."""
    arguments, step = signature(before)
    payload, result = arguments.encode((value,), {}), step.encode(value)
    subtask = values.decode(arguments.result.encode("the result", value, ""), typed=True)

    def echo(value: after) -> after: ...

    registry = Registry()
    registry.define(echo, None, None, (), None, {})
    return {
        "the argument value of echo": lambda: Signature("echo", echo).decode(payload)[0][0],
        "the result of the step 'pay'": lambda: StepResult("pay", echo, None).decode(result),
        "the result of echo": lambda: registry.rebuild_result("echo", subtask),
    }


REFUND = Refund(amount=987)


@pytest.mark.parametrize(
    ("before", "value", "after", "field"),
    [
        (Refund, REFUND, Renamed, "amount"),
        (Refund, {"amount": 987}, Renamed, "amount"),
        (Any, {"amount": 987}, Renamed, "amount"),
        (Refund, REFUND, RenamedRecord, "amount"),
        (list[Refund], [REFUND], set[RenamedRecord], "0.amount"),
        (dict[str, Refund], {"a": REFUND}, dict[str, Renamed | None], "a.amount"),
        (Refund, REFUND, migrated(lambda data: data), "amount"),
        (Refund, REFUND, migrated(lambda data: data["absent"]), "KeyError"),
        (Refund, REFUND, create_model("Wider", __base__=Refund, currency=(str, ...)), "currency"),
        (Refund, REFUND, Talkative, "amount"),
        (uuid.UUID, ID, date, "date"),
        (int, 987, str, "str"),
        (None, None, Refund, "Refund"),
        (tuple[int, int, int], (1, 2, 987), Pair, "2"),
    ],
)
def test_a_value_that_no_longer_fits_is_named_and_not_shown(before, value, after, field):
    for label, read in readers(before, value, after).items():
        with pytest.raises(NoLongerFits, match=f"^{label} no longer fits .*{field}") as raised:
            read()
        assert "987" not in str(raised.value)


@pytest.mark.parametrize(
    ("after", "field", "expected"),
    [
        (create_model("Wider", __base__=Refund, currency=(str, "EUR")), "currency", "EUR"),
        (Aliased, "cents", 987),
        (migrated(pops), "cents", 987),
        (migrated(lambda data: {**data, "cents": data["amount"]}), "cents", 987),
        (migrated(lambda data: {**data, "cents": data.get("amount", 0)}), "cents", 987),
        (migrated(lambda data: {k: v for k, v in data.items() if k != "amount"}), "cents", 0),
        (create_model("Open", __config__=ConfigDict(extra="allow")), "amount", 987),
    ],
)
def test_a_change_that_takes_up_every_stored_field_fits(after, field, expected):
    for read in readers(Refund, REFUND, after).values():
        assert getattr(read(), field) == expected


def test_a_field_that_was_not_set_stays_so_under_its_new_name():
    after = create_model(
        "After", __base__=Patch, mail=(str | None, Field(None, validation_alias="contact"))
    )
    before = create_model("Before", __base__=Patch, contact=(str | None, None))
    for read in readers(before, before(name="Anna"), after).values():
        assert read().model_fields_set == {"name"}


def test_a_key_that_a_models_serializer_adds_is_no_dropped_field():
    class Tagged(Refund):
        @model_serializer(mode="wrap")
        def tagged(self, dump):
            return dump(self) | {"kind": "refund"}

    for read in readers(Tagged, Tagged(amount=1), Tagged).values():
        assert read() == Tagged(amount=1)


def test_a_parameter_that_has_gone_no_longer_fits():
    payload = Signature("pay", lambda amount: None).encode((), {"amount": 1})
    with pytest.raises(NoLongerFits, match=r"no longer fit pay: .*'amount'"):
        Signature("pay", lambda cents=0: None).decode(payload)


def test_arguments_that_were_sent_by_name_and_do_not_fit_are_fatal(app, sandbox):
    task = app.handler("echo").using(queue="default").enqueue("many")
    declare(app, int, [])
    sandbox.drain()
    assert (task.info().reason, task.info().failures) == ("fatal", 1)
    assert "the argument value of echo does not fit int" in task.info().error


def test_json_is_converted_for_a_tuple_and_may_have_keys_that_a_model_ignores(real_rig):
    @real_rig.app.task
    def pay(span: tuple[int, int], refund: Refund): ...

    by_name(real_rig, pay).enqueue([1, 2], {"amount": 1, "comment": ""})
    payload = real_rig.one().payload
    decode = real_rig.app._registry.handlers["pay"].signature.decode
    assert decode(payload) == ([(1, 2), Refund(amount=1)], {})

    def changed(span: int, refund: Refund): ...

    with pytest.raises(rtq.InvalidInput) as raised:
        Signature("pay", changed).decode(payload)
    assert not isinstance(raised.value, NoLongerFits)


def test_a_client_may_read_a_result_that_has_a_field_it_lacks():
    def pay() -> Refund: ...

    wider = create_model("Wider", __base__=Refund, currency=(str, "EUR"))
    stored = values.decode(signature(wider)[1].encode(wider(amount=1)), typed=True)
    registry = Registry()
    registry.define(pay, None, None, (), None, {})
    assert registry.rebuild_result("pay", stored, replayed=False) == Refund(amount=1)


def test_a_steps_function_is_not_kept_alive_for_its_annotation():
    def pay() -> "Refund": ...

    step, gone = StepResult("pay", pay, None), weakref.ref(pay)
    del pay
    gc.collect()
    assert gone() is None
    assert step.decode(step.encode(REFUND)) == REFUND
