import json
from uuid import UUID

import pytest

from rtq._calls import options
from rtq._calls.options import as_written
from tests.mcp_server.test_bounds import TIGHTER


@pytest.fixture(autouse=True)
def _triage(rig):
    @rig.app.task(name="triage", queue="slow", timeout="90m", headers={"X-Api-Key": "hunter2"})
    def triage(ticket: UUID, *labels: str, depth: int = 2):
        """Sort [bold]one[/] ticket.\x1b[2J

        It reads the thread first.
        """

    rig.join()


def test_the_list_says_what_each_does_and_who_can_run_it(cli):
    rows = [" ".join(row.split()) for row in cli("handlers").stdout.splitlines()]
    assert rows == [
        "HANDLER QUEUE WORKERS DOES",
        "job(*args) default 1",
        "other(*args) default 1",
        "triage(ticket, *labels, depth=...) slow 0 Sort [bold]one[/] ticket.\\x1b[2J",
    ]


def test_one_is_described_in_full(cli):
    printed = cli("handlers", "triage").stdout
    for words in ("It reads the thread first.", "1h30m", '"format": "uuid"'):
        assert words in printed
    found = json.loads(cli("handlers", "triage", "--json").stdout)
    assert found["options"] == {
        "queue": "slow",
        "timeout": "1h30m",
        "headers": {"X-Api-Key": "***"},
    }
    assert found in json.loads(cli("handlers", "--json").stdout)


def test_a_wrong_name_or_namespace_gets_a_hint(cli):
    assert "did you mean 'triage'" in cli("handlers", "triag", status=2).stderr
    assert "Next: rtq worker MODULE:APP" in cli("handlers", "--namespace", "empty").stdout


def test_options_are_shown_as_a_plan_would_give_them():
    checked = options.check(TIGHTER | {"timeout": 3601.5, "not_before": "2027-01-04"})
    given = {name: value for name, value in checked.items() if value is not None}
    assert (
        options.check(as_written(checked)).items()
        >= (given | {"headers": {"trace": "***"}}).items()
    )


def test_headers_are_flags_and_those_like_credentials_stay_hidden(rig, cli):
    cli("submit", "job", "--id", "a", "--header", "trace=a=1", "--header", "Cookie=hunter2")
    assert rig.app.get("a").info().headers == {"trace": "a=1", "Cookie": "hunter2"}
    assert '{"trace": "a=1", "Cookie": "***"}' in cli("show", "a").stdout
    assert "hunter2" not in cli("list", "--json").stdout
    assert "hunter2" not in cli("submit", "job", "--header", "hunter2", status=2).stderr


def test_a_plan_of_commands_has_its_on_failure_checked(cli):
    plan = "- {command: [make], on_failure: triag}"
    refusal = cli("submit", "--file", "-", "--dry-run", input=plan, status=2).stderr
    assert "did you mean 'triage'" in refusal


def test_every_option_is_a_flag(cli):
    flags = cli("submit", "--help").stdout
    for name in options.NAMES:
        assert "--" + name.replace("_", "-").replace("headers", "header") in flags
