"""One worker and a few `rtq mcp` processes serve all these tests, since each is slow to start."""

import json
import sys
from contextlib import ExitStack
from functools import cache, partial

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from tests.support.processes import ROOT, Fleet


class Assistant:
    """The SDK's client, made synchronous. It checks each answer against the tool's schema."""

    def __init__(self, portal, client):
        self._portal, self.client = portal, client
        self.tools = {tool.name: tool for tool in portal.call(client.list_tools).tools}

    def start(self, tool, on_progress=None, **arguments):
        call = partial(self.client.call_tool, tool, arguments, progress_callback=on_progress)
        return self._portal.start_task_soon(call)

    def __call__(self, tool, **arguments):
        result = self.start(tool, **arguments).result()
        assert not result.is_error, result.content
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    def refusal(self, tool, **arguments):
        result = self.start(tool, **arguments).result()
        assert result.is_error, result.content
        return result.content[0].text

    def follow(self, answer):
        return self(answer["next"]["tool"], **answer["next"]["arguments"])

    def submit(self, *tasks, **head):
        return self("submit", plan={"tasks": list(tasks), **head})


@pytest.fixture(scope="package")
def fleet(shared_server, tmp_path_factory):
    fleet = Fleet(shared_server.url, tmp_path_factory.mktemp("mcp"), "mcp")
    fleet.worker("--allow-commands", app="tests.mcp_server.app:app")
    yield fleet
    fleet.close()


@pytest.fixture(scope="package")
def connect(fleet):
    with start_blocking_portal() as portal, ExitStack() as stack:

        @cache
        def connect(*flags, mode="auto", url=fleet.url):
            args = ["-m", "rtq", "mcp", "--url", url, "--namespace", "mcp", *flags]
            program = StdioServerParameters(command=sys.executable, args=args, cwd=ROOT)
            client = portal.wrap_async_context_manager(Client(program, mode=mode))
            return Assistant(portal, stack.enter_context(client))

        yield connect


@pytest.fixture
def plain(connect):
    return connect()


@pytest.fixture
def trusted(connect):
    """It has every grant and a cap, and speaks the older revision of the protocol."""
    grants = ["--allow", "retry", "--allow", "approve", "--allow", "commands"]
    return connect(*grants, "--max-budget", "10", mode="legacy")


@pytest.fixture(params=["plain", "trusted"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def nothing_is_written(fleet, shared_server):
    def stored():
        return set(shared_server.client.scan_iter("rtq:{mcp}:task:*"))

    before = stored()
    yield
    assert stored() == before
