"""`rtq submit`: a handler by name, a command, or a plan."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import click

from rtq._api.actor import actor
from rtq._calls import options as task_options
from rtq._calls.calls import COMMAND, Call, Template
from rtq._calls.commands import encode_command
from rtq._calls.option import Option
from rtq._calls.options import OPTIONS
from rtq._cli import output, params
from rtq._cli.graph import draw
from rtq._cli.wait import print_results
from rtq._codec.json_input import json_or_text
from rtq._connections.link import Link
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._operator.advice import step
from rtq._operator.changing import submission
from rtq._operator.changing.submission import Receipt, Submission

_PROGRAM = "rtq.program"

# Each other option's flag is its name, with hyphens.
_OTHER_FLAGS = {"queue": ["-q", "--queue"], "headers": ["--header"]}


def _flag(name: str) -> str:
    return _OTHER_FLAGS.get(name, ["--" + name.replace("_", "-")])[-1]


def _click_option(option: Option) -> Callable[[Any], Any]:
    name, kind, words = option.name, option.kind, option.description
    flags = _OTHER_FLAGS.get(name, [_flag(name)])
    if kind.typed_as == "switch":
        flag = f"{flags[0]}/{_flag(f'no_{name}')}" if option.default else flags[0]
        return click.option(flag, name, is_flag=True, default=None, help=words)
    if kind.typed_as == "text":
        return click.option(*flags, name, metavar=kind.placeholder, help=words)
    words += " Repeatable."
    return click.option(*flags, name, metavar=kind.placeholder, multiple=True, help=words)


class _Submit(click.Command):
    """Remembers what follows `--`, which click would mix in with the other words."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            args, ctx.meta[_PROGRAM] = args[: args.index("--")], args[args.index("--") + 1 :]
        return super().parse_args(ctx, args)


