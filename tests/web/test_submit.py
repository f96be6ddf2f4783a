"""The form that submits a handler's task."""

import enum
from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID

import pytest


class Tone(enum.Enum):
    DRY = "dry"
    WARM = "warm"


@dataclass
class Address:
    city: str
    floor: int = 0


def post(
    text: str,
    copies: int,
    to: Address | None = None,
    *,
    tone: Tone = Tone.DRY,
    urgent: bool = False,
    tags: list[str] | None = None,
    price: Decimal | None = None,
    order: UUID | None = None,
    extra=None,
):
    """Post a letter."""


@pytest.fixture
def submit(ada, site):
    site.app.task(name="post", priority=2)(post)
    site.join()

    def submit(arguments, status=200, handler="post", **options):
        page = ada.open("/submit", handler=handler)
        typed = {f"argument.{name}": value for name, value in arguments.items()}
        return ada.press(page, "Submit", status, **typed, **options)

    return submit


def test_the_form_follows_the_schema(ada, submit):
    page = ada.open("/submit", handler="post")
    controls = {e["name"].removeprefix("argument."): e for e in page.all("[name]")}
    assert "Post a letter." in page.text
    assert [name for name in controls if "required" in controls[name].attrs] == ["text", "copies"]
    assert [each["value"] for each in controls["tone"].all("option")] == ["", '"dry"', '"warm"']
    assert {"to.city", "to.floor"} <= controls.keys()


def test_what_is_typed_arrives_as_its_type(site, submit):
    typed = {"text": "42\r\nlines", "copies": "2", "to.city": "Oslo", "tone": '"warm"'}
    typed |= {"urgent": "true", "tags": '["a"]', "price": "0.10", "extra": "[1"}
    page = submit(typed, id="letter", tenant="acme", approval="on")
    info = site.app.get("letter").info()
    assert info.args == ["42\nlines", 2, {"city": "Oslo"}]
    assert info.kwargs == {
        "tone": "warm",
        "urgent": True,
        "tags": ["a"],
        "price": "0.10",
        "extra": "[1",
    }
    assert (info.priority, info.tenant, info.state) == (2, "acme", "pending")
    assert info.submitted_by == "ada"
    assert page.url.query == b"id=letter"


def test_starred_parameters_take_json(site, submit):
    submit({"args": '[1, "two"]'}, handler="job", id="t")
    assert site.app.get("t").info().args == [1, "two"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ({"text": ""}, {}, "text needs a value"),
        ({"copies": "two"}, {}, "copies does not fit: it must be of type integer"),
        ({"copies": "1.5"}, {}, "it must be of type integer"),
        ({"copies": "9" * 30}, {}, "64 bits"),
        ({"to.floor": "3"}, {}, "city needs a value"),
        ({"tags": "a, b"}, {}, "tags is not JSON"),
        ({"tags": '["a", {}]'}, {}, "tags does not fit: item 2: it must be"),
        ({"order": "12"}, {}, "not a valid uuid"),
        ({}, {"delay": "soon"}, "delay must be"),
        ({}, {"priority": "high"}, "priority must be"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_enqueued(site, submit, arguments, options, words):
    page = submit({"text": "hi", "copies": "1"} | arguments, 400, **options)
    (problem,) = [each for each in page.all("[data-problem]") if each.text]
    assert words in problem.text
    assert problem["data-problem"].removeprefix("argument.") in {*arguments, *options, "to.city"}
    assert sum(site.app.counts().values()) == 0


def test_a_refused_form_comes_back_as_it_was_typed(submit):
    typed = {"text": "<b>hi</b>", "copies": "two", "tone": '"warm"', "price": "1,50"}
    page = submit(typed, 400, tenant="acme", backoff="1h", max_backoff="1m")
    controls = {e["name"].removeprefix("argument."): e for e in page.all("[name]")}
    kept = [controls[name]["value"] for name in ("copies", "price", "tenant")]
    assert (kept, controls["text"].text) == (["two", "1,50", "acme"], "<b>hi</b>")
    assert [each["value"] for each in controls["tone"].all("[selected]")] == ['"warm"']
    wrong = [name for name, each in controls.items() if each.attrs.get("aria-invalid") == "true"]
    assert wrong == ["copies", "price", "max_backoff"]


def test_options_that_take_several_values_take_one_on_each_line(site, submit):
    typed = {"needs": "llm\r\ndb", "headers": "trace=a=1\r\nuser=Ada L", "max_failures": "7"}
    submit({"text": "hi", "copies": "1"}, id="t", **typed)
    info = site.app.get("t").info()
    assert (info.needs, info.max_failures) == (["db", "llm"], 7)
    assert info.headers == {"trace": "a=1", "user": "Ada L"}


def test_an_id_that_is_taken_is_not_passed_off_as_a_new_task(site, submit):
    site.add(id="taken")
    assert "taken" in submit({"text": "hi", "copies": "1"}, 409, id="taken").text


def test_no_command_can_be_submitted(ada, site):
    fields = {"handler": "rtq.command", "queue": "default", "argument.argv": '["true"]'}
    assert ada.client.post("/submit", data=fields).status_code == 400
    assert sum(site.app.counts().values()) == 0


@pytest.mark.parametrize("field", ["extra", "tags"])
def test_an_argument_that_is_nested_too_deep_is_refused(submit, site, field):
    page = submit({"text": "a", "copies": "1", field: "[" * 5000 + "]" * 5000}, 400)
    assert f"{field} is nested more than 64 deep" in page.text.lower()
    assert list(site.app.list()) == []
