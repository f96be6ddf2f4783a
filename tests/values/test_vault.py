"""Packed bytes as stored bytes, with no Redis."""

import base64
import os
import zlib
from dataclasses import dataclass
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

import rtq
from rtq._codec import envelopes, large, packing, values
from rtq._codec.errors import MissingKey, ValueLost
from rtq._codec.keys import Keys
from rtq._codec.vault import Vault
from tests.support import s3
from tests.support.servers import free_port
from tests.values.stores import new_key, noise

# Keys are among the tests' names, which must be the same in each process.
KEY, OTHER = (base64.b64encode(noise(32, seed)).decode() for seed in (1, 2))
FOLDER = "0" * 32 + "/shared"
MIB = 2**20


def test_with_neither_feature_only_what_1_1_could_not_store_is_compressed():
    vault = Vault.of()
    largest, larger = (values.encode("", "x" * size) for size in (MIB, MIB + 100))
    assert vault.store(packing.as_fitted(largest), FOLDER) == packing.as_fitted(largest)
    assert len(stored := vault.store(larger, FOLDER)) < MIB / 50
    assert vault.load(stored) == larger


def test_decompression_stops_at_the_limit():
    bomb = envelopes.COMPRESSED + zlib.compress(bytes(17 * MIB), 1)
    for stored in (bomb, bomb[:1000], bomb[:5] + b"nonsense"):
        with pytest.raises(ValueLost):
            Vault().load(stored)
        assert values.decode(stored) == "a damaged value"


@pytest.mark.parametrize("keys", [[], [KEY]], ids=len)
@pytest.mark.parametrize("size", [0, 32 * 1024, 32 * 1024 + 1, 9 * MIB])
def test_any_bytes_come_back(store, keys, size):
    vault = Vault.of(store.url, keys)
    # A later part of a blob may begin as an envelope does.
    packed = (noise(MIB) + envelopes.ENCRYPTED + noise(MIB) + bytes(size))[:size]
    stored = vault.store(packed, FOLDER)
    assert vault.load(stored) == packed
    assert len(store.contents()) == (size > 32 * 1024)
    assert vault.store(stored, FOLDER) == stored


def test_every_changed_byte_of_an_encrypted_value_is_noticed():
    keys = Keys([KEY])
    stored = keys.encrypt(b"some text")
    assert stored != keys.encrypt(b"some text")
    for at in range(len(envelopes.ENCRYPTED), len(stored)):
        with pytest.raises((ValueLost, MissingKey)):
            keys.decrypt(stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :])
        with pytest.raises(ValueLost):
            keys.decrypt(stored[:at])


@pytest.mark.parametrize(
    "written",
    [
        *(" {0} , {1}\r\n", "{0},{1},", "{0} {1}", "\ufeff{0}\r\n{1}\r\n", "{0},\u00a0{1}"),
        *('"{0},{1}"', '["{0}", "{1}"]', "b'{0}',b'{1}'", "\u201c{0}\u201d, '{1}'"),
        *("{unpadded},{1}", "'{unpadded}','{1}'", "{url_safe},{1}"),
    ],
)
def test_keys_as_people_write_them(written, monkeypatch):
    key = "+/" * 21 + "A="
    forms = {"unpadded": key.rstrip("="), "url_safe": "-_" * 21 + "A="}
    monkeypatch.setenv("RTQ_ENCRYPTION_KEYS", written.format(key, OTHER, **forms))
    assert Vault.of().keys.ids == Keys([key, OTHER]).ids


@pytest.mark.parametrize("given", [f'"none,{KEY}"', f" none , {KEY}", ["none\n", f'"{KEY}"\n']])
def test_none_as_people_write_it(given):
    assert Keys(given).reveal() == ["none", KEY]


@pytest.mark.parametrize("given", [KEY.encode(), [KEY.encode()], SecretStr(KEY), [SecretStr(KEY)]])
def test_a_key_as_settings_hold_it(given):
    assert Keys(given).reveal() == [KEY]


def test_a_runner_can_pass_on_as_many_keys_as_it_takes():
    keys = [new_key() for _ in range(17)]
    assert Keys(Keys(",".join(["none", *keys[1:]])).reveal()).ids == Keys(keys[1:]).ids
    with pytest.raises(rtq.InvalidInput, match="up to 16 keys"):
        Keys(",".join(keys))


