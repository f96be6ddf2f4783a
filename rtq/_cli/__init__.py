"""The `rtq` command. To start quickly, it imports a command's module only when that runs."""

from __future__ import annotations

import importlib
import io
import os
import signal
import sys
from typing import Any

import click

from rtq import __version__
from rtq._core.errors import Error
from rtq._core.text import printable, suggest
from rtq._wording.target import without_logins

# Each section of the help, with the module of each command.
_SECTIONS = {
    "Run": {"demo": "demo", "dev": "dev", "worker": "run", "monitor": "run"}
    | {"submit": "submit", "serve": "serve", "mcp": "run", "check": "check"},
    "Watch the fleet": {
        "status": "status",
        "top": "status",
        "web": "web",
        "resources": "fleet",
        "handlers": "handlers",
        "config": "config",
        "usage": "usage",
        **dict.fromkeys(["workers", "events", "doctor"], "fleet"),
        "schedules": "schedules",
    },
    "Look at tasks": {
        "list": "listing",
        "show": "show",
        "why": "why",
        "logs": "follow",
        "stream": "follow",
        "sequence": "sequence",
        "wait": "wait",
        "export": "export",
    },
    "Act": dict.fromkeys(["retry", "cancel", "purge"], "act")
    | {"resolve": "resolve"}
    | dict.fromkeys(["approve", "reject", "send"], "answer")
    | dict.fromkeys(["pause", "resume"], "act")
    | {"breaker": "breaker", "erase": "erase", "limits": "limits"}
    | {"migrate": "migrate", "move": "move"},
    "From inside a command task": {"attempt": "attempt"},
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}
_ERROR_STATUS = 2
# Before 8.2, click prints the help itself and has no such error.
_NO_ARGS_IS_HELP: Any = getattr(click.exceptions, "NoArgsIsHelpError", ())


def complain(message: str) -> None:
    for line in without_logins(message).splitlines():
        click.echo(f"Error: {printable(line)}", err=True)


class _Rtq(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            if ctx.resilient_parsing:
                return None
            raise click.UsageError(
                f"there is no command {cmd_name!r}{suggest(cmd_name, _MODULES)}", ctx
            )
        module = importlib.import_module(f"{__name__}.{_MODULES[cmd_name]}")
        commands = (each for each in vars(module).values() if isinstance(each, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{each.name:<9}", each.get_short_help_str(66)) for each in commands]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            complain(" ".join([str(error), *getattr(error, "__notes__", ())]))
            sys.exit(_ERROR_STATUS)
        except BrokenPipeError:  # The reader, such as head, has closed the pipe.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(128 + signal.SIGPIPE)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Every error is one line, with no traceback and no usage text."""
        kwargs["standalone_mode"] = False
        if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a task's characters.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            sys.exit(super().main(*args, **kwargs) or 0)
        except _NO_ARGS_IS_HELP as error:
            error.show()
        except click.ClickException as error:
            ctx = getattr(error, "ctx", None)
            more = f" (see {ctx.command_path} --help)" if ctx else ""
            complain(" ".join(error.format_message().split()) + more)
        except click.Abort:
            sys.exit(130)
        sys.exit(_ERROR_STATUS)


@click.group(
    cls=_Rtq, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="rtq")
@click.option("--url", hidden=True)
@click.option("--namespace", hidden=True)
def main(url: str | None, namespace: str | None) -> None:
    """A task queue for long-running autonomous work. New here? Try `rtq demo`.

    \b
    Shell completion, for bash (or zsh_source, or fish_source):
      eval "$(_RTQ_COMPLETE=bash_source rtq)"
    """
