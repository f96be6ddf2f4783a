"""The manual's examples run, and its references are whole."""

import re
import shlex
from types import SimpleNamespace

import pytest

import rtq
import rtq.testing
from rtq._cli import main
from tests.promises.test_surface import PINNED, commands
from tests.support.processes import ROOT

PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
    *ROOT.glob("examples/*/README.md"),
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def pages_with(language):
    found = [str(page.relative_to(ROOT)) for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", found)


def test_the_readmes_example_prints_what_the_readme_says(fleet):
    (fleet.folder / "tasks.py").write_text(blocks("README.md", "python")[0])
    fleet.worker(app="tasks:app", cwd=fleet.folder)
    script = fleet.start(python=["tasks.py"], cwd=fleet.folder)
    assert script.wait(60) == 0
    assert f"$ python tasks.py\n{script.log}" == blocks("README.md", "console")[0]


@pages_with("python")
def test_python_examples_run(page, rtq_sandbox, monkeypatch):
    """A sandbox plays the worker: it drains after each block, and before each result."""
    sandboxes, make_app, result = [], rtq.App, rtq.Task.result

    def sandboxed_app(**options):
        sandboxes.append(rtq_sandbox(app := make_app(**options)))
        return app

    def drain():
        return sandboxes[-1].drain(skip_waits=True)

    monkeypatch.setenv("RTQ_API_KEY", "0123456789abcdef" * 2)
    monkeypatch.setattr(rtq, "App", sandboxed_app)
    monkeypatch.setattr(rtq.Task, "result", lambda task, **kw: (drain(), result(task, **kw))[1])
    reply = SimpleNamespace(status=200, text="an answer", cost=0.01)
    names = {"__name__": "__main__", "call_model": lambda prompt: reply}
    for block in blocks(page, "python"):
        exec(block, names)
        drain()
    assert [info.error for info in names["app"].list(state="failed")] == []
    for name, test in names.items():
        if name.startswith("test_"):
            test(rtq_sandbox)


@pages_with("sh")
def test_shell_examples_are_valid_commands(page, run_cli):
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "rtq":
            command = main.get_command(None, words[0])
            if subcommands := getattr(command, "commands", None):
                command = subcommands[words[1]]
            flags = {flag for param in command.params for flag in param.opts}
            own = words[: words.index("--")] if "--" in words else words
            assert {word for word in own if word.startswith("-")} <= flags, line
        elif program == "make":
            assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()


def test_the_example_plan_is_accepted(cli):
    printed = cli(
        "submit", "--file", "-", input=blocks("docs/reference/plans.md", "yaml")[0]
    ).stdout
    assert printed.split() == ["release-42/test", "release-42/notes", "release-42/publish"]


def test_the_documented_acl_is_enough(server, fleets, run_cli):
    server.client.execute_command(*blocks("docs/reference/redis.md", "text")[0].split())
    fleet = fleets(f"redis://rtq:password@127.0.0.1:{server.port}")
    assert "may run all that rtq needs" in run_cli("doctor", "--url", fleet.url).stdout
    fleet.worker()
    assert fleet.task("echo", 1).result(30) == 1


def test_the_references_mention_every_name_flag_and_metric():
    def words(*pages):
        return set(
            re.findall(r"[\w-]+", "".join((ROOT / "docs/reference" / p).read_text() for p in pages))
        )

    pinned, api = PINNED.read_text(), words("api.md", "testing.md")
    names = set(
        re.findall(r"^rtq\.(?:testing\.)?(?:\w+\.)?([a-z_]+|[A-Z][a-z]\w+)\b", pinned, re.M)
    )
    assert {name for name in names - api - {"testing"} if name[1:] not in api} == set()
    metrics = set(re.findall(r"^metric (\w+?)(?:_bucket|_count|_sum)?\{", pinned, re.M))
    assert len(metrics) > 15
    assert metrics - words("monitoring.md") == set()
    flags = {
        flag for _, c in commands() for param in c.params for flag in param.opts if flag[:2] == "--"
    }
    paths = {path.split()[-1] for path, _ in commands()}
    assert (flags | paths) - words("cli.md", "commands.md") == {"--version"}


def test_nothing_installs_the_other_project_that_is_named_rtq():
    """A path, or a name with `@ URL`, is safe."""
    installer = r"(?<!Do not run `)\b(pip3? install|pipx \w+|uvx|uv add|uv tool \w+|poetry add)"
    by_name = re.compile(installer + r"( [^\s`&]+)*? ['\"]?rtq(\[[^]]*\])?+(?! @|[\w/-])")
    assert by_name.search("pip install -U 'rtq[web]'")
    sources = [*ROOT.glob("rtq/**/*.py"), *ROOT.glob("examples/**/*.yaml"), ROOT / "Dockerfile"]
    assert [path for path in PAGES + sources if by_name.search(path.read_text())] == []


def test_every_page_is_listed():
    listed = {
        (index.parent / target).resolve()
        for index in (ROOT / "docs/README.md", ROOT / "CONTRIBUTING.md")
        for target in re.findall(r"\]\(([^)#:]+)", index.read_text())
    }
    assert set(ROOT.glob("docs/**/*.md")) - listed == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            plain = [re.sub(r"[^\w -]", "", heading) for heading in headings]  # As GitHub does.
            assert anchor in [heading.lower().replace(" ", "-") for heading in plain]
