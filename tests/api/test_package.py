import subprocess
import sys
import zipfile

import pytest

import rtq
from rtq._connections import scripts
from rtq.testing import Sandbox
from tests.support.processes import ROOT


def python(*args, **options):
    done = subprocess.run([sys.executable, *args], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_arguments_and_results_keep_their_types():
    assert "Success" in python("-m", "mypy", "--strict", "tests/api/typed_usage.py", cwd=ROOT)


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "import rtq; rtq.App().task(name='t')(lambda: 1).prepare()",
        "import rtq._runner.__main__",
        "from rtq._cli import main\ntry: main(['--help'])\nexcept SystemExit: pass",
    ],
)
def test_declaring_running_and_help_do_not_import_redis(code):
    assert python("-c", f"{code}\nimport sys; print('redis' in sys.modules)").endswith("False\n")


def test_importing_rtq_leaves_out_what_is_slow_or_optional():
    loaded = python("-c", "import rtq, sys; print(*sys.modules)").split()
    slow = {"asyncio", "logging", "socket", "zoneinfo", "pydantic", "jsonschema", "rtq.contrib"}
    assert slow & set(loaded) == set()


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path, monkeypatch, shared_server):
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert "rtq/py.typed" in wheel.namelist()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    where = python("-c", "from rtq._connections.scripts import LUA; print(LUA)", cwd=tmp_path)
    assert where.startswith(str(tmp_path))
    story = python("-m", "rtq", "demo", cwd=tmp_path)
    for words in (
        "failed after 3 failures",
        "let 1 probe through; now closed",
        "12 of 12 completed, with 0 failures",
        "follow-up fix: completed",
        "attempt 1: orphaned",
        "attempt 2: completed",
        'it asks "Publish 3 findings?"',
        "the build is held after 20 attempts",
        "100 of 100 completed, on build v3",
        "called 5 times for 5 steps; the run of 4 tasks spent 2.25",
    ):
        assert words in story


@pytest.mark.parametrize(
    ("module", "problem"), [("nope", "does not exist"), ("loop", "in a circle")]
)
def test_a_bad_require_is_reported_by_file_and_line(tmp_path, monkeypatch, module, problem):
    (tmp_path / "entry_points").mkdir()
    (tmp_path / "entry_points/bad.lua").write_text('require("loop")\nreturn entry_point.read()')
    (tmp_path / "loop.lua").write_text(f'-- A comment.\nlocal y = require("{module}")')
    monkeypatch.setattr(scripts, "LUA", tmp_path)
    with pytest.raises(ImportError, match=f"loop.lua:2: .*{problem}"):
        scripts.script("bad")


def test_a_sandbox_without_its_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "lupa", None)
    with pytest.raises(rtq.Misconfigured, match=r"rtq\[testing\]: pip install 'fakeredis"):
        Sandbox(rtq.App()).__enter__()
