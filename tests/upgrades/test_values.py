"""Release 1.1 and this one read each other's values, as they do during an upgrade."""

import uuid
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgpack
import pytest
from pydantic import SecretStr

from rtq._calls.published import encode_by_name
from rtq._codec import values
from rtq._codec.annotations import NoLongerFits
from tests.handlers.test_annotations import Pair
from tests.handlers.test_changed_types import Renamed
from tests.handlers.test_round_trips import (
    IN_INDIA,
    NEW_YEAR,
    Address,
    Meeting,
    essence,
    signature,
)
from tests.handlers.test_types import ID, Point, Tier


def typed(plain):
    """As 1.1 stored a value that was not plain data."""
    return msgpack.ExtType(1, msgpack.packb(plain))


def read_as_1_1(data):
    def as_plain(code, inner):
        return msgpack.unpackb(inner, timestamp=3)

    return msgpack.unpackb(data, timestamp=3, ext_hook=as_plain)


@pytest.mark.parametrize(
    ("annotation", "stored", "arrives"),
    [
        (uuid.UUID, typed(str(ID)), ID),
        (uuid.UUID, str(ID), str(ID)),
        (int, "many", "many"),
        (Pair, [1, 2], [1, 2]),
        (Point, typed({"x": 1, "label": b""}), Point(1.0)),
        (Tier | str, typed("pro"), Tier.PRO),
        (datetime, NEW_YEAR, NEW_YEAR.astimezone(UTC)),
        (Address, typed({"city": "a", "street": None}), Address(city="a", street=None)),
    ],
)
def test_what_1_1_stored_arrives_as_it_did(annotation, stored, arrives):
    arguments, step = signature(annotation)
    (argument,), _ = arguments.decode(msgpack.packb([[stored], {}], datetime=True))
    result = step.decode(msgpack.packb(stored, datetime=True))
    assert essence(argument) == essence(result) == essence(arrives)


def test_a_step_that_1_1_stored_no_longer_fits_once_a_field_is_renamed():
    with pytest.raises(NoLongerFits, match="amount"):
        signature(Renamed)[1].decode(msgpack.packb(typed({"amount": 500})))


@pytest.mark.parametrize(
    ("annotation", "value", "as_1_1_stored_it"),
    [
        (str, "a", "a"),
        (Pair, Pair(1, 2), [1, 2]),
        (datetime, NEW_YEAR.astimezone(UTC), NEW_YEAR),
        (Decimal, Decimal("1.10"), "1.10"),
        (list[Address], [Address(city="a")], [{"city": "a", "street": None}]),
        (Meeting, Meeting(at=IN_INDIA), {"at": "2027-01-01T00:30:00+05:30", "level": None}),
    ],
)
def test_1_1_finds_the_data_that_it_would_have_stored(annotation, value, as_1_1_stored_it):
    arguments, step = signature(annotation)
    assert read_as_1_1(arguments.encode((value,), {})) == [[as_1_1_stored_it], {}]
    assert read_as_1_1(step.encode(value)) == as_1_1_stored_it


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Any, [Decimal(1)]),
        (Meeting, Meeting(at=NEW_YEAR)),
        (SecretStr, SecretStr("a")),
        (dict, {1: "a"}),
    ],
)
def test_1_1_fails_at_a_value_that_it_would_misread(annotation, value):
    arguments, step = signature(annotation)
    for stored in (arguments.encode((value,), {}), step.encode(value)):
        with pytest.raises(ValueError, match="map key"):
            read_as_1_1(stored)


@pytest.mark.parametrize(
    ("annotation", "value", "digested"),
    [
        (list[datetime], [NEW_YEAR], [datetime(2026, 12, 31, 23, 30, tzinfo=UTC)]),
        (uuid.UUID, ID, str(ID)),
        (int, "5", "5"),
        (SecretStr, "a", "a"),
        (Address, Address(street="a"), {"city": None, "street": "a"}),
        (set[Meeting], {Meeting(at=NEW_YEAR)}, [{"at": NEW_YEAR.isoformat(), "level": None}]),
        (dict[int, datetime], {1: NEW_YEAR}, {"1": NEW_YEAR.isoformat()}),
    ],
)
def test_a_spawn_is_found_by_what_1_1_digested(annotation, value, digested):
    payload = signature(annotation)[0].encode((value,), {})
    assert repr(values.arguments_for_digest(payload)) == repr(([digested], {}))


def test_so_is_a_spawn_by_name():
    payload = encode_by_name((ID, NEW_YEAR), {"address": Address(city="a")})
    assert repr(values.arguments_for_digest(payload)) == repr(
        ([str(ID), NEW_YEAR.astimezone(UTC)], {"address": {"city": "a", "street": None}})
    )
