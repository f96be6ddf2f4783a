"""A build names one version of an app's own code."""

import os
import re
import subprocess
import sys

import pytest

import rtq
from rtq._runner.builds import build_of
from rtq._store import fleet as store
from tests.support.waiting import outcomes, until

FILES = {
    "tasks.py": """
import rtq, library
from shop import orders
app = rtq.App()

@app.task
def work():
    import lazy
    from loose.inner import module
    return lazy.VERSION
""",
    "lazy.py": "VERSION = 1\n",
    "shop/__init__.py": "",
    "shop/orders.py": "from .bare.deep import thing\n",
    "shop/bare/deep.py": "thing = 1\n",
    "shop/plugins/__init__.py": "",
    "shop/plugins/loaded_by_name.py": "",
    "loose/inner/module.py": "",
    "prompts/agent/system.md": "Be brief.\n",
}
UNRELATED = ["script.py", "notes.md", "shop/data/output.py", "shop/log.txt", "prompts/.swap"]
PRINT = "import tasks; from rtq._runner.builds import build_of; print(build_of(tasks.app))"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def install(folder, distribution, files):
    record = "".join(f"{name},,\n" for name in files)
    return write(folder, files | {f"{distribution}-1.dist-info/RECORD": record})


@pytest.fixture
def libraries(tmp_path):
    return install(tmp_path / "site-packages", "library", {"library.py": ""})


def build_in(*path):
    path = os.pathsep.join([*map(str, path), os.environ.get("PYTHONPATH", "")])
    argv, env = [sys.executable, "-P", "-B", "-c", PRINT], os.environ | {"PYTHONPATH": path}
    return subprocess.run(argv, env=env, check=True, capture_output=True, text=True).stdout.strip()


@pytest.mark.slow
def test_it_changes_with_each_file_of_the_app(tmp_path, libraries):
    folder = write(tmp_path / "app", FILES)
    builds = {build_in(folder, libraries)}
    for name, text in FILES.items():
        write(folder, {name: text + "# edited\n"})
        builds.add(build_in(folder, libraries))
    assert len(builds) == 1 + len(FILES)


def test_it_ignores_the_folder_line_ends_libraries_and_unrelated_files(tmp_path, libraries):
    first = build_in(write(tmp_path / "one", FILES), libraries)
    assert re.fullmatch("[0-9a-f]{12}", first)
    other = write(
        tmp_path / "two", {name: text.replace("\n", "\r\n") for name, text in FILES.items()}
    )
    write(other, dict.fromkeys(UNRELATED, "x = 1"))
    vendored = install(tmp_path / "vendor", "library", {"library.py": "VERSION = 2"})
    assert build_in(other, vendored) == first


def test_an_installed_app_has_the_build_of_its_checkout(tmp_path, libraries):
    checkout = build_in(write(tmp_path / "app", FILES), libraries)
    install(libraries, "shop", FILES)
    write(libraries, {"library.py": "VERSION = 2"})
    assert build_in(libraries) == checkout
    write(libraries, {"lazy.py": "VERSION = 2"})
    assert build_in(libraries) != checkout


def test_the_variable_names_it_and_is_checked(app, monkeypatch, run_cli):
    monkeypatch.setenv("RTQ_BUILD", "v1.2+abc")
    assert build_of(app) == "v1.2+abc"
    monkeypatch.setenv("RTQ_BUILD", "two words")
    with pytest.raises(rtq.InvalidInput, match=r"\$RTQ_BUILD must be"):
        build_of(app)
    assert "got 'two words'" in run_cli("worker", "tasks:app", status=2).stderr
    assert "--build" in run_cli("worker", "tasks:app", "--build", "x" * 101, status=2).stderr


def builds(fleet):
    return [worker.build for worker in fleet.app._client.link.run(store.workers())]


@pytest.mark.slow
def test_a_worker_announces_its_build_and_the_flag_wins(fleet):
    fleet.worker("--build", "flag", env={"RTQ_BUILD": "variable"}).says("; build flag; ")
    fleet.worker(env={"RTQ_BUILD": "variable"}).says("; build variable; ")
    assert sorted(builds(fleet)) == ["flag", "variable"]


@pytest.mark.slow
def test_a_worker_whose_code_changes_on_disk_takes_the_new_build(fleet, tmp_path):
    folder = write(tmp_path / "app", FILES | {"library.py": ""})
    options = {"app": str(folder / "tasks.py"), "env": {"PYTHONDONTWRITEBYTECODE": "1"}}
    worker = fleet.worker("--max-tasks", 1, **options)
    assert (fleet.task("work").result(30), builds(fleet)) == (1, [build_in(folder)])
    write(folder, {"lazy.py": "VERSION = 2\n"})
    assert fleet.task("work").result(30) == 2
    worker.says("the app's code on disk has changed")
    edited = build_in(folder)
    until(lambda: builds(fleet) == [edited])


DURABLE = """
import rtq
app = rtq.App()

@app.task
def work():
    ctx = rtq.current()
    return [ctx.step("draft", str, "first prompt"), ctx.receive("go").value]
"""


@pytest.mark.slow
def test_a_hold_names_the_code_that_ran_so_a_rollback_resumes_it(fleet, tmp_path):
    folder = write(tmp_path / "app", {"tasks.py": DURABLE})
    options = {"app": str(folder / "tasks.py"), "env": {"PYTHONDONTWRITEBYTECODE": "1"}}
    worker, task = fleet.worker("--max-tasks", 1, **options), fleet.task("work")
    until(lambda: outcomes(task) == ["suspended"])
    write(folder, {"tasks.py": DURABLE.replace("first", "second")})
    task.send("go", 1)
    edited = build_in(folder)
    until(lambda: (hold := task.info().hold) and hold.builds == [edited])
    worker.says("held for a fix: ")
    write(folder, {"tasks.py": DURABLE})
    fleet.worker(**options)
    assert task.result(30) == ["first prompt", 1]
