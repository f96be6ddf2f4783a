"""What is typed reaches the handler unchanged, or is refused. The front ends agree on which."""

import json
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

import rtq.web
from rtq._calls import published
from rtq._codec.json_input import json_or_text, read_json
from rtq._codec.places import SchemaPlace
from rtq._plans.entries import call_of
from tests.web.visitor import Visitor

LONG = "1234567890123456.78"


class Line(BaseModel):
    price: Decimal
    weight: float = 0.0
    note: str = ""


Cents = Annotated[Decimal, Field(ge=0, decimal_places=2)]
ARRIVES = [
    (list[Decimal], f"[{LONG}, 0.10, 3]", [Decimal(LONG), Decimal("0.10"), Decimal(3)]),
    (list[Decimal], f"[{'9' * 30}]", [Decimal("9" * 30)]),
    (Decimal, ".5", Decimal("0.5")),
    (Cents | None, "1.50", Decimal("1.50")),
    (dict[str, Decimal | None], f'{{"a": {LONG}, "b": null}}', {"a": Decimal(LONG), "b": None}),
    (tuple[float, Decimal], "[0.10, 0.10]", (0.1, Decimal("0.10"))),
    (list[Line], f'[{{"price": {LONG}, "weight": {LONG}}}]', [Line(price=LONG, weight=LONG)]),
    (float, ".5", 0.5),
    (int, "+5", 5),
    (list[int], "[9007199254740993, 9007199254740993.0]", [9007199254740993] * 2),
    (list[int | str], '["5", 5]', ["5", 5]),
    (list, "[0.1, 0.10000000000000001, 1e3]", [0.1, 0.1, 1000.0]),
]
REFUSED = [
    (list[int], '["a", 2.5]', "must be of type integer"),
    (list[int], "[9007199254740993.5]", "integer"),
    (int, "9" * 30, "does not fit in 64 bits"),
    (float, "1e999", "does not fit in 64 bits"),
    (Decimal, "1,50", "not a valid decimal"),
    (Decimal | None, "NaN", "finite number"),
    (Cents, "-1", "greater than or equal to 0"),
    (list[Cents], "[1.005]", "no more than 2 decimal places"),
    (list[Line], '[{"price": "1,50"}]', "item 1, price: it is not a valid decimal"),
    (list[Line], '[{"price": 1, "wieght": 2}]', "no field 'wieght'; did you mean 'weight'?"),
    (list, f"[{LONG}]", "more digits than a float holds; put it in double quotes"),
    (dict, '{"a": 1, "a": 2}', "'a' is given twice"),
]


@pytest.fixture
def front_ends(app, cli, play):
    """Submit a handler's one argument in each way. Returns what each way answered."""

    def submit(annotation, text, *, is_refused=False):
        def take(value):
            return repr(value)

        take.__annotations__["value"] = annotation
        app.task(name="take")(take)
        play.drain()
        try:
            json.loads(text)
            as_json = text if text != "NaN" else '"NaN"'
        except ValueError:
            as_json = json.dumps(text)
        as_yaml = f"handler: take\nkwargs:\n  value: {text}"
        plans = [f'{{"handler": "take", "args": [{as_json}]}}', as_yaml]
        status = 2 if is_refused else 0
        said = [cli("submit", "take", "--", text, status=status).stderr]
        said += [cli("submit", "-f", "-", input=plan, status=status).stderr for plan in plans]
        ada = Visitor(rtq.web.create(app, authenticate=lambda request: "ada"))
        form, typed = ada.open("/submit", handler="take"), {"argument.value": text}
        return [*said, ada.press(form, "Submit", 400 if is_refused else 200, **typed).text]

    return submit


@pytest.mark.parametrize(("annotation", "text", "value"), ARRIVES)
def test_a_value_arrives_as_it_was_typed(app, play, front_ends, annotation, text, value):
    front_ends(annotation, text)
    play.drain()
    assert [app.get(info.id).result(0) for info in app.list()] == [repr(value)] * 4


@pytest.mark.slow
@pytest.mark.parametrize(("annotation", "text", "words"), REFUSED)
def test_a_value_that_does_not_fit_is_refused(app, front_ends, annotation, text, words):
    for said in front_ends(annotation, text, is_refused=True):
        assert words in " ".join(said.split())
    assert list(app.list()) == []


def test_a_word_for_a_parameter_of_text_stays_text(app, cli, play, monkeypatch):
    """Even where the whole schema is too large to publish."""
    monkeypatch.setattr(published, "_MAX_SCHEMA_CHARS", 100)

    @app.task
    def take(code: str | None, level: Literal["1", "2"], line: Line):
        return [code, level, line.note]

    play.drain()
    id = cli("submit", "take", "1.10", "2", '{"price": 1, "note": "n"}').stdout.strip()
    play.drain()
    assert app.get(id).result(0) == ["1.10", "2", "n"]


def test_a_decimal_that_release_1_1_published_is_never_rounded():
    place = SchemaPlace.of({"anyOf": [{"type": "number"}, {"type": "string"}]})
    assert [json_or_text("it", text, place) for text in ("1.5", f'"{LONG}"')] == [1.5, LONG]
    with pytest.raises(rtq.InvalidInput, match="put it in double quotes"):
        json_or_text("it", LONG, place)


def test_a_signal_is_never_rounded(app, cli, play):
    @app.task
    def listen():
        return rtq.current().receive("go").value

    task = listen.enqueue()
    play.drain()
    assert "more digits" in cli("send", task.id, "go", f'{{"pay": {LONG}}}', status=2).stderr
    cli("send", task.id, "go", f'[0.1, 9007199254740993, "{LONG}"]')
    play.drain()
    assert task.result(0) == [0.1, 9007199254740993, LONG]


def test_a_programs_follow_up_is_never_rounded():
    with pytest.raises(rtq.InvalidInput, match=r"args\[0\] has more digits"):
        call_of(read_json("the request", f'{{"handler": "pay", "args": [{LONG}]}}'))


@pytest.mark.parametrize("word", ["NaN", "Infinity", ".5", "007"])
def test_with_no_annotation_what_is_not_json_is_text(word):
    assert json_or_text("the value", word) == word


def test_who_submitted_a_task_is_recorded(rig, cli):
    cli("submit", "job", "--id", "a")
    by = rig.app.get("a").info().submitted_by
    assert "@" in by
    assert by in cli("show", "a").stdout
