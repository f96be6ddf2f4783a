"""Following a runbook: its commands come from the page's own text, and run in bash."""

import base64
import os
import re
import signal
import subprocess
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest

import rtq
from tests.support.processes import ROOT, Fleet
from tests.support.servers import SERVER_NAMES, program
from tests.upgrades.conftest import release_1_1  # noqa: F401

_HEADING_OR_BLOCK = re.compile(r"^#+ ([^\n]*)|^ *```bash\n(.*?)^ *```", re.M | re.S)


class Operator:
    """Has one shell's variables and folder throughout."""

    def __init__(self, page, folder, env):
        self.folder, self.left, self._shells = folder, {}, []
        for title, block in _HEADING_OR_BLOCK.findall((ROOT / "docs/guides" / page).read_text()):
            if title:
                blocks = self.left.setdefault(title, [])
            else:
                blocks.append(textwrap.dedent(block))
        program("jq")
        # The programs beside the server are those of its version.
        path = os.pathsep.join([str(Path(program(*SERVER_NAMES)).parent), env["PATH"]])
        self._env = os.environ | env | {"PATH": path}
        (folder / "variables").touch()

    def fill_in(self, heading, **values):
        """Stand in for a block of settings, whose values on the page are examples."""
        assert re.findall(r"(\w+)=", self.left[heading].pop(0)) == list(values)
        self.type("export " + " ".join(f"{name}='{value}'" for name, value in values.items()))

    def do(self, heading):
        """Run the next block under the heading, and return what it printed."""
        return self.type(self.left[heading].pop(0))

    def type(self, commands):
        script = f". ./variables\n{commands}\nexport -p > variables"
        # A file, since a pipe would stay open in a server that the commands leave running.
        with (printed := self.folder / f"printed-{len(self._shells)}").open("w") as file:
            shell = subprocess.Popen(
                [program("bash"), "-euc", script],
                cwd=self.folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self._shells.append(shell)
        assert shell.wait(90) == 0, f"{commands}\n{printed.read_text()}"
        return printed.read_text()

    def has_done_all(self):
        return not any(self.left.values())

    def close(self):
        for shell in self._shells:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            shell.wait()


class Shop(Fleet):
    """Runs shop.py, with blobs and encryption."""

    def __init__(self, url, folder):
        super().__init__(url, folder)
        self.blobs, key = folder / "blobs", base64.b64encode(os.urandom(32)).decode()
        self.env |= {"RTQ_BLOBS": self.blobs.as_uri(), "RTQ_ENCRYPTION_KEYS": key}
        self.use(url)

    def use(self, url):
        self.app._client.link.close()
        self.env["RTQ_URL"], keys = url, [self.env["RTQ_ENCRYPTION_KEYS"]]
        self.app = rtq.App(url, blobs=self.env["RTQ_BLOBS"], encryption_keys=keys)

    def open(self, *args, **options):
        return self.worker("--concurrency", 2, *args, app="tests.runbooks.shop:app", **options)

    def effects(self, id):
        return [what for task, what, *_ in self.ledger("effect") if task == id]


@pytest.fixture
def operators(tmp_path_factory):
    made = []

    def make(page, fleet):
        # A short path, since a socket's may have only about 100 characters.
        made.append(Operator(page, tmp_path_factory.mktemp("op"), fleet.env))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def old(servers):
    return servers("appendonly yes")


@pytest.fixture
def shop(old, tmp_path):
    (folder := tmp_path / "shop").mkdir()
    shop = Shop(old.url, folder)
    yield shop
    shop.close()
