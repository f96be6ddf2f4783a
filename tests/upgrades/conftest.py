import os
import subprocess

import pytest

from tests.support.processes import ROOT


def check_out(commit, folder):
    try:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    except (OSError, subprocess.CalledProcessError):
        problem = f"needs git, and commit {commit} in the history"
        raise (pytest.fail if os.environ.get("CI") else pytest.skip).Exception(problem) from None
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


@pytest.fixture(scope="session")
def release_1_0(tmp_path_factory):
    """A folder with the code that release 1.0 really was."""
    return check_out("9b56ce8", tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def release_1_1(tmp_path_factory):
    return check_out("77e11b2", tmp_path_factory.mktemp("release"))
