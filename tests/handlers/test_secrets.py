"""A secret reaches the handler whole, and no report has it."""

import json
import pickle
from typing import Any

import pytest
from pydantic import BaseModel, SecretBytes, SecretStr, field_serializer, field_validator

import rtq
from rtq._codec import values
from tests.handlers.test_annotations import by_name
from tests.handlers.test_round_trips import essence, signature
from tests.handlers.test_types import declare

SECRET = SecretStr("hunter2")


class Login(BaseModel):
    user: str = "anna"
    word: SecretStr


class Revealing(Login):
    @field_serializer("word")
    def reveal(self, word):
        return word.get_secret_value()


class Fussy(Login):
    @field_validator("word", mode="before")
    @classmethod
    def refuse(cls, word):
        raise ValueError(f"{word} is too short")


def assert_masked(*reports):
    for report in reports:
        assert "**********" in values.to_json(report)
        assert b"hunter2" not in pickle.dumps(report)


@pytest.mark.parametrize(
    ("annotation", "given", "arrives"),
    [
        (SecretStr, SECRET, SECRET),
        (SecretStr, "hunter2", SECRET),
        (SecretBytes, SecretBytes(b"hunter2"), SecretBytes(b"hunter2")),
        (Any, {"word": [SECRET]}, {"word": [SECRET]}),
        (Login, Login(word=SECRET), Login(word=SECRET)),
        (list[Login], [{"word": "hunter2"}], [Login(word=SECRET)]),
        (Revealing, Revealing(word=SECRET), Revealing(word=SECRET)),
        (set[SecretStr], {SECRET}, {SECRET}),
    ],
)
def test_a_secret_arrives_whole_and_is_masked_in_reports(app, sandbox, annotation, given, arrives):
    seen = []
    echo = declare(app, annotation, seen)

    @app.task
    def after():
        ctx = rtq.current()
        (parent,) = ctx.parents.values()
        seen.extend([parent.args[0], parent.result])
        seen.append(ctx.step("step", lambda: given, returns=annotation))

    task = echo.enqueue(given)
    last = after.using(after=task).enqueue()
    sandbox.drain()
    assert last.info().state == "completed"
    for got in (*seen, task.result(0)):
        assert essence(got) == essence(arrives)
    assert_masked(task.info().args, task.info().result, last.steps())


def test_an_emitted_secret_a_checkpoint_and_a_signal_are_masked(app, sandbox):
    @app.task
    def job():
        ctx = rtq.current()
        ctx.checkpoint({"word": SECRET})
        ctx.emit(SECRET)
        ctx.receive("word")
        ctx.receive("never")

    task = job.enqueue()
    task.send("word", SECRET)
    sandbox.drain()
    info, steps = task.info(), task.steps()
    task.cancel()
    assert_masked(info.checkpoint, steps, list(task.stream()))
    assert values.decode(values.encode("a signal", SECRET), secrets=True) == SECRET


def test_json_for_a_secret_is_stored_as_one(real_rig):
    @real_rig.app.task
    def log_in(logins: list[Login], word: SecretStr | None): ...

    decode = real_rig.app._registry.handlers["log_in"].signature.decode
    for given in (([{"word": "hunter2"}], "hunter2"), ([Login(word=SECRET)], SECRET)):
        assert_masked(*by_name(real_rig, log_in).enqueue(*given).info().args)
        assert decode(real_rig.one().payload) == ([[Login(word=SECRET)], SECRET], {})


def test_a_mask_is_never_sent_in_place_of_its_secret(app, sandbox):
    for annotation in (SecretStr, Any):
        app._registry.handlers.clear()
        echo = declare(app, annotation, [])
        with pytest.raises(rtq.InvalidInput, match="is the mask"):
            echo.enqueue(*echo.enqueue(SECRET).info().args)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Fussy, {"word": "hunter2"}),
        (int, SECRET),
        (str, SECRET),
        (dict[SecretStr, int], {SECRET: ""}),
    ],
)
def test_a_refusal_shows_no_secret(annotation, value):
    with pytest.raises(rtq.InvalidInput) as refusal:
        signature(annotation)[0].encode((value,), {})
    assert "hunter2" not in str(refusal.value)


def test_json_masks_a_secret_that_a_handler_holds():
    assert json.loads(values.to_json([SECRET, SecretBytes(b"hunter2")])) == ["**********"] * 2


@pytest.mark.parametrize("annotation", [Any, Login])
def test_spawns_that_differ_in_a_secret_are_told_apart(annotation):
    first, second = (
        values.arguments_for_digest(signature(annotation)[0].encode(({"word": word},), {}))
        for word in (SECRET, SecretStr("other"))
    )
    assert repr(first) != repr(second)
