"""No report of the CLI or the console shows a secret, and handlers still get the real one."""

import json

import pytest

import rtq
import rtq.web
from tests.web import scenes
from tests.web.visitor import Visitor

SECRET = "s3cr3t-value"


@pytest.fixture
def clone(app, play):
    """Its tasks have put the secret in every place that holds a value."""

    def refuse(key):
        raise ValueError(f"the key {key} was refused")

    @app.task(name="clone", max_failures=1)
    def clone(repo, deploy_key, *, settings=None, api_token=SECRET):
        ctx = rtq.current()
        nested = {"hosts": [{"password": deploy_key}], "max_tokens": 512}
        if repo == "broken":
            refuse(deploy_key)
        with pytest.raises(rtq.StepFailed):
            ctx.step("try", refuse, deploy_key)
        ctx.step("login", lambda: nested)
        ctx.step("fetch_token", lambda: deploy_key)
        ctx.checkpoint(nested)
        ctx.emit(nested)
        ctx.receive("login")
        ctx.receive("password")
        if repo == "asking":
            ctx.ask(f"Use {deploy_key}?", about=nested)
        return nested

    clone.using(id="broken").enqueue("broken", SECRET)
    tasks = [
        clone.using(id="done").enqueue("shop", deploy_key=SECRET),
        clone.using(id="asking").enqueue("asking", SECRET, settings={"db": {"password": SECRET}}),
    ]
    for task in tasks:
        for name in ("login", "spare"):
            task.send(name, {"password": SECRET})
        task.send("password", SECRET)
    play.drain()
    return clone


def test_no_command_shows_it(cli, clone, tmp_path):
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps({"tasks": [{"handler": "clone", "args": ["shop", SECRET]}]}))
    commands = [
        *([verb, id] for verb in ("show", "why", "stream") for id in ("done", "asking", "broken")),
        *(["list"], ["list", "--no-group"], ["events"], ["handlers", "clone"]),
        ["top", "--once", "--interval", "0.1"],
        ["show", "--run", "done"],
        ["approve", "--all", "--dry-run"],
        ["approve", "asking", "--dry-run"],
        ["submit", "clone", "shop", SECRET, "--dry-run"],
        ["submit", "--file", plan, "--dry-run"],
    ]
    for words in commands:
        for flags in ([], ["--json"]):
            assert SECRET not in cli(*words, *flags).output, words
    assert "clone('shop', deploy_key='***')" in cli("show", "done").stdout
    assert "the key *** was refused" in cli("why", "broken").stdout
    assert json.loads(cli("list", "--json", "--error", SECRET[:4]).stdout) == []


def test_wait_hands_a_program_the_real_result_and_masks_its_report(cli, clone):
    assert json.loads(cli("wait", "done").stdout)["hosts"] == [{"password": SECRET}]
    reported = json.loads(cli("wait", "done", "--json").stdout)
    assert reported["result"] == {"hosts": [{"password": "***"}], "max_tokens": 512}


def test_no_page_shows_it_and_no_search_finds_it(app, clone):
    reader = Visitor(rtq.web.create(app, authenticate=lambda request: "ada", read_only=True))
    pages = [reader.open(path) for path in scenes.PAGES] + [reader.open("/submit", handler="clone")]
    for id in ("done", "asking", "broken"):
        pages += [reader.open(path, id=id) for path in ("/task", "/task.json", "/stream", "/run")]
    pages += [reader.open("/task.json", id="done", step=number) for number in range(1, 6)]
    assert [page.url for page in pages if SECRET in page.source] == []
    assert 'deploy_key = "***"' in reader.open("/task", id="done").one("#arguments").text
    assert reader.listed(text="shop") == ["done"]
    assert reader.listed(text=SECRET[:4]) == reader.listed(error=SECRET[:4]) == []


def test_the_console_never_submits_a_mask(real_rig):
    rig = real_rig
    login = rig.app.task(name="login")(lambda user, password=SECRET: None)
    rig.join()
    scenes.schedule(rig, "nightly", login.prepare("ada", SECRET))
    ada = Visitor(rtq.web.create(rig.app, authenticate=lambda request: "ada"))
    ada.press(ada.open("/schedules"), "Run now")
    ada.press(ada.open("/submit", handler="login"), "Submit", **{"argument.user": "bo"})
    assert sorted(info.args for info in rig.app.list()) == [["ada", SECRET], ["bo"]]