@pytest.mark.parametrize(
    "keys",
    [
        [KEY[:-4]],
        [KEY, ""],
        [None],
        [f"{KEY} {OTHER}"],
        [os.urandom(32).hex()],
        ",",
        7,
        f"{KEY},none",
        '""',
    ],
)
def test_a_bad_key_is_refused_and_not_shown(keys):
    with pytest.raises(rtq.InvalidInput, match="encryption_keys") as caught:
        rtq.App(encryption_keys=keys)
    assert KEY[:10] not in repr(caught.value)


@pytest.mark.parametrize(
    "url", ["bucket", "/tmp/x", "file://x", "s3://", "s3://me:secret@b/p", "https://b", 7]
)
def test_a_bad_store_is_refused_and_not_shown(url):
    with pytest.raises(rtq.InvalidInput, match="blobs must be a URL") as caught:
        rtq.App(blobs=url)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("url", ["s3://b", "gs://b/p", "az://c/p/q", "file:///no/such/folder"])
def test_naming_a_store_does_not_touch_it(url):
    assert rtq.App(blobs=f" {url}/\n")._client.vault.blobs.url == url


@pytest.mark.parametrize(
    ("option", "extra"),
    [({"blobs": "s3://b"}, "blobs"), ({"encryption_keys": [KEY]}, "encryption")],
)
def test_a_missing_extra_is_named(option, extra, monkeypatch):
    monkeypatch.setattr("rtq._core.extras.find_spec", lambda name: None)
    with pytest.raises(rtq.Misconfigured, match=rf"rtq\[{extra}\]"):
        rtq.App(**option)


nested = st.recursive(
    st.none()
    | st.floats(allow_nan=False)
    | st.text()
    | st.just("é" * 70_000)
    | st.just(Decimal(1)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(nested)
def test_the_packer_of_huge_values_agrees_with_msgpack(value):
    for each in ([value], packing.Fitted(value)):
        packed = large.pack(each, MIB * 16)
        assert values.decode(packed, typed=True) == values.decode(packing.pack(each), typed=True)


@given(nested)
def test_a_packed_value_becomes_an_argument_without_being_decoded(value):
    flattened, by_name = packing.Flattened(value), values.SenderKind.BY_NAME
    for stored, argument in [(value, value), (packing.Fitted(value), value), (flattened,) * 2]:
        for packed in (values.encode("", stored), large.pack(stored, MIB * 16)):
            payload = values.as_only_argument(packed, by_name)
            assert values.decode_arguments(payload, typed=True) == ([argument], {})
            assert values.sender_of(payload) == by_name


@dataclass
class Document:
    pages: list[bytes]


@pytest.mark.slow
def test_the_limit_belongs_to_the_app(folder, rtq_sandbox):
    def echo(document: Document) -> Document:
        return rtq.current().step("copy", lambda: document, returns=Document)

    small, big = rtq.App(), rtq.App(blobs=folder.url)
    plain, with_blobs = small.task(echo), big.task(echo)
    document = Document([noise(9 * MIB)] * 2)
    with pytest.raises(rtq.InvalidInput, match=r"the limit is 16 MiB.*App\(blobs=\)"):
        plain.prepare(document)
    with pytest.raises(rtq.InvalidInput, match="the limit is 256 MiB"):
        with_blobs.prepare(Document(document.pages * 15))
    sandbox = rtq_sandbox(big)
    task = with_blobs.enqueue(document)
    sandbox.drain()
    assert task.result(0) == document
    assert folder.contents() == {}  # A sandbox keeps its blobs in memory.


@pytest.mark.slow
def test_a_forked_child_can_use_a_store_that_its_parent_has_used(bucket):
    vault, packed = Vault.of(bucket.url), noise(50_000)
    stored = vault.store(packed, FOLDER)
    if not (pid := os.fork()):
        is_right = False
        try:
            own = vault.store(packed, FOLDER)
            is_right = len(own) < 300 and vault.load(own) == vault.load(stored) == packed
        finally:
            os._exit(0 if is_right else 1)
    assert os.waitpid(pid, 0)[1] == 0


@pytest.mark.slow
def test_while_the_store_is_away_a_value_that_fits_stays_in_redis(monkeypatch, caplog):
    for name, value in s3.environment(free_port()).items():
        monkeypatch.setenv(name, value)
    vault = Vault.of("s3://bucket/prefix")
    assert vault.store(noise(50_000), FOLDER) == noise(50_000)
    assert "large values go to Redis for now" in caplog.text
    with pytest.raises(rtq.Unavailable, match="s3://bucket/prefix cannot be used") as caught:
        vault.store(bytes(17 * MIB), FOLDER)
    assert s3.PASSWORD not in str(caught.value)
