"""`App(defaults=...)`: the options that all handlers of an app start from."""

from collections.abc import Mapping

from rtq._calls import options as task_options
from rtq._calls.options import OPTIONS, Checked
from rtq._core import units
from rtq._core.errors import InvalidInput

_REFUSED = {
    **{name: "it is about one task" for name, option in OPTIONS.items() if option.single},
    **dict.fromkeys(
        ["unique_until", "debounce", "max_debounce"], "it needs each task's unique key"
    ),
    "sequence": "every task of the app would wait for the one before it",
    "if_busy": "it needs each task's sequence",
    "not_before": "the moment would soon be past",
    "tenant": "subtasks and follow-ups would no longer inherit their tenant",
    "keep": "a task that reads the result of a parent or a subtask would get None",
}
_ALLOWED = [name for name in OPTIONS if name not in _REFUSED]


def check(given: object) -> Checked:
    if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise units.refuse("defaults", "a dict of task options, such as {'timeout': '5m'}", given)
    for name, why in _REFUSED.items():
        if name in given:
            raise InvalidInput(
                f"defaults cannot have {name}, since {why}; give it to @app.task or .using"
            )
    try:
        for name in given:
            if name not in OPTIONS:
                raise task_options.unknown_option(name, _ALLOWED)
        checked = task_options.check(given)
    except InvalidInput as error:
        raise InvalidInput(f"in defaults, {error}") from None
    if checked.get("expires_at"):
        raise units.refuse("expires in defaults", "a duration, and no moment", given["expires"])
    return checked


def under(handler: str, own: Checked, defaults: Checked) -> Checked:
    """A handler's own options, over the app's."""
    inherited = dict(defaults)
    if own.get("needs") == []:  # Needs add up, so a handler has no other way to do without them.
        inherited.pop("needs", None)
        inherited.pop("weights", None)
    if (on_failure := inherited.get("on_failure")) and on_failure[0] == handler:
        del inherited["on_failure"]
    return task_options.layer(inherited, own)
