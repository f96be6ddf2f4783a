"""Files of ids, tenants and schedules, as people save them, and `--abandon`."""

import json

import pytest

import rtq

NAMES = ["p'3", "back\\slash", "müller", "-x"]
CLEAN = "".join(f"{name}\n" for name in NAMES)


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def pay(app, play, refunds):
    @app.task
    def refund(what="failure"):
        refunds.append(what)

    @app.task(on_failure=refund)
    def pay():
        rtq.current().step("book", str, undo=refund)
        rtq.current().receive("paid")

    return pay


@pytest.fixture
def listing(tmp_path):
    def save(data):
        (path := tmp_path / "list.txt").write_bytes(data)
        return path

    return save


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", " \t\n\n\u00a0").encode(),
        CLEAN.replace("\n", "\r").strip().encode(),
        CLEAN.encode("utf-8-sig") * 2,
    ],
    ids=["clean", "windows", "powershell", "spaces", "cr", "joined"],
)
def test_a_list_means_the_same_however_it_was_saved(cli, pay, listing, data):
    for name in NAMES:
        pay.using(id=name).enqueue()
    done = json.loads(cli("cancel", "--json", "--ids-from", listing(data)).stdout)
    assert sorted(done["changed"]) == sorted(NAMES)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'"vip"', "is in quotes"),
        ("\u201cvip\u201d".encode(), "is in quotes"),
        (b"vip\tpay", "with no spaces"),
        ("müller".encode("latin-1"), "is not UTF-8"),
    ],
)
def test_a_doubtful_line_stops_the_whole_list(cli, app, pay, listing, line, cause):
    for name in "first", "vip":
        pay.using(id=name, tenant=name).enqueue()
    path = listing(b"first\n" + line)
    for command in ["cancel", "--ids-from"], ["erase", "--yes", "--tenants-from"]:
        said = " ".join(cli(*command, path, status=2).stderr.split())
        assert "line 2 of" in said
        assert cause in said
    assert [each.state for each in app.list()] == ["ready", "ready"]


def test_an_empty_list_changes_nothing(cli, pay, listing):
    task, path = pay.using(tenant="acme").enqueue(), listing(b"\r\n")
    cli("cancel", "--ids-from", path)
    cli("erase", "--yes", "--abandon", "--tenants-from", path)
    cli("schedules", "skip", "--names-from", path)
    cli("cancel", "--all", "--yes", "--ids-from", path, status=2)
    assert task.info().state == "ready"


def test_a_list_passes_over_what_has_gone_or_completed(cli, play, pay, listing):
    pay.using(id="done").enqueue().send("paid")
    live = pay.using(id="live").enqueue()
    play.drain()
    said = cli("cancel", "--abandon", "--ids-from", listing(b"done\nnew\nlive")).stderr
    assert "Passed over done: it completed" in said
    assert "Passed over new: there is no such task" in said
    assert live.info().abandoned


def test_why_never_suggests_repeating_abandoned_work(cli, app, play, pay, refunds):
    pay.using(id="p").enqueue()
    pay.using(id="ship", after=["p"]).enqueue()
    undone = pay.using(id="undone").enqueue()
    play.drain()
    undone.cancel()
    undo = undone.info().undoing
    cli("cancel", "--abandon", "p", undo)
    for subject in ["p"], ["ship"], [undo], ["--run", "p"]:
        said = json.loads(cli("why", "--json", *subject).stdout)
        assert said["next"].startswith("rtq show")
    assert json.loads(cli("why", "--json", "undone").stdout)["next"] == f"rtq why {undo}"
    assert "abandoned" in cli("retry", "p", status=1).stderr
    play.drain()
    assert refunds == []


def test_an_erasure_can_abandon_the_tasks_of_each_listed_tenant(
    cli, app, play, pay, refunds, listing
):
    for id, tenant in enumerate([*NAMES, "other"]):
        pay.using(id=f"t{id}", tenant=tenant).enqueue()
    play.drain()
    path = listing(CLEAN.encode())
    assert "4 tasks" in cli("erase", "--dry-run", "--abandon", "--tenants-from", path).stdout
    assert not any(each.abandoned for each in app.list())
    cli("erase", "--yes", "--abandon", "--timeout", "5s", "--tenants-from", path)
    play.drain()
    assert ([each.tenant for each in app.list()], refunds) == (["other"], [])
