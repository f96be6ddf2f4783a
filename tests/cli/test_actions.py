import json

import pytest


@pytest.fixture
def failed(rig):
    tasks = [rig.add(), rig.add(), rig.other.enqueue()]
    for task in tasks:
        rig.kill(task)
    return tasks


def test_submit_prints_only_the_id_and_reads_arguments_as_the_handler_declares_them(rig, cli):
    @rig.app.task(needs="llm", max_failures=7)
    def review(commit: str, depth, *extra, flags=None): ...

    rig.join()
    id = cli(
        "submit",
        "review",
        "12e34",
        "2",
        "-k",
        'flags={"a": 1}',
        "--needs",
        "git",
        "--",
        "-1",
        "007",
        "NaN",
    ).stdout
    info = rig.app.get(id.removesuffix("\n")).info()
    assert (info.args, info.kwargs) == (["12e34", 2, -1, "007", "NaN"], {"flags": {"a": 1}})
    assert (info.needs, info.max_failures) == (["git", "llm"], 7)
    assert json.loads(
        cli("submit", "unpublished", "--queue", "q", "--id", "x", "--json").stdout
    ) == ["x"]


def test_a_change_by_filter_asks_first(rig, cli, failed):
    assert "pass --yes" in cli("retry", "--name", "job", status=2).stderr
    assert "Retry 2 tasks?" in cli("retry", "--name", "job", input="n\n", status=1).stderr
    assert "Would retry 3 tasks" in cli("retry", "--all", "--dry-run").stdout
    assert rig.app.counts()["failed"] == 3
    cli("retry", "--name", "job", input="y\n")
    assert [task.info().state for task in failed] == ["ready", "ready", "failed"]


def test_a_bulk_retry_leaves_cancelled_tasks_and_revives_dependants(rig, cli, failed):
    child, cancelled = rig.add(after=failed[0]), rig.add()
    cancelled.cancel()
    assert cli("retry", "--all", "--yes").stdout == "Retried 3 tasks.\n"
    assert (child.info().state, cancelled.info().state) == ("pending", "cancelled")
    cli("retry", "--state", "cancelled", "--yes")
    assert cancelled.info().state == "ready"


def test_a_refused_id_does_not_stop_the_others(rig, cli, failed):
    result = cli("retry", "ghost", failed[0].id, "--json", status=1)
    told = json.loads(result.stdout)
    assert (told["changed"], list(told["refused"])) == ([failed[0].id], ["ghost"])


def test_cancelling_everything_is_no_error_though_it_fails_dependants(rig, cli):
    for parent in rig.add_many(200, approval=True):
        rig.add(after=rig.add(after=parent))
    cli("cancel", "--all", "--yes")
    assert rig.app.counts()["cancelled"] == 600


def test_approve_by_filter_takes_only_tasks_that_wait_for_it(rig, cli):
    asking, gated = rig.add(approval=True), rig.add(delay=600)
    assert (
        cli("approve", "--all", "--yes", "--note", "fine").stdout == f"Approved task {asking.id}.\n"
    )
    assert (asking.info().actions[0].note, gated.info().actions) == ("fine", [])


def test_purge_takes_only_finished_tasks(rig, cli, failed):
    rig.advance(7200)
    rig.kill(rig.add())
    ready = rig.add()
    assert "cancel it first" in cli("purge", ready.id, status=1).stderr
    assert "--state must be" in cli("purge", "--state", "ready", status=2).stderr
    assert "say what to purge" in cli("purge", status=2).stderr
    assert cli("purge", "--older-than", "1h", "--yes").stdout == "Purged 3 tasks.\n"
    assert sum(rig.app.counts().values()) == 2


def test_pause_and_resume(rig, cli):
    rig.add()
    cli("pause", "default")
    assert rig.claim() == []
    assert "did you mean 'default'" in cli("resume", "defualt").stderr
    cli("resume", "default")
    assert len(rig.claim()) == 1


def test_namespaces_are_separate(rig, cli):
    cli("submit", "--namespace", "other", "--", "true")
    assert cli("list", "--json").stdout == "[]\n"
    assert len(json.loads(cli("list", "--json", env={"RTQ_NAMESPACE": "other"}).stdout)) == 1


@pytest.mark.parametrize("by_id", [True, False])
def test_one_retry_undoes_one_cancel_of_a_graph(real_rig, cli, by_id):
    calls = [real_rig.job.prepare()]
    for _ in range(70):
        calls.append(real_rig.job.using(after=[calls[0], calls[-1]]).prepare())
    every = [task.id for task in real_rig.app.enqueue_many(calls)]
    cli("cancel", *(every if by_id else ["--all", "--yes"]))
    assert real_rig.app.counts()["cancelled"] == 71
    cli("retry", *(every[::-1] if by_id else ["--state", "cancelled", "--yes"]))
    assert real_rig.drain() == every


def test_a_child_that_its_unique_key_held_back_says_so_and_can_be_retried(real_rig, cli):
    parent = real_rig.add()
    child = real_rig.add(after=parent, unique="k")
    real_rig.kill(parent)
    holder = real_rig.add(unique="k", queue="idle")
    parent.retry()
    real_rig.drain()
    holder.cancel()
    assert "unique key" in child.info().error
    assert f"rtq retry {child.id}" in cli("why", child.id).stdout
    cli("retry", "--all", "--yes")
    assert real_rig.drain() == [child.id]


def test_submit_says_when_nothing_is_new_and_when_a_program_may_be_meant(real_rig, cli):
    assert cli("submit", "job", "--id", "once").stderr == ""
    assert "1 task existed already" in cli("submit", "job", "--id", "once").stderr
    assert "put -- before it" in cli("submit", "echo", "hi", status=2).stderr
