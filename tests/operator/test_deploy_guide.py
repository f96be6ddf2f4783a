"""The guide "Deploy safely" works as it is written."""

import shlex

import pytest

from tests.support.waiting import until
from tests.test_docs import blocks

GUIDE = "docs/guides/deploy-safely.md"


def test_its_example(rtq_sandbox):
    exec(blocks(GUIDE, "python")[0], names := {})
    names["test_a_bad_deploy_loses_nothing"](rtq_sandbox)


@pytest.mark.slow
def test_its_commands(fleet, cli):
    check, worker, *looks, held = (
        shlex.split(it)[1:] for it in "".join(blocks(GUIDE, "sh")).splitlines()
    )
    (fleet.folder / "tasks.py").write_text(blocks(GUIDE, "python")[0])
    fleet.tasks(30, "send_receipt", 1, backoff="1m")
    assert fleet.start(*check, cwd=fleet.folder).wait(60) == 0
    fleet.start(*worker, cwd=fleet.folder)
    until(lambda: [hold.build for hold in fleet.snapshot().held_builds] == ["v42"])
    assert ["KeyError: 'sender'" in cli(*look).stdout for look in looks] == [True, True]
    until(lambda: "send_receipt" in cli(*held).stdout)