def _weights(pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        if not re.fullmatch(r".+=[1-9]\d{0,12}", pair):
            raise units.refuse("--weight", "RESOURCE=N, such as tokens=4000", pair)
    return dict(pair.rsplit("=", 1) for pair in pairs)


def _checked(given: dict[str, Any]) -> task_options.Checked:
    typed = {
        name: _pairs(_flag(name), value) if OPTIONS[name].kind.typed_as == "pairs" else value
        for name, value in given.items()
        if name in OPTIONS
    }
    if "weight" in given:
        typed["needs"] = dict.fromkeys(given.get("needs", ()), "1") | _weights(given["weight"])
    for name in given.get("unset", ()):
        if typed.setdefault(name, None) is not None:
            raise click.UsageError(f"give only one of {_flag(name)} and --unset {name}")
    return task_options.check_typed(typed, _flag)


def _pairs(flag: str, pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair[1:]:
            raise units.refuse(flag, "NAME=VALUE", pair if flag == "--kwarg" else "***")
    return dict(pair.split("=", 1) for pair in pairs)


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value not in (None, ())}


call_options = params.together(
    click.option(
        "-k", "--kwarg", metavar="NAME=VALUE", multiple=True, help="A handler's named argument."
    ),
    *map(_click_option, OPTIONS.values()),
    click.option(
        "--weight",
        metavar="RESOURCE=N",
        multiple=True,
        help="Need a resource, as N of its rate or concurrency. Repeatable.",
    ),
    click.option(
        "--unset",
        type=click.Choice(task_options.CLEARABLE),
        metavar="OPTION",
        multiple=True,
        help="Clear an option that the handler declares, such as on_failure. Repeatable.",
    ),
)


def handler_call(
    link: Link, words: Sequence[str], pairs: Sequence[str], flags: dict[str, Any]
) -> Call[Any]:
    """`pairs` and `flags` are from `call_options`."""
    options = _checked(_given(flags))
    name, published = units.name("NAME", words[0]), link.run(submission.published())
    payload = published.encode_written(name, words[1:], _pairs("--kwarg", pairs), json_or_text)
    try:
        return submission.call_by_name(published, name, payload, options)
    except InvalidInput as error:
        if name not in published and shutil.which(name):
            error.add_note("(to run the program of that name, put -- before it)")
        raise


def _read_plan(link: Link, file: BinaryIO) -> Submission:
    from rtq._operator.changing import plans  # Its parsers are slow to import.

    data = file.read(plans.MAX_BYTES + 1)
    return link.run(plans.read(data, str(getattr(file, "name", "<stdin>"))))


def _rehearse(link: Link, work: Submission, as_json: bool) -> None:
    draw(work.ordered, link.run(submission.call_texts(work.ordered)), as_json)
    output.show(*link.run(submission.rehearse(work)), stderr=True)
    output.show("This was a dry run: nothing was submitted.", stderr=True)


def _tell(receipt: Receipt) -> None:
    output.show(*receipt.remarks, stderr=True)
    if receipt.run:
        is_cancelled = receipt.run.state == "cancelled"
        words = f"The plan is run {receipt.run.id}" + ", which stays cancelled" * is_cancelled
        next = step("retry" if is_cancelled else "show", run=receipt.run.id)
        output.show(output.line(f"{words}. ", output.next_step(next)), stderr=True)


def _print_schema(ctx: click.Context, param: click.Parameter, is_wanted: bool) -> None:
    if is_wanted and not ctx.resilient_parsing:
        from rtq._plans import schema

        click.echo(json.dumps(schema.document(), indent=2))
        ctx.exit()


def _only_with(what: str, **given: object) -> None:
    for name, value in given.items():
        if value not in (None, ()):
            raise click.UsageError(f"{_flag(name)} goes only with {what}")


@click.command(cls=_Submit)
@click.argument("words", metavar="NAME [ARG...] | -- PROGRAM [ARG...] | --file PLAN", nargs=-1)
@click.option(
    "-f",
    "--file",
    type=click.File("rb"),
    metavar="PLAN",
    help="YAML, JSON or JSON Lines; - reads stdin.",
)
@click.option("--cwd", metavar="FOLDER", help="The folder on the worker in which the program runs.")
@click.option("--env", metavar="NAME=VALUE", multiple=True, help="Add to a program's environment.")
@click.option(
    "--outage-pattern",
    metavar="REGEX",
    help="If the program fails and its output matches, count that as an outage, not a failure.",
)
@call_options
@click.option("--dry-run", is_flag=True, help="Check and draw the tasks, but submit nothing.")
@click.option("--wait", is_flag=True, help="Then do as `rtq wait`: print results, not ids.")
@click.option(
    "--schema",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_schema,
    help="Print the JSON Schema of a plan, for an editor.",
)
@params.reporting
def submit(
    link: Link,
    words: tuple[str, ...],
    file: BinaryIO | None,
    kwarg: tuple[str, ...],
    cwd: str | None,
    env: tuple[str, ...],
    outage_pattern: str | None,
    dry_run: bool,
    wait: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Enqueue a task, a command or a plan, and print the ids.

    \b
      rtq submit triage org/repo -k depth=2
      rtq submit --needs llm --timeout 2h -- my-agent -p "fix the build"
      rtq submit --file plan.yaml --wait

    An argument is read as JSON if it is JSON, unless the handler declares a type that is written as
    text, such as a str, a Decimal or a date. Options not given are the handler's own.
    """
    rest: list[str] = click.get_current_context().meta.get(_PROGRAM, [])
    given = _given(options)
    if bool(file) == bool(words or rest):
        raise click.UsageError("give one of: a handler's name, -- and a program, or --file")
    if file or words:
        _only_with("a program after --", cwd=cwd, env=env, outage_pattern=outage_pattern)
    if not words:
        _only_with("a handler's name", kwarg=kwarg)

    if file:
        _only_with("a single task; in a plan, put it under `defaults`", **given)
        work = _read_plan(link, file)
    elif words:
        work = Submission.of_call(handler_call(link, [*words, *rest], kwarg, given))
    else:
        folder = cwd and os.path.abspath(cwd)
        payload = encode_command(
            rest, cwd=folder, env=_pairs("--env", env), outage_pattern=outage_pattern
        )
        work = Submission.of_call(Call(Template(COMMAND, _checked(given)), payload))
    output.show(*(f"Warning: {each}" for each in work.warnings()), stderr=True)
    if dry_run:
        _rehearse(link, work, as_json)
        return

    receipt = link.run(submission.submit(work, actor()))
    _tell(receipt)
    if wait:
        if not receipt.run:  # Someone who interrupts the wait needs an id to come back to.
            output.show(*(f"Waiting for task {id}." for id in receipt.ids), stderr=True)
        sys.exit(print_results(link, receipt.ids, None, receipt.labels, as_json))
    output.print_json(receipt.ids) if as_json else click.echo("\n".join(receipt.ids))
